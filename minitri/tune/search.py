"""Times the schedules of one launch. From the planner's, it moves to the fastest neighbour while that gains."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from minitri.driver.backend import current_stream
from minitri.driver.device import Device, Grid
from minitri.driver.operands import Operand, describe
from minitri.errors import OutOfResources, PTXASError
from minitri.ir.schedule import Schedule
from minitri.runtime import parallel, timing, trials
from minitri.runtime.kernel import CompiledKernel, find_kernel
from minitri.runtime.specialise import Binding
from minitri.schedule.neighbours import neighbours

PLANNERS = Schedule()  # it forces nothing
LEAST_GAIN = 1.03  # two timings of one kernel can differ by nearly this
_MOST_STEPS = 3
_WARMUP_MS = 2
_MEASURE_MS = 10

Times = dict[Schedule, float]  # in milliseconds
Progress = Callable[[str, int, int], None]


@attrs.frozen
class Launch:
    kernel: CompiledKernel
    device: Device
    grid: Grid
    values: Sequence[Any]
    arrays: Sequence[Any]

    def binding(self) -> Binding:
        """The arguments as the device has them. A host array is there already, as a copy."""
        binding = Binding(self.device, current_stream(self.device))
        for name, value, array in zip(self.kernel.program.parameter_names, self.values, self.arrays, strict=True):
            if array is not None and not isinstance(array, Operand):
                array = describe(name, array, self.device, binding.stream)
            if array is not None and array.on_host:
                array = attrs.evolve(array, on_host=False, owner=None)
            binding.values.append(value if array is None else array)
        return binding


def milliseconds(run: Callable[[], object], kernel: CompiledKernel) -> float:
    """The median, with a cold L2 cache."""
    return float(timing.do_bench(run, _WARMUP_MS, _MEASURE_MS, return_mode="median"))


def search(launch: Launch, also: Iterable[Schedule], progress: Progress) -> Times:
    """The time of each schedule that was tried, `also` among them. One that does not fit takes for ever."""
    with trials.undoing(launch.kernel.program, launch.binding(), {}) as restores:
        timer = _Timer(launch, restores, progress)
        timer.time([PLANNERS, *also])
        best = PLANNERS
        for _ in range(_MOST_STEPS if PLANNERS in timer.kernels else 0):
            timer.time(neighbours(best, timer.kernels[best].schedule))
            fastest = min(timer.times, key=timer.times.__getitem__)
            if timer.times[fastest] * LEAST_GAIN > timer.times[best]:
                break
            best = fastest
        # A GPU that was idle speeds up as it works, which would count against whichever schedule came first.
        timer.time_again(PLANNERS)
    return timer.times


class _Timer:
    def __init__(self, launch: Launch, restores: Sequence[Callable[[], object]], progress: Progress) -> None:
        self.launch = launch
        self.restores = restores
        self.progress = progress
        self.request = launch.kernel.request.assuming_only(launch.kernel.program.sensitive)
        self.kernels: dict[Schedule, CompiledKernel] = {}
        self.by_code: dict[str, float] = {}  # a choice that is set aside gives code that has been timed already
        self.unfit: set[Schedule] = set()

    @property
    def times(self) -> Times:
        timed = {schedule: self.by_code[kernel.asm["ptx"]] for schedule, kernel in self.kernels.items()}
        return timed | dict.fromkeys(self.unfit, math.inf)

    def time(self, schedules: Iterable[Schedule]) -> None:
        name = self.launch.kernel.name
        fresh = [each for each in dict.fromkeys(schedules) if each not in self.kernels and each not in self.unfit]
        requests = [self.request.scheduled(None if each == PLANNERS else each) for each in fresh]
        parallel.compile_all(requests, self.launch.device, lambda *done: self.progress(f"compiling {name}", *done))
        for count, (schedule, request) in enumerate(zip(fresh, requests, strict=True), 1):
            self.progress(f"timing {name}", count, len(fresh))
            try:
                kernel = find_kernel(request)
                if kernel.asm["ptx"] not in self.by_code:
                    self.by_code[kernel.asm["ptx"]] = self._measure(kernel)
            except (OutOfResources, PTXASError):
                self.unfit.add(schedule)
            else:
                self.kernels[schedule] = kernel

    def time_again(self, schedule: Schedule) -> None:
        if kernel := self.kernels.get(schedule):
            self.by_code[kernel.asm["ptx"]] = min(self.by_code[kernel.asm["ptx"]], self._measure(kernel))

    def _measure(self, kernel: CompiledKernel) -> float:
        launch = self.launch
        stream = current_stream(launch.device)
        for restore in self.restores:
            restore()

        def run() -> None:
            kernel.launch(launch.device, launch.grid, stream, launch.values, launch.arrays)

        return milliseconds(timing.Trial(run, self.restores), kernel)
