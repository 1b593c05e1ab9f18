"""Which of a producer's loads share a slot, and which slots share a ring. Each ring costs the consumers a wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from minitri.analysis.boxes import Box
from minitri.analysis.def_use import DefUse, is_innermost
from minitri.analysis.staged_loads import StagedLoad
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.ops import CONTROL, DOTS
from minitri.schedule import policy
from minitri.schedule.choices import HINTS
from minitri.schedule.memory import SHALLOWEST_RING
from minitri.schedule.pipelining import stages_asked
from minitri.schedule.sections import Sections


@attrs.define(eq=False)
class Group:
    """Loads that share a slot. `first` and `last` are the ops between which the consumers hold it."""

    members: list[StagedLoad]
    first: Op
    last: Op
    slots: int  # at most: `memory.py` settles the number

    @property
    def sizes(self) -> list[int]:
        return [member.buffer.slot_bytes for member in self.members]


Ring = list[Group]  # the first has the largest buffers, and the others take them over


def uses_of(def_use: DefUse, staged: StagedLoad) -> list[Op]:
    """The ops beside the load that need its buffer, in order. Of those that take registers, only the first does."""
    buffers = [store.buffer for store in staged.stores]
    uses = staged.readers[:1]
    for buffer in buffers:
        for user in def_use.users[buffer]:
            buffers += user.results if user.name == "view" else []
            uses += [user] if user not in staged.stores else []
    beside = (def_use.lifted(use, def_use.region[staged.load]) for use in uses)
    return sorted(beside, key=def_use.position.__getitem__) or [staged.load]


def _has_work(ops: Sequence[Op]) -> bool:
    return any(op.name in DOTS or op.name in CONTROL for op in ops)


def group_loads(context: Context, loads: list[StagedLoad], sections: Sections, boxes: Mapping[Op, Box]) -> list[Group]:
    """Loads that the same dot is the first to need share a slot, and so its barriers."""
    def_use = context.analyses.def_use
    position = def_use.position.__getitem__
    deepest = policy.RING_DEPTH if context.enabled(HINTS) else SHALLOWEST_RING
    groups: list[Group] = []
    for staged in sorted(loads, key=lambda staged: -staged.buffer.bytes):
        uses = uses_of(def_use, staged)
        alike = (each for each in groups if _can_arrive_together([staged, *each.members], boxes))
        group = next((each for each in alike if _can_join(def_use, sections, each, staged, uses)), None)
        if group:
            group.members.append(staged)
            group.first = min(group.first, uses[0], key=position)
            group.last = max(group.last, uses[-1], key=position)
            continue
        loops = def_use.loops(staged.load)
        is_hot = bool(loops) and is_innermost(loops[0])
        slots = max(stages_asked(context, loops[0]), deepest) if is_hot else 1
        groups.append(Group([staged], uses[0], uses[-1], slots))
    return sorted(groups, key=lambda group: position(group.first))


def _can_arrive_together(loads: list[StagedLoad], boxes: Mapping[Op, Box]) -> bool:
    """The threads arrive for a tested box themselves, and would first have to wait for any cp.async beside it."""
    found = [boxes.get(each.load) for each in loads]
    return None not in found or not any(box and box.doubt for box in found)


def _can_join(def_use: DefUse, sections: Sections, group: Group, staged: StagedLoad, uses: list[Op]) -> bool:
    region = def_use.region[staged.load]
    if def_use.region[group.first] is not region:
        return False
    if sections.count_before(group.members[0].load) != sections.count_before(staged.load):
        return False
    ops = region.ops
    low, high = sorted((ops.index(group.first), ops.index(uses[0])))
    # A slot is filled at its last load. The consumers must not wait for it before work that comes earlier.
    if _has_work(ops[low : max(ops.index(each.load) for each in (staged, *group.members))]):
        return False
    is_minor = staged.buffer.bytes * policy.MINOR_LOAD <= sum(group.sizes)
    ends_in_time = def_use.position[uses[-1]] <= def_use.position[group.last]
    return not _has_work(ops[low:high]) or (is_minor and ends_in_time)


def share_rings(def_use: DefUse, groups: list[Group]) -> list[Ring]:
    """A later phase of the kernel takes over an earlier one's ring, if its tiles fit."""
    rings: list[Ring] = []
    for group in groups:
        start = min(def_use.position[member.load] for member in group.members)
        for ring in rings:
            fits = ring[0].slots == group.slots and ring[0].sizes[: len(group.sizes)] == group.sizes
            is_over = def_use.position[ring[-1].last.walk()[-1]] < start
            same_loop = def_use.loops(ring[-1].last)[:1] == def_use.loops(group.first)[:1]
            if fits and is_over and not (same_loop and group.slots > 1):
                ring.append(group)
                break
        else:
            rings.append([group])
    return rings


def shorten_many_rings(context: Context, rings: list[Ring]) -> None:
    """A loop with many rings has long iterations, so their slots would grow only at the cost of the L1 cache."""
    loops = {ring[0]: context.analyses.def_use.loops(ring[0].first)[0] for ring in rings if ring[0].slots > 1}
    rings_of = Counter(loops.values())
    for owner, loop in loops.items():
        if rings_of[loop] > policy.FEW_RINGS:
            owner.slots = min(owner.slots, max(stages_asked(context, loop), policy.DEPTH_OF_MANY_RINGS))
