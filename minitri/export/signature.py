"""Reads a signature such as "*fp16:16, i32, i32:1, 128": what the C function takes, and what may be assumed of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from minitri.export.ctext import ExportError
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import Argument, Constant, Descriptor, Parameter
from minitri.lang.semantics.constants import unwrap
from minitri.runtime.jit import JITFunction
from minitri.runtime.specialise import KernelParam, least_divisor

ONE = 1
"""The hint that an integer equals 1. The other hints are divisors."""
BEST_DIVISOR = 16
_HINTS = "1", "2", "4", "8", "16"
_DESCRIPTOR = re.compile(r"tensordesc<\s*(\w+)\s*\[(.*)\]\s*>")


@attrs.frozen
class Slot:
    """One argument of the C function. A tuple or a descriptor has several."""

    name: str
    type: dtypes.dtype
    divisor: int = 1  # that every valid value has
    takes_hints: bool = True  # whether a launch from Python would look at its divisor

    @property
    def is_integer(self) -> bool:
        return self.type.is_int() and not self.type.is_bool()

    @property
    def c_type(self) -> str:
        """C has no narrow floats, so those are passed as their bits."""
        if self.type.is_ptr():
            return "CUdeviceptr"
        if self.type.is_bool():
            return "bool"
        bits = self.type.primitive_bitwidth
        if self.type.is_floating() and bits >= 32:
            return "float" if bits == 32 else "double"
        return f"{'' if self.type.is_int_signed() else 'u'}int{bits}_t"


Hints = tuple[int | None, ...]
"""One for each slot."""


@attrs.frozen
class _Block:
    """A descriptor, without its slots. A side of its block may be the name of a constant."""

    sides: tuple[str, ...]


@attrs.frozen
class Signature:
    slots: tuple[Slot, ...]
    forms: Mapping[str, Any]  # for each parameter: a `Slot`, a `Constant`, a `_Block`, or a tuple of these
    hints: Hints = attrs.field(eq=False)
    stated: tuple[str, ...] = attrs.field(eq=False)  # the parameters that were not left to their defaults

    @property
    def constants(self) -> dict[str, Any]:
        return {name: form.value for name, form in self.forms.items() if isinstance(form, Constant)}

    def arguments(self, hints: Hints, constants: Mapping[str, Any]) -> dict[str, Argument]:
        """What the compiler is told. The slots become its parameters in order, but for those that are 1."""
        leaves: Iterator[Any] = (
            Constant(1) if hint == ONE else Parameter(slot.type, max(hint or 1, slot.divisor))
            for slot, hint in zip(self.slots, hints, strict=True)
        )

        def build(form: Any) -> Any:
            if isinstance(form, _Block):
                base = next(leaves)
                shape = tuple(next(leaves) for _ in form.sides)
                strides = (*(next(leaves) for _ in form.sides[1:]), Constant(1))
                return Descriptor(base, shape, strides, tuple(_side(side, constants) for side in form.sides))
            if isinstance(form, tuple):
                return tuple(map(build, form))
            return next(leaves) if isinstance(form, Slot) else form

        return {name: build(form) for name, form in self.forms.items()}


def _side(text: str, constants: Mapping[str, Any]) -> int:
    side = int(text) if text.isdecimal() else constants.get(text)
    if type(side) is not int or side < 1:
        raise ExportError(f"a side of a descriptor's block must be a positive integer or a constant, not {text!r}")
    return side


def split_items(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets and quotes."""
    items = [""]
    depth = 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in (items if items[-1].strip() else items[:-1])]


def constant_of(text: str) -> Any:
    """A Python literal, or a dtype such as `tl.float16`. Anything else raises a ValueError."""
    if text.startswith("tl.") and isinstance(kind := getattr(dtypes, text[3:], None), dtypes.dtype):
        return kind
    if text in ("inf", "-inf", "nan"):
        return float(text)
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"{text!r} is not a literal") from None


