"""A schedule says how a kernel runs, as opposed to what it computes.

A choice that is None is open. The planner (`minitri/schedule/`) settles each one just before the pass that applies it,
and keeps any that is already made, if it is legal. So the schedule of a compiled kernel can be printed, changed, and
given to a launch.
"""

from __future__ import annotations

from typing import Any

import attrs

from minitri.ir import kinds
from minitri.ir.kinds import FLAG, Kind, either, field, integer, one_of, power_of_two, row, tuple_of
from minitri.ir.options import WARPS
from minitri.target import MOST_REGISTERS, PORTABLE_CLUSTER

MOST_DEPTH = 1024
_DEPTH = integer(2, MOST_DEPTH)
REGISTER_COUNT = Kind(
    f"a multiple of 8 from 24 to {MOST_REGISTERS}",
    lambda value: integer(24, MOST_REGISTERS).admits(value) and value % 8 == 0,
)


def _as_tuple(given: Any) -> Any:
    return (given,) if type(given) is int else tuple(given) if isinstance(given, list) else given


class _Choices:
    def __attrs_post_init__(self) -> None:
        for complaint in kinds.complaints(self):
            raise ValueError(f"in a schedule, {complaint}")

    def __repr__(self) -> str:
        made = ", ".join(f"{name}={getattr(self, name)!r}" for name in kinds.to_literal(self))
        return f"{type(self).__name__}({made})"


@attrs.frozen(repr=False, kw_only=True)
class LoopSchedule(_Choices):
    """How one `for` loop runs."""

    # Where the loop's own warps start loads ahead of time: nowhere, into shared memory, or into registers. Those of a
    # loop with dots are "carried" in registers to the next iteration, on their way to shared memory.
    loads: str | None = field(one_of("plain", "cp.async", "registers", "carried"), None)
    depth: int | None = field(_DEPTH, None)  # the iterations whose loads are under way at once
    refill: bool | None = field(FLAG, None)  # refill the buffer just read, which saves a buffer and costs a barrier
    rotate: bool | None = field(FLAG, None)  # run the second of two dots beside the next iteration's arithmetic
    ping_pong: bool | None = field(FLAG, None)  # two warpgroups take turns


@attrs.frozen(repr=False, kw_only=True, cache_hash=True)  # it is part of a warm launch's key
class Schedule(_Choices):
    """How a kernel runs. `loops` has an entry for each `for` loop, in the order of the source."""

    programs: int | None = field(power_of_two(1, 64), None)  # that a block runs side by side
    spread: int | None = field(power_of_two(1, PORTABLE_CLUSTER), None)  # the blocks of a cluster that run one program
    split: int | None = field(power_of_two(1, PORTABLE_CLUSTER), None)  # or that share the iterations of one loop
    warps: int | None = field(WARPS, None)  # those that compute, in each block
    register_bound: int | None = field(integer(24, 255), None)  # for each thread of a kernel that has no producer
    producer: bool | None = field(FLAG, None)  # four more warps do the loading. The next eight choices need one
    blocks: int | None = field(integer(1, 4), None)  # on a multiprocessor at once
    # For each thread of the producer and of the consumers, or () if all keep what they start with.
    registers: tuple[int, ...] | None = field(
        either(row(REGISTER_COUNT, REGISTER_COUNT), one_of(())), None, converter=_as_tuple
    )
    # The slots of each ring that a loop goes round. The last number serves for any further rings.
    ring_depths: tuple[int, ...] | None = field(tuple_of(_DEPTH), None, converter=_as_tuple)
    # Shared memory through which TMA stores the results, or 0 if the threads store them.
    store_bytes: int | None = field(either(power_of_two(2048, 128 * 1024), one_of(0)), None)
    persistent: bool | None = field(FLAG, None)  # each block runs one program after another
    cluster: int | None = field(one_of(1, 2), None)  # the persistent blocks that share tiles by multicast
    mma_role: bool | None = field(FLAG, None)  # one thread runs the dots, whose sums are in tensor memory
    paired: bool | None = field(FLAG, None)  # that thread multiplies for two persistent blocks, which share B
    loops: tuple[LoopSchedule, ...] = kinds.records(LoopSchedule)

    @property
    def asks_for_a_producer(self) -> bool:
        """Whether it says so, or makes a choice that needs one."""
        implied = self.blocks, self.registers, self.ring_depths, self.store_bytes, self.persistent, self.cluster == 2
        return any((*implied, self.mma_role, self.paired)) if self.producer is None else self.producer

    def loop(self, number: int) -> LoopSchedule:
        return self.loops[number] if number < len(self.loops) else _OPEN

    def with_loop(self, number: int, loop: LoopSchedule) -> Schedule:
        count = max(len(self.loops), number + 1)
        return attrs.evolve(self, loops=tuple(loop if at == number else self.loop(at) for at in range(count)))


_OPEN = LoopSchedule()
