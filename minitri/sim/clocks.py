"""Happens-before among the threads of a block or cluster, as vector clocks.

Time counts shared-memory accesses. Each warp has a row with a column for every thread of its cluster: the time up
to which that thread's accesses are ordered before whatever the warp does next. Releasing is exact to the thread, so a
warp's own lanes are unordered until a barrier; acquiring is by the warp, which keeps the table small.

Further columns are *channels*, through which hardware announces finished work: one for each mbarrier, and one for
the wgmmas of each warpgroup.

A second plane holds the part of each row that has also passed a `fence.proxy.async`. It travels through barriers
with the first, so the fence may stand anywhere on the path from the ordinary access to the asynchronous one.
"""

from collections.abc import Hashable

import numpy as np

from minitri.sim.errors import Fault
from minitri.sim.lanes import WARP, Lanes
from minitri.sim.types import Array

ORDERED = 0
FENCED = 1


class Clocks:
    def __init__(self, width: int, team: int, channels: int) -> None:
        self.now = 0
        self.team = team
        """The number of lanes that can reach each other's shared memory: a block's, or a cluster's."""
        self.table = np.zeros((width // WARP, 2, team + channels), np.int32)
        self.by_team = self.table.reshape(width // team, team // WARP, 2, -1)
        self._channels: dict[Hashable, int] = {}

    def tick(self) -> int:
        self.now += 1
        return self.now

    def channel(self, key: Hashable) -> int:
        column = self._channels.setdefault(key, self.team + len(self._channels))
        if column >= self.table.shape[2]:
            raise Fault("unsupported", "the kernel has more mbarriers than the race checker has room for")
        return column

    def blank(self) -> Array:
        """A message that orders nothing."""
        return np.zeros(self.table.shape[1:], np.int32)

    def release(self, message: Array, threads: Array) -> None:
        """Add to a message all that these threads, of one team, have done or know of."""
        first = threads[0] // WARP
        last = threads[-1] // WARP
        known = self.table[first] if first == last else self.table[np.unique(threads // WARP)].max(axis=0)
        np.maximum(message, known, out=message)
        message[ORDERED, threads % self.team] = self.now

    def acquire(self, message: Array, warps: Array | list[int]) -> None:
        self.table[warps] = np.maximum(self.table[warps], message)

    def synchronise_teams(self, teams: Array | slice = slice(None)) -> None:
        known = self.by_team[teams].max(axis=1, keepdims=True)
        known[:, :, ORDERED, : self.team] = self.now
        self.by_team[teams] = known

    def synchronise_warps(self, lanes: Lanes) -> None:
        self.table[lanes.index // WARP, ORDERED, lanes.index % self.team] = self.now

    def fence_proxy(self, lanes: Lanes) -> None:
        self.table[lanes.warps, FENCED] = self.table[lanes.warps].max(axis=1)
        self.table[lanes.index // WARP, FENCED, lanes.index % self.team] = self.now
