"""A solution to lesson 8: a barrier before each access that conflicts with one since the last barrier."""

from typing import NamedTuple

from minitri.ir import Builder, Op, Region, rewrite
from minitri.ir.storage import allocations_used, footprint
from minitri.passes import Context


class Access(NamedTuple):
    start: int  # the first byte
    stop: int  # the byte after the last
    writes: bool


def accesses(op: Op) -> set[Access]:
    """The shared memory that an op reads or writes."""
    if op.name not in ("shared_store", "shared_load", "mma"):
        return set()
    return {
        Access(each.attrs["offset"], each.attrs["offset"] + footprint(each), writes=op.name == "shared_store")
        for each in allocations_used(op)
    }


def barriers(context: Context) -> None:
    chosen: set[Op] = set()
    visit(context.kernel.body, set(), chosen)

    def insert(op: Op, builder: Builder) -> None:
        if op in chosen:
            builder.op("barrier")

    rewrite(context.kernel.body, insert)


def visit(region: Region, pending: set[Access], chosen: set[Op]) -> set[Access]:
    """Choose the ops that need a barrier. `pending` has the accesses since the last one; so has the result."""
    for op in region.ops:
        if op.name == "for":
            # The second visit finds the conflicts between the end of one iteration and the start of the next.
            after_one = visit(op.body, pending, chosen)
            after_two = visit(op.body, after_one, chosen)
            # The loop may have no iterations, and then none of its barriers is reached.
            pending = pending | after_one | after_two
            continue
        if op in chosen or any(conflict(old, new) for old in pending for new in accesses(op)):
            chosen.add(op)
            pending = set()
        pending = pending | accesses(op)
    return pending


def conflict(old: Access, new: Access) -> bool:
    return (old.writes or new.writes) and old.start < new.stop and new.start < old.stop
