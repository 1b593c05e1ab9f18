"""Printing at run time. A compiled kernel prints a line for each element, since each thread has only its own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from minitri.errors import CompilationError
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor, common_shape, convert, expand
from minitri.lang.semantics.dtypes import float8e4b15, float16, float64
from minitri.lang.semantics.tensor import describe, emit_op, is_constant, tensor

# The part of Python's formats that C's printf also has.
_FORMAT = re.compile(r"(?P<side>[<>]?)(?P<flags>[+ ]?#?0?[0-9]*)(?P<precision>\.[0-9]+)?(?P<letter>[dxXofFeEgG]?)")
_MOST_ARGUMENTS = 32 - 3  # CUDA's printf takes 32, and the program's position takes three of them


@attrs.frozen(eq=False)
class Field:
    """A run-time value in an f-string, with what follows its `:` and its `!`."""

    value: Any
    spec: str = ""
    conversion: str = ""


@attrs.frozen(eq=False)
class Message:
    """An f-string that is filled in at run time."""

    pieces: tuple[str | Field, ...]


def _pieces(value: Any, spec: str = "") -> Iterator[str | Field]:
    """A printed value as text and single tensors."""
    if isinstance(value, Message):
        for piece in value.pieces:
            yield from [piece] if isinstance(piece, str) else _pieces(piece.value, piece.spec)
    elif isinstance(value, tensor):
        yield _field(value, spec)
    elif is_constant(value):
        yield str(value)
    elif isinstance(value, tuple) and not spec:
        yield from ("(", *_joined(value, ", "), ")")
    else:
        raise CompilationError(f"{describe(value)} cannot be printed whole: print the tensors in it")


def _joined(values: Sequence[Any], separator: str) -> Iterator[str | Field]:
    for position, value in enumerate(values):
        yield separator if position else ""
        yield from _pieces(value)


def _field(x: tensor, spec: str) -> Field:
    """A tensor in a type that printf takes, and its format as printf spells it."""
    x = convert(x, float16) if x.dtype == float8e4b15 else x
    if not spec:
        return Field(x)
    match = _FORMAT.fullmatch(spec)
    if match is None:
        raise CompilationError(
            f"a compiled kernel cannot print in the format {spec!r}: it takes a sign, a width, a precision and one of "
            "d, x, o, f, e and g"
        )
    letter = match["letter"] or ("d" if x.dtype.is_int() else "g" if match["precision"] else "f")
    is_for_integers = letter in "dxXo"
    if x.dtype.is_ptr() or (is_for_integers and (x.dtype.is_floating() or match["precision"])):
        raise CompilationError(f"the format {spec!r} does not apply to {describe(x)}")
    flags = "-" * (match["side"] == "<") + match["flags"] + (match["precision"] or "")
    return Field(convert(x, float64) if x.dtype.is_int() and not is_for_integers else x, flags + letter)


def _lines(pieces: Iterator[str | Field]) -> list[list[str | Field]]:
    """Blocks of one shape share a line, and scalars go with them. A block of another shape starts a new one."""
    lines: list[list[str | Field]] = [[]]
    text = ""
    for piece in pieces:
        if isinstance(piece, str):
            text += piece
            continue
        shapes = [each.value.shape for each in (*lines[-1], piece) if isinstance(each, Field)]
        if len(set(shapes) - {()}) > 1 or len(shapes) + max(map(len, shapes)) > _MOST_ARGUMENTS:
            lines[-1].append("")
            lines.append([])
            text = text.lstrip(" ")
        lines[-1] += [text, piece]
        text = ""
    lines[-1].append(text)
    return lines


def _print(values: Sequence[Any], separator: str, ending: str, as_hex: bool) -> None:
    has_label = bool(values) and isinstance(values[0], str) and separator == " " and not ending
    if has_label and all(isinstance(each, tensor | int | float) for each in values[1:]):
        blocks = [_field(as_tensor(each), "").value for each in values[1:]]
        if len({each.shape for each in blocks}) <= 1:  # Triton's form, which prints as it does there
            emit_op("print", [each.handle for each in blocks], (), prefix=values[0], hex=as_hex)
            return
    for prefix, *rest in _lines(iter((*_joined(values, separator), ending))):
        fields = [each for each in rest if isinstance(each, Field)]
        shape = common_shape(*(each.value for each in fields))
        handles = [expand(each.value, shape).handle for each in fields]
        formats = tuple(zip((each.spec for each in fields), rest[1::2], strict=True))
        emit_op("print", handles, (), prefix=prefix, hex=as_hex, formats=formats)


@builtin
def device_print(prefix: Any, *args: Any, hex: Any = False) -> None:
    """Print a string at run time, and after it each element of `args` with its program and index."""
    if not isinstance(prefix, Message):
        checks.string(prefix, "the first argument of `device_print`")
    _print((prefix, *args), " ", "", checks.flag(hex, "`hex`"))


@builtin
def print(*values: Any, sep: Any = None, end: Any = None, flush: Any = False, hex: Any = False) -> None:
    """Python's `print` in a kernel. Every line ends, since those of many threads are mixed."""
    separator = " " if sep is None else checks.string(sep, "`sep`")
    ending = "" if end is None else checks.string(end, "`end`").removesuffix("\n")
    _print(values, separator, ending, checks.flag(hex, "`hex`"))
