"""How many blocks of a specialised kernel share a multiprocessor, and how the roles share a block's registers."""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir import Buffer, Op, Value
from minitri.ir.targets import REGISTERS, WARPGROUP
from minitri.passes.context import Context

_REGISTERS_A_LANE = REGISTERS // WARPGROUP
MOST_REGISTERS = 248
MOST_WITH_A_PRODUCER = 232  # for one warpgroup, if two blocks are to share a multiprocessor
_BESIDES_DOTS = 40  # addresses, counters and the epilogue's temporaries
_BESIDES_OPERAND = 16  # for an A in registers, which is gone by the epilogue
_FOR_ADDRESSES = 72
# A producer's registers, best first, each with what the consumers must then have to spare. With none to spare ptxas
# waits for dots sooner, so the producer gets more than it must only after that.
_BY_TMA = (40, 8), (24, 0)
_BY_COPIES = tuple((producer, 24) for producer in (104, 88, _FOR_ADDRESSES, 56, 40))
RESERVED = 1024  # bytes of a multiprocessor's shared memory that each block costs besides its own


def shared_budget(context: Context, blocks: int) -> int:
    """The bytes that each block may take if this many are to share a multiprocessor."""
    return (context.target.shared_limit + RESERVED) // blocks - RESERVED


def blocks_that_fit(context: Context, shared: int) -> int:
    return (context.target.shared_limit + RESERVED) // (shared + RESERVED)


def registers_for(block: Value, warps: int) -> int:
    held = len(block.type.layout.held) if block.type.layout else block.type.size // (32 * warps)
    return held * block.type.element.bytes // 4


def registers_needed(loops: Sequence[Op], warps: int) -> int:
    """An estimate, for a thread that runs these loops of dots."""
    needed = 0
    for loop in loops:
        dots = loop.body.find("dot", "wgmma", "mma")
        sums = sum(registers_for(dot.result, warps) for dot in dots)
        held = [a for dot in dots if dot.name == "wgmma" and not isinstance((a := dot.operands[0]).type, Buffer)]
        # Between two dots there is arithmetic, with temporaries and a narrowed copy of the first one's result.
        besides = _BESIDES_DOTS + (sums // 2 if len(dots) > 1 else 0)
        needed = max(needed, sums + max(besides, _BESIDES_OPERAND + sum(registers_for(a, warps) for a in held)))
    return needed


def blocks_without_producer(context: Context, loops: Sequence[Op], shared: int) -> int:
    """How many blocks would share a multiprocessor as the kernel was written."""
    registers = min(registers_needed(loops, context.warps), MOST_REGISTERS)
    return min(blocks_that_fit(context, shared), _REGISTERS_A_LANE // (context.warps // 4 * registers))


def choose_occupancy(context: Context, loops: Sequence[Op], shared: int, by_tma: bool) -> tuple[int, tuple[int, ...]]:
    """Gives the blocks, and the registers of (producer, consumers), or () if there are enough for both anyway."""
    needed, splits = registers_needed(loops, context.warps), _BY_TMA if by_tma else _BY_COPIES
    for blocks in (3, 2, 1):
        at_launch = _at_launch(context, blocks)
        if at_launch > MOST_REGISTERS:
            return blocks, ()
        if blocks > 1 and shared > shared_budget(context, blocks):
            continue
        for producer, spare in splits:
            if producer <= at_launch and (consumers := _left_by(context, blocks, producer)) >= needed + spare:
                return blocks, (producer, consumers)
    # The estimate is generous, while a producer that computes addresses is sure to spill with the fewest registers.
    fewest = splits[-1][0]
    producer = _FOR_ADDRESSES if not by_tma and needed <= _left_by(context, 1, fewest) else fewest
    return 1, (producer, _left_by(context, 1, producer))


def _at_launch(context: Context, blocks: int) -> int:
    """Every thread starts with the same number of registers."""
    return _REGISTERS_A_LANE // (blocks * (context.warps // 4 + 1)) // 8 * 8


def _left_by(context: Context, blocks: int, producer: int) -> int:
    """What each consumer can have, if each thread of the producer keeps this many."""
    groups = context.warps // 4
    return min((_at_launch(context, blocks) * (groups + 1) - producer) // groups // 8 * 8, MOST_REGISTERS)
