"""Follows a program by its marks: which calls it is in, at which lines, and what it prints."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import attrs

from minitri.debug.blocks import plain_text, with_blocks
from minitri.debug.marking import Kind, Mark, Text
from minitri.debug.program import Program
from minitri.ir import Op
from minitri.lang.python.source import SourceFunction

_CONVERSIONS = {"r": repr, "s": str, "a": ascii}


@attrs.define(eq=False)
class Call:
    """A call of a `@jit` function that a program is in."""

    program: Program
    function: SourceFunction
    line: int
    latest: tuple[Mark, Op]
    visits: int = 0
    returned: tuple[Mark, Op] | None = None

    @property
    def stand_in(self) -> types.FunctionType:
        return self.program.launch.source.stand_in(self.function)

    @property
    def result(self) -> Any:
        return None if self.returned is None else _values(self.program, *self.returned)[0]

    def variables(self) -> dict[str, Any]:
        *closure, _ = self.function.namespaces()
        free = {name: value for each in closure for name in each if (value := each.get(name)) is not None}
        return free | _split(self.latest[0], _values(self.program, *self.latest))[1]


def _values(program: Program, mark: Mark, op: Op) -> Sequence[Any]:
    return with_blocks(mark.values, op.operands, program)  # type: ignore[no-any-return]


def _split(mark: Mark, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    unnamed = len(values) - len(mark.names)
    return values[:unnamed], dict(zip(mark.names, values[unnamed:], strict=True))


def follow(program: Program, calls: list[Call], mark: Mark, op: Op) -> bool:
    """Bring a program's calls up to a mark. Gives whether Python would have reported a line or a return."""
    if mark.kind is Kind.ENTER:
        assert mark.function and mark.line
        calls.append(Call(program, mark.function, mark.line, (mark, op)))
        return False
    if mark.kind is Kind.LEAVE:
        calls.pop().returned = mark, op
        return True
    call = calls[-1]
    if mark.kind is Kind.REPEAT:
        has_left = mark.values[0]
        if has_left if isinstance(has_left, bool) else program.values[op.operands[0]]:
            return False
    call.latest = mark, op
    if mark.line is None or (mark.line == call.line and call.visits and mark.kind is Kind.LINE):
        return False
    call.line = mark.line
    call.visits += 1
    return True


def print_at(program: Program, mark: Mark, op: Op) -> None:
    values, keywords = _split(mark, _values(program, mark, op))
    as_hex = keywords.pop("hex", False)
    try:
        words = [_filled(each) if isinstance(each, Text) else plain_text(each, as_hex) for each in values]
        if mark.kind is Kind.DEVICE_PRINT:
            label = words.pop(0) if words else keywords["prefix"]
            label = label.removesuffix(" ").removesuffix(":") + ":" if words else label
            print(f"pid {program.position} {label}", *(f"\n{each}" if "\n" in each else each for each in words))
        else:
            print(*words, **keywords)
    except (TypeError, ValueError) as error:
        raise program.error(f"this cannot be printed: {error}", op.location) from None


def _filled(text: Text) -> str:
    def field(value: Any, spec: str, conversion: str) -> str:
        if conversion:
            value = _CONVERSIONS[conversion](value)
        return format(value, spec) if spec else plain_text(value)

    return "".join(each if isinstance(each, str) else field(*each) for each in text)
