"""Mailboxes: send a reduction's partial results to other blocks without a barrier.

A cluster's barrier is slow, since each thread first waits until the whole GPU can see its earlier accesses. `st.async`
needs no such fence. It counts its bytes at an mbarrier of the block that gets them, which waits until all have come.

    cluster_store %s, %sums              cluster_send %s, %sums, %full
    %all = shared_load %s        =>      mbarrier_wait %full, %zero {cluster=True}
                                         %all = shared_load %s

Nothing tells the sender that the receiver is ready. So this is for an exchange that happens at most once, into a small
buffer that nothing else ever uses. The mbarriers are set up as the kernel starts.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Type, Value, rewrite
from minitri.ir.remarks import Reason
from minitri.ir.storage import allocation_of
from minitri.ir.types import BARRIER_BUFFER, I32
from minitri.schedule import policy
from minitri.target import SENT_WORD


def mailboxes(context: Context) -> None:
    top = Builder()
    barriers: dict[Value, Value] = {}
    room = policy.MAILBOXES_IN_ALL
    for store in context.analyses.find("cluster_store"):
        buffer = store.buffer
        assert isinstance(buffer.type, Buffer)
        if why := _obstacle(context, store, buffer.type, room):
            context.declined(store, "the blocks meet at a barrier", why)
            continue
        room -= buffer.type.bytes
        allocation_of(buffer).attrs["lasting"] = True
        top.location = store.location
        barriers[buffer] = top.value("allocate", type=BARRIER_BUFFER)
        top.op("mbarrier_init", [barriers[buffer]], arrivals=1)
        top.op("mbarrier_expect", [barriers[buffer]], bytes=buffer.type.bytes, arrive=True)
        context.did(store, "the blocks send each other their elements, and need no barrier")

    def send(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name == "cluster_store" and op.buffer in barriers:
            builder.op("cluster_send", [*op.operands, barriers[op.buffer]], **op.attrs)
            return []
        if op.name == "shared_load" and op.buffer in barriers:
            builder.op("mbarrier_wait", [barriers[op.buffer], builder.constant(0, Type(I32))], cluster=True)
        return None

    if barriers:
        rewrite(context.kernel.body, send)
        top.op("mbarrier_init_fence")
        context.kernel.body.ops[:0] = top.ops


def _obstacle(context: Context, store: Op, buffer: Buffer, room: int) -> Reason | None:
    if context.analyses.def_use.loops(store):
        return Reason("in-a-loop", "the exchange is in a loop, and the last one's readers may not be done")
    if buffer.bytes > min(room, policy.LARGEST_MAILBOX):
        return Reason("too-large", "the buffer is too large to keep for the whole kernel")
    _, together = store.attrs["transfer"]
    if buffer.element.bytes << len(together) < SENT_WORD:
        return Reason("too-narrow", "a thread sends less than a word at a time")
    return None
