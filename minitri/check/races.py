"""Finds races in global memory: two accesses to one place, one of them a write, that nothing puts in order.

Each granule of memory remembers who last loaded, stored and updated it, as a *stamp*: a time and a thread. So a race
shows whichever access the simulator happens to run first. There are three kinds:

- Two programs, with no chain of atomics between them.
- One store whose block names an address twice, with different values.
- One program, through two arguments that overlap. Through a single argument the compiler keeps the order itself.

A store that leaves memory as it was can mislead no load, and does not conflict with the store before it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from minitri.check.ordering import Ordering
from minitri.check.variant import Instruction
from minitri.sim.lanes import WARP
from minitri.sim.memory import Allocation
from minitri.sim.types import UNSIGNED, Array

_THREAD_BITS = 36
_THREAD = (1 << _THREAD_BITS) - 1
_CONFLICTS = {
    "load": ("store", "atomic"),
    "poll": ("store",),
    "atomic": ("store", "load"),
    "store": ("store", "atomic", "load", "poll"),
}


class Touch(NamedTuple):
    instruction: Instruction
    thread: int


class Race(NamedTuple):
    address: int
    later: Touch
    earlier: Touch


class _History:
    """The accesses of one mode to one allocation.

    Many programs may load a place, and a store must follow them all. Two are remembered, of different programs, so that
    at least one is a stranger to whichever program stores next.
    """

    def __init__(self, granules: int) -> None:
        self.latest, self.rival = np.zeros(granules, np.int64), np.zeros(granules, np.int64)

    def add(self, index: Array, stamps: Array, block: int) -> None:
        before = self.latest[index]
        self.latest[index] = stamps
        kept = (self.latest[index] & _THREAD) // block
        for displaced in (before, stamps):
            rivals = (displaced != 0) & ((displaced & _THREAD) // block != kept)
            self.rival[index[rivals]] = displaced[rivals]


class _Shadow:
    def __init__(self, granules: int) -> None:
        self.histories: defaultdict[str, _History] = defaultdict(lambda: _History(granules))
        self.is_agreed = np.zeros(granules, bool)
        """The last store found its value already there, so a load need not follow any one store."""


class Races:
    def __init__(self, programs: int, block: int, granule: int) -> None:
        self.ordering = Ordering(programs)
        self._block, self._granule = block, granule  # threads in a program, and bytes in a granule
        self._shadows: dict[Allocation, _Shadow] = {}
        self._instructions: list[Instruction] = []  # by time, which counts from 1
        self._barrier_times, self._store_times = np.zeros(programs, np.int64), np.zeros(programs, np.int64)
        self._origins: defaultdict[Allocation, set[frozenset[int]]] = defaultdict(set)

    @property
    def now(self) -> int:
        return len(self._instructions)

    def begin(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def barrier(self, threads: Array) -> None:
        self._barrier_times[threads[::WARP] // self._block] = self.now

    def begin_store(self, threads: Array) -> None:
        self._store_times[threads[::WARP] // self._block] = self.now

    def access(self, allocation: Allocation, threads: Array, addresses: Array, values: Array | None) -> Race | None:
        """Check and remember the current instruction. Each address is that of one granule."""
        instruction, granule = self._instructions[-1], self._granule
        units, first = allocation.units(granule)
        if allocation not in self._shadows:
            self._shadows[allocation] = _Shadow(len(units))
        shadow, index, stamps = (
            self._shadows[allocation],
            (addresses - first) // granule,
            self.now << _THREAD_BITS | threads,
        )
        origins, known = instruction.site.origins, self._origins[allocation]
        known.update([origins] if origins else [])
        is_aliased = bool(origins) and any(other.isdisjoint(origins or ()) for other in known)

        changes = np.ones(len(index), bool)
        if values is not None and instruction.mode == "store":
            values = values.view(UNSIGNED[granule])
            changes = units[index] != values
            if race := self._collision(addresses, stamps, values):
                return race
        for mode in _CONFLICTS[instruction.mode]:
            if mode not in shadow.histories:
                continue
            if "atomic" in (mode, instruction.mode):
                matters = np.ones(len(index), bool)
            else:
                matters = changes if instruction.mode == "store" else ~shadow.is_agreed[index]
            for table in (shadow.histories[mode].latest, shadow.histories[mode].rival):
                rows = np.flatnonzero(matters & (table[index] != 0))
                earlier = table[index[rows]]
                if len(rows) and (racing := self._racing(earlier, threads[rows], mode, is_aliased)).any():
                    row = rows[racing.argmax()]
                    return self._race(addresses[row], stamps[row], earlier[racing.argmax()])

        history = shadow.histories[instruction.mode]
        last_writer = history.latest[index]
        history.add(index, stamps, self._block)
        if instruction.mode == "store":
            programs = threads // self._block
            is_repeat = (last_writer != 0) & ((last_writer & _THREAD) // self._block == programs)
            shadow.is_agreed[index] = ~changes & (~is_repeat | shadow.is_agreed[index])
            shadow.is_agreed[index[history.rival[index] >> _THREAD_BITS == self.now]] = True
        return None

    def _collision(self, addresses: Array, stamps: Array, values: Array) -> Race | None:
        """Whether threads store different values at one address in this very instruction."""
        if (np.diff(addresses) > 0).all():
            return None
        _, first, group = np.unique(addresses, return_index=True, return_inverse=True)
        differs = values != values[first[group]]
        row = differs.argmax()
        return self._race(addresses[row], stamps[row], stamps[first[group[row]]]) if differs.any() else None

    def _racing(self, earlier: Array, threads: Array, mode: str, is_aliased: bool) -> Array:
        """Which of these earlier accesses, of `mode`, are not ordered before the thread beside them."""
        instruction, times, others = self._instructions[-1], earlier >> _THREAD_BITS, earlier & _THREAD
        programs, other_programs = threads // self._block, others // self._block
        racing: Array = programs != other_programs
        own = ~racing
        if racing.any():
            racing[racing] = ~self.ordering.follows(programs[racing], other_programs[racing], times[racing])
        if mode == instruction.mode == "store" and instruction.site.shape:
            racing |= own & (times > self._store_times[programs])
        if is_aliased:
            # A warp's lanes run in step, or else are ordered by the shuffles that bring them each other's data.
            adrift = own & (times > self._barrier_times[programs]) & (threads // WARP != others // WARP)
            for time in np.unique(times[adrift]).tolist():
                origins = self._instructions[time - 1].site.origins
                if origins and origins.isdisjoint(instruction.site.origins or ()):
                    racing |= adrift & (times == time)
        return racing

    def _race(self, address: int, later: int, earlier: int) -> Race:
        touches = (Touch(self._instructions[(x >> _THREAD_BITS) - 1], int(x & _THREAD)) for x in (later, earlier))
        return Race(int(address), *touches)
