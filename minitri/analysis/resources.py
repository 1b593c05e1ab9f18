"""The one estimate of what a kernel takes of a multiprocessor: registers for each thread, and shared memory.

Shared memory can be counted exactly, for the buffers that exist so far. Registers are allocated by ptxas, so their
number is the blocks that must be alive at once, plus an allowance for all else.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from minitri.analysis.access_cost import widest_vector
from minitri.analysis.def_use import DefUse
from minitri.errors import OutOfResources
from minitri.ir import Buffer, Kernel, Op, Type, Value
from minitri.ir.ops import ALLOCATIONS, DOTS
from minitri.ir.storage import alignment, allocations_used, ring_of, slot_bytes, slots_of, space_of
from minitri.ir.types import MBARRIER, RING
from minitri.target import REGISTERS, TENSOR_COLUMNS, Target

# What a thread needs besides its blocks.
FOR_ADDRESSES = 16  # and counters
FOR_ONE_INSTRUCTION = 32  # ptxas wants so many beside a wgmma's sums
FOR_AN_EPILOGUE = 40  # its temporaries too
FOR_ARITHMETIC = 56  # where a softmax or the like runs beside a dot
_MOST_LISTED = 12


# Registers


def registers_needed(live: Iterable[Value], warps: int, besides: int = 0) -> int:
    """For a thread that holds its share of these blocks."""
    total = besides
    for block in (value.type for value in live):
        held = len(block.layout.held) if block.layout else block.size // (32 * warps)
        total += held * block.element.bytes // 4
    return total


def registers_in_flight(load: Op, warps: int) -> int:
    """For what a load brings in. Each instruction fills whole registers, however little it moves."""
    vector_bytes = widest_vector(load) * load.result.type.element.bytes
    return max(registers_needed([load.result], warps) * 4 // min(vector_bytes, 4), 1)


def registers_of_loops(loops: Sequence[Op], warps: int) -> int:
    """For a thread that runs these loops of dots."""
    needed = 0
    for loop in loops:
        dots = loop.body.find(*DOTS)
        sums = registers_needed((dot.result for dot in dots), warps)
        # An A in registers is gone by the epilogue.
        held = (dot.a for dot in dots if dot.name == "wgmma" and not isinstance(dot.a.type, Buffer))
        # Between two dots there is arithmetic, with temporaries and a narrowed copy of the first one's result.
        between = sums // 2 if len(dots) > 1 else 0
        needed = max(needed, sums + FOR_AN_EPILOGUE + between, sums + registers_needed(held, warps, FOR_ADDRESSES))
    return needed


# Shared memory


def shared_budget(target: Target, blocks: int) -> int:
    """The bytes that each block may take if so many are to share a multiprocessor."""
    return (target.shared_limit + target.reserved_shared) // blocks - target.reserved_shared


def blocks_that_fit(target: Target, shared: int) -> int:
    return (target.shared_limit + target.reserved_shared) // max(shared + target.reserved_shared, 1)


def blocks_with_columns(columns: int) -> int:
    return TENSOR_COLUMNS // columns


def limits_on_blocks(target: Target, warps: int, shared: int, registers: int | None) -> dict[str, int]:
    """How many blocks of this kind each of a multiprocessor's resources has room for."""
    limits = {
        "the number of warps": target.most_warps // warps,
        "the number of blocks": target.most_blocks,
        "shared memory": blocks_that_fit(target, -(-shared // 128) * 128),
    }
    if registers is not None:  # they are given out in eights, and a warp's all lie in one quarter of the file
        limits["registers"] = REGISTERS // 4 // (32 * 8 * -(-max(registers, 1) // 8)) * 4 // warps
    return limits


def limits_on_launch(kernel: Kernel, registers: int | None) -> dict[str, int]:
    """The same, for a kernel whose buffers have their places."""
    launch = kernel.launch
    limits = limits_on_blocks(kernel.target, kernel.threads // 32, launch.shared, registers)
    return limits | ({"tensor memory": blocks_with_columns(launch.columns)} if launch.columns else {})


@attrs.frozen
class Lifetime:
    """An allocation's bytes, and the positions of the first and the last op for which it keeps them."""

    allocation: Op
    first: int
    last: int

    def overlaps(self, first: int, last: int) -> bool:
        return self.first <= last and first <= self.last

    def slots(self, depths: Mapping[Op, int]) -> int:
        """`depths` has the slots of the rings that are to have another number than they have now."""
        return depths.get(ring_of(self.allocation) or self.allocation) or slots_of(self.allocation) or 1

    def bytes(self, depths: Mapping[Op, int]) -> int:
        return slot_bytes(self.allocation) * self.slots(depths)


def lifetimes(def_use: DefUse, space: str = "shared") -> list[Lifetime]:
    position = def_use.position
    last = {op: position[op] for op in position if op.name in ALLOCATIONS}
    for op in position if last else ():
        # A slot is being filled until it has been awaited, whether or not anything then reads it.
        awaited = [each for each in def_use.users[op.ring] if each in last] if op.name == "consumer_wait" else []
        for allocation in *allocations_used(op), *awaited:
            # A use in a loop that the buffer was made outside of may come again until the loop ends.
            loops = [loop for loop in def_use.loops(op) if loop not in def_use.ancestors(allocation)]
            last[allocation] = max(last[allocation], position[loops[-1].body.ops[-1] if loops else op])
    # The other roles run beside all that the last one does, and an mbarrier's bytes are never ordinary memory again.
    beside = {
        op for roles in position if roles.name == "roles" for region in roles.regions[:-1] for op in region.walk()
    }
    return [
        Lifetime(op, 0, len(position))
        if op in beside or op.result.type.element in (RING, MBARRIER) or "lasting" in op.attrs
        else Lifetime(op, position[op], end)
        for op, end in last.items()
        if space_of(op) == space
    ]


def place(lives: Sequence[Lifetime], depths: Mapping[Op, int]) -> tuple[dict[Op, int], int]:
    """Largest first, each at the lowest offset that is free for its whole life. Gives the offsets, and the total."""
    placed: list[tuple[int, int, Lifetime]] = []
    for life in sorted(lives, key=lambda life: (-alignment(life.allocation), -life.bytes(depths))):
        size = life.bytes(depths)
        unit = alignment(life.allocation)
        offset = 0
        for start, stop in sorted(
            (start, stop) for start, stop, other in placed if other.overlaps(life.first, life.last)
        ):
            if offset + size > start:
                offset = max(offset, -(-stop // unit) * unit)
        placed.append((offset, offset + size, life))
    return {life.allocation: start for start, _, life in placed}, max((stop for _, stop, _ in placed), default=0)


def describe_buffers(slots: int, block: Type, op: Op) -> str:
    purpose = f" for `{op.result.name}`" if op.result.name else ""
    return f"{f'{slots} x ' if slots > 1 else ''}{block.element.name}{list(block.shape)}{purpose}"


def out_of_shared_memory(limit: int, needed: int, buffers: Sequence[tuple[int, Type, Op]]) -> OutOfResources:
    """`buffers` has the number of each, its type, and the op that it is for."""
    sized = [(slots * block.size * block.element.bytes, slots, block, op) for slots, block, op in buffers]
    advice = "Reduce the block sizes or num_stages. The largest buffers:"
    for size, slots, block, op in sorted(sized, key=lambda each: -each[0])[:_MOST_LISTED]:
        where = f" ({op.location.file}:{op.location.line})" if op.location else ""
        advice += f"\n  {size:>7} bytes  {describe_buffers(slots, block, op)}{where}"
    return OutOfResources(needed, limit, "shared memory", advice)
