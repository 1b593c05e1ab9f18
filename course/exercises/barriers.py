"""Exercise 8: place the barriers. The grader puts your `barriers` in place of minitri's.

This pass is right, but it puts a barrier before every access to shared memory. Keep only those that are needed.

1. Walk through `context.kernel.body.ops`, with the set of accesses that have been made since the last barrier.
2. An op needs a barrier if it conflicts with one of them: their bytes overlap, and at least one of the two writes.
   After a barrier the set is empty.
3. For an op whose name is "for", walk through `op.body.ops`. The start of an iteration also follows the end of the one
   before. And a loop may have no iterations at all.

The grader's kernels have no branches and no asynchronous copies, and need no barriers for global memory.

Then run `python grade.py 8`.
"""

from typing import NamedTuple

from minitri.ir import Builder, Op, rewrite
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
    chosen = {op for op in context.kernel.body.walk() if accesses(op)}  # each gets a barrier before it

    def insert(op: Op, builder: Builder) -> None:
        if op in chosen:
            builder.op("barrier")

    rewrite(context.kernel.body, insert)
