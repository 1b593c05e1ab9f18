"""Checks, at each launch, what a kernel assumes of its arrays: that they do not overlap, and that int32 can span them.

Nearly every kernel assumes both, and a launch has no time for a loop over its arguments. So the test for the usual case
is written out. For `add(x, out)` it is:

    def check(arrays):
        storage = arrays[0].untyped_storage(); start0 = storage.data_ptr(); size0 = storage.nbytes()
        storage = arrays[1].untyped_storage(); start1 = storage.data_ptr(); size1 = storage.nbytes()
        if size0 < limit and size1 < limit and (start0 + size0 <= start1 or start1 + size1 <= start0):
            return None
        return verdict(start0, size0, start1, size1)
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from minitri.driver.operands import extent_of
from minitri.driver.program import Program
from minitri.ir.launch import INT32_OFFSETS, NOALIAS, LaunchPlan, switch_for

_MOST_PAIRS = 100  # that are compared one by one. Past that, sorting the arrays is quicker
_REMEMBERED = 256
_UNKNOWN = 0, 1 << 64  # the start and the size of memory that has no known extent: it may overlap anything

_TEXT = """
def check(arrays):
    try:
        {from_torch}
    except AttributeError:
        {from_others}
    if {usual}:
        return None
    return verdict({spans})
"""


def _span(array: Any) -> tuple[int, int]:
    extent = extent_of(array)
    if extent is None:  # a stand-in for an array, at address 0, has no memory at all
        return (0, 0) if getattr(array, "address", None) == 0 else _UNKNOWN
    return extent[0], extent[1] - extent[0]


@attrs.frozen
class ArrayAssumptions:
    """The fields `disjoint`, `overlapping` and `small` of `ir/launch.py`."""

    disjoint: list[tuple[str, frozenset[int], frozenset[int]]]
    overlapping: list[frozenset[int]]
    small: dict[int, int]

    @classmethod
    def of(cls, plan: LaunchPlan | Program) -> ArrayAssumptions:
        disjoint = [(switch, frozenset(firsts), frozenset(seconds)) for switch, firsts, seconds in plan.disjoint]
        return cls(disjoint, list(map(frozenset, plan.overlapping)), dict(plan.small))

    def broken_by(self, arrays: Sequence[Any]) -> str | None:
        """The switch of an assumption that these arrays break."""
        return self._verdict(*(number for at in self._concerned() for number in _span(arrays[at])))

    def checker(self) -> Callable[[Sequence[Any]], str | None]:
        """A quicker `broken_by`."""
        pairs = list(itertools.islice(self._pairs(), _MOST_PAIRS + 1))
        if len(pairs) > _MOST_PAIRS:
            return self.broken_by
        tests = [f"size{at:d} < {limit:d}" for at, limit in self.small.items()]
        tests += [f"(start{i:d} + size{i} <= start{j:d} or start{j} + size{j} <= start{i})" for i, j in pairs]
        concerned = self._concerned()
        reading = "storage = arrays[{0:d}].untyped_storage(); start{0} = storage.data_ptr(); size{0} = storage.nbytes()"
        text = _TEXT.format(
            from_torch="; ".join(map(reading.format, concerned)),
            from_others="; ".join(f"start{at}, size{at} = span(arrays[{at}])" for at in concerned),
            usual=" and ".join(tests) or "True",
            spans=", ".join(f"start{at}, size{at}" for at in concerned),
        )
        namespace: dict[str, Any] = {"span": _span, "verdict": functools.lru_cache(_REMEMBERED)(self._verdict)}
        exec(compile(text, "<check of a launch's arrays>", "exec"), namespace)
        check: Callable[[Sequence[Any]], str | None] = namespace["check"]
        return check

    def _concerned(self) -> list[int]:
        return sorted(set(self.small).union(*(firsts | seconds for _, firsts, seconds in self.disjoint)))

    def _pairs(self) -> Iterator[tuple[int, int]]:
        for _, firsts, seconds in self.disjoint:
            for i, j in itertools.product(firsts, seconds):
                is_repeat = j < i and j in firsts and i in seconds
                if not is_repeat and not self._may_overlap(i, j):
                    yield i, j

    def _may_overlap(self, i: int, j: int) -> bool:
        return i == j or any(i in group and j in group for group in self.overlapping)

    def _verdict(self, *numbers: int) -> str | None:
        spans = dict(zip(self._concerned(), zip(numbers[::2], numbers[1::2], strict=True), strict=True))
        if large := [[at] for at, limit in self.small.items() if spans[at] != _UNKNOWN and spans[at][1] >= limit]:
            return switch_for(INT32_OFFSETS, large)
        for switch, firsts, seconds in self.disjoint:
            groups = [
                group
                for group in _overlapping_groups({at: spans[at] for at in firsts | seconds})
                if not all(self._may_overlap(i, j) for i in firsts & set(group) for j in seconds & set(group))
            ]
            if groups:
                return switch_for(switch, groups) if switch == NOALIAS else switch
        return None


def _overlapping_groups(spans: Mapping[int, tuple[int, int]]) -> list[list[int]]:
    """The positions of arrays that are linked by overlaps, in an order that does not depend on their addresses."""
    groups: list[list[int]] = []
    end = 0
    for at, (start, size) in sorted(spans.items(), key=lambda item: item[1]):
        if not size:
            continue
        if not groups or start >= end:
            groups.append([])
        groups[-1].append(at)
        end = max(end, start + size)
    return sorted(sorted(group) for group in groups if len(group) > 1)
