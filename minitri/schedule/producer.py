"""Whether a kernel gets a producer, which loads it makes, and how: by TMA for a box, and else by cp.async.

It feeds the loops of asynchronous dots. On a target that has roles and no such dots, it feeds those of mma.sync.
"""

from __future__ import annotations

import attrs

from minitri.analysis.axis_info import counts_up
from minitri.analysis.boxes import Box, BoxFinder, NotABox, box_sides
from minitri.analysis.def_use import is_innermost
from minitri.analysis.dependence import is_plain_load
from minitri.analysis.inline import sees_the_launch
from minitri.analysis.resources import blocks_that_fit, registers_of_loops
from minitri.analysis.staged_loads import StagedLoad
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.launch import TMA
from minitri.ir.ops import COLLECTIVES
from minitri.ir.remarks import Reason
from minitri.ir.storage import footprint
from minitri.schedule import policy
from minitri.schedule.choices import SEVERAL_ITERATIONS, TWO_STAGES_TOO_BIG, decide
from minitri.schedule.memory import SHALLOWEST_RING, check_stages, forced_depths, least_scratch
from minitri.schedule.occupancy import blocks_without_producer, choose_occupancy, has_a_multiprocessor_to_itself
from minitri.schedule.persistence import is_to_be_paired, work_varies
from minitri.schedule.pipelining import FROM_THE_COUNTER, stages_asked
from minitri.schedule.rings import Group, Ring, group_loads, share_rings, shorten_many_rings, uses_of
from minitri.schedule.sections import Needs, Sections
from minitri.target import MOST_THREADS, WARPGROUP, WIDEST_ACCESS, Feature

_OTHER_WARPS = "`num_warps=4` or `num_warps=8`."


@attrs.frozen
class Producer:
    loops: list[Op]  # those of the dots
    groups: list[Group]
    rings: list[Ring]
    boxes: dict[Op, Box]  # for each load that goes by TMA
    sections: Sections
    is_one_thread: bool
    blocks: int
    registers: tuple[int, ...]


def plan_producer(context: Context) -> Producer | None:
    dots = _dots_to_feed(context)
    loops = list(dict.fromkeys(context.analyses.def_use.loops(dot)[0] for dot in dots))
    plan = _Planner(context, loops, dots[0].name).plan() if loops and context.enabled("specialize") else None
    if isinstance(plan, Producer):
        _assume_several_iterations(context, loops)
        decide(context, producer=True, blocks=plan.blocks, registers=plan.registers)
        return plan
    for loop in loops if plan else ():
        context.declined(loop, "the warps are not specialised", plan)
    decide(context, producer=False if loops else None, blocks=None, registers=None)
    return None


def _dots_to_feed(context: Context) -> list[Op]:
    """Where the target has asynchronous dots, one that is left to mma.sync is small, and gets a producer on request."""
    target = context.target
    if not target.has(Feature.ROLES):
        return []
    dots = [dot for dot in context.analyses.find("wgmma", "mma") if context.analyses.def_use.loops(dot)]
    if asynchronous := [dot for dot in dots if dot.name == "wgmma"]:
        return asynchronous
    has_better = target.has(Feature.WGMMA) or target.has(Feature.TCGEN05)
    is_wanted = not has_better or context.kernel.schedule.asks_for_a_producer
    return [dot for dot in dots if dot.attrs["unit"] == "mma"] if is_wanted else []


def _assume_several_iterations(context: Context, loops: list[Op]) -> None:
    """A producer runs ahead of one iteration only if its block goes on to the next program, as a persistent one does.

    Where programs differ in their work it will not, so the launcher checks that the loop goes round again.
    """
    ranges = context.analyses.ranges
    loop = loops[0]
    is_fixed = len(loops) == 1 and loop.name == "for" and counts_up(loop) and all(map(ranges.is_fixed, loop.bounds))
    if not is_fixed or context.kernel.schedule.asks_for_a_producer or context.analyses.def_use.loops(loop):
        return
    if work_varies(context.analyses, context.kernel.body):
        start, stop, step = map(ranges.expression, loop.bounds)
        context.require(SEVERAL_ITERATIONS, ("sub", ("sub", stop, start), step), 1, 1 << 64)


def _crosses_lanes(op: Op) -> bool:
    """Whether an op makes a scalar of a block, whose elements other lanes hold."""
    return op.name in COLLECTIVES or (op.name == "part" and op.result.type.size == 1)


