"""A solution to lesson 7: lifetimes, and then first fit with the largest buffers first."""

import minitri
from minitri.ir import Op, Region
from minitri.ir.storage import alignment, allocations_used, footprint
from minitri.passes import Context


def allocate(context: Context) -> None:
    lives = lifetimes(context.kernel.body)
    placed: dict[Op, range] = {}
    for op in sorted(lives, key=footprint, reverse=True):
        taken = [placed[other] for other in placed if overlap(lives[op], lives[other])]
        offset = 0
        for other in sorted(taken, key=lambda each: each.start):
            if overlap(range(offset, offset + footprint(op)), other):
                offset = minitri.cdiv(other.stop, alignment(op)) * alignment(op)
        placed[op] = range(offset, offset + footprint(op))
        op.attrs["offset"] = offset
    context.kernel.plan_launch(shared=max((each.stop for each in placed.values()), default=0))


def lifetimes(body: Region) -> dict[Op, range]:
    """For each allocation, the numbers of the ops during which it must keep its bytes."""
    position = {op: number for number, op in enumerate(body.walk())}
    last = {op: position[op] for op in body.find("allocate")}
    for op in body.walk():
        for allocation in allocations_used(op):
            last[allocation] = position[op]
    # The next iteration will need a buffer from before the loop again, so it lives until the loop ends.
    for loop in body.find("for", "while"):
        end = position[loop.walk()[-1]]
        for allocation in last:
            if position[allocation] < position[loop] < last[allocation]:
                last[allocation] = max(last[allocation], end)
    return {op: range(position[op], last[op] + 1) for op in last}


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
