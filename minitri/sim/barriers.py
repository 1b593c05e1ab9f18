"""The state of named barriers, cluster barriers and mbarriers."""

from collections.abc import Callable

import attrs
import numpy as np

from minitri.sim.clocks import ORDERED, Clocks
from minitri.sim.errors import Fault
from minitri.sim.hazards import Access
from minitri.sim.lanes import WARP
from minitri.sim.types import Array

_WHOLE_WARP = (1 << WARP) - 1


@attrs.define
class _Meeting:
    members: int
    """The lanes that the barrier belongs to."""
    expected: int | None
    """A number of threads; None for all that have not exited."""
    message: Array
    arrived: list[int] = attrs.Factory(list)
    waiting: list[int] = attrs.Factory(list)


class Barriers:
    """Barriers count whole warps. A warp arrives once, and then retries until it is among the `released`."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        self._meetings: dict[tuple[int, int], _Meeting] = {}
        self.waiting = 0
        self.released = 0

    def idle(self) -> bool:
        return not (self._meetings or self.waiting)

    def arrive(self, warp: int, name: int, span: int, expected: int | None, waits: bool, live: int) -> None:
        """A warp arrives at barrier `name`, which belongs to the `span` lanes around it."""
        key = warp * WARP // span, name
        if key not in self._meetings:
            self._meetings[key] = _Meeting((1 << span) - 1 << key[0] * span, expected, self._clocks.blank())
        meeting = self._meetings[key]
        if (expected or span) != (meeting.expected or span):
            raise Fault("barrier", f"warps disagree on the thread count of barrier {name}", warp * WARP)
        self._clocks.release(meeting.message, np.arange(warp * WARP, (warp + 1) * WARP))
        meeting.arrived.append(warp)
        if waits:
            meeting.waiting.append(warp)
            self.waiting |= (_WHOLE_WARP << warp * WARP) & live
        self._settle(key, live)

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

    def _settle(self, key: tuple[int, int], live: int) -> None:
        meeting = self._meetings[key]
        if meeting.expected is None:
            if meeting.members & live & ~_lanes_of(meeting.arrived):
                return
        elif len(meeting.arrived) * WARP < meeting.expected:
            return
        del self._meetings[key]
        self._clocks.acquire(meeting.message, meeting.waiting)
        self.released |= _lanes_of(meeting.waiting) & live


def _lanes_of(warps: list[int]) -> int:
    return sum(_WHOLE_WARP << warp * WARP for warp in set(warps))


class MBarrier:
    """A phase ends when its arrivals are in and every byte that it was told to expect has come."""

    def __init__(self, count: int, clocks: Clocks, channel: int, initialised: Access | None) -> None:
        self.count = self.missing = count
        self.bytes_missing = 0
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
            self._ended, self.awaited = self._ended + self.awaited, []
