"""How many blocks of a specialised kernel share a multiprocessor, and how the roles share a block's registers.

Every thread starts with the same number. The producer then gives some up, and the consumers wait until they can have
theirs. So the two must add up, or the kernel hangs.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from minitri.analysis.batches import order_matters
from minitri.analysis.resources import (
    FOR_ADDRESSES,
    limits_on_blocks,
    registers_needed,
    registers_of_loops,
    shared_budget,
)
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.expressions import PROGRAMS
from minitri.ir.launch import FULL_GRID
from minitri.ir.ops import DOTS
from minitri.ir.schedule import Schedule
from minitri.schedule import policy
from minitri.target import MOST_REGISTERS, WARPGROUP, registers_at_launch
from minitri.target.gpus import typical_gpu

Occupancy = tuple[int, tuple[int, ...]]
"""The blocks; and the registers of (producer, consumers), or () if there are enough for both anyway."""


def blocks_without_producer(context: Context, loops: Sequence[Op], shared: int) -> int:
    """The most blocks that might share a multiprocessor as the kernel was written. To guess too few could hang it."""
    sums = (dot.result for loop in loops for dot in loop.body.find(*DOTS))
    fewest = max(registers_needed([each], context.warps, FOR_ADDRESSES) for each in sums)
    registers = min(fewest, _most(context))
    return min(limits_on_blocks(context.target, context.warps, shared, registers).values())


def choose_occupancy(context: Context, loops: Sequence[Op], shared: int, by_tma: bool, most: int) -> Occupancy:
    schedule = context.kernel.schedule
    needed = registers_of_loops(loops, context.warps)
    splits = policy.PRODUCER_BY_TMA if by_tma else policy.PRODUCER_BY_COPIES
    counts = list(range(most, 0, -1))
    if schedule.blocks and _at_launch(context, schedule.blocks) >= policy.FEWEST_CONSUMER_REGISTERS:
        counts = [schedule.blocks]
    fitting = [count for count in counts if count == counts[-1] or shared <= shared_budget(context.target, count)]
    for blocks in fitting:
        if schedule.registers is not None and _add_up(context, blocks, schedule.registers):
            return blocks, schedule.registers
    for blocks in fitting:
        if _at_launch(context, blocks) >= _most(context):
            return blocks, ()
        for producer, spare in splits:
            consumers = _left_by(context, blocks, producer)
            if producer <= _at_launch(context, blocks) and consumers >= needed + spare:
                return blocks, (producer, consumers)
    # No split leaves the consumers registers to spare. The estimate is generous, so the producer may still get its due.
    blocks = counts[-1]
    producer = splits[-1][0]
    if not by_tma and needed <= _left_by(context, blocks, producer):
        producer = min(policy.PRODUCER_FOR_ADDRESSES, _at_launch(context, blocks))
    return blocks, (producer, _left_by(context, blocks, producer))


def has_a_multiprocessor_to_itself(context: Context, loops: Sequence[Op]) -> bool:
    """Whether this is the variant of a matmul for a grid of one wave. If not, the launcher looks out for such a grid.

    No second block would come, so the rings may have all the shared memory. Dots sum in the same order either way.
    """
    kernel = context.kernel
    is_a_matmul = all(len(loop.body.find("wgmma")) == 1 and not loop.body.find("store") for loop in loops)
    is_open = kernel.schedule.registers is None and not kernel.launch.waits
    if not is_a_matmul or not is_open or kernel.launch.blocks_of_a_program > 1 or order_matters(kernel):
        return False
    if context.enabled(FULL_GRID):
        multiprocessors = typical_gpu(context.target).multiprocessors
        is_other = "max", ("sub", PROGRAMS, multiprocessors), ("sub", policy.FEWEST_IN_A_WAVE, PROGRAMS)
        context.require(FULL_GRID, is_other, 1, 1 << 64)
    return not context.enabled(FULL_GRID)


def for_one_wave(replanned: Schedule, asked: Schedule) -> Schedule:
    """Replanning weighs large grids, so the room that it keeps for a second block does not bind this variant."""
    if replanned.blocks == asked.blocks:
        return replanned
    return attrs.evolve(replanned, producer=True, blocks=asked.blocks)


def _add_up(context: Context, blocks: int, registers: tuple[int, ...]) -> bool:
    if not registers:
        return _at_launch(context, blocks) >= policy.FEWEST_CONSUMER_REGISTERS
    producer, consumers = registers
    return producer <= _at_launch(context, blocks) <= consumers <= _left_by(context, blocks, producer)


def _at_launch(context: Context, blocks: int) -> int:
    return registers_at_launch(32 * context.warps + WARPGROUP, blocks)


def _left_by(context: Context, blocks: int, producer: int) -> int:
    """What each consumer can have, if each thread of the producer keeps so many."""
    groups = 32 * context.warps // WARPGROUP
    return min((_at_launch(context, blocks) * (groups + 1) - producer) // groups // 8 * 8, _most(context))


def _most(context: Context) -> int:
    """No role may have more than the author's `maxnreg`."""
    bound = context.kernel.options.maxnreg
    return min(bound // 8 * 8, MOST_REGISTERS) if bound else MOST_REGISTERS
