"""Wait for each wgmma as late as can be, so that the tensor cores are never without work.

    %t = wgmma %a, %b, %acc                  %t = wgmma %a, %b, %acc
    %r = wgmma_wait %t {pending=0}    =>     wgmma_wait {pending=1}            for the last trip's
    ring_release %slot                       ring_release %last_slot
    yield %r                                 yield %t, %slot

A wait sinks to the first use of its result, and takes along the release of the buffers that the wgmma reads. A dot
that needs nothing from the arithmetic before it starts first. And a loop that only accumulates leaves its wgmma
running into the next trip, as above. Wgmmas finish in order, so `pending` is the number started since.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import attrs

from minitri.ir import Buffer, Builder, Op, Region, Type, Value, rewrite
from minitri.ir.ops import CONTROL
from minitri.ir.types import F16, I32
from minitri.passes.analysis.buffers import allocation_of, allocations_used, footprint, slot_of
from minitri.passes.analysis.occupancy import registers_for
from minitri.passes.analysis.structure import LOOPS
from minitri.passes.context import Context
from minitri.passes.loops import carry

_HELD_IN_FLIGHT = 32 * 1024  # bytes of buffers, past which a wgmma is awaited before more are filled
_ROOM_FOR_SUMS = 192  # registers that a loop's accumulators may take all at once


@attrs.define
class _Flight:
    wait: Op
    releases: list[Op] = attrs.Factory(list)

    @property
    def dot(self) -> Op:
        assert self.wait.operands[0].op is not None
        return self.wait.operands[0].op

    def reads(self, slot: Value) -> bool:
        return any(slot_of(buffer) is slot for buffer in self.wait.operands[1:])


def overlap_dots(context: Context) -> None:
    body = context.kernel.body
    if not body.find("wgmma"):
        return
    users = body.users()
    following: dict[Value, Value] = {}
    for loop in body.find(*LOOPS):  # a `for` has its two counters in front of its variables
        following.update(zip(reversed(loop.body.arguments), reversed(loop.body.yielded), strict=False))
    for region in (body, *(region for op in body.walk() for region in op.regions)):
        if any(op.name == "wgmma" for op in region.ops):
            _start_early(context, region)
            _wait_late(region, users, following)
    users = body.users()
    rewrite(body, lambda op, builder: _run_on(context, op, builder, users) if op.name == "for" else None)


def _takes(region: Region) -> Counter[Value]:
    return Counter(op.operands[0] for op in region.find("ring_take"))


def _start_early(context: Context, region: Region) -> None:
    """Start a dot of two buffers right after the last such, if only arithmetic and other dots lie between."""
    dots = [op for op in region.ops if op.name == "wgmma"]
    fresh = [dot for dot in dots if dot.operands[2].constant == 0 and isinstance(dot.operands[0].type, Buffer)]
    if sum(registers_for(dot.result, context.warps) for dot in dots) > _ROOM_FOR_SUMS:
        return
    for earlier, dot in zip(fresh, fresh[1:], strict=False):
        start, stop = region.ops.index(earlier) + 2, region.ops.index(dot) + 2  # each has its wait behind it
        between, moving = region.ops[start:stop], region.ops[stop - 2 : stop]
        for op in reversed(between[:-2]):
            if any(result in later.operands for later in moving for result in op.results):
                moving.insert(0, op)
        is_ready = all(op.name in ("ring_take", "slot", "view", "constant") for op in moving[:-2])
        in_the_way = CONTROL | {"shared_store", "copy_wait", "barrier"}
        rings = {op.operands[0] for op in moving if op.name == "ring_take"}
        # The producer fills rings in order. It may have to refill one that is used twice before it gets to these.
        rings |= {ring for ring, count in _takes(region).items() if count > 1} if rings else set()
        frees_a_ring = any(op.name == "ring_release" and op.operands[0] in rings for op in between)
        if (
            is_ready
            and not frees_a_ring
            and not any(op.name in in_the_way for op in between)
            and len(moving) < len(between)
        ):
            region.ops[start:stop] = moving + [op for op in between if op not in moving]
            context.did(dot, "the dot starts before the arithmetic in front of it")


def _wait_late(region: Region, users: dict[Value, list[Op]], following: dict[Value, Value]) -> None:
    """`following` has the next value of each loop's variables."""
    ops: list[Op] = []
    flying: list[_Flight] = []
    takes = _takes(region)
    own = {op for op in region.ops if op.name == "allocate"}

    def must_land(flight: _Flight, op: Op) -> bool:
        if op.name in CONTROL or op.name == "yield":
            return True
        if op.name == "allocate":  # what is still being read cannot give up its memory
            return sum(footprint(each) for each in set(allocations_used(flight.wait)) if each in own) > _HELD_IN_FLIGHT
        if op.name == "ring_take":  # the producer may be waiting for a slot of a ring that is used again here
            return any(takes[release.operands[0]] > 1 for release in flight.releases)
        # The next trip's operand goes into the registers that this dot reads, or else ptxas serialises every wgmma.
        return flight.wait.result in op.inputs() or following.get(flight.dot.operands[0]) in op.results

    for op in region.ops:
        if op.name == "wgmma_wait":
            flying.append(_Flight(op))
            if len(flying) > 1 and flying[-2].wait.operands[0] is flying[-1].dot.operands[2]:
                chained = flying.pop(-2)
                op.operands += chained.wait.operands[1:]
                flying[-1].releases = chained.releases
            continue
        if op.name == "ring_release" and (readers := [flight for flight in flying if flight.reads(op.operands[1])]):
            readers[-1].releases.append(op)
            continue
        if op.name == "wgmma" and flying and _continues(op, flying[-1], users):
            op.operands[2] = flying[-1].dot.result
        needed = max((at for at, flight in enumerate(flying) if must_land(flight, op)), default=-1)
        for _ in range(needed + 1):
            flight = flying.pop(0)
            flight.wait.attrs["pending"] = len(flying)
            ops += [flight.wait, *flight.releases]
        ops.append(op)
    region.ops = ops


