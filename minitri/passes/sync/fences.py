"""Sharing fences: order a block of atomics with one fence, not one for each element.

An atomic that releases first waits for all the thread's earlier writes, and one that acquires then drops its cached
data. Both are slow, and `acq_rel` is Triton's default. The elements of one block are in no order among themselves, so
it is enough to fence before the first and after the last. Relaxed atomics whose results are unused need no reply.

    atomic %p, %mask, %x {sem='acq_rel'}       =>      fence
                                                       atomic %p, %mask, %x {sem='relaxed'}
                                                       fence

The second fence is left out unless the program may rely on the acquire.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite


def fences(context: Context) -> None:
    ordering = context.analyses.ordering
    acquiring = set(filter(ordering.acquires, context.analyses.find("atomic")))

    def share(op: Op, builder: Builder) -> Sequence[Value] | None:
        layout = op.result.type.layout if op.name == "atomic" else None
        if layout is None or not layout.registers or op.attrs["sem"] == "relaxed":
            return None
        sem = op.attrs["sem"]
        op.attrs["sem"] = "relaxed"
        if sem != "acquire":
            builder.op("fence", scope=op.attrs["scope"])
        builder.ops.append(op)
        if op in acquiring:
            op.attrs["awaited"] = True  # a fence acquires only through an atomic that has read, and so has had a reply
            builder.op("fence", scope=op.attrs["scope"])
        context.did(op, "the block's atomics share their fences")
        return op.results

    rewrite(context.kernel.body, share)