class _Reader:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.hints: list[int | None] = []

    def add(self, slot: Slot, hint: int | None = None) -> Slot:
        self.slots.append(slot)
        self.hints.append(hint)
        return slot

    def read(self, param: KernelParam, name: str, text: str) -> Any:
        try:
            return Constant(constant_of(text))
        except ValueError:
            if param.is_constexpr:
                raise ExportError(f"`{name}` is a constexpr, so it needs a value and not {text!r}") from None
        if text.startswith("(") and text.endswith(")"):
            return tuple(self.read(param, f"{name}_{at}", item) for at, item in enumerate(split_items(text[1:-1])))
        spelling, colon, written = (part.strip() for part in text.partition(":"))
        if colon and written not in _HINTS:
            raise ExportError(f"the hint of `{name}` must be one of {', '.join(_HINTS)}, not {written!r}")
        hint = int(written) if colon else None
        if match := _DESCRIPTOR.fullmatch(spelling):
            return self.descriptor(name, _type(name, match[1]), split_items(match[2]), hint)
        kind = _type(name, spelling)
        takes_hints = not (param.do_not_specialize or param.do_not_specialize_on_alignment)
        slot = Slot(name, kind, least_divisor(kind), takes_hints)
        if hint and not slot.is_integer and (hint == ONE or not kind.is_ptr()):
            raise ExportError(f"`{name}` is of type {spelling}, which cannot have the hint :{hint}")
        return self.add(slot, hint)

    def descriptor(self, name: str, element: dtypes.dtype, sides: Sequence[str], hint: int | None) -> _Block:
        """The hint is for its extents. Its base and strides are multiples of 16 bytes, and the last stride is 1."""
        if not 1 <= len(sides) <= 5 or hint == ONE:
            raise ExportError(f"the descriptor `{name}` must have one to five axes, and cannot have the hint :1")
        self.add(Slot(name, dtypes.pointer_type(element), BEST_DIVISOR))
        for axis in range(len(sides)):
            self.add(Slot(f"{name}_shape_{axis}", dtypes.int32), hint)
        for axis in range(len(sides) - 1):
            self.add(Slot(f"{name}_stride_{axis}", dtypes.int64, BEST_DIVISOR // element.itemsize), hint)
        return _Block(tuple(sides))


def _type(name: str, spelling: str) -> dtypes.dtype:
    try:
        kind: dtypes.dtype = dtypes.str_to_ty(spelling)
    except ValueError as error:
        raise ExportError(f"in the signature, for `{name}`: {error}") from None
    if not (kind.is_ptr() or kind.is_int() or kind.is_floating()):
        raise ExportError(f"in the signature, `{name}` needs a type or a value, not {spelling!r}")
    return kind


def read_signature(function: JITFunction[Any], text: str, configured: Sequence[str] = ()) -> Signature:
    """The items are for the parameters that no configuration sets, in order. Defaults may be left out at the end."""
    params = [param for param in function.params if param.name not in configured]
    items = split_items(text)
    if len(items) > len(params):
        names = ", ".join(param.name for param in params)
        raise ExportError(f"the signature has {len(items)} items, but there are {len(params)} to give: {names}")
    reader = _Reader()
    forms = {param.name: reader.read(param, param.name, item) for param, item in zip(params, items, strict=False)}
    stated = tuple(forms)
    for param in params[len(items) :]:
        if not param.has_default:
            need = "a value, in the signature or a configuration" if param.is_constexpr else "an item in the signature"
            raise ExportError(f"the parameter `{param.name}` of {function.__name__} needs {need}")
        forms[param.name] = Constant(unwrap(param.default))
    return Signature(tuple(reader.slots), forms, tuple(reader.hints), stated)


def alignments_of(signatures: Sequence[Signature]) -> list[Hints]:
    """The sets of hints to compile for, in the order in which a launch tries them.

    If no signature has a hint, there are two: everything is a multiple of 16, and only the pointers are.
    """
    first = signatures[0]
    if any(other != first for other in signatures[1:]):
        raise ExportError("the signatures may differ only in their hints. Export other types under another name.")
    given = [each.hints for each in signatures]
    if not any(map(any, given)):
        given = [
            tuple(
                BEST_DIVISOR if slot.takes_hints and (slot.type.is_ptr() or (integers and slot.is_integer)) else None
                for slot in first.slots
            )
            for integers in (True, False)
        ]

    def strictness(hints: Hints) -> int:
        return sum(hint.bit_length() for hint in hints if hint)

    # Hints that imply another set must come before it, or they would never be reached.
    return sorted(dict.fromkeys(given), key=strictness, reverse=True)
