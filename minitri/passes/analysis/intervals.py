"""The least and the greatest value that each integer can have.

`program_id * 1024` is not negative unless it overflows, and a kernel's text cannot rule that out. The launcher can. So
an interval may rest on hopes: bounds on other values, which whoever makes use of it must have checked at launch.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from minitri.ir import DType, Kernel, Op, Value
from minitri.ir.launch import GRID_LIMITS, OPERATORS, Interval
from minitri.ir.ops import REARRANGING
from minitri.ir.types import I32
from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.structure import Structure

_MOST_HOPES = 8
_LARGEST_HOPE = 100  # nodes: each link of a chain of sums repeats all those before it


@attrs.frozen
class Bounds:
    low: int
    high: int
    hopes: frozenset[tuple[Value, int, int]] = frozenset()


def _any_of(*parts: Interval) -> Interval:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _and(a: Interval, b: Interval) -> Interval | None:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _shift(name: str) -> Callable[[Interval, Interval], Interval | None]:
    def rule(a: Interval, b: Interval) -> Interval | None:
        if b[0] != b[1] or not 0 <= b[0] < 32:
            return None
        return (a[0] << b[0], a[1] << b[0]) if name == "shl" else (a[0] >> b[0], a[1] >> b[0])

    return rule


_RULES: dict[str, Callable[..., Interval | None]] = {
    "abs": _magnitude,
    "and": _and,
    "shl": _shift("shl"),
    "shr": _shift("shr"),
}
_RULES |= {name: OPERATORS[name] for name in ("add", "sub", "mul", "div", "rem", "min", "max")}
_RULES |= dict.fromkeys(("cast", "hint", "select", *REARRANGING), _any_of)


def is_number(value: Value) -> bool:
    element = value.type.element
    return isinstance(element, DType) and element.is_integer and element.bits > 1


class IntervalAnalysis:
    def __init__(self, kernel: Kernel) -> None:
        self.host, self._known = HostView(Structure(kernel), _LARGEST_HOPE), dict[Value, Bounds]()
        for op in kernel.body.walk():
            if op.name == "for":
                self._counter(op)
            elif len(op.results) == 1 and is_number(op.result) and (bounds := self._transfer(op)):
                self._known[op.result] = bounds

    def __getitem__(self, value: Value) -> Bounds:
        return self._known.get(value) or Bounds(*value.type.dtype.limits)

    def operands(self, op: Op) -> list[Bounds]:
        """As `op` may count on them. A block's divisor is hoped to be positive, if the launcher can tell."""
        found = [self[each] for each in op.operands[op.name == "select" :]]
        if op.name in ("div", "rem") and op.result.type.shape and found[0].low >= 0:
            divisor, (low, high) = op.operands[1], (found[1].low, found[1].high)
            if low < 1 <= high and self.host.is_fixed(divisor):
                found[1] = Bounds(1, high, frozenset([(divisor, 1, high)]))
        return found

    def _counter(self, loop: Op) -> None:
        start, stop, step = (self[each] for each in loop.operands[:3])
        if step.low > 0:
            hopes = start.hopes | stop.hopes | step.hopes
            furthest = max(stop.high - 1 - start.low, 0)
            if start.low == start.high and step.low == step.high:
                furthest -= furthest % step.low
            self._known[loop.body.arguments[0]] = Bounds(start.low, start.low + furthest, hopes)

    def _transfer(self, op: Op) -> Bounds | None:
        if op.name == "constant":
            return Bounds(op.attrs["value"], op.attrs["value"])
        if op.name == "arange":
            return Bounds(op.attrs["start"], op.attrs["start"] + op.result.type.size - 1)
        if op.name in ("program_id", "num_programs"):
            is_count = op.name == "num_programs"
            return Bounds(int(is_count), GRID_LIMITS[op.attrs["axis"]] - (not is_count))
        if op.name not in _RULES or not all(map(is_number, op.operands[op.name == "select" :])):
            return None
        operands = self.operands(op)
        # The index analysis takes a widened i32 not to have wrapped. No bound may rest on one that could have.
        if op.name == "cast" and (operands[0].low, operands[0].high) == I32.limits:
            return None
        interval = _RULES[op.name](*((each.low, each.high) for each in operands))
        hopes, (least, most) = frozenset().union(*(each.hopes for each in operands)), op.result.type.dtype.limits
        if interval is None or interval[0] < least or len(hopes) > _MOST_HOPES:
            return None
        if interval[1] <= most:
            return Bounds(*interval, hopes)
        # It may overflow. An index that grows with the grid seldom does.
        if not least < interval[0] <= most or not op.result.type.element.is_signed or self.host(op.result) is None:
            return None
        return Bounds(interval[0], most, frozenset([(op.result, interval[0], most)]))
