"""The state of named barriers and mbarriers."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from minitri.sim.clocks import ORDERED, Clocks
from minitri.sim.errors import Fault, Place
from minitri.sim.hazards import Access
from minitri.sim.lanes import WARP, WARPGROUP, Lanes, lowest
from minitri.sim.program import Instruction
from minitri.sim.roles import Roles
from minitri.sim.types import Array

_WHOLE_WARP = (1 << WARP) - 1


class Arrival(NamedTuple):
    warp: int
    instruction: Instruction
    expected: int | None = None
    """The number of threads that the barrier waits for; None for all that have not exited."""
    waits: bool = True
    is_aligned: bool = False
    voters: int = 0
    """How many of the warp's threads vote in a `bar.red`."""
    ayes: int = 0


@attrs.define
class _Meeting:
    members: int
    """The lanes that the barrier belongs to."""
    message: Array
    arrivals: list[Arrival] = attrs.Factory(list)


class Barriers:
    """Barriers count whole warps. A warp arrives once, and then retries until it is among the `released`.

    If `roles` is given, the warps that wait at a barrier are checked for having come to the same instruction.
    """

    def __init__(self, clocks: Clocks, roles: Roles | None = None) -> None:
        self._clocks = clocks
        self._roles = roles
        self._meetings: dict[tuple[int, int], _Meeting] = {}
        self.waiting = 0
        self.released = 0
        self.exits: dict[Instruction, int] = {}
        """Some lanes of each warp that has ended, by where it did."""
        self.tallies = np.zeros((len(clocks.table), 2), np.int32)
        """For each warp, the ayes and the voters at the last barrier that released it."""

    def engaged(self) -> int:
        """Some lanes of each block in which a barrier is under way."""
        return functools.reduce(operator.or_, (each.members for each in self._meetings.values()), self.waiting)

    def arrive(self, arrival: Arrival, name: int, span: int, live: int) -> None:
        """A warp arrives at barrier `name`, which belongs to the `span` lanes around it."""
        first = arrival.warp * WARP
        key = first // span, name
        if key not in self._meetings:
            self._meetings[key] = _Meeting((1 << span) - 1 << key[0] * span, self._clocks.blank())
        meeting = self._meetings[key]
        for other in meeting.arrivals:
            if (arrival.expected or span) != (other.expected or span):
                reason = f"warps disagree on the thread count of barrier {name}"
                raise Fault("barrier", reason, first, other=other.instruction.place)
            if other.instruction is not arrival.instruction and self._have_lost_step(arrival, other):
                reason = f"warp {other.warp % (span // WARP)} has come to barrier {name} at a different place"
                raise Fault("barrier", reason, first, other=other.instruction.place)
        self._clocks.release(meeting.message, np.arange(first, first + WARP))
        meeting.arrivals.append(arrival)
        if arrival.waits:
            self.waiting |= (_WHOLE_WARP << first) & live
        self._settle(key, live)

    def note_exit(self, instruction: Instruction, lanes: Lanes, live: int, span: int) -> None:
        if self._roles and live and (ended := lanes.bits & ~lanes.beside(live, WARP)):
            self.exits[instruction] = self.exits.get(instruction, 0) | ended
            for meeting in self._meetings.values():
                first = meeting.arrivals[0]
                if meeting.members & ended and first.is_aligned and first.expected is None:
                    self.require_nobody_left(
                        first.instruction, Lanes(1 << first.warp * WARP, lanes.width), span, instruction
                    )

    def require_nobody_left(self, barrier: Instruction, lanes: Lanes, span: int, current: Instruction) -> None:
        """A barrier of the whole block does not wait for warps that have exited, which hides that they missed it."""
        for leaving, ended in self.exits.items():
            if self._roles and (stranded := lanes.beside(ended, span)) and not self._roles.separate(barrier, leaving):
                reason = "a warp exits without coming to a barrier at which others that run the same code wait"
                other = leaving if current is barrier else barrier
                raise Fault("barrier", reason, lowest(stranded), other=other.place)

    def threads_exited(self, live: int) -> None:
        for key in list(self._meetings):
            self._settle(key, live)

    def leave(self, bits: int) -> int:
        """Let the released among these lanes go, and give those that must go on waiting."""
        leaving = bits & self.released
        if leaving:
            self.waiting &= ~leaving
            self.released &= ~leaving
        return bits & ~leaving

    def _have_lost_step(self, one: Arrival, other: Arrival) -> bool:
        """Whether it is a fault that these two come from different instructions."""
        if self._roles is None or not (one.waits and other.waits) or not (one.is_aligned or other.is_aligned):
            return False
        is_whole_block = any(each.is_aligned and each.expected is None for each in (one, other))
        return is_whole_block or not self._roles.separate(one.instruction, other.instruction)

    def _settle(self, key: tuple[int, int], live: int) -> None:
        meeting = self._meetings[key]
        arrivals = meeting.arrivals
        if arrivals[0].expected is None:
            if meeting.members & live & ~_lanes_of([each.warp for each in arrivals]):
                return
        elif len(arrivals) * WARP < arrivals[0].expected:
            return
        del self._meetings[key]
        waiting = [each.warp for each in arrivals if each.waits]
        self._clocks.acquire(meeting.message, waiting)
        self.released |= _lanes_of(waiting) & live
        if voters := sum(each.voters for each in arrivals):
            self.tallies[waiting] = sum(each.ayes for each in arrivals), voters


