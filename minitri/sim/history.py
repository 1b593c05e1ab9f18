"""Who last touched each part of an allocation in global memory.

An access is remembered as a *stamp*, which holds its time and its thread. The tables have an entry for each *granule*,
which is as large as the smallest access so far, and only for the pages that have been touched.
"""

from typing import Literal

import numpy as np

from minitri.sim.memory import Allocation
from minitri.sim.types import Array

Use = Literal["load", "fresh load", "poll", "store", "atomic"]
"""A fresh load is an `ld.cg`. A poll is a strong read, or a strong write that changes nothing. Any other strong write
is an atomic."""

TIME_SHIFT = 36
IN_FLIGHT = 1 << TIME_SHIFT - 1
"""The bit of a stamp that marks an asynchronous access, which is not over at the time in the stamp."""
THREAD = IN_FLIGHT - 1
_PAGE_BITS = 10
_MOST_DEFERRED = 1 << 21


class History:
    """Many threads may read a place, and a write must follow them all. Up to three are remembered for each use: the
    latest, another thread of its block, and a thread of another block. So whoever writes next meets a stranger."""

    def __init__(self, allocation: Allocation, block_lanes: int) -> None:
        self.granule = 32
        self.is_written = False
        self.tables: dict[Use, dict[str, Array]] = {}
        self.is_agreed = np.zeros(0, bool)
        """The last store found its value already there, so a load need not follow any one store."""
        self._block_lanes = block_lanes
        self._start = allocation.address >> _PAGE_BITS
        self._slots = np.zeros((allocation.end >> _PAGE_BITS) - self._start + 1, np.int64)  # 0 if not yet touched
        self._pages = 0
        self._deferred: list[tuple[Use, Array, int, Array, int]] = []
        self._deferred_rows = 0

    def defer(self, use: Use, addresses: Array, size: int, threads: Array, mark: int) -> None:
        """Put off remembering a read. Most allocations are never written, and then it is never needed."""
        self._deferred.append((use, addresses, size, threads, mark))
        self._deferred_rows += len(addresses) + 32
        if self._deferred_rows > _MOST_DEFERRED:
            self.catch_up()

    def catch_up(self) -> None:
        for use, addresses, size, threads, mark in self._deferred:
            index = self.index(addresses, size)
            self.add(use, index, (threads + mark).repeat(size // self.granule))
        self._deferred = []
        self._deferred_rows = 0

    def index(self, addresses: Array, size: int) -> Array:
        """The entries for `size` bytes at each address."""
        if size < self.granule:
            self._resize(self.granule // size, 0)
            self.granule = size
        pages = (addresses >> _PAGE_BITS) - self._start
        slots = self._slots.take(pages)
        if not slots.all():
            fresh = np.unique(pages[slots == 0])
            self._slots[fresh] = self._pages + 1 + np.arange(len(fresh))
            self._pages += len(fresh)
            slots = self._slots.take(pages)
            needed = (self._pages + 1 << _PAGE_BITS) // self.granule
            if needed > len(self.is_agreed):
                self._resize(1, max(needed - len(self.is_agreed), len(self.is_agreed)))
        index: Array = (slots << _PAGE_BITS | addresses & (1 << _PAGE_BITS) - 1) >> self.granule.bit_length() - 1
        return index if size == self.granule else (index[:, None] + np.arange(size // self.granule)).ravel()

    def add(self, use: Use, index: Array, stamps: Array) -> tuple[Array, Array]:
        """Gives the stamps that were the latest before, and those that are now."""
        latest = self._table(use, "latest")
        before = latest.take(index)
        latest[index] = stamps
        kept = latest.take(index)
        # Of several, the last to be assigned stays. In reverse that is the thread furthest from the one that is kept.
        for displaced, step in ((before, 1), (stamps, -1)):
            rows = np.flatnonzero((displaced != 0) & ((displaced ^ kept) & THREAD != 0))[::step]
            if len(rows):
                is_peer = (displaced[rows] & THREAD) // self._block_lanes == (kept[rows] & THREAD) // self._block_lanes
                for name, part in (("peer", rows[is_peer]), ("rival", rows[~is_peer])):
                    if len(part):
                        self._table(use, name)[index[part]] = displaced[part]
        return before, kept

    def _table(self, use: Use, name: str) -> Array:
        tables = self.tables.setdefault(use, {})
        if name not in tables:
            tables[name] = np.zeros(len(self.is_agreed), np.int64)
        return tables[name]

    def _resize(self, factor: int, extra: int) -> None:
        """Split each entry into `factor`, and add some empty ones."""

        def resized(table: Array) -> Array:
            return np.concatenate([table.repeat(factor), np.zeros(extra, table.dtype)])

        self.is_agreed = resized(self.is_agreed)
        for tables in self.tables.values():
            tables.update({name: resized(table) for name, table in tables.items()})