def _continues(dot: Op, flight: _Flight, users: dict[Value, list[Op]]) -> bool:
    """One wgmma may add to another's accumulator with no wait between, if the two have the same shape."""
    result = flight.wait.result
    same_shape = dot.operands[0].type.element.bits == flight.dot.operands[0].type.element.bits
    return dot.operands[2] is result and len(users[result]) == 1 and same_shape and result.type.element is not F16


def _run_on(context: Context, loop: Op, builder: Builder, users: dict[Value, list[Op]]) -> Sequence[Value] | None:
    body = loop.body
    waits = [op for op in body.ops if op.name == "wgmma_wait"]
    dots = [op for op in body.ops if op.name == "wgmma"]
    if not waits or len(dots) < len(body.find("wgmma")):
        return None
    *ending, end = body.ops[body.ops.index(waits[0]) :]
    buffers = [operand for dot in dots for operand in dot.operands[:2]]
    inside = loop.inner_values()
    if any(inner.name in ("wgmma", "ring_take") for op in ending for inner in op.walk()):
        return None
    if not all(isinstance(buffer.type, Buffer) for buffer in buffers):  # the next trip would overwrite its registers
        return None
    allocations = list(dict.fromkeys(allocation_of(buffer) for buffer in buffers))
    refilled = [each.result for each in allocations if "slots" in each.attrs and "ring" not in each.attrs]
    if any(each.result in inside for each in allocations) or (refilled and not loop.attrs.get("copies_last")):
        return None
    slots = {slot_of(buffer) for buffer in buffers}
    releases = [op for op in ending if op.name == "ring_release" and op.operands[1] in slots]
    if any(op.operands[0].op is None or op.operands[0].op.attrs["slots"] < 2 for op in releases):
        return None
    positions = [body.yielded.index(wait.result) if users[wait.result] == [end] else None for wait in waits]
    for wait, position in zip(waits, positions, strict=True):
        start = wait.operands[0]
        while start.op is not None and start.op.name == "wgmma":
            start = start.op.operands[2]
        if (
            position is None
            or start is not body.arguments[position + 2]
            or len(users[start]) > 1
            or start.type.element is F16
        ):
            return None

    results, bottom = list(loop.results), Builder(location=waits[-1].location)
    running = [position for position in positions if position is not None]
    bottom.op("wgmma_wait", refilled, [], pending=len(dots))
    after = Builder(location=bottom.location)
    sums = [results[position] for position in running]
    landed = after.op("wgmma_wait", sums + [each.result for each in allocations], [x.type for x in sums], pending=0)
    for wait, position, result in zip(waits, running, landed.results, strict=True):
        body.yielded[position], results[position] = wait.operands[0], result
    for release in releases:
        ring, slot = release.operands
        previous, last = carry(loop, builder.constant(-1, Type(I32)), "last_slot")
        body.yielded.append(slot)
        bottom.op("ring_release", [ring, previous], **release.attrs, optional=True)
        after.op("ring_release", [ring, last], **release.attrs, optional=True)
    others = [op for op in ending if op not in waits and op not in releases]
    body.ops[body.ops.index(waits[0]) : -1] = bottom.ops + others
    builder.ops += [loop, *after.ops]
    context.did(loop, "each trip's wgmma runs on into the next trip")
    return results + loop.results[len(results) :]
