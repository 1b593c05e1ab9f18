"""Give each buffer its place in shared memory.

A block has at most 227 KB, and the less it takes the more blocks fit on a multiprocessor. Buffers that are never
live together share their bytes: a matmul's result leaves through the memory that its operands came in by.

    %a = allocate {slots=3} : shared f16[128, 64]     =>     %a = allocate {slots=3, offset=0} : ...

If the rings of a specialised kernel do not fit, they are made shallower until they do.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from minitri.errors import OutOfResources
from minitri.ir import Op, Type
from minitri.passes.analysis.buffers import allocations_used, footprint
from minitri.passes.analysis.occupancy import shared_budget
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context

# Reusing memory takes a barrier between the two uses, which costs more than a small buffer's bytes are worth.
_SMALL, _SMALL_TOTAL = 1024, 4096
_MOST_LISTED = 12


@attrs.define
class Lifetime:
    allocation: Op
    first: int
    last: int

    def overlaps(self, other: Lifetime) -> bool:
        return self.first <= other.last and other.first <= self.last


def allocate_shared_memory(context: Context) -> None:
    kernel = context.kernel
    lives = lifetimes(context)
    budget = shared_budget(context, kernel.attrs.get("blocks", 1))
    while (total := _place(lives)) > budget and _shorten_a_ring(context):
        pass
    # Programs that wait for each other were given a producer only on the promise of so many blocks.
    if total > context.target.shared_limit or (total > budget and "waits" in kernel.attrs):
        buffers = [life.allocation for life in lives if life.allocation.name != "ring"]
        raise out_of_shared_memory(context, total, [(op.attrs.get("slots", 1), op.result.type, op) for op in buffers])
    kernel.attrs["shared"] = total
    for life in lives:
        op, size = life.allocation, footprint(life.allocation)
        facts = {"offset": op.attrs["offset"], "bytes": size, "first": life.first, "last": life.last}
        what = "barriers" if op.name == "ring" else _describe(op.attrs.get("slots", 1), op.result.type, op)
        context.did(op, f"{size} bytes at {op.attrs['offset']}: {what}", **facts)


def out_of_shared_memory(context: Context, needed: int, buffers: Sequence[tuple[int, Type, Op]]) -> OutOfResources:
    """`buffers` has the number of each, its type, and the op that it is for."""
    sized = sorted(((each[0] * each[1].size * each[1].element.bytes, each) for each in buffers), key=lambda x: -x[0])
    advice = "Reduce the block sizes or num_stages. The largest buffers:"
    for size, (slots, block, op) in sized[:_MOST_LISTED]:
        place = f" ({op.location.file}:{op.location.line})" if op.location else ""
        advice += f"\n  {size:>7} bytes  {_describe(slots, block, op)}{place}"
    return OutOfResources(needed, context.target.shared_limit, "shared memory", advice)


def _describe(slots: int, block: Type, op: Op) -> str:
    purpose = f" for `{op.result.name}`" if op.result.name else ""
    return f"{f'{slots} x ' if slots > 1 else ''}{block.element.name}{list(block.shape)}{purpose}"


def lifetimes(context: Context) -> list[Lifetime]:
    structure = Structure(context.kernel)
    position, end = structure.position, len(structure.position)
    lives = {op: Lifetime(op, position[op], position[op]) for op in position if op.name in ("allocate", "ring")}
    for op in position:
        for allocation in allocations_used(op):
            # A use in a loop that the buffer was made outside of may come again until the loop ends.
            loops = [loop for loop in structure.loops(op) if loop not in structure.ancestors(allocation)]
            lives[allocation].last = max(lives[allocation].last, position[loops[-1].body.ops[-1] if loops else op])
    # The producer runs beside all that the consumers do, and an mbarrier's bytes are never ordinary memory again.
    lasting = {op for roles in position if roles.name == "specialize" for op in roles.regions[0].walk()}
    spare = _SMALL_TOTAL
    for op, life in lives.items():
        is_small = footprint(op) <= min(_SMALL, spare)
        spare -= footprint(op) if is_small else 0
        if is_small or op in lasting or op.name == "ring" or op.attrs.get("lasting"):
            life.first, life.last = 0, end
    return list(lives.values())


def _place(lives: list[Lifetime]) -> int:
    """Largest first, each at the lowest offset that is free for its whole life. Gives the bytes needed."""
    placed: list[tuple[int, int, Lifetime]] = []
    for life in sorted(lives, key=lambda life: (-_alignment(life.allocation), -footprint(life.allocation))):
        size, alignment, offset = footprint(life.allocation), _alignment(life.allocation), 0
        for start, stop in sorted((start, stop) for start, stop, other in placed if other.overlaps(life)):
            if offset + size > start:
                offset = max(offset, -(-stop // alignment) * alignment)
        life.allocation.attrs["offset"] = offset
        placed.append((offset, offset + size, life))
    return max((stop for _, stop, _ in placed), default=0)


def _alignment(allocation: Op) -> int:
    """The hardware's swizzles work on address bits, and repeat every 1024 bytes."""
    return (
        16
        if allocation.name == "ring"
        else min(max(footprint(allocation) // allocation.attrs.get("slots", 1), 16), 1024)
    )


def _shorten_a_ring(context: Context) -> bool:
    body = context.kernel.body
    rings = [ring for ring in body.find("ring") if ring.attrs["slots"] > 2]
    if not rings:
        return False
    ring = max(reversed(rings), key=lambda ring: ring.attrs["slots"])
    ring.attrs["slots"] -= 1
    for allocation in body.find("allocate"):
        if allocation.attrs.get("ring") == ring.attrs["number"]:
            allocation.attrs["slots"] -= 1
    return True