class RegisterLimits:
    """The warps of a warpgroup wait for each other at `setmaxnreg`, which orders no memory.

    They must ask for the same count. They may do so from different instructions, as Triton's roles of one warp do.
    """

    def __init__(self, block_lanes: int) -> None:
        self._block_lanes = block_lanes
        self._meetings: dict[int, tuple[int, int]] = {}  # by a warpgroup's first lane: the count, and who has come
        self._released = 0

    def change(self, lanes: Lanes, count: int, live: int) -> int:
        """Gives the lanes that must go on waiting."""
        for lane in (Lanes(lanes.bits & ~self._released, lanes.width).warps * WARP).tolist():
            if self._released >> lane & _WHOLE_WARP:
                continue
            within = lane % self._block_lanes
            first = lane - within % WARPGROUP
            size = min(WARPGROUP, self._block_lanes - within // WARPGROUP * WARPGROUP)
            asked, come = self._meetings.pop(first, (count, 0))
            if asked != count:
                raise Fault("barrier", f"warps of one warpgroup ask for {asked} and for {count} registers", lane)
            come |= _WHOLE_WARP << lane
            if (1 << size) - 1 << first & live & ~come:
                self._meetings[first] = count, come
            else:
                self._released |= come & live
        staying = lanes.bits & ~self._released
        self._released &= ~lanes.bits
        return staying


def _lanes_of(warps: list[int]) -> int:
    return sum(_WHOLE_WARP << warp * WARP for warp in set(warps))


def shortfall(phase: int, count: int, missing: int, bytes_missing: int) -> str:
    """What keeps an mbarrier's phase from ending."""
    start = f"the mbarrier's phase {phase}, whose parity is {phase % 2},"
    if bytes_missing > 0:
        return f"{start} expects {bytes_missing} more bytes than have been copied"
    if bytes_missing < 0:
        return f"{start} has had {-bytes_missing} more bytes copied than it expects"
    if phase and missing == count:
        return f"nothing has arrived in {start[:-1]}. The phase before it, of the other parity, is over"
    return f"{start} has had {count - missing} of its {count} arrivals"


class MBarrier:
    """A phase ends when its arrivals are in and every byte that it was told to expect has come."""

    def __init__(self, count: int, clocks: Clocks, channel: int, initialised: Access | None) -> None:
        self.count = self.missing = count
        self.bytes_missing = 0
        self.expected_at: Place | None = None
        self.unvouched: Place | None = None
        """An `expect_tx` that no ordinary arrival has followed. An arrival by copies may overtake it."""
        self.phase = 0
        self.channel = channel
        self.initialised = initialised
        self._clocks = clocks
        self.gathering = clocks.blank()
        """What those who have arrived know."""
        self.published = clocks.blank()
        """What a thread learns by seeing the last phase end."""
        self.awaited: list[Callable[[], None]] = []
        """Finishes each copy that this phase stands for. That is put off until a thread sees the phase end."""
        self._ended: list[Callable[[], None]] = []

    def seen(self) -> None:
        while self._ended:
            self._ended.pop()()

    def arrive(self, threads: Array, counts: list[int], releases: bool = True) -> list[int]:
        """Gives the phase in which each thread arrived."""
        phases = []
        if releases:
            self._clocks.release(self.gathering, threads)
        for thread, count in zip(threads.tolist(), counts, strict=True):
            if count > self.missing:
                reason = f"{count} more arrivals at an mbarrier whose phase has {self.missing} of {self.count} left"
                raise Fault("barrier", reason, thread)
            phases.append(self.phase)
            self.missing -= count
            self._settle()
        return phases

    def deliver(self, nbytes: int) -> None:
        self.bytes_missing -= nbytes
        self._settle()

    def _settle(self) -> None:
        if self.missing == 0 and self.bytes_missing == 0:
            self.phase += 1
            self.missing = self.count
            self.gathering[ORDERED, self.channel] = self._clocks.now
            self.published = self.gathering.copy()
            self._ended = self._ended + self.awaited
            self.awaited = []
