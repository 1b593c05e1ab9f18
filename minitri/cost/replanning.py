"""Replanning: compile a kernel again under a nearby schedule, where its estimate says that there is something to gain.

The planner's steps (`schedule/`) go by rules, and start from the author's `num_warps` and `num_stages`. Some faults
show only in the finished code:

    spills                                        twice the warps, or no producer
    one warpgroup alone beside its producer       no producer
    threads with too little to do                 half the warps, and half again
    dots that wait for their operands             a producer, or copies that run ahead
    a producer that was given up for a block      both
    buffers that keep other blocks out            a stage fewer
    roles that are set up for little work         persistent blocks
    few blocks, if ptxas is free with registers   a bound on them

Each alternative is compiled and estimated. One is taken if it gains clearly on a large grid, whatever the length of its
loops, and loses little on a small one. Neither the launch nor ptxas is asked, so the choice is the same everywhere.
"""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from minitri.analysis.affine import AffineAnalysis, constant_iterations
from minitri.analysis.batches import order_matters
from minitri.analysis.def_use import DefUse, controls
from minitri.context import Context
from minitri.cost.scenarios import LARGE, SMALL, Forecast, Scenario
from minitri.cost.timing import CONSTANTS
from minitri.cost.units import Unit
from minitri.errors import OutOfResources
from minitri.ir import Kernel
from minitri.ir.kinds import to_literal
from minitri.ir.ops import ACCESSES, ASYNC_DOTS, COLLECTIVES, LOOPS, MULTIPLYING
from minitri.ir.remarks import Remark
from minitri.ir.schedule import LoopSchedule, Schedule
from minitri.ptxgen.module import Listing
from minitri.schedule import policy
from minitri.schedule.choices import REPLAN
from minitri.schedule.memory import SHALLOWEST_RING
from minitri.schedule.persistence import lengths_vary
from minitri.schedule.pipelining import loads_for_dots
from minitri.schedule.warps import obstacle_to_other_warps
from minitri.target import MOST_THREADS, REGISTERS, registers_at_launch


class Finished(NamedTuple):
    """A kernel that has been through all the passes."""

    forced: Schedule  # the choices that they started from
    context: Context
    listing: Listing


class _Trial(NamedTuple):
    finished: Finished
    change: str  # in words
    gain: float  # on a large grid: the mean over the lengths of loops
    worst: float  # the least gain on a small grid
    is_safe: bool  # it loses little in any launch
    is_better: bool


def replanned(start: Kernel, first: Finished, finish: Callable[[Kernel], Finished], knows_batch: bool) -> Finished:
    """`start` is the kernel before the passes that `finish` runs, and `first` is what they made of it."""
    launch = first.context.kernel.launch
    if launch.spread > 1 or launch.programs > 1:  # their warps were chosen with their blocks
        return first
    search = _Search(start, first, finish, knows_batch)
    trials = [*search.remedies(), *search.halvings(), *search.bounds()]
    if not any(trial.is_better for trial in trials):  # the model is least sure of this one
        trials += search.shallower()
    best = max((trial for trial in trials if trial.is_better), key=lambda trial: trial.gain, default=None)
    chosen = best.finished if best else first
    chosen.context.remarks += [_remark(trial, trial is best) for trial in trials]
    return chosen


def _remark(trial: _Trial, is_taken: bool) -> Remark:
    figures = f"{trial.gain:.2f} times the speed on a large grid, and at least {trial.worst:.2f} on a small one"
    facts = {
        "schedule": to_literal(trial.finished.forced),
        "gain": round(trial.gain, 3),
        "worst": round(trial.worst, 3),
    }
    if is_taken:
        return Remark(REPLAN, True, f"it runs with {trial.change}, for an estimated {figures}", None, facts, "applied")
    return Remark(
        REPLAN, False, f"it does not run with {trial.change}, which is estimated at {figures}", None, facts, "tried"
    )


