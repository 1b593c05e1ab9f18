"""Fence shared memory between ordinary instructions and the asynchronous units.

The tensor cores and the copy engine reach shared memory by a path of their own, the async proxy. A barrier orders
only what goes by one path, so a proxy fence is needed wherever memory passes from threads to those units: before a
wgmma reads what threads wrote, and before the copy engine refills a slot that threads read.

    %x = shared_load %slot                %x = shared_load %slot
    ring_release %ring, %n        =>      proxy_fence
                                          ring_release %ring, %n

A fence waits for the thread's earlier accesses, so it is dear. Where one follows soon in any case, as when the
loaded block is cast and stored again for a wgmma, the release is moved behind that one.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir import Builder, Op, Region, Value, rewrite
from minitri.ir.ops import CONTROL
from minitri.passes.analysis.buffers import allocation_of, allocations_used

_READ_BY_LANES = ("shared_load", "shared_gather", "mma")
# The producer may need the slot before any of these can end, so a release is never moved past one.
_MAY_WAIT = CONTROL | {"ring_take", "barrier", "atomic", "yield"}


def insert_proxy_fences(body: Region) -> None:
    _fence_writes(body)
    filled_by_tma = {_ring_number(op.operands[1]) for op in body.find("box_load")}
    read_by_lanes = {each.attrs.get("ring") for op in body.find(*_READ_BY_LANES) for each in allocations_used(op)}
    for region in (region for op in body.walk() for region in op.regions):
        for release in [op for op in region.ops if op.name == "ring_release"]:
            ring = _ring_number(release.operands[0])
            if ring not in read_by_lanes:
                continue
            release.attrs["read_by_lanes"] = True  # one lane releases for its warp, so the lanes must meet first
            if ring in filled_by_tma:
                _fence_reads(region, release)
    rewrite(body, _keep_waits_from_fences)


def _ring_number(ring: Value) -> int:
    return int(allocation_of(ring).attrs["number"])


def _is_fence(op: Op) -> bool:
    return op.name == "proxy_fence" and "space" not in op.attrs


def _fence_writes(body: Region) -> None:
    by_proxy = {allocation for op in body.find("wgmma", "box_store") for allocation in allocations_used(op)}
    copied = {allocation for op in body.find("copy") for allocation in allocations_used(op)}
    rings = {allocation.attrs.get("ring") for allocation in by_proxy & copied}

    def fence(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name in ("shared_store", "copy_wait"):
            needed = not by_proxy.isdisjoint(allocations_used(op))
        else:  # the producer does not wait for its copies, so the fence falls to the consumers
            needed = op.name == "ring_take" and _ring_number(op.operands[0]) in rings
        if not needed:
            return None
        builder.ops.append(op)
        builder.op("proxy_fence")
        return op.results

    if by_proxy:
        rewrite(body, fence)


def _fence_reads(region: Region, release: Op) -> None:
    """See that a fence stands between the lanes' last read of a ring and this release."""
    ops = region.ops
    at = ops.index(release)
    ring = _ring_number(release.operands[0])

    def reads_ring(op: Op) -> bool:
        buffers = (each for inner in op.walk() if inner.name in _READ_BY_LANES for each in allocations_used(inner))
        return any(each.attrs.get("ring") == ring for each in buffers)

    latest = next((op for op in reversed(ops[:at]) if _is_fence(op) or reads_ring(op)), None)
    if latest is not None and _is_fence(latest):
        return
    following = next(op for op in ops[at:] if _is_fence(op) or op.name in _MAY_WAIT)
    if _is_fence(following):
        ops.remove(release)
        ops.insert(ops.index(following) + 1, release)
    else:
        ops.insert(at, Builder(location=release.location).op("proxy_fence"))


def _keep_waits_from_fences(op: Op, builder: Builder) -> None:
    """ptxas 12.9 crashes on a wgmma's wait that follows a fence with only arithmetic between."""
    if op.name == "wgmma_wait":
        earlier = (each.name for each in reversed(builder.ops) if each.name.startswith(("wgmma", "proxy_fence")))
        if next(earlier, None) == "proxy_fence":
            builder.op("schedule_fence")
