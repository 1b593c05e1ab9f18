"""Asynchronous work that threads issue, commit in groups, and wait for: cp.async, bulk stores and wgmma."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import attrs

Work = TypeVar("Work")


@attrs.define
class _Item(Generic[Work]):
    bits: int
    work: Work | None
    """None for a commit."""


class Pending(Generic[Work]):
    """Each thread has its own groups. One list in order of issue holds them all, each item with the lanes it is for."""

    def __init__(self) -> None:
        self._items: list[_Item[Work]] = []

    def __iter__(self) -> Iterator[tuple[Work, int]]:
        """The unfinished work, with the lanes in which it is unfinished."""
        return ((item.work, item.bits) for item in self._items if item.work is not None)

    def issue(self, work: Work, bits: int) -> None:
        self._items.append(_Item(bits, work))

    def commit(self, bits: int) -> None:
        self._items.append(_Item(bits, None))

    def wait(self, bits: int, keep: int) -> list[tuple[Work, int]]:
        """Finish all but the `keep` newest groups of these lanes. Gives what finished, and in which lanes."""
        passed = [bits] + [0] * (keep + 1)  # passed[n]: lanes with at least n commits after the item
        finished = []
        for item in reversed(self._items):
            if item.work is None:
                for count in range(keep + 1, 0, -1):
                    passed[count] |= passed[count - 1] & item.bits
            elif item.bits & passed[-1]:
                finished.append((item.work, item.bits & passed[-1]))
            item.bits &= ~passed[-1]
        self._items = [item for item in self._items if item.bits]
        return finished[::-1]
