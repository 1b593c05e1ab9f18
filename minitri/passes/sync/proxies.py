"""Fence shared memory between ordinary instructions and the asynchronous units.

The tensor cores and the copy engine reach shared memory by a path of their own, the async proxy. A barrier orders
only what goes by one path, so a proxy fence is needed wherever memory passes from threads to those units: before a
wgmma reads what threads wrote, and before the copy engine refills a slot that threads read.

    %x = shared_load %slot                %x = shared_load %slot
    consumer_release %ring, %n     =>     proxy_fence
                                          consumer_release %ring, %n

A fence waits for the thread's earlier accesses, so it is dear. Where one follows soon in any case, as when the
loaded block is cast and stored again for a wgmma, the release is moved behind that one.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.dataflow import flow_forward
from minitri.ir import Builder, Kernel, Op, Region, Value, rewrite
from minitri.ir.ops import CONTROL, Effect, buffer_effects, is_formula
from minitri.ir.storage import allocation_of, allocations_used, overlap, ring_of

# The producer may need the slot before any of these can end, so a release is never moved past one.
_MAY_WAIT = CONTROL | {"consumer_wait", "barrier", "role_sync", "atomic", "yield"}
_FILLING = "tma_load", "try_cancel"
_BY_THREADS_ALONE = "load", "store", "allocate", "view", "shared_load", "shared_store"  # and they tell no other thread
READ_BY_PROXY = Effect.STARTS_READ | Effect.BY_ASYNC_PROXY


def insert_proxy_fences(ops: list[Op], kernel: Kernel) -> None:
    """`ops` are all those of the kernel."""
    body = kernel.body
    (_fence_refills if kernel.options.by_hand else _fence_writes)(ops, body)
    filled_by_tma = {
        slot.ring.op for op in ops if op.name == "tma_load" and (slot := op.barrier.made_by("full_barrier"))
    }
    read_by_lanes = {ring for op in ops for ring in _rings_read_by_lanes(op)}
    for region in (region for op in ops for region in op.regions):
        for release in [op for op in region.ops if op.name == "consumer_release" and op.ring.op in read_by_lanes]:
            release.attrs["read_by_lanes"] = True  # one lane releases for its warp, so the lanes must meet first
            if release.ring.op in filled_by_tma:
                _fence_reads(region, release)
    if any(op.name == "wgmma_wait" for op in ops):
        rewrite(body, _keep_waits_from_fences)


def _rings_read_by_lanes(op: Op) -> list[Op | None]:
    return [ring_of(allocation_of(buffer)) for buffer, effect in buffer_effects(op) if effect is Effect.READ]


def is_fence(op: Op) -> bool:
    return op.name == "proxy_fence" and "space" not in op.attrs


def _fence_writes(ops: list[Op], body: Region) -> None:
    effects = [each for op in ops for each in buffer_effects(op)]
    by_proxy = {allocation_of(buffer) for buffer, effect in effects if READ_BY_PROXY in effect}
    copied = {allocation_of(buffer) for buffer, effect in effects if effect is Effect.STARTS_WRITE}
    rings = {ring_of(allocation) for allocation in by_proxy & copied}

    def needs_a_fence(op: Op) -> bool:
        if op.name in ("shared_store", "cp_async_wait"):
            return not by_proxy.isdisjoint(allocations_used(op))
        # The producer does not wait for its copies, so the fence falls to the consumers.
        return op.name == "consumer_wait" and op.ring.op in rings

    if by_proxy:
        fence_after(body, set(filter(needs_a_fence, ops)))


def fence_after(body: Region, writes: set[Op]) -> None:
    def fence(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op not in writes:
            return None
        builder.ops.append(op)
        builder.op("proxy_fence")
        return op.results

    rewrite(body, fence)


def _fence_refills(ops: list[Op], body: Region) -> None:
    """An author fences what is written for the asynchronous units, but cannot know which buffers share their bytes."""
    refills = set[Op]()

    def step(op: Op, touched: frozenset[Op]) -> frozenset[Op]:
        if op.name in _FILLING and any(overlap(each, allocation_of(op.buffer)) for each in touched):
            refills.add(op)
        if op in refills or is_fence(op):
            return frozenset()
        by_threads = op.name == "cp_async" or any(how in (Effect.READ, Effect.WRITE) for _, how in buffer_effects(op))
        return touched.union(allocations_used(op)) if by_threads else touched

    def fence(op: Op, builder: Builder) -> None:
        if op in refills:
            builder.op("proxy_fence")

    if any(op.name in _FILLING for op in ops):
        flow_forward(body, step)
        rewrite(body, fence)


def _fence_reads(region: Region, release: Op) -> None:
    """See that a fence stands between the lanes' last read of a ring and this release."""
    ops = region.ops
    at = ops.index(release)

    def reads_ring(op: Op) -> bool:
        return any(release.ring.op in _rings_read_by_lanes(inner) for inner in op.walk())

    latest = next((op for op in reversed(ops[:at]) if is_fence(op) or reads_ring(op)), None)
    if latest is not None and is_fence(latest):
        return
    following = next(op for op in ops[at:] if is_fence(op) or op.name in _MAY_WAIT)
    if is_fence(following):
        ops.remove(release)
        ops.insert(ops.index(following) + 1, release)
    else:
        ops.insert(at, Builder(location=release.location).op("proxy_fence"))


def merge_proxy_fences(region: Region) -> None:
    """Of two fences with no barrier between them, the second serves for both. The barriers must be in place."""
    needless: set[Op | None] = set()
    last = None
    for op in region.ops:
        for inner in op.regions:
            merge_proxy_fences(inner)
        if is_fence(op):
            needless.add(last)
            last = op
        elif op.name not in _BY_THREADS_ALONE and not is_formula(op):
            last = None
    region.ops = [op for op in region.ops if op not in needless]


def _keep_waits_from_fences(op: Op, builder: Builder) -> None:
    """ptxas 12.9 crashes on a wgmma's wait that follows a fence with only arithmetic between."""
    if op.name == "wgmma_wait":
        earlier = (each.name for each in reversed(builder.ops) if each.name.startswith(("wgmma", "proxy_fence")))
        if next(earlier, None) == "proxy_fence":
            builder.op("schedule_fence")
