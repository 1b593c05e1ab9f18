"""The least and the greatest value that each integer can have: in any launch, and in the launch at hand.

One table of interval arithmetic (`ir/expressions.py`) gives both answers. Applied to numbers, it gives bounds that hold
whatever the arguments are. Applied to symbols, it gives an expression that the launcher can bound, unless loaded data
goes into the value.

The second strengthens the first. `program_id * 1024` is not negative unless it overflows, which a kernel's text cannot
rule out and the launcher can. So a bound may rest on assumptions about other values, and a pass that makes use of it
must have the launcher check them.

An integer that is cast from a float may have any value, unless a `select` takes it only where the float has passed some
comparisons. That is how a sampler keeps its coordinates within an image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from minitri.analysis.affine import Formula, Monomial, Polynomial, Wrapped
from minitri.analysis.axis_info import counts_up
from minitri.analysis.conditions import before_broadcasting, bounds_set_by
from minitri.analysis.def_use import DefUse, operands_first
from minitri.ir import DType, Op, Value
from minitri.ir.expressions import OPERATORS, Expression, Interval
from minitri.ir.launch import GRID_LIMITS
from minitri.ir.ops import REARRANGING, data_operands
from minitri.ir.types import BOOL, F32, F64, I32

# An expression is a tree, so what the kernel shares is repeated in it. It is also written as text and read back.
_MOST_NODES = 2000
_MOST_LEVELS = 60
_MOST_ASSUMED_NODES = 100  # each link of a chain of sums repeats all those before it
_MOST_ASSUMPTIONS = 8

Assumption = tuple[Value, int, int]  # that a value lies between two numbers


class _Extent(NamedTuple):
    nodes: int
    levels: int
    is_single: bool  # whether it has one value in a launch


@attrs.frozen
class Range:
    low: int
    high: int
    assumptions: frozenset[Assumption] = frozenset()
    expression: Expression | None = None  # it covers every element, in every program


def is_number(value: Value) -> bool:
    element = value.type.element
    return isinstance(element, DType) and element.is_integer and element is not BOOL


def _any_of(*parts: Interval) -> Interval:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _and(a: Interval, b: Interval) -> Interval | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _shift(direction: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval | None]:
    def rule(a: Interval, b: Interval) -> Interval | None:
        is_known = b[0] == b[1] and 0 <= b[0] < 32
        return (direction(a[0], b[0]), direction(a[1], b[0])) if is_known else None

    return rule


_ARITHMETIC = "add", "sub", "mul", "div", "rem", "min", "max"
_REPEATING = "broadcast", "reshape", "permute", "hint", "convert"
_RULES: dict[str, Callable[..., Interval | None]] = {
    "abs": _magnitude,
    "and": _and,
    "shl": _shift(int.__lshift__),
    "shr": _shift(int.__rshift__),
}
_RULES |= {name: OPERATORS[name] for name in _ARITHMETIC}
_RULES |= dict.fromkeys(("cast", "hint", "select", *REARRANGING), _any_of)


def _is_exact_in_f32(number: float) -> bool:
    """A constant is rounded to its type when it is used, which might take it across an integer."""
    return (number == 0 or 2.0**-126 <= abs(number) < 2.0**127) and math.ldexp(math.frexp(number)[0], 24).is_integer()


def _truncated_where(condition: Value, value: Value) -> Interval | None:
    """Bounds on a float that is cast to an integer, in the elements where a condition holds.

    A NaN passes no comparison. For all other floats the cast keeps the order, since it saturates at 32 or 64 bits.
    """
    cast = before_broadcasting(value).made_by("cast")
    if cast is None or cast.source.type.element not in (F32, F64) or value.type.element.bits < 32:
        return None
    least, most = value.type.dtype.limits
    lows = [least]
    highs = [most]
    for tested, order, bound in bounds_set_by(condition):
        if tested is not cast.source or not _is_exact_in_f32(bound):
            continue
        # The cast cuts towards zero, so a strict comparison rules out its bound only on the side nearer to zero.
        if order in ("lt", "le"):
            highs.append(math.ceil(bound) - 1 if order == "lt" and bound > 0 else math.trunc(bound))
        else:
            lows.append(math.floor(bound) + 1 if order == "gt" and bound < 0 else math.trunc(bound))
    low = min(max(lows), most)
    high = max(min(highs), least)
    return (low, high) if low <= high else None


def _chosen(select: Op, if_true: Interval, if_false: Interval) -> list[Interval]:
    """What a `select` can give. In `where(i < 0, i + n, i)` that is only the range of `i`, if it is never negative."""
    test = select.condition.made_by("lt")
    if test and test.lhs is select.if_false and test.rhs.constant is not None and test.rhs.constant <= if_false[0]:
        return [if_false]
    return [_truncated_where(select.condition, select.if_true) or if_true, if_false]


def _sum(terms: list[Expression]) -> Expression:
    return functools.reduce(lambda a, b: ("add", a, b), terms) if terms else 0


class RangeAnalysis:
    def __init__(self, def_use: DefUse) -> None:
        self.def_use = def_use
        self._known: dict[Value, Range] = {}
        self._extents: dict[int, _Extent] = {}  # by the identity of an expression in `_known`

    def __getitem__(self, value: Value) -> Range:
        for each in operands_first(value, _RULES, self._known):
            self._known[each] = self._derive(each)
        return self._known[value]

    def expression(self, value: Value) -> Expression | None:
        """What the launcher can bound a value by. None if it depends on data."""
        return self[value].expression

    def is_fixed(self, value: Value) -> bool:
        """Whether the value is the same throughout a launch, and the launcher can compute it."""
        expression = self.expression(value)
        return expression is not None and self._extent(expression).is_single

    def polynomial(self, polynomial: Polynomial) -> Expression | None:
        """Terms that vary alike are bounded together: in `a * i - b * i`, with a equal to b, nothing varies."""
        by_varying: dict[Monomial, list[Expression]] = {}
        for monomial, factor in polynomial.terms.items():
            if None in map(self.expression, monomial):
                return None
            varying = tuple(atom for atom in monomial if not self.is_fixed(atom))
            by_varying.setdefault(varying, []).append(self._times(filter(self.is_fixed, monomial), factor))
        return _sum([self._times(varying, _sum(factors)) for varying, factors in by_varying.items()])

    def operands(self, op: Op) -> list[Range]:
        """As `op` may count on them. A block's divisor is assumed to be positive, if the launcher can tell."""
        found = [self[operand] for operand in data_operands(op)]
        if op.name in ("div", "rem") and op.result.type.shape and found[0].low >= 0:
            divisor = found[1]
            if divisor.low < 1 <= divisor.high and self.is_fixed(op.rhs) and self._can_assume(divisor.expression):
                found[1] = attrs.evolve(divisor, low=1, assumptions=frozenset([(op.rhs, 1, divisor.high)]))
        return found

    def _times(self, atoms: Iterable[Value], product: Expression) -> Expression:
        for atom in map(self.expression, atoms):
            assert atom is not None
            product = atom if product == 1 else ("mul", atom, product)
        return product

    def _extent(self, expression: Expression) -> _Extent:
        if isinstance(expression, int):
            return _Extent(1, 1, True)
        if known := self._extents.get(id(expression)):
            return known
        parts = [self._extent(operand) for operand in expression[1:]]
        is_single = expression[0] not in ("between", "either") and all(part.is_single for part in parts)
        return _Extent(1 + sum(part.nodes for part in parts), 1 + max(part.levels for part in parts), is_single)

    def _can_assume(self, expression: Expression | None) -> bool:
        return expression is not None and self._extent(expression).nodes <= _MOST_ASSUMED_NODES

    def _derive(self, value: Value) -> Range:
        element = value.type.element
        if not isinstance(element, DType) or element.is_float:
            return Range(0, 0)  # nothing reads the bounds of what is not an integer
        if isinstance(value, Wrapped):
            return Range(*element.limits)
        if isinstance(value, Formula):
            operands = [self.polynomial(operand) for operand in value.operands]
            return Range(*element.limits, expression=None if None in operands else (value.operation, *operands))
        expression = self._symbolic(value)
        if expression is not None:
            extent = self._extent(expression)
            if extent.nodes > _MOST_NODES or extent.levels > _MOST_LEVELS:
                expression = None
            else:
                self._extents[id(expression)] = extent
        numeric = self._numeric(value, expression) if element is not BOOL else None
        low, high, assumptions = numeric or (*element.limits, frozenset())
        return Range(low, high, assumptions, expression)

    def _symbolic(self, value: Value) -> Expression | None:
        op = value.op
        if op is None:
            position = self.def_use.parameters.get(value)
            return self._symbolic_counter(value) if position is None else ("parameter", position)
        if op.name == "constant":
            return int(op.attrs["value"])
        if op.name == "arange":
            return "between", op.attrs["start"], op.attrs["start"] + value.type.size - 1
        if op.name in ("program_id", "num_programs") and "physical" not in op.attrs:
            programs = "grid", op.attrs["axis"]
            return programs if op.name == "num_programs" else ("between", 0, ("sub", programs, 1))
        if op.name in _REPEATING:
            return self.expression(op.source)
        if op.name not in (*_ARITHMETIC, "cast", "select", "shl") or value.type.element is BOOL:
            return None
        operands = [self.expression(operand) for operand in data_operands(op)]
        if None in operands:
            return None
        limits = value.type.dtype.limits
        if op.name == "select":
            return "either", *operands
        if op.name == "shl":
            amount = op.rhs.constant
            is_product = amount is not None and 0 <= amount < value.type.element.bits
            return ("fits", *limits, ("mul", operands[0], 1 << amount)) if is_product else None
        return "fits", *limits, operands[0] if op.name == "cast" else (op.name, *operands)

    def _symbolic_counter(self, value: Value) -> Expression | None:
        loop = self.def_use.owner[value]
        if loop.name != "for" or value not in (loop.index, loop.iteration):
            return None
        start, stop, step = map(self.expression, loop.bounds)
        if start is None or stop is None or step is None:
            return None
        last = ("sub", stop, 1) if counts_up(loop) else ("add", stop, 1)
        if value is loop.iteration:
            return "between", 0, ("div", ("sub", last, start), step)
        return ("between", start, last) if counts_up(loop) else ("between", last, start)

    def _numeric(self, value: Value, expression: Expression | None) -> tuple[int, int, frozenset[Assumption]] | None:
        op = value.op
        if op is None:
            loop = self.def_use.owner.get(value)
            return self._numeric_index(loop) if loop and loop.name == "for" and value is loop.index else None
        if op.name == "constant":
            return op.attrs["value"], op.attrs["value"], frozenset()
        if op.name == "arange":
            return op.attrs["start"], op.attrs["start"] + value.type.size - 1, frozenset()
        if op.name in ("program_id", "num_programs"):
            most = GRID_LIMITS[op.attrs["axis"]]
            return (1, most, frozenset()) if op.name == "num_programs" else (0, most - 1, frozenset())
        if op.name not in _RULES or not all(map(is_number, data_operands(op))):
            return None
        operands = self.operands(op)
        # The axis analysis takes a widened i32 not to have wrapped. No bound may rest on one that could have.
        if op.name == "cast" and (operands[0].low, operands[0].high) == I32.limits:
            return None
        intervals = [(each.low, each.high) for each in operands]
        if op.name == "select":
            intervals = _chosen(op, *intervals)
        # A remainder has its dividend's sign. A divisor of zero may give any value, so it is left out.
        if op.name == "rem" and not value.type.shape and operands[1].low <= 0 <= operands[1].high:
            intervals[1] = 1, max(-operands[1].low, operands[1].high, 1)
        interval = _RULES[op.name](*intervals)
        assumptions = frozenset[Assumption]().union(*(each.assumptions for each in operands))
        least, most = value.type.dtype.limits
        if interval is None or interval[0] < least or len(assumptions) > _MOST_ASSUMPTIONS:
            return None
        if interval[1] <= most:
            return *interval, assumptions
        # It may overflow. An index that grows with the grid seldom does.
        if not least < interval[0] <= most or not value.type.element.is_signed or not self._can_assume(expression):
            return None
        return interval[0], most, frozenset([(value, interval[0], most)])

    def _numeric_index(self, loop: Op) -> tuple[int, int, frozenset[Assumption]] | None:
        start, stop, step = (self[bound] for bound in loop.bounds)
        if step.low <= 0:
            return None
        furthest = max(stop.high - 1 - start.low, 0)
        if start.low == start.high and step.low == step.high:
            furthest -= furthest % step.low
        return start.low, start.low + furthest, start.assumptions | stop.assumptions | step.assumptions
