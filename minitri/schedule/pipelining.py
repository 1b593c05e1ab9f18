"""Which of a loop's loads start early in the loop's own warps, how early, and where their data waits.

They go by cp.async into shared memory, or, if they are small, into registers. A loop with a dot always gains. One
without is left alone unless the gain is clear, or `tl.range` or the schedule asks. Mostly other warps hide its waits.
Where the grid is too small for that, a variant loads further ahead. It keeps the layouts, and so the order of sums.

Where there is no cp.async, a loop with dots carries its next tiles in registers, as many of them as there is room for.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection

import attrs

from minitri.analysis.access_cost import widest_vector
from minitri.analysis.affine import constant_iterations
from minitri.analysis.axis_info import counts_up
from minitri.analysis.def_use import is_innermost, needed_for
from minitri.analysis.dependence import can_run_early, is_plain_load
from minitri.analysis.resources import blocks_that_fit, out_of_shared_memory, registers_in_flight, registers_of_loops
from minitri.analysis.staged_loads import WIDEN, StagedLoad
from minitri.context import Context
from minitri.ir import Op, Value
from minitri.ir.expressions import PROGRAMS, Expression
from minitri.ir.launch import FULL_GRID, LONG_LOOPS
from minitri.ir.ops import DOTS, is_pure
from minitri.ir.remarks import Reason, switched_off
from minitri.ir.schedule import MOST_DEPTH, LoopSchedule
from minitri.schedule import policy
from minitri.schedule.choices import PROGRAMS_WAIT, TWO_STAGES_TOO_BIG, choices_for, decide_for_loops
from minitri.schedule.memory import Room, check_stages, least_scratch
from minitri.target import MOST_REGISTERS, WIDEST_ACCESS, Feature, Target, registers_at_launch
from minitri.target.gpus import typical_gpu

FROM_THE_COUNTER = "compute the addresses from the loop's counter, or load the indices before the loop."
_NOT_PIPELINED = "not pipelined"


@attrs.frozen
class Pipeline:
    loop: Op
    loads: list[StagedLoad]
    ahead: set[Op | Value]  # the ops and the variables behind their addresses, which run ahead too
    stages: int
    buffers: int  # for each load: as many as stages, or one fewer
    copies_last: bool  # the copies start at the end of an iteration, and not at its start
    is_carried: bool = False  # the loads go through registers, and not by cp.async


def loads_for_dots(target: Target) -> str:
    """How a loop with dots loads ahead, in the words of its schedule."""
    return "cp.async" if target.has(Feature.CP_ASYNC) else "carried"


def stages_asked(context: Context, loop: Op) -> int:
    return min(int(loop.attrs.get("num_stages", context.kernel.options.num_stages)), MOST_DEPTH)


def plan_pipelines(context: Context) -> list[Pipeline]:
    loops = [] if "roles" in context.analyses.names else context.analyses.find("for")
    loops = [loop for loop in loops if "number" in loop.attrs and is_innermost(loop) and loop.body.find("load")]
    room = Room(context) if loops else None
    pipelines = []
    choices: dict[Op, dict[str, object]] = {}
    for loop in loops:
        assert room is not None
        planner = _LoopPlanner(context, loop, room)
        pipeline = planner.plan()
        if pipeline and pipeline.is_carried:
            pipelines.append(pipeline)
            choices[loop] = {"loads": "carried", "depth": pipeline.stages}
        elif pipeline:
            pipelines.append(pipeline)
            choices[loop] = {
                "loads": "cp.async",
                "depth": pipeline.stages,
                "refill": pipeline.buffers < pipeline.stages,
            }
        elif planner.prefetches or planner.prefetches_on_a_small_grid():
            choices[loop] = {"loads": "registers", "depth": planner.forced.depth}
        else:
            choices[loop] = {"loads": "plain"}
    decide_for_loops(context, choices, "loads", "depth", "refill")
    return pipelines


def _obstacle(context: Context, loop: Op, load: Op, needed: list[Op | Value]) -> Reason | None:
    """Why a load cannot start early, given what its address needs."""
    analyses = context.analyses
    ops = [each for each in needed if isinstance(each, Op)]
    if slow := [op for op in ops if not (can_run_early(op) or (op.name == "if" and is_pure(op)))]:
        return Reason("depends-on-op", f"its address depends on a `{slow[0].name}` in the loop", FROM_THE_COUNTER)
    loads = {op: op for op in (load, *ops) if is_plain_load(op)}
    obstacles = analyses.dependence.obstacles(loads, excused=lambda op: loop not in analyses.def_use.ancestors(op))
    return next(iter(obstacles.values()), None)


def _can_prefetch(context: Context, loop: Op) -> bool:
    def_use = context.analyses.def_use
    return all(
        is_plain_load(load)
        and def_use.parent[load] is loop
        and not _obstacle(context, loop, load, needed_for(def_use, loop, load.operands))
        for load in loop.body.find("load")
    )


def _iterations(context: Context, loop: Op) -> Expression | None:
    """About how many a loop has, if that is the same throughout a launch and the launcher can tell."""
    ranges = context.analyses.ranges
    if (constant := constant_iterations(context.analyses.affine, loop)) is not None:
        return constant
    if not all(map(ranges.is_fixed, loop.bounds)):
        return None
    start, stop, step = map(ranges.expression, loop.bounds)
    return "div", ("sub", stop, start), step


def _is_on_a_small_grid(context: Context, loop: Op) -> bool:
    """Whether this is the variant for a long loop with few warps beside it. If not, the launcher looks out for one."""
    launch = context.kernel.launch
    iterations = _iterations(context, loop)
    is_short = isinstance(iterations, int) and iterations < policy.LONG_LOOP
    is_plain = launch.programs == launch.blocks_of_a_program == 1 and context.analyses.names.isdisjoint(DOTS)
    if is_short or launch.waits or not is_plain:
        return False
    if not context.enabled(FULL_GRID):
        return True
    iterations = iterations or policy.LONG_LOOP
    most = policy.FEW_WARPS * typical_gpu(context.target).multiprocessors // context.warps
    is_large = "sub", PROGRAMS, most
    is_brief = "max", ("sub", policy.LONG_LOOP, iterations), ("sub", policy.LITTLE_WORK, ("mul", PROGRAMS, iterations))
    context.require(FULL_GRID, ("max", is_large, is_brief), 1, 1 << 64)
    return False


def _work(context: Context, loop: Op) -> int:
    """The elements that a thread computes in an iteration."""
    ops = (op for op in loop.body.walk() if op.name not in ("broadcast", "reshape", "constant"))
    return sum(-(-result.type.size // (32 * context.warps)) for op in ops for result in op.results)


class _LoopPlanner:
    def __init__(self, context: Context, loop: Op, room: Room) -> None:
        self.context = context
        self.def_use = context.analyses.def_use
        self.loop = loop
        self.room = room
        # Programs that wait for each other may take only the shared memory that their author allowed for.
        self.waits = context.kernel.launch.waits
        self.forced = choices_for(context, loop)
        if self.waits and self.forced.loads != "plain":
            self.forced = LoopSchedule()
        self.is_forced = self.forced.loads is not None or self.forced.depth is not None
        self.has_dots = bool(loop.body.find(*DOTS))
        self.is_optional = "num_stages" not in loop.attrs and not self.has_dots
        self.has_cp_async = context.target.has(Feature.CP_ASYNC)
        # A wgmma runs on by itself, and would still be reading the one buffer when the next tile came.
        may_carry = {dot.name for dot in loop.body.find(*DOTS)} == {"mma"}
        self.carries = may_carry and "carried" in (self.forced.loads, loads_for_dots(context.target))
        self.iterations = constant_iterations(context.analyses.affine, loop)
        self.loads: list[StagedLoad] = []
        self.ahead: set[Op | Value] = set()
        self.prefetches = False

    def plan(self) -> Pipeline | None:
        context = self.context
        if why := self._obstacle_to_any():
            return self._decline(why)
        stages = self.forced.depth or max(stages_asked(context, self.loop), 2 if self.is_forced else 0)
        may_copy = stages > 1 and context.enabled("pipeline") and self.forced.loads != "registers"
        refused = self._take_loads() if may_copy and (self.has_cp_async or self.carries) else {}
        if self._prefers_registers(leaves_some=bool(refused)):
            self.prefetches = self._is_long_enough()
            why = Reason("prefetched", "its loads are so small that several iterations' can wait in registers")
            return self._decline(why) if self.prefetches else None
        if not context.enabled("pipeline"):
            return self._decline(switched_off("pipeline"))
        if stages < 2:
            return self._decline(Reason("one-stage", "num_stages is 1", "`num_stages=3`."))
        if not self.has_cp_async and not self.carries:
            return self._decline(Reason("no-cp-async", f"it has no dot, and {context.target.name} has no cp.async"))
        for load, why in refused.items():
            context.declined(load, "the load is not pipelined", why)
        if not self.loads:
            return None
        if self.carries:
            return Pipeline(self.loop, self.loads, self.ahead, stages=2, buffers=1, copies_last=False, is_carried=True)
        if self.is_optional and not self.is_forced and (why := self._futility(refused)):
            return self._decline(why)
        return self._fit(stages)

    def _decline(self, why: Reason) -> Pipeline | None:
        self.context.declined(self.loop, _NOT_PIPELINED, why)
        return None

    # What is legal

    def _obstacle_to_any(self) -> Reason | None:
        if self.forced.loads == "plain":
            return Reason("scheduled", "its schedule says so")
        if self.iterations is not None and self.iterations < 2:
            return Reason("one-iteration", "it has one iteration")
        if any("divergent" in op.attrs for op in (self.loop, *self.def_use.ancestors(self.loop))):
            return Reason("divergent", "not all threads may run it, and a pipeline needs barriers")
        return PROGRAMS_WAIT if self.waits and self.is_optional else None

    def _take_loads(self) -> dict[Op, Reason]:
        """Gives those that are not staged, and why. From the end, so that indices are met after what they address."""
        refused = {}
        may_swizzle = self.context.enabled("swizzle")
        for load in reversed(self.loop.body.ops):
            is_candidate = is_plain_load(load) and "axis" in load.attrs and load not in self.ahead
            if is_candidate and (why := self._take(StagedLoad.of(load, self.context.analyses, may_swizzle))):
                refused[load] = why
        return refused

    def _take(self, staged: StagedLoad) -> Reason | None:
        if why := self._obstacle_to_carrying(staged) if self.carries else staged.obstacle_to_cp_async:
            return why
        if self.waits and not staged.stores and "num_stages" not in self.loop.attrs:
            return PROGRAMS_WAIT
        if (
            not staged.stores
            and staged.buffer.bytes < policy.SMALLEST_STAGED
            and not self.has_dots
            and not self.is_forced
        ):
            return Reason("too-small", "it is too small to gain")
        if self.is_optional and not self.is_forced and staged.copy_bytes < policy.NARROWEST_COPY:
            return Reason("narrow-copies", "its copies would be too narrow to gain")
        needed = needed_for(self.def_use, self.loop, (staged.load.pointer, staged.load.mask))
        if why := _obstacle(self.context, self.loop, staged.load, needed):
            return why
        if any(other.load in needed for other in self.loads):
            return Reason("depends-on-load", "its address depends on another pipelined load", FROM_THE_COUNTER)
        self.loads.insert(0, staged)
        self.ahead.update(needed)
        return None

    # What is worth doing

    def _obstacle_to_carrying(self, staged: StagedLoad) -> Reason | None:
        context = self.context
        if widest_vector(staged.load) * staged.buffer.element.bytes < 4:
            return Reason("too-narrow", "its elements would have to be packed into registers as they came", WIDEN)
        if self.waits:
            return PROGRAMS_WAIT
        following = self.loop.body.ops[self.loop.body.ops.index(staged.load) + 1 :]
        at_once = itertools.takewhile(lambda op: op.name in ("allocate", "shared_store"), following)
        if not set(at_once).issuperset(staged.stores):
            return Reason("shared-memory", "it already waits in registers for room in shared memory", "smaller tiles.")
        taken = [*self.loads, staged]
        # A dot's own buffer is there in any case.
        added = sum(each.buffer.slot_bytes for each in taken if not each.stores)
        if added and added > self.room.during(self.loop) - least_scratch(context):
            return Reason("shared-memory", "its buffer would take too much shared memory", "smaller tiles.")
        registers = registers_of_loops([self.loop], context.warps)
        registers += sum(registers_in_flight(each.load, context.warps) for each in taken)
        if registers > min(context.kernel.registers_at_launch, MOST_REGISTERS) and self.forced.loads != "carried":
            return Reason("registers", "the next tile would take too many registers", "smaller tiles, or more warps.")
        return None

    def _prefers_registers(self, leaves_some: bool) -> bool:
        """Copies are no help if they leave a load to be waited for, or move under a vector for each thread."""
        if self.has_dots or not self.context.enabled("prefetch"):
            return False
        if self.is_forced:
            return self.forced.loads == "registers" and _can_prefetch(self.context, self.loop)
        if not self.has_cp_async and self.loop.attrs.get("num_stages", 1) > 1 and not self.waits:
            return _can_prefetch(self.context, self.loop)
        copies_do = not leaves_some and self._staged_bytes() >= WIDEST_ACCESS * 32 * self.context.warps
        return not copies_do and self.is_optional and self._is_light() and _can_prefetch(self.context, self.loop)

    def _is_light(self) -> bool:
        """Whether ptxas would not overlap the loop's loads, and several iterations' would fit in registers."""
        threads = 32 * self.context.warps
        loaded = [load.result.type for load in self.loop.body.find("load")]
        # ptxas unrolls a shorter loop itself. That folds any test of the index, but overlaps only a few loads.
        longest = policy.UNROLLED_BY_PTXAS if self.loop.body.find("if") else policy.OVERLAPPED_BY_PTXAS
        return (
            (bool(self.loop.body.find("store", "atomic")) or (self.iterations or 0) > longest)
            and self.context.warps <= policy.PREFETCHING_WARPS
            and sum(-(-x.size * x.element.bytes // (4 * threads)) for x in loaded) <= policy.PREFETCHED_REGISTERS
            and _work(self.context, self.loop) <= policy.PREFETCHING_WORK
        )

    def prefetches_on_a_small_grid(self) -> bool:
        """For a loop that would otherwise start no load early."""
        context = self.context
        if self.is_forced or not context.enabled("prefetch") or self._obstacle_to_any():
            return False
        # One of unknown length may be short, and ptxas then does better by itself.
        suits = _iterations(context, self.loop) is not None and _work(context, self.loop) <= policy.PREFETCHING_WORK
        return suits and _can_prefetch(context, self.loop) and _is_on_a_small_grid(context, self.loop)

    def _staged_bytes(self) -> int:
        return sum(each.buffer.bytes for each in self.loads)

    def _futility(self, refused: Collection[Op]) -> Reason | None:
        if self.iterations is not None and self.iterations < policy.FEWEST_ITERATIONS:
            return Reason("few-iterations", f"it has no dot, and only {self.iterations} iterations")
        # An iteration makes its trip to memory for those in any case, and the others may as well go with them.
        if sum(load.result.type.size * load.result.type.element.bytes for load in refused) >= self._staged_bytes():
            return Reason("most-loads-stay", "half or more of what it loads would still be waited for")
        # What a broadcast makes larger is shared by many threads, so the barrier has work to set against it.
        largest = max((each.buffer for each in self.loads), key=lambda buffer: buffer.bytes)
        is_shared = any(op.result.type.size > largest.size for op in self.loop.body.find("broadcast"))
        if largest.bytes < WIDEST_ACCESS * 32 * self.context.warps and not is_shared:
            return Reason("little-loaded", "an iteration loads too little to repay a barrier")
        return None

    def _is_long_enough(self) -> bool:
        """A loop that covers a row in a few iterations has little to overlap, and would only crowd out other blocks.

        If its length comes from the arguments, the launcher checks it.
        """
        context = self.context
        ranges = context.analyses.ranges
        matters = self.is_optional and not self.is_forced and context.analyses.names.isdisjoint(DOTS)
        is_fixed = counts_up(self.loop) and all(map(ranges.is_fixed, self.loop.bounds))
        if not matters or self.iterations is not None or not is_fixed:
            return True
        if not context.enabled(LONG_LOOPS):
            self._decline(Reason("few-iterations", "it has no dot, and may have few iterations"))
            return False
        start, stop, step = map(ranges.expression, self.loop.bounds)
        context.require(
            LONG_LOOPS, ("sub", ("sub", stop, start), ("mul", step, policy.FEWEST_ITERATIONS - 1)), 1, 1 << 64
        )
        return True

    def _fit(self, stages: int) -> Pipeline | None:
        context = self.context
        target = context.target
        stage_bytes = sum(staged.buffer.slot_bytes for staged in self.loads)
        room = self.room.during(self.loop, {op for each in self.loads for op in each.replaced}) - least_scratch(context)
        if not self.forced.depth:
            check_stages(context, self.loop, self.loads, stages)
            if self.is_optional and not self.is_forced:
                room = min(room, target.shared_limit // 2, policy.STAGED_BYTES_A_THREAD * 32 * context.warps)
            if room < 2 * stage_bytes:
                return self._decline(TWO_STAGES_TOO_BIG)
            enough = policy.BYTES_IN_FLIGHT // stage_bytes + 1
            if self.is_optional and stages < enough and _is_on_a_small_grid(context, self.loop):
                stages = min(enough, policy.DEEPEST_ON_A_SMALL_GRID)
            stages = min(stages, room // stage_bytes)
        buffers = stages - self._refills(stages, stage_bytes)
        if buffers * stage_bytes > room:
            needed = target.shared_limit - room + buffers * stage_bytes
            raise out_of_shared_memory(
                target.shared_limit, needed, [(buffers, each.buffer, each.load) for each in self.loads]
            )
        if not self._is_long_enough():
            return None
        # A wgmma that only accumulates will run on into the next iteration, and frees its buffer only then.
        dots = self.loop.body.find(*DOTS)
        runs_on = [dot.name for dot in dots] == ["wgmma"] and dots[0].accumulator in self.loop.variables
        return Pipeline(self.loop, self.loads, self.ahead, stages, buffers, copies_last=runs_on or buffers < stages)

    def _refills(self, stages: int, stage_bytes: int) -> bool:
        """Refilling the buffer just read takes a second barrier, but the buffer saved may let another block fit."""
        if self.loop.body.find("wgmma"):
            return False
        if self.forced.refill is not None:
            return self.forced.refill
        if stages < 3:
            return False
        fewer, more = (blocks_that_fit(self.context.target, count * stage_bytes) for count in (stages, stages - 1))
        return self.waits or (self.has_dots and fewer < min(more, policy.BLOCKS_ENOUGH))


def _prefetch_depth(context: Context, loop: Op, registers: int) -> int:
    """`registers` are those for the loads of one iteration."""
    most = policy.PREFETCH_DEPTH
    if _is_on_a_small_grid(context, loop):
        # The body is repeated as many times, and ptxas's time grows with it.
        most = max(min(policy.DEEPEST_ON_A_SMALL_GRID, policy.UNROLLED_WORK // _work(context, loop)), most)
        most = most if _iterations(context, loop) is not None else min(most, policy.LONG_LOOP)
    room = min(policy.PREFETCHED_REGISTERS_IN_ALL, registers_at_launch(32 * context.warps, 1) // 3)
    return min(most, constant_iterations(context.analyses.affine, loop) or most, room // registers)


def plan_prefetches(context: Context) -> dict[Op, int]:
    """How many iterations' loads start together, in each loop whose loads wait in registers.

    It is settled after layouts: a row that is broadcast may be held by many threads, and take more than its size says.
    """
    depths = {}
    choices: dict[Op, dict[str, object]] = {}
    for loop in context.analyses.find("for"):
        chosen = choices_for(context, loop)
        if chosen.loads != "registers":
            continue
        if not _can_prefetch(context, loop):  # the schedule of a saved stage may have been edited
            choices[loop] = {"loads": "plain"}
            continue
        registers = max(sum(registers_in_flight(op, context.warps) for op in loop.body.ops if op.name == "load"), 1)
        depth = chosen.depth or _prefetch_depth(context, loop, registers)
        if depth < 2:
            why = Reason("registers", "the loads of two iterations would take too many registers")
            context.declined(loop, "not prefetched", why)
            kernel = context.kernel
            kernel.schedule = kernel.schedule.with_loop(loop.attrs["number"], attrs.evolve(chosen, loads="plain"))
        else:
            depths[loop] = depth
            choices[loop] = {"depth": depth}
    decide_for_loops(context, choices)
    return depths
