"""Missing fences: in a kernel that is scheduled by hand, fence what a role writes for its own dots and copies.

The tensor cores and the copy engine may see old bytes unless a proxy fence follows the threads' writes. That fence is
the author's. But Triton 3.9 adds one that is left out, and kernels count on it.

    shared_store %s, %x                shared_store %s, %x
    tma_store %t, %s, ...      =>      proxy_fence
                                       tma_store %t, %s, ...
"""

from __future__ import annotations

from minitri.analysis.dataflow import flow_forward
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.ops import buffer_effects
from minitri.ir.storage import allocation_of, allocations_used
from minitri.passes.sync.proxies import READ_BY_PROXY, fence_after, is_fence


def missing_fences(context: Context) -> None:
    readers = {op for op in context.analyses.ops if any(READ_BY_PROXY in effect for _, effect in buffer_effects(op))}
    written = _written(context)
    unfenced = set[Op]()

    def step(op: Op, writes: frozenset[Op]) -> frozenset[Op]:
        if op in readers:
            unfenced.update(each for each in writes if not written[each].isdisjoint(allocations_used(op)))
        if is_fence(op):
            return frozenset()
        return writes | {op} if op in written else writes

    flow_forward(context.kernel.body, step)
    for op in (op for op in written if op in unfenced):
        context.did(op, f"a proxy fence after `{op.name}`, since none comes before a dot or a copy reads the buffer")
    fence_after(context.kernel.body, unfenced)


def _written(context: Context) -> dict[Op, set[Op]]:
    """The ops after which some allocations have been written. What is sent has come once its mbarrier is awaited."""
    find = context.analyses.find
    written = {op: set(allocations_used(op)) for op in find("shared_store", "shared_update", "cp_async_wait")}
    for send in find("cluster_send"):
        for wait in (op for op in find("mbarrier_wait") if allocation_of(op.barrier) is allocation_of(send.barrier)):
            written.setdefault(wait, set()).add(allocation_of(send.buffer))
    return written
