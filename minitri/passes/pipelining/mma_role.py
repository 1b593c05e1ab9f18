"""A role for the dots: let one thread multiply, while the warps finish the tile before.

On Blackwell a dot takes one thread to start, and no registers. A loop that only accumulates then leaves the consumers
nothing to do but meet. So a third role takes the loop over, and hands them each finished sum through a ring in tensor
memory. They keep only the epilogue. With two slots in that ring, the tensor cores never wait for it.

    for k in ...:                            producer_acquire %sums
        consumer_wait %tiles                 for k in ...:
        %acc = wgmma %a, %b, %acc     =>         consumer_wait %tiles; tcgen05_mma %a, %b, %sum
        consumer_release %tiles                  consumer_release %tiles {by_dots=True}
                                             producer_commit %sums {by_dots=True}
                                             consumers: consumer_wait %sums; %acc = tensor_load %sum

The thread never waits for a dot. The tensor cores themselves release each slot when they have read it. The role is
made from a copy of the producer, and goes round the same loops. Any scales go from their slot to tensor memory by a
copy that the same thread starts.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.axis_info import counts_up
from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.ops import has_effect
from minitri.ir.storage import allocation_of, ring_of
from minitri.ir.tensor_layouts import for_dot, for_scales
from minitri.ir.types import BOOL, I32, RING
from minitri.passes.loops import types_of
from minitri.passes.scalar.dce import sweep
from minitri.schedule.mma_role import Accumulation, MmaRole, twin_of
from minitri.schedule.scale_copies import Refill


def mma_role(context: Context, plan: MmaRole | None) -> None:
    if plan is None:
        return
    (roles,) = context.analyses.find("roles")
    producer = roles.regions[0]
    for accumulation in plan.accumulations:
        for refill in filter(None, (copy.refill for copy in accumulation.scales.values())):
            _fill_in_order(context, refill)
    role = producer.clone({})
    copies = dict(zip(producer.walk(), role.walk(), strict=True))
    top = Builder(location=roles.location)
    is_one_thread = roles.attrs["elected"][0]
    allocations = context.analyses.find("allocate")
    handovers = [_Handover(top, each, plan, is_one_thread, allocations) for each in plan.accumulations]
    in_the_role = {copies[twin]: each for each in handovers if (twin := twin_of(each.loop, roles))}
    in_the_consumers = {each.loop: each for each in handovers}

    def multiply(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op in in_the_role:
            in_the_role[op].multiply(builder, op)
        return op.results if op in in_the_role or (op.name != "yield" and has_effect(op)) else None

    rewrite(role, multiply)
    rewrite(roles.body, lambda op, builder: in_the_consumers[op].collect(builder) if op in in_the_consumers else None)
    context.kernel.body.ops[-2:-2] = top.ops
    # A producer of one thread shares its warpgroup with the role. Any other keeps it, and the role gets another.
    loading, consuming = roles.attrs["warps"]
    each_has = loading // 2 if is_one_thread else loading
    roles.regions.insert(1, role)
    roles.attrs["warps"] = each_has, each_has, consuming
    roles.attrs["elected"] = is_one_thread, True, False
    roles.attrs["registers"] = plan.registers
    context.kernel.plan_launch(threads=32 * sum(roles.attrs["warps"]))
    for each in handovers:
        context.did(each.loop, "one thread runs the loop's dots, and hands the sums to the epilogue", slots=plan.slots)
    # Until this, the role has ops whose operands were left out.
    context.refresh()
    sweep(context)


def _fill_in_order(context: Context, refill: Refill) -> None:
    allocation = allocation_of(refill.copy.buffer)
    for op in (allocation, *context.analyses.users[allocation.result]):
        op.result.type = refill.buffer
    for name in refill.copy.attrs.keys() & {"vector", "edge"}:
        refill.copy.attrs[name] = min(refill.copy.attrs[name], refill.vector)


def _has_iterations(builder: Builder, loop: Op) -> Value:
    return builder.value("lt" if counts_up(loop) else "gt", loop.start, loop.stop)


class _Handover:
    """The two ends of the ring that a loop's sums pass through. A loop with no iterations takes no slot."""

    def __init__(
        self, top: Builder, accumulation: Accumulation, plan: MmaRole, is_one_thread: bool, allocations: Sequence[Op]
    ) -> None:
        self.loop = accumulation.loop
        self.ops = accumulation.ops
        self.sums = accumulation.sums
        # The producer fills all the buffers of a slot, also one that no dot reads.
        rings = {op.ring.op for op in self.ops if op.name == "consumer_wait"}
        self.tiles = [op.result for op in allocations if ring_of(op) in rings]
        top.location = self.loop.location
        self.ring = top.value("ring", type=Type(RING), slots=plan.slots, writers=1, sums=True)
        totals = dict.fromkeys(self.sums.values())
        self.allocations = {total: top.value("allocate", self.ring, type=for_dot(total.type)) for total in totals}
        for total, allocation in self.allocations.items():
            allocation.name = total.name
        self.scales = accumulation.scales
        # A slot's columns are free once the dots have released it. A producer that arrives by cp.async does not pass
        # that on, so the role looks at the slot's release for itself. It never has to wait there.
        self.unordered = () if is_one_thread else plan.depths.keys()
        self.copied: dict[Value, Value] = {}  # where each of the scales goes in tensor memory
        for scales, copy in self.scales.items():
            slots = plan.depths[copy.ring]
            self.copied[scales] = top.value("allocate", type=for_scales(scales.type), slots=slots, lasting=True)
            self.copied[scales].name = scales.name

    def multiply(self, builder: Builder, loop: Op) -> None:
        """`loop` is the role's, and has lost its loads."""
        with builder.only_if(_has_iterations(builder, loop)):
            slot = builder.value("producer_acquire", self.ring, type=Type(I32), bytes=0)
            buffers = {total: builder.value("slot", each, slot) for total, each in self.allocations.items()}
            loop.body.ops[-1:-1] = self._iteration(loop, buffers)
            builder.ops.append(loop)
            builder.op("producer_commit", [self.ring, slot], by_dots=True)

    def _iteration(self, loop: Op, buffers: dict[Value, Value]) -> list[Op]:
        builder = Builder(location=loop.location)
        constants = {x: None for op in self.ops if op.name != "wgmma" for x in op.operands if x.constant is not None}
        copies = {each: builder.constant(each.constant, each.type) for each in constants}
        # The first dot of a sum overwrites what the slot held.
        keeps = dict.fromkeys(buffers, builder.binary("ne", loop.iteration, 0))
        for op in self.ops:
            builder.location = op.location
            if op.name == "wgmma":
                total = self.sums[op]
                scales = [self._copy(builder, each, copies) for each in op.scales]
                kept = {name: value for name, value in op.attrs.items() if name in ("used", "formats")}
                builder.op("tcgen05_mma", [copies[op.a], copies[op.b], buffers[total], keeps[total], *scales], **kept)
                keeps[total] = builder.constant(True, Type(BOOL))
            elif op.name == "consumer_release":
                builder.op("consumer_release", [op.ring, copies[op.slot]], by_dots=True)
            elif op.name != "wgmma_wait" and not any(op in copy.ops for copy in self.scales.values()):
                builder.clone(op, copies)
            if op.name == "consumer_wait" and op.ring.op in self.unordered:
                builder.value("producer_acquire", op.ring, type=Type(I32), bytes=0)
        return builder.ops

    def _copy(self, builder: Builder, scales: Value, copies: dict[Value, Value]) -> Value:
        copy = self.scales[scales]
        target = builder.value("slot", self.copied[scales], copies[copy.slot])
        builder.op("tcgen05_copy", [builder.value("view", copies[copy.load.buffer], type=copy.source), target])
        return target

    def collect(self, builder: Builder) -> list[Value]:
        """The loop stays for whatever else it does, with sums that stay zero."""
        loop = self.loop
        totals = list(self.allocations)
        loop.body.ops = [op for op in loop.body.ops if op not in self.ops]
        for position, result in enumerate(loop.results):
            if result in totals:
                loop.body.yielded[position] = loop.variables[position]
        builder.ops.append(loop)
        with builder.region() as some:
            slot = builder.value("consumer_wait", self.ring, type=Type(I32))
            builder.op("keep_alive", self.tiles)
            buffers = (builder.value("slot", each, slot) for each in self.allocations.values())
            sums = [builder.value("tensor_load", x, type=total.type) for x, total in zip(buffers, totals, strict=True)]
            builder.op("consumer_release", [self.ring, slot])
            builder.finish(*sums)
        with builder.region() as none:
            builder.finish(*(builder.constant(0, total.type) for total in totals))
        branch = builder.op("if", [_has_iterations(builder, loop)], types_of(totals), [some, none])
        collected = dict(zip(totals, branch.results, strict=True))
        return [collected.get(result, result) for result in loop.results]