def _set_aside(finished: Finished) -> int:
    return sum(remark.code == "set-aside" for remark in finished.context.remarks)


class _Search:
    def __init__(self, start: Kernel, first: Finished, finish: Callable[[Kernel], Finished], knows_batch: bool) -> None:
        self.knows_batch = knows_batch
        self.start = start
        self.first = first
        self.finish = finish
        self.forced = first.forced
        self.kernel = first.context.kernel
        self.lengths = functools.cache(self._lengths)
        self.base = self._forecast(first)

    def remedies(self) -> Iterator[_Trial]:
        faults = (
            self._for_spills,
            self._for_lone_blocks,
            self._for_waiting_dots,
            self._for_a_lost_producer,
            self._for_short_programs,
        )
        for change, choices in dict(remedy for fault in faults for remedy in fault()).items():
            yield from self._try(change, choices)

    def halvings(self) -> Iterator[_Trial]:
        """Each warp pays for its own addresses, scalars and shuffles, and takes a place from another block's."""
        warps = self.kernel.warps
        streams_thinly = self._streams_thinly()
        if warps == 1 or not self._can_change_warps() or not (streams_thinly or self._has_thin_threads()):
            return
        for half in self._try(_with_warps(warps // 2, warps), {"warps": warps // 2}):
            is_sure = streams_thinly and half.is_safe and half.gain >= 1
            half = half._replace(is_better=half.is_better or is_sure)
            yield half
            if warps > 2 and half.is_safe and half.gain >= policy.GAIN_OF_A_STEP:
                needed = max(half.gain, policy.CLEAR_GAIN) * policy.GAIN_OF_A_STEP
                for quarter in self._try(_with_warps(warps // 4, warps), {"warps": warps // 4}, needed):
                    # A change that loses in no launch needs no margin.
                    is_free = half.is_better and quarter.is_safe and quarter.worst >= 1
                    yield quarter._replace(is_better=quarter.is_better or is_free)

    def _for_spills(self) -> Iterator[tuple[str, dict[str, Any]]]:
        chosen = self.kernel.schedule
        warps = self.kernel.warps
        # Two warpgroups have nearly all the registers that a thread can, with a producer or without.
        is_roomy = warps > 4 and self._has_async_dots()
        if is_roomy or not self._spills_matter():
            return
        if 64 * warps <= MOST_THREADS and self._can_change_warps():
            yield _with_warps(2 * warps, warps), {"warps": 2 * warps}
        if chosen.producer and not self.forced.asks_for_a_producer:
            yield "no producer", {"producer": False}

    def _for_lone_blocks(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A lone warpgroup leaves the multiprocessor idle whenever it waits. Without a producer two may fit."""
        chosen = self.kernel.schedule
        is_lone = chosen.producer and chosen.blocks == 1 and not chosen.persistent and self.kernel.warps == 4
        if is_lone and not self.forced.asks_for_a_producer and self._has_room():
            yield "no producer", {"producer": False}
            if not self._strides_by_the_grid():
                yield "two blocks on a multiprocessor", {"blocks": 2}

    def _strides_by_the_grid(self) -> bool:
        """A kernel that is persistent as written gets one program for each multiprocessor, so no second block comes."""
        loops = self.start.body.find(*LOOPS)
        if any(operand.made_by("program_id") for loop in loops for operand in loop.operands):
            return True
        tested = (value for loop in loops for value in controls(loop))
        return any(value.made_by("num_programs") for value in DefUse(self.start).slice(tested))

    def _for_waiting_dots(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """`num_stages=1` often says only that Triton's pipeline did not pay."""
        chosen = self.kernel.schedule
        loops = [
            loop for loop in self.kernel.body.find("for") if "number" in loop.attrs and loop.body.find(*MULTIPLYING)
        ]
        loops = [loop for loop in loops if chosen.loop(loop.attrs["number"]).loads == "plain"]
        loops = [loop for loop in loops if "num_stages" not in loop.attrs]
        is_open = self.kernel.options.num_stages <= 1 and not self.forced.loops and not self.kernel.launch.waits
        if not loops or not is_open or not self._has_room():
            return
        if chosen.producer is False and self.forced.producer is None:
            yield "a producer", {"producer": True}
        staged = self.forced
        for loop in loops:
            staged = staged.with_loop(loop.attrs["number"], LoopSchedule(loads=loads_for_dots(self.kernel.target)))
        yield "two stages", {"loops": staged.loops}

    def _for_a_lost_producer(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The planner's count of registers is generous, and the finished code may show that there is room for both."""
        if self._has_said("second-block") and self.base.registers.used <= policy.CROWDED_REGISTERS:
            yield "a producer and two blocks on a multiprocessor", {"producer": True, "blocks": 2}

    def shallower(self) -> Iterator[_Trial]:
        """Other blocks hide a wait as well as another stage does, and hide the rest of the loop's waits too."""
        chosen = self.kernel.schedule
        deep = {at: loop.depth or 0 for at, loop in enumerate(chosen.loops) if loop.loads == "cp.async"}
        if self.forced.loops or self.kernel.launch.waits or min(deep.values(), default=0) <= SHALLOWEST_RING:
            return
        depth = max(deep.values())
        buffers = max(depth - 2, SHALLOWEST_RING)  # the planner may save one more by refilling
        if self._is_promising(self.base.with_shared(self.kernel.launch.shared * buffers // depth)):
            shallower = self.forced
            for number, now in deep.items():
                shallower = shallower.with_loop(number, LoopSchedule(loads="cp.async", depth=now - 1))
            yield from self._try("a stage fewer", {"loops": shallower.loops})

    def _for_short_programs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A program that only may return early, as one past the last expert's tiles does, upsets no fixed stride."""
        if self._has_said("uneven-work") and not lengths_vary(self.first.context.analyses):
            yield "persistent blocks", {"persistent": True}

    def bounds(self) -> Iterator[_Trial]:
        """A block that loads, computes and stores just once leaves each unit idle in turn, unless others are beside it.

        A kernel with loops may be meant for a small grid, where a bound could only lose.
        """
        kernel = self.kernel
        names = self.first.context.analyses.names
        if kernel.register_bound or kernel.launch.waits or not names.isdisjoint(LOOPS | MULTIPLYING):
            return
        needed = self.base.registers.used
        greedy = min(round(needed * policy.GREED_OF_PTXAS), kernel.registers_at_launch)
        bound = registers_at_launch(kernel.threads, REGISTERS // (kernel.threads * greedy) + 1)
        if bound >= max(needed, 2 * policy.FULL_OCCUPANCY):
            change = f"at most {bound} registers for a thread"
            choices = {"register_bound": bound, "warps": kernel.warps}
            base = self.base.with_registers(greedy)
            if self._is_promising(self.base.with_registers(bound), base, policy.GAIN_OF_A_BOUND):
                yield from self._try(change, choices, base=base)

    def _has_said(self, code: str) -> bool:
        return any(remark.code == code for remark in self.first.context.remarks)

    def _has_async_dots(self) -> bool:
        return not ASYNC_DOTS.isdisjoint(self.first.context.analyses.names)

    def _spills_matter(self) -> bool:
        base = self.base
        sure = policy.SURE_SPILLS_BESIDE_WGMMA if self._has_async_dots() else policy.FEW_SPILLS
        return base.registers.spilt > sure and self._is_promising(base.unspilt())

    def _is_promising(
        self, at_best: Forecast, base: Forecast | None = None, needed: float = policy.WORTH_COMPILING
    ) -> bool:
        return statistics.geometric_mean(at_best.gains_over(base or self.base, LARGE)) >= needed

    def _can_change_warps(self) -> bool:
        context = self.first.context
        if self.knows_batch and order_matters(self.start):
            return False
        return self.forced.warps is None and context.enabled("warps") and not obstacle_to_other_warps(context)

    def _streams_thinly(self) -> bool:
        """Whether each thread loads so little, just once, that a multiprocessor full of them cannot keep memory busy.

        The model underrates that where it takes a small table, such as a norm's weights, to come from DRAM.
        """
        analyses = self.first.context.analyses
        is_stream = analyses.names.isdisjoint(LOOPS | MULTIPLYING | COLLECTIVES)
        largest = max((op.pointer.type.size for op in analyses.find(*ACCESSES)), default=0)
        is_thin = largest < policy.STREAMED_ELEMENTS * self.kernel.threads
        return is_stream and is_thin and self.kernel.warps > policy.FEWEST_STREAMING_WARPS

    def _has_thin_threads(self) -> bool:
        analyses = self.first.context.analyses
        if self._has_async_dots() or self.base.alive > policy.THIN_THREAD:
            return False
        # A loop of scattered accesses lives on hits in L1, which the model cannot foresee.
        scattered = (op for op in analyses.find(*ACCESSES) if op.pointer.type.size > 32 and op.attrs.get("run", 1) == 1)
        if any(analyses.def_use.loops(op) for op in scattered):
            return False
        return self._has_room(any) and self._is_promising(self.base.halved())

    def _has_room(self, in_launches: Callable[[Iterable[bool]], bool] = all) -> bool:
        """Whether it is far from the limits that no schedule moves."""

        def is_far(scenario: Scenario) -> bool:
            timing = self.base.timing(scenario)
            starts = scenario.programs * CONSTANTS.block_interval
            limit = max(starts, timing.bounds.get(Unit.DRAM, 0), timing.bounds.get(Unit.TENSOR, 0))
            return timing.cycles - CONSTANTS.launch >= policy.ROOM_TO_GAIN * limit

        return in_launches(map(is_far, LARGE))

    def _try(
        self, change: str, choices: dict[str, Any], needed: float = policy.CLEAR_GAIN, base: Forecast | None = None
    ) -> Iterator[_Trial]:
        """Nothing, if the choices are not legal."""
        kernel = self.start.clone()
        kernel.schedule = attrs.evolve(self.forced, **choices)
        try:
            finished = self.finish(kernel)
        except OutOfResources:
            return
        if _set_aside(finished) > _set_aside(self.first):
            return
        base = base or self.base
        other = self._forecast(finished)
        gains = other.gains_over(base, LARGE)
        gain = statistics.geometric_mean(gains)
        worst = min(other.gains_over(base, SMALL))
        # Registers are estimated roughly, and a few too many cost more than most changes gain.
        is_crowded = other.registers.used > policy.REGISTERS_AFTER_HALVING or worst < policy.WORST_AFTER_HALVING
        spills_more = other.registers.spilt > 1.5 * base.registers.spilt + policy.FEW_SPILLS
        is_halved_too_far = kernel.warps < self.kernel.warps and is_crowded
        is_safe = worst >= policy.WORST_ON_A_SMALL_GRID and not is_halved_too_far and not spills_more
        # Persistence saves a fixed time for each program, which is nothing beside a long loop.
        least = 1 if choices.get("persistent") else policy.LEAST_GAIN
        is_better = is_safe and gain >= needed and min(gains) >= least and gain * worst >= policy.FAIR_TRADE
        yield _Trial(finished, change, gain, worst, is_safe, is_better)

    def _forecast(self, finished: Finished) -> Forecast:
        return Forecast(finished.context.analyses.def_use, finished.listing.lines, self.lengths)

    def _lengths(self) -> dict[int, int]:
        loops = self.start.body.find("for")
        if not loops:
            return {}
        affine = AffineAnalysis(DefUse(self.start))
        found = (constant_iterations(affine, loop) for loop in loops)
        return {number: length for number, length in enumerate(found) if length is not None}


def _with_warps(warps: int, before: int) -> str:
    return f"{warps} warp{'s' * (warps > 1)} and not {before}"
