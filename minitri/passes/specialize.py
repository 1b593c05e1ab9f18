"""Give the loads to warps of their own.

Tensor cores are idle whenever the warps that feed them compute addresses or meet at a barrier. So four more warps, the
*producer*, run a copy of the program that has only the loads. They fill rings of buffers in shared memory, as far
ahead as there is room, and the original warps, the *consumers*, empty them. No barrier ties the consumers together
any more, so one warpgroup can use the tensor cores while another does its arithmetic.

                                        producer                          consumers
    for k in ...:                       for k in ...:                     for k in ...:
        a = load(p(k))          =>          slot = ring_reserve               slot = ring_take
        acc = wgmma(a, b, acc)              box_load buffer[slot]             acc = wgmma(buffer[slot], b, acc)
                                                                              ring_release slot

A tile that is a box goes by TMA, which one thread starts. Any other goes by cp.async. The producer needs few
registers, and hands the rest to the consumers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from minitri.ir import Buffer, Builder, Op, Region, Type, Value, rewrite
from minitri.ir.launch import TMA
from minitri.ir.ops import CONTROL, has_effect
from minitri.ir.targets import WARPGROUP
from minitri.ir.transfers import row_major
from minitri.ir.types import I32, U64
from minitri.passes.analysis.boxes import Box, BoxFinder, NotABox, box_sides
from minitri.passes.analysis.inline import sees_the_launch
from minitri.passes.analysis.occupancy import (
    blocks_that_fit,
    blocks_without_producer,
    choose_occupancy,
    registers_needed,
)
from minitri.passes.analysis.structure import Structure, is_innermost
from minitri.passes.context import Context
from minitri.passes.dce import sweep
from minitri.passes.meetings import COLLECTIVES, Meetings, Needs
from minitri.passes.staging import Staged, check_stages, is_plain_load, pads_with_zero

_DEEP_ENOUGH = 6  # stages, where `num_stages` asks for fewer and the memory would go unused
_SMALLEST_TILE = 64 * 64  # results of a dot: with fewer, starting the roles costs more than they save
_FOR_RESULTS = 8 * 1024  # bytes of shared memory to leave for the way out
_MOST_THREADS = 1024
_MINOR = 8  # a load this many times smaller than another rides along in its ring


@attrs.define(eq=False)
class _Group:
    """Loads that share a slot of a ring. `first` and `last` are the ops between which the consumers hold it."""

    members: list[Staged]
    first: Op
    last: Op
    slots: int
    ring: Value = attrs.field(init=False)
    allocations: list[Value] = attrs.field(init=False)

    @property
    def sizes(self) -> list[int]:
        return [member.buffer.slot_bytes for member in self.members]

    def buffers(self, builder: Builder, slot: Value) -> list[Value]:
        """The memory may have been declared for an earlier group, with other types."""
        slots = (builder.value("slot", allocation, slot) for allocation in self.allocations)
        return [
            buffer if buffer.type == member.buffer else builder.value("view", buffer, type=member.buffer)
            for buffer, member in zip(slots, self.members, strict=False)
        ]


def specialize_warps(context: Context) -> None:
    kernel = context.kernel
    if not kernel.body.find("wgmma"):
        return
    plan = _Plan(context)
    if not plan.loops:
        return
    if why := plan.obstacle():
        for loop in plan.loops:
            context.declined(loop, f"the warps are not specialised: {why}")
    else:
        plan.carry_out()


def _crosses_lanes(op: Op) -> bool:
    """Whether an op makes a scalar of a block, whose elements other lanes hold."""
    return op.name in COLLECTIVES or (op.name == "part" and op.result.type.size == 1)


def _has_work(ops: Sequence[Op]) -> bool:
    return any(op.name in ("wgmma", "mma") or op.name in CONTROL for op in ops)


class _Plan:
    def __init__(self, context: Context) -> None:
        self.context, self.kernel = context, context.kernel
        self.structure, self.users = Structure(self.kernel), self.kernel.body.users()
        nests = (self.structure.loops(dot) for dot in self.kernel.body.find("wgmma"))
        self.loops = list(dict.fromkeys(loops[0] for loops in nests if loops))
        self.meetings = Meetings(self.kernel, self.structure, list(filter(is_innermost, self.loops)))
        self.boxes: dict[Op, Box] = {}
        self.addressing: set[Op] = set()  # what the producer runs to get to its loads
        self.groups: list[_Group] = []

    def obstacle(self) -> str | None:
        if 32 * self.context.warps + WARPGROUP > _MOST_THREADS:
            return "a block has no room for more warps"
        if self.kernel.attrs["maxnreg"] or self.kernel.attrs["cooperative"]:
            return "`maxnreg` or a cooperative launch fixes the size of a block"
        if sees_the_launch(self.kernel):
            return "its inline PTX could tell that warps were added"
        if sum(dot.result.type.size for loop in self.loops for dot in loop.body.find("wgmma")) < _SMALLEST_TILE:
            return "the tiles are too small to repay it"
        loads = self._staged_loads()
        for loop in filter(is_innermost, self.loops):
            own = [staged for staged in loads if self.structure.parent[staged.load] is loop]
            check_stages(self.context, self.structure, loop, own, self._stages(loop))
        self._group(loads)
        if not any(group.slots > 1 for group in self.groups):
            return "no load in the loop can be started early"
        self.rings = self._share_rings()
        gone = {op for group in self.groups for member in group.members for op in member.replaced}
        others = [op.result.type for op in self.kernel.body.find("allocate") if op not in gone]
        fixed = sum(buffer.bytes for buffer in others if isinstance(buffer, Buffer))

        def needed(depth: int) -> int:
            return fixed + sum(sum(ring[0].sizes) * min(ring[0].slots, depth) for ring in self.rings)

        if needed(2) > self.context.target.shared_limit:
            return "two stages would take too much shared memory"
        self.by_tma = all(member.load in self.boxes for group in self.groups for member in group.members)
        needs_warps = self.meetings.solos or any(map(_crosses_lanes, self.addressing))
        self.is_one_thread = self.by_tma and not needs_warps  # barriers and shuffles are for whole warps
        wanted = needed(max(map(self._stages, self.loops))) + _FOR_RESULTS
        # A lone warpgroup leaves the tensor cores idle between its dots: a second block is worth more than a deep ring.
        is_lone = self.context.warps == 4 and any(len(loop.body.find("wgmma")) > 1 for loop in self.loops)
        least = needed(2) + _FOR_RESULTS if is_lone and blocks_that_fit(self.context, wanted) < 2 else wanted
        self.blocks, self.registers = choose_occupancy(self.context, self.loops, least, self.by_tma)
        if not self.registers and blocks_that_fit(self.context, wanted - _FOR_RESULTS) > 1:
            return "a producer's registers would cost the room for a second block"
        if self.context.warps > 8 and registers_needed(self.loops, self.context.warps) > self.registers[1]:
            return "so many warps have no registers to spare for a producer"
        if "waits" in self.kernel.attrs and self.blocks < blocks_without_producer(
            self.context, self.loops, wanted - _FOR_RESULTS
        ):
            return "its programs wait for each other, and with a producer fewer of them would run at once"
        return None

    def _stages(self, loop: Op) -> int:
        return int(loop.attrs.get("num_stages", self.kernel.attrs["num_stages"]))

    def _staged_loads(self) -> list[Staged]:
        meetings, finder, found = self.meetings, BoxFinder(self.context, self.structure), list[Staged]()
        candidates = {staged: (self._uses(staged) or [staged.load])[0] for staged in self._candidates()}
        # Only a hot loop's operands are worth stopping the producer for.
        for staged, over in candidates.items():
            if (
                staged.stores
                and self._hot_loop(staged.load)
                and isinstance(x := meetings.needs(staged.load, over), Needs)
            ):
                meetings.solos = x.solos
        for staged, over in candidates.items():
            if staged.load in self.addressing:
                continue
            needs = meetings.needs(staged.load, over)
            if isinstance(needs, str):
                why = needs
            elif more := [why for solo, why in needs.solos.items() if solo not in meetings.solos]:
                why = more[0]
            elif any(other.load in needs.ops for other in found):
                why = "it depends on another staged load"
            elif not self._find_box(finder, staged) and not staged.can_copy:
                why = staged.why_no_copy
            else:
                found.append(staged)
                meetings.accept(staged.load, needs)
                self.addressing |= needs.ops
                continue
            self.context.declined(staged.load, f"the load is not given to a producer: {why}")
        return found[::-1]

    def _candidates(self) -> Iterator[Staged]:
        """From the end, so that a load of indices is met after what it addresses."""
        for load in reversed(self.kernel.body.find("load")):
            if is_plain_load(load) and "axis" in load.attrs:
                staged, loop = Staged.of(load, self.users), self._hot_loop(load)
                if self._stages(loop) > 1 if loop else staged.stores:
                    yield staged

    def _hot_loop(self, op: Op) -> Op | None:
        return next((loop for loop in self.structure.loops(op)[:1] if loop in self.meetings.hot_loops), None)

    def _find_box(self, finder: BoxFinder, staged: Staged) -> bool:
        if self.context.enabled(TMA):
            try:
                box = finder.find(staged.load)
                box_sides(staged.buffer, box.axes)
                self.boxes[staged.load] = box
            except NotABox as reason:
                self.context.declined(staged.load, f"the load does not use TMA: {reason}")
        return staged.load in self.boxes

    def _uses(self, staged: Staged) -> list[Op]:
        """The ops beside the load that need its buffer, in order. Of those that take registers, the first."""
        region, position = self.structure.region[staged.load], self.structure.position.__getitem__
        buffers, uses = [store.operands[0] for store in staged.stores], []
        for buffer in buffers:
            for user in self.users[buffer]:
                buffers += user.results if user.name == "view" else []
                uses += [user] if user not in staged.stores else []
        return sorted((self.structure.lifted(use, region) for use in uses + staged.readers[:1]), key=position)

    def _group(self, loads: list[Staged]) -> None:
        """Loads that the same dot is the first to need share a slot, and so its barriers."""
        structure, position = self.structure, self.structure.position.__getitem__
        for staged in sorted(loads, key=lambda staged: -staged.buffer.bytes):
            uses, loops = self._uses(staged) or [staged.load], structure.loops(staged.load)
            ops = structure.region[staged.load].ops
            for group in (group for group in self.groups if structure.region[group.first].ops is ops):
                if self.meetings.count_before(group.members[0].load) != self.meetings.count_before(staged.load):
                    continue
                low, high = sorted((ops.index(group.first), ops.index(uses[0])))
                is_apart = _has_work(ops[low:high])
                # A slot is filled at its last load. The consumers must not wait for it before work that comes earlier.
                if _has_work(ops[low : max(ops.index(each.load) for each in (staged, *group.members))]):
                    continue
                is_minor = staged.buffer.bytes * _MINOR <= sum(group.sizes) and position(uses[-1]) <= position(
                    group.last
                )
                if not is_apart or is_minor:
                    group.members.append(staged)
                    group.first, group.last = (
                        min(group.first, uses[0], key=position),
                        max(group.last, uses[-1], key=position),
                    )
                    break
            else:
                is_hot = bool(loops) and is_innermost(loops[0])
                slots = max(self._stages(loops[0]), _DEEP_ENOUGH) if is_hot else 1
                self.groups.append(_Group([staged], uses[0], uses[-1], slots))
        self.groups.sort(key=lambda group: position(group.first))

    def _share_rings(self) -> list[list[_Group]]:
        """A later phase of the kernel takes over an earlier one's ring, if its tiles fit."""
        position, rings = self.structure.position, list[list[_Group]]()
        for group in self.groups:
            start = min(position[member.load] for member in group.members)
            for ring in rings:
                owner, before = ring[0], ring[-1]
                fits = owner.slots == group.slots and owner.sizes[: len(group.sizes)] == group.sizes
                is_over = max(position[op] for op in before.last.walk()) < start
                same_loop = self.structure.loops(before.last)[:1] == self.structure.loops(group.first)[:1]
                if fits and is_over and not (same_loop and group.slots > 1):
                    ring.append(group)
                    break
            else:
                rings.append([group])
        return rings

    def carry_out(self) -> None:
        kernel, top = self.kernel, Builder()
        barriers = Buffer(U64, (2,), arrangement=row_major(2, U64.bytes))
        for number, (owner, *others) in enumerate(self.rings):
            allocations = [member.allocate(top, slots=owner.slots, ring=number) for member in owner.members]
            writers = 1 if self.is_one_thread else WARPGROUP
            ring = top.value("ring", type=barriers, slots=owner.slots, writers=writers, number=number)
            for group in (owner, *others):
                group.ring, group.allocations = ring, allocations
        mapping: dict[Value, Value] = {}
        consumers = Region([], kernel.body.ops)
        producer = consumers.clone(mapping)
        twins = dict(zip(consumers.walk(), producer.walk(), strict=True))
        self._produce(producer, twins, mapping)
        threads = 32 * self.context.warps + WARPGROUP
        if self.meetings.solos:
            place = top.value("ring", type=barriers, slots=1, writers=threads, number=len(self.rings), meeting=True)
            self.meetings.arrange(top, place, (producer, consumers), twins, bool(self.boxes))
        self._consume(consumers)
        top.location = self.loops[0].location
        top.op("specialize", [], [], [producer, consumers], registers=self.registers)
        top.finish()
        kernel.body.ops = top.ops
        kernel.attrs.update(threads=threads, blocks=self.blocks)
        sweep(kernel)
        for solo, why in self.meetings.solos.items():
            message = f"the producer waits for this `{solo.name}`, for the sake of a load: {why}"
            self.context.did(solo, message, waits=True)
        for loop in self.loops:
            names = [
                m.load.result.name for g in self.groups for m in g.members if loop in self.structure.ancestors(m.load)
            ]
            self.context.did(
                loop, "the warps are specialised: a producer warpgroup loads ahead of the loop", loads=names
            )

    def _produce(self, region: Region, twins: dict[Op, Op], mapping: dict[Value, Value]) -> None:
        """From a copy of the whole program, all but the loads is left out or later found dead."""
        position, solos = self.structure.position.__getitem__, {twins[solo] for solo in self.meetings.solos}
        issued = {twins[max((member.load for member in group.members), key=position)]: group for group in self.groups}

        def produce(op: Op, builder: Builder) -> Sequence[Value] | None:
            if op in issued:
                self._fill(builder, issued[op], mapping)
            # The results of what is dropped are used only by what no load depends on.
            return op.results if op.name != "yield" and has_effect(op) and op not in solos else None

        rewrite(region, produce)

    def _fill(self, builder: Builder, group: _Group, mapping: dict[Value, Value]) -> None:
        boxed = [member for member in group.members if member.load in self.boxes]
        slot = builder.value("ring_reserve", group.ring, type=Type(I32), bytes=sum(m.buffer.bytes for m in boxed))
        for member, buffer in zip(group.members, group.buffers(builder, slot), strict=True):
            if box := self.boxes.get(member.load):
                moving = Builder(location=member.load.location)
                operands = [buffer, group.ring, slot, *box.coordinates(moving)]
                moving.op("box_load", operands, map=box.commit(self.context, member.buffer), axes=box.axes)
                Region([], moving.ops).substitute(mapping)
                builder.ops += moving.ops
            else:
                member.copy(builder, buffer, mapping)
            way = "TMA" if box else "cp.async"
            self.context.did(member.load, f"the producer loads it with {way}", instruction=way)
        if not self.is_one_thread:
            builder.op("ring_publish", [group.ring, slot])

    def _consume(self, region: Region) -> None:
        members = [member for group in self.groups for member in group.members]
        gone = {op for member in members for op in member.replaced}
        readers = {m: self.structure.lifted(m.readers[0], self.structure.region[m.load]) for m in members if m.readers}
        # What no dot reads from its buffer is read at once, so that the wait for it overlaps the dots.
        # Not so a load with an `other`, which may be computed only later.
        eager = [group for group in self.groups if not any(member.stores for member in group.members)]
        readers |= {m: group.first for group in eager for m in group.members if pads_with_zero(m.load)}
        slots: dict[_Group, Value] = {}
        buffers: dict[Staged, Value] = {}
        replaced: dict[Value, Value] = {}

        def consume(op: Op, builder: Builder) -> Sequence[Value]:
            for group in (group for group in self.groups if group.first is op):
                slots[group] = builder.value("ring_take", group.ring, type=Type(I32))
                buffers.update(zip(group.members, group.buffers(builder, slots[group]), strict=True))
                replaced.update((store.operands[0], buffers[m]) for m in group.members for store in m.stores)
            replaced.update(
                (m.load.result, m.read(builder, buffers[m])) for m, reader in readers.items() if reader is op
            )
            builder.ops += [op] if op not in gone and op.name != "yield" else []
            for group in (group for group in self.groups if group.last is op):
                builder.op("ring_release", [group.ring, slots[group]])
            builder.ops += [op] if op.name == "yield" else []
            return op.results

        rewrite(region, consume)
        region.substitute(replaced)
