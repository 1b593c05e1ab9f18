"""Happens-before among the programs of a launch, as vector clocks.

Time counts accesses to global memory. A program's clock says, for each other program, up to what time that one's
accesses are over. An atomic that releases leaves the clock at its address, and one that acquires takes what it finds
there. A program has one clock for all its threads, because the compiler puts barriers round such atomics.
"""

from __future__ import annotations

import numpy as np

from minitri.sim.types import Array


class Ordering:
    def __init__(self, programs: int) -> None:
        self._programs = programs
        # Clocks are shared, and so never changed. A program that has acquired nothing has none.
        self._known: dict[int, Array] = {}
        self._left: dict[int, Array] = {}  # by address

    def synchronise(self, programs: Array, addresses: Array, acquires: bool, releases: bool, now: int) -> None:
        """Atomics, in the order in which they take effect. Each program's come together."""
        edges = [0, *(np.flatnonzero(np.diff(programs)) + 1).tolist(), len(programs)]
        for start, end in zip(edges, edges[1:], strict=False):
            program, places = int(programs[start]), addresses[start:end].tolist()
            found = {id(clock): clock for clock in map(self._left.get, places) if clock is not None}
            if acquires:
                for clock in found.values():
                    self._known[program] = np.maximum(self._known.get(program, clock), clock)
            if releases:
                own = self._known[program].copy() if program in self._known else np.zeros(self._programs, np.int32)
                own[program] = now
                # An update passes on what earlier ones released, whether or not it acquires that.
                joined = {key: np.maximum(clock, own) for key, clock in found.items()}
                self._left.update({place: joined.get(id(self._left.get(place)), own) for place in places})

    def follows(self, programs: Array, others: Array, times: Array) -> Array:
        """Whether each program is ordered after what the other beside it did at that time."""
        ordered = np.zeros(len(programs), bool)
        for program in self._known.keys() & np.unique(programs).tolist():
            rows = programs == program
            ordered[rows] = self._known[program][others[rows]] >= times[rows]
        return ordered

    def retire(self, programs: range) -> None:
        for program in programs:
            self._known.pop(program, None)
