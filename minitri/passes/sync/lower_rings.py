"""Lowering rings: spell out each ring as mbarriers.

An mbarrier counts arrivals, and bytes that TMA has yet to deliver. When both reach zero it flips its phase and starts
again. Each slot of a ring has two: `full`, which the consumers wait on, and `empty`, for the producer. Each role goes
round the ring with two variables: the slot, and the phase to wait for, which flips on each lap. The producer starts
with the phase that a fresh barrier counts as already over, since every slot starts empty.

    %slot = producer_acquire %ring {bytes=16384}           mbarrier_wait %empty[%slot], %phase
                                                           mbarrier_expect %full[%slot] {bytes=16384, arrive=True}
    %slot = consumer_wait %ring                     =>     mbarrier_wait %full[%slot], %phase
    consumer_release %ring, %slot                          mbarrier_arrive %empty[%slot]
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import attrs

from minitri.context import Context
from minitri.ir import Builder, Op, Region, Type, Value, rewrite
from minitri.ir.launch import LaunchPlan
from minitri.ir.state import State, thread_state
from minitri.ir.storage import allocation_of, ring_of
from minitri.ir.types import BARRIER_BUFFER, BOOL, I32, MBARRIER
from minitri.target import WARPGROUP

_ADVANCING = "producer_acquire", "consumer_wait", "role_sync"


class _Ring:
    def __init__(self, ring: Op, roles: Op, launch: LaunchPlan, is_stored_to: bool, builder: Builder) -> None:
        self.is_stored_to = is_stored_to
        self.slots: int = ring.attrs["slots"]
        self.writers: int = ring.attrs["writers"]
        # An arrival by copies can overtake an earlier `expect_tx`, and would then end the phase before TMA's bytes were
        # counted. So where all the threads arrive in that way, the one that expects the bytes arrives with them too.
        has_bytes = any(
            op.attrs["bytes"] for op in roles.walk() if op.name == "producer_acquire" and op.ring.op is ring
        )
        self.leader_arrives_too = has_bytes and self.writers == WARPGROUP and not is_stored_to
        # Blocks that multicast go round their rings of tiles together. A pair shares those of its dots.
        self.is_paired = launch.paired and _is_signalled_by_dots(ring, roles)
        self.is_multicast = launch.cluster > 1 and not launch.paired and "sums" not in ring.attrs
        # One lane arrives for each warp that releases, in each block that does.
        releases = sum(
            1 if is_elected else warps
            for role, warps, is_elected in zip(roles.regions, roles.attrs["warps"], roles.attrs["elected"], strict=True)
            if any(op.ring is ring.result for op in role.find("consumer_release"))
        )
        releases *= launch.cluster if self.is_multicast or (self.is_paired and "sums" in ring.attrs) else 1
        self.full = self._barriers(builder, "full", ring.attrs["offset"])
        self.empty = self._barriers(builder, "empty", ring.attrs["offset"] + self.slots * MBARRIER.bytes)
        for slot in range(self.slots):
            number = builder.constant(slot, Type(I32))
            arrivals = self.writers + self.leader_arrives_too
            builder.op("mbarrier_init", [builder.value("slot", self.full, number)], arrivals=arrivals)
            if releases:
                builder.op("mbarrier_init", [builder.value("slot", self.empty, number)], arrivals=releases)

    def _barriers(self, builder: Builder, name: str, offset: int) -> Value:
        barriers = builder.value("allocate", type=BARRIER_BUFFER, slots=self.slots, offset=offset)
        barriers.name = name
        return barriers

    def awaited_by(self, op: Op) -> Value:
        return self.empty if op.name == "producer_acquire" else self.full

    def variables(self, op: Op) -> list[Hashable]:
        """What a role keeps for the end of the ring that an op is at."""
        return [(self.awaited_by(op), name) for name in ("phase", "slot")[: self.slots]]

    def advance(self, builder: Builder, state: State, op: Op) -> Value:
        """Wait on the next slot's barrier, and give the slot's number."""
        barriers = self.awaited_by(op)
        phase = state[barriers, "phase"]
        slot = state.get((barriers, "slot")) or builder.constant(0, Type(I32))
        builder.op("mbarrier_wait", [builder.value("slot", barriers, slot), phase])
        flipped = builder.binary("xor", phase, 1)
        if self.slots == 1:
            state[barriers, "phase"] = flipped
            return slot
        wraps = builder.binary("eq", slot, self.slots - 1)
        state[barriers, "slot"] = builder.value(
            "select", wraps, builder.constant(0, slot.type), builder.binary("add", slot, 1)
        )
        state[barriers, "phase"] = builder.value("select", wraps, flipped, phase)
        return slot


def lower_rings(context: Context) -> None:
    kernel = context.kernel
    (roles,) = context.analyses.find("roles")
    rings: dict[Value, _Ring] = {}
    stored_to = {ring_of(allocation_of(op.buffer)) for op in context.analyses.find("shared_store", "copy_box")}
    _keep_copies_of_maps(context, roles)
    _see_emptied(roles, [ring for ring in context.analyses.find("ring") if _is_signalled_by_dots(ring, roles)])

    def lower(op: Op, builder: Builder) -> None:
        if op.name == "ring":
            rings[op.result] = _Ring(op, roles, kernel.launch, op in stored_to, builder)
            context.did(op, f"the ring is {2 * op.attrs['slots']} mbarriers", slots=op.attrs["slots"])
        elif op.name == "allocate" and op.operands:
            op.attrs["slots"] = rings[op.operands.pop()].slots
        elif op is roles:
            _publish_barriers(context, builder)

    rewrite(kernel.body, lower)
    kernel.body.ops = [op for op in kernel.body.ops if op.name != "ring"]
    for region in roles.regions:
        _lower_role(region, rings)
    _end_roles(roles, kernel.launch)


def _keep_copies_of_maps(context: Context, roles: Op) -> None:
    """A tensor map must not be rewritten while a load reads it, so each slot of the load's ring may need a copy.

    The producer gives the room for them back once it has seen every slot empty.
    """
    maps = list(context.kernel.launch.tensor_maps)
    producer = roles.regions[0]
    first = Builder(location=roles.location)
    last = Builder(location=roles.location)
    rings: dict[Op, None] = {}
    for load in producer.find("tma_load"):
        number = load.attrs["map"]
        if maps[number].copies and (ring := ring_of(allocation_of(load.buffer))):
            maps[number] = attrs.evolve(maps[number], copies=ring.attrs["slots"])
            first.op("tensor_map_claim", map=number)
            rings[ring] = None
    _see_emptied(roles, rings)
    for claim in first.ops:
        last.op("tensor_map_free", **claim.attrs)
    producer.ops = [*first.ops, *producer.ops[:-1], *last.ops, producer.ops[-1]]
    context.kernel.plan_launch(tensor_maps=tuple(maps))


def _is_signalled_by_dots(ring: Op, roles: Op) -> bool:
    return any(op.ring is ring.result for op in roles.walk() if "by_dots" in op.attrs)


def _see_emptied(roles: Op, rings: Iterable[Op]) -> None:
    """The role that fills a ring ends by waiting for every slot. A signal from the dots may be on its way till then."""
    for ring in rings:
        last = Builder(location=roles.location)
        for _ in range(ring.attrs["slots"]):
            last.value("producer_acquire", ring.result, type=Type(I32), bytes=0)
        roles.regions[1 if "sums" in ring.attrs else 0].ops[-1:-1] = last.ops


def _publish_barriers(context: Context, builder: Builder) -> None:
    """Nobody may use an mbarrier until it is initialised, in this block and in those that it shares tiles with."""
    launch = context.kernel.launch
    for number in range(len(launch.tensor_maps)):
        builder.op("tensor_map_prefetch", map=number)
    builder.op("mbarrier_init_fence")
    builder.op("cluster_barrier" if launch.cluster > 1 else "barrier")


def _end_roles(roles: Op, launch: LaunchPlan) -> None:
    for region, is_elected in zip(roles.regions[:-1], roles.attrs["elected"], strict=False):
        if not is_elected:  # a thread that has ended can no longer arrive for its copies
            region.ops.insert(-1, Builder(location=roles.location).op("cp_async_drain"))
    # A block's barriers must outlive the other block's last release. A pair meets anyway, to free its tensor memory.
    if launch.cluster > 1 and not launch.paired:
        roles.body.ops.insert(-1, Builder(location=roles.location).op("cluster_barrier"))


def _lower_role(region: Region, rings: dict[Value, _Ring]) -> None:
    top = Builder()
    state: State = {}
    for op in region.find(*_ADVANCING):
        ring = rings[op.ring]
        for variable, name in zip(ring.variables(op), ("phase", "slot"), strict=False):
            if variable not in state:
                state[variable] = top.constant(name == "phase" and op.name == "producer_acquire", Type(I32))
                state[variable].name = name

    def updates(op: Op) -> list[Hashable]:
        return rings[op.ring].variables(op) if op.name in _ADVANCING else []

    def step(op: Op, builder: Builder, state: State) -> Sequence[Value] | None:
        if rings.keys().isdisjoint(op.operands):
            return None
        return _lower_op(op, rings[op.ring], builder, state)

    thread_state(region, state, updates, step)
    region.ops[:0] = top.ops


def _lower_op(op: Op, ring: _Ring, builder: Builder, state: State) -> list[Value]:
    if op.name == "producer_acquire":
        slot = ring.advance(builder, state, op)
        if op.attrs["bytes"] and ring.is_paired:
            _expect_in_the_leader(builder, builder.value("slot", ring.full, slot), 2 * op.attrs["bytes"])
        elif op.attrs["bytes"] or ring.leader_arrives_too:
            # A producer of one thread arrives at once. The bytes alone then keep the slot from counting as full.
            full = builder.value("slot", ring.full, slot)
            arrives = ring.writers == 1 or ring.leader_arrives_too
            builder.op("mbarrier_expect", [full], bytes=op.attrs["bytes"], arrive=arrives)
        return [slot]
    if op.name == "consumer_wait":
        return [ring.advance(builder, state, op)]
    if op.name == "full_barrier":
        return [builder.value("slot", ring.full, op.slot)]
    if "by_dots" in op.attrs:
        barrier = builder.value("slot", ring.full if op.name == "producer_commit" else ring.empty, op.slot)
        builder.op("tcgen05_commit", [barrier], **{"reach": (1,)} if ring.is_paired or ring.is_multicast else {})
        return []
    always = builder.constant(True, Type(BOOL))
    if op.name == "producer_commit" and "warps" in op.attrs:
        builder.op("warp_barrier")
        builder.op("mbarrier_arrive", [builder.value("slot", ring.full, op.slot), always], by="warp")
    elif op.name == "producer_commit" and ring.is_stored_to:  # an arrival by the copies would not release stores
        builder.op("cp_async_drain")
        builder.op("mbarrier_arrive", [builder.value("slot", ring.full, op.slot), always], by="thread")
    elif op.name == "producer_commit":
        builder.op("cp_async_arrive", [builder.value("slot", ring.full, op.slot)])
    elif op.name == "consumer_release":
        has_slot = builder.binary("ge", op.slot, 0) if "optional" in op.attrs else always
        if "read_by_lanes" in op.attrs:
            builder.op("warp_barrier")
        reach = {"cluster": True} if ring.is_multicast else {}
        leader = [builder.constant(0, Type(I32))] if ring.is_paired else []
        empty = builder.value("slot", ring.empty, op.slot)
        builder.op("mbarrier_arrive", [empty, has_slot, *leader], by="warp", **reach)
    else:
        assert op.name == "role_sync"
        first = builder.value("slot", ring.full, builder.constant(0, Type(I32)))
        builder.op("mbarrier_arrive", [first, always], by="thread")
        ring.advance(builder, state, op)
    return []


def _expect_in_the_leader(builder: Builder, barrier: Value, count: int) -> None:
    is_leader = builder.binary("eq", builder.value("cluster_rank", type=Type(I32)), 0)
    with builder.only_if(is_leader):
        builder.op("mbarrier_expect", [barrier], bytes=count, arrive=True)
