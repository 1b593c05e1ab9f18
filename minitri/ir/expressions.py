"""Integer expressions of a launch's arguments and grid, which the launcher can bound.

An expression is an int, or a tuple:

    ("parameter", position), ("grid", axis)
    ("between", low, high)      any value from the one to the other
    ("either", a, b)
    ("fits", low, high, x)      x, as it comes out in an integer type with those limits
    (operator, a, b)            add, sub, mul, div, rem, min or max

It is evaluated on intervals, which covers every program and every iteration of every loop at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minitri.ir.fold import truncating_divide
from minitri.ir.kinds import Kind

Expression = int | tuple[Any, ...]
Interval = tuple[int, int]
PROGRAMS: Expression = "mul", ("grid", 0), ("mul", ("grid", 1), ("grid", 2))
_ANYTHING = -(1 << 64), 1 << 64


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


def _is_well_formed(expression: Any) -> bool:
    if type(expression) is not tuple or not expression:
        return type(expression) is int
    kind, *operands = expression
    if kind in ("parameter", "grid"):
        return list(map(type, operands)) == [int] and 0 <= operands[0] < (3 if kind == "grid" else 1 << 32)
    if kind == "fits":
        has_limits = len(operands) == 3 and list(map(type, operands[:2])) == [int, int] and operands[0] <= operands[1]
        return has_limits and _is_well_formed(operands[2])
    return isinstance(kind, str) and kind in OPERATORS and len(operands) == 2 and all(map(_is_well_formed, operands))


EXPRESSION = Kind("an expression of the arguments and the grid", _is_well_formed)
