"""The autotuner's last step: it times a few other schedules of the configuration that has won.

A library's configurations were chosen for another compiler, and cannot name choices such as a producer's warps. So the
first few of the planner's neighbours are timed too. `minitri tune` tries them all, and goes on from the best.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from minitri.analysis.batches import order_matters
from minitri.driver.device import Device
from minitri.ir.schedule import Schedule
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.progress import show_progress
from minitri.runtime.schedule_timer import PLANNERS, ScheduleTimer
from minitri.schedule.choices import HINTS
from minitri.schedule.neighbours import neighbours

_SHORTEST_MS = 0.01  # a shorter kernel's time is mostly its launch's, and a gain could not be told from noise
_COMPILED_FOR_EACH = 2  # of those that are wanted, since some turn out to be set aside


def is_worth_refining(kernel: CompiledKernel, milliseconds: float) -> bool:
    """Not if the user or a file has chosen its schedule, or the user has pinned its warps and stages."""
    options = kernel.request.options
    is_open = options.schedule is None and HINTS not in options.disabled
    return is_open and milliseconds >= _SHORTEST_MS and not kernel.program.waits


def candidates_for(kernel: CompiledKernel, timed_warps: set[int | None], keeps_sums: bool) -> list[Schedule]:
    """Best first. `timed_warps` are those with which other configurations have timed the same kernel already."""
    chosen = kernel.schedule
    # Each differs from the winner in one step alone, whatever replanning would make of that step.
    start = attrs.evolve(kernel.lowered.forced, warps=chosen.warps)
    may_regroup = not (keeps_sums and order_matters(kernel.request.translation.kernel))

    def is_wanted(other: Schedule) -> bool:
        if other.warps != start.warps:
            return may_regroup and other.warps not in timed_warps
        return other.split == start.split and (
            may_regroup or (other.spread, other.programs) == (start.spread, start.programs)
        )

    return list(filter(is_wanted, neighbours(start, chosen)))


def best_schedule(
    kernel: CompiledKernel,
    candidates: list[Schedule],
    count: int,
    device: Device,
    measure: Callable[[CompiledKernel], float],
) -> Schedule:
    """Of the planner's, and the first `count` candidates that give other code."""
    timer = ScheduleTimer(kernel, device, measure, show_progress, is_tuned=True)
    timer.compile([PLANNERS])
    left = candidates[: _COMPILED_FOR_EACH * count]
    while left and (wanted := count + 1 - len(timer.distinct)):
        timer.compile(left[:wanted])
        left = left[wanted:]
    if len(timer.distinct) == 1:
        return PLANNERS
    timer.time()  # the planner's too, since the GPU's clock may have changed while these were compiled
    if timer.fastest(PLANNERS) != PLANNERS:  # one disturbed timing of the planner's would let a slower schedule win
        timer.time_again(PLANNERS)
    return timer.fastest(PLANNERS)