class _Planner:
    def __init__(self, context: Context, loops: list[Op], dot: str) -> None:
        self.context = context
        self.dot = dot  # the name of the loops' dots
        self.def_use = context.analyses.def_use
        self.loops = loops
        self.is_forced = context.kernel.schedule.asks_for_a_producer
        self.sections = Sections(context.analyses, list(filter(is_innermost, loops)))
        self.boxes: dict[Op, Box] = {}
        self.addressing: set[Op] = set()  # what the producer runs to get to its loads

    def plan(self) -> Producer | Reason:
        context = self.context
        if why := self._obstacle():
            return why
        results = sum(dot.result.type.size for loop in self.loops for dot in loop.body.find(self.dot))
        if results < policy.SMALLEST_SPECIALISED and not self.is_forced:
            return Reason("small-tiles", "the tiles are too small to repay it")
        loads = self._choose_loads()
        for loop in filter(is_innermost, self.loops) if not context.kernel.schedule.ring_depths else ():
            own = [staged for staged in loads if self.def_use.parent[staged.load] is loop]
            check_stages(context, loop, own, stages_asked(context, loop))
        groups = group_loads(context, loads, self.sections, self.boxes)
        if not any(group.slots > 1 for group in groups):
            return Reason("no-loads", "no load in the loop can be started early")
        return self._fit(groups)

    def _obstacle(self) -> Reason | None:
        """Why four more warps cannot be added."""
        kernel = self.context.kernel
        schedule = kernel.schedule
        has_own_loads = any(loop.loads not in (None, "plain") for loop in schedule.loops)
        if schedule.producer is False or (has_own_loads and not self.is_forced):
            return Reason("scheduled", "the schedule says so")
        if not self.is_forced and not self.context.enabled(SEVERAL_ITERATIONS):
            return Reason("one-iteration", "the loop may have only one iteration, which leaves nothing to overlap")
        if 32 * kernel.warps + WARPGROUP > MOST_THREADS:
            return Reason("many-warps", "a block has no room for more warps", _OTHER_WARPS)
        if 32 * kernel.warps < WARPGROUP:
            return Reason("few-warps", "registers are traded between whole warpgroups", _OTHER_WARPS)
        if schedule.register_bound:
            return Reason("fixed-size", "the schedule's `register_bound` is for a kernel with no producer")
        if sees_the_launch(kernel):
            return Reason("asm-sees-launch", "its inline PTX could tell that warps were added")
        return None

    # The loads

    def _choose_loads(self) -> list[StagedLoad]:
        sections = self.sections
        finder = BoxFinder(self.context.analyses, self.context.target)
        candidates = {staged: uses_of(self.def_use, staged)[0] for staged in self._candidates()}
        # Only a hot loop's operands are worth stopping the producer for.
        for staged, over in candidates.items():
            needs = sections.needs(staged.load, over) if staged.stores and self._hot_loop(staged.load) else None
            if isinstance(needs, Needs):
                sections.consumer_only = needs.awaited
        chosen: list[StagedLoad] = []
        for staged, over in candidates.items():
            if staged.load in self.addressing:
                continue
            needs = sections.needs(staged.load, over)
            why = needs if isinstance(needs, Reason) else self._obstacle_to_load(staged, needs, chosen, finder)
            if isinstance(needs, Needs) and why is None:
                chosen.append(staged)
                sections.accept(staged.load, needs)
                self.addressing |= needs.ops
            else:
                self.context.declined(staged.load, "the load is not given to a producer", why)
        return chosen[::-1]

    def _candidates(self) -> list[StagedLoad]:
        """From the end, so that a load of indices is met after what it addresses."""
        candidates = []
        for load in reversed(self.context.analyses.find("load")):
            if is_plain_load(load) and "axis" in load.attrs:
                staged = StagedLoad.of(load, self.context.analyses, self.context.enabled("swizzle"))
                loop = self._hot_loop(load)
                if (self.is_forced or stages_asked(self.context, loop) > 1) if loop else staged.stores:
                    candidates.append(staged)
        return candidates

    def _hot_loop(self, op: Op) -> Op | None:
        return next((loop for loop in self.def_use.loops(op)[:1] if loop in self.sections.hot_loops), None)

    def _obstacle_to_load(
        self, staged: StagedLoad, needs: Needs, chosen: list[StagedLoad], finder: BoxFinder
    ) -> Reason | None:
        if more := [why for op, why in needs.awaited.items() if op not in self.sections.consumer_only]:
            return more[0]
        if any(other.load in needs.ops for other in chosen):
            return Reason("depends-on-load", "it depends on another staged load", FROM_THE_COUNTER)
        if self.context.enabled(TMA):
            try:
                box = finder.find(staged.load)
                box_sides(staged.buffer, box.axes)
            except NotABox as refusal:
                self.context.declined(staged.load, "the load does not use TMA", refusal.reason)
            else:
                if box.doubt is None or self._is_worth_testing(staged, box):
                    self.boxes[staged.load] = box
                    return None
                self.context.declined(staged.load, "the load does not use TMA", box.doubt)
        return staged.obstacle_to_cp_async

    def _is_worth_testing(self, staged: StagedLoad, box: Box) -> bool:
        """To write a tensor map takes microseconds. Full-width copies are as good, unless a block runs for long."""
        # The room for the copies of a map may run out, and a block then waits for another to end.
        if not staged.stores or staged.buffer.size < WARPGROUP or self.context.kernel.launch.waits:
            return False
        pitches = box.sides[1].pitch.atoms
        changes = any(self.def_use.is_inside(x, loop) for loop in self.def_use.loops(staged.load) for x in pitches)
        return changes or staged.load.attrs["vector"] * staged.buffer.element.bytes < WIDEST_ACCESS

    # Their room

    def _fit(self, groups: list[Group]) -> Producer | Reason:
        context = self.context
        target = context.target
        rings = share_rings(self.def_use, groups)
        shorten_many_rings(context, rings)
        gone = {op for group in groups for member in group.members for op in member.replaced}
        fixed = sum(footprint(op) for op in context.analyses.find("allocate") if op not in gone)

        def needed(depth: int) -> int:
            return fixed + sum(sum(ring[0].sizes) * (depth if ring[0].slots > 1 else 1) for ring in rings)

        if needed(SHALLOWEST_RING) + least_scratch(context) > target.shared_limit:
            return TWO_STAGES_TOO_BIG
        asked = [stages_asked(context, loop) for loop in self.loops]
        as_written = needed(max(max(asked) - (self.dot == "mma"), 1))  # mma.sync's pipeline can refill its last buffer
        wanted = needed(max(forced_depths(context, len(rings)) or asked))
        # A lone warpgroup leaves the tensor cores idle between its dots: a second block is worth more than a deep ring.
        has_gaps = self.dot == "mma" or any(len(loop.body.find("wgmma")) > 1 for loop in self.loops)
        is_lone = context.warps == 4 and has_gaps
        gives_up_depth = is_lone and blocks_that_fit(target, wanted + policy.FOR_RESULTS) < 2
        least = needed(SHALLOWEST_RING) if gives_up_depth and not context.kernel.schedule.ring_depths else wanted
        by_tma = all(x.load in self.boxes and not self.boxes[x.load].doubt for group in groups for x in group.members)
        shared = least + policy.FOR_RESULTS
        most = 1 if is_to_be_paired(context) else policy.MOST_SPECIALISED_BLOCKS
        blocks, registers = choose_occupancy(context, self.loops, shared, by_tma, most)

        if not self.is_forced and not registers and blocks == 1 and blocks_that_fit(target, wanted) > 1:
            return Reason("second-block", "a producer's registers would cost the room for a second block")
        is_crowded = context.warps > 8 and registers and registers_of_loops(self.loops, context.warps) > registers[-1]
        if not self.is_forced and is_crowded:
            return Reason("many-warps", "so many warps have no registers to spare for a producer", _OTHER_WARPS)
        if context.kernel.launch.waits and blocks < blocks_without_producer(context, self.loops, as_written):
            why = "its programs wait for each other, and with a producer fewer of them would run at once"
            return Reason("programs-wait", why)
        if blocks > 1 and has_a_multiprocessor_to_itself(context, self.loops):
            blocks, registers = choose_occupancy(context, self.loops, shared, by_tma, most=1)
        # Barriers and shuffles are for whole warps.
        needs_warps = self.sections.consumer_only or any(map(_crosses_lanes, self.addressing))
        is_one_thread = by_tma and not needs_warps
        return Producer(self.loops, groups, rings, self.boxes, self.sections, is_one_thread, blocks, registers)
