"""What a compiled kernel asks of its launcher.

Some facts that make a kernel fast cannot be proved from its text, yet hold in nearly every launch: a tile's first
column is not negative, two arguments do not overlap. A pass may assume such a fact if it records it here, under its
own name. The launcher checks it before the kernel runs, and where it fails, uses a variant compiled with that
pass switched off. So the kernel carries no slow path, and is never wrong.

The kernel's attributes are:

    requires     ((pass, expression, low, high), ...): each value of the expression must lie in [low, high]
    disjoint     ((pass, i, j), ...): the memory behind parameters i and j must not overlap. Each may be a tuple of
                 positions, and the entry then holds of every two that differ
    overlapping  ((i, j, ...), ...): groups of parameters that may overlap each other none the less
    small        ((position, bytes), ...): the array behind a parameter must be smaller, or int32 could not span it
    tensor_maps  ({base, element, shape, strides, box, swizzle}, ...), innermost axis first. `base` is the position of
                 a pointer parameter, which must not be null, and `element` the bytes of one element. `shape` and
                 `strides` (bytes; none for the innermost axis) are expressions that have one value. With `foreign`,
                 the boxes may lie in other memory than the base's. No pass writes an `offset`, an expression for the
                 bytes from the base to the tensor, but saved text may have one.
    resident     the kernel is persistent: launch min(programs, resident * multiprocessors) blocks along x
    cluster      the blocks of a persistent kernel run in clusters of this many, so launch a multiple of it

For `noalias` and `int32-offsets` the variant gives up the assumption only where it fails. The switch is then followed
by groups of positions, as in "noalias:0+2,3+4".

After its own parameters a kernel takes, if persistent, the grid as three i32, and then each tensor map as 128 bytes
aligned to 64.

An expression is an int, or a tuple: ("parameter", position), ("grid", axis), ("between", low, high) for any value
from the one to the other, ("fits", low, high, x) for x in an integer type with those limits, or (operator, a, b).
It is evaluated on intervals, which covers every program and every trip of every loop at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Expression = int | tuple[Any, ...]
Interval = tuple[int, int]
PROGRAMS: Expression = "mul", ("grid", 0), ("mul", ("grid", 1), ("grid", 2))
GRID_LIMITS = 2**31 - 1, 65535, 65535
TMA = "tma"  # the switch without which a kernel has no tensor maps
NOALIAS = "noalias"
INT32_OFFSETS = "int32-offsets"
OFFSET_MARGIN = 1 << 28  # int32 is taken to span an array only if it has this many elements to spare
_ANYTHING = -(1 << 64), 1 << 64


def switch_for(switch: str, groups: Iterable[Iterable[int]]) -> str:
    """The name that turns a switch off for some groups of parameters alone."""
    return f"{switch}:" + ",".join("+".join(map(str, group)) for group in groups)


def split_switch(name: str) -> tuple[str, list[tuple[int, ...]]]:
    """The inverse of `switch_for`."""
    switch, _, groups = name.partition(":")
    return switch, [tuple(map(int, group.split("+"))) for group in groups.split(",") if group]


def truncating_divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """For a function that is monotonic in each argument, the extremes lie at the corners."""

    def over(a: Interval, b: Interval) -> Interval:
        values = [function(x, y) for x in a for y in b]
        return min(values), max(values)

    return over


def _divide(a: Interval, b: Interval) -> Interval:
    return _ANYTHING if b[0] <= 0 <= b[1] else _corners(truncating_divide)(a, b)


def _remainder(a: Interval, b: Interval) -> Interval:
    """C's remainder, which has the sign of the dividend. Of two single numbers it is a single number."""
    if b[0] <= 0 <= b[1]:
        return _ANYTHING
    quotient = truncating_divide(a[0], b[0])
    if b[0] == b[1] and quotient == truncating_divide(a[1], b[0]):
        return a[0] - quotient * b[0], a[1] - quotient * b[0]
    largest = max(-b[0], b[1]) - 1
    return max(min(a[0], 0), -largest), min(max(a[1], 0), largest)


OPERATORS: dict[str, Callable[[Interval, Interval], Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _corners(int.__mul__),
    "div": _divide,
    "rem": _remainder,
    "min": _corners(min),
    "max": _corners(max),
    "between": lambda a, b: (a[0], max(a[0], b[1])),
    "either": lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


def evaluate(expression: Expression, parameters: Sequence[Any], grid: Sequence[int]) -> Interval:
    """The least and the greatest value that an expression can have in this launch."""
    if isinstance(expression, int):
        return expression, expression
    kind, *operands = expression
    if kind in ("parameter", "grid"):
        value = int((parameters if kind == "parameter" else grid)[operands[0]])
        return value, value
    if kind == "fits":
        low, high = evaluate(operands[2], parameters, grid)
        size = operands[1] - operands[0] + 1
        excess = (low - operands[0]) // size * size  # values that all wrap equally often stay an interval
        return (low - excess, high - excess) if high - excess <= operands[1] else (operands[0], operands[1])
    return OPERATORS[kind](evaluate(operands[0], parameters, grid), evaluate(operands[1], parameters, grid))


def is_constant(expression: Expression) -> bool:
    """Whether an expression is the same for every launch."""
    if isinstance(expression, int):
        return True
    return expression[0] not in ("parameter", "grid") and all(map(is_constant, expression[1:]))


def parameters_in(expression: Expression) -> Iterator[int]:
    """The positions of the parameters that an expression reads."""
    if isinstance(expression, int):
        return
    if expression[0] == "parameter":
        yield expression[1]
    for operand in expression[1:]:
        yield from parameters_in(operand)
