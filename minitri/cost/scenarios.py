"""What a kernel would take in a few made-up launches.

The planner must not see the real one, since a row's bits may not change with the batch. So it asks how a schedule does
on grids large and small, with loops short and long.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs

from minitri.analysis.def_use import DefUse, is_innermost
from minitri.cost.pressure import most_alive
from minitri.cost.sampling import Behaviour, blocks_launched, typical_behaviour
from minitri.cost.survey import Loop, Node, Step, Stretch, Work, survey
from minitri.cost.timing import Registers, Timer, Timing, likely_registers
from minitri.cost.units import CHIP_WIDE, Unit, add_to
from minitri.ir import Op
from minitri.ir.ops import COLLECTIVES, ELEMENTWISE, LOOPS
from minitri.ptxgen.writer import Line
from minitri.schedule import policy
from minitri.target.gpus import GPUS, typical_gpu

_FEW_ELEMENTS = 4  # for a thread


class Scenario(NamedTuple):
    programs: int  # for each multiprocessor
    iterations: int  # of each innermost loop whose length is not known


LARGE = tuple(Scenario(policy.LARGE_GRID, iterations) for iterations in policy.LOOP_LENGTHS)
SMALL = tuple(Scenario(programs, iterations) for programs in policy.SMALL_GRIDS for iterations in policy.LOOP_LENGTHS)


class Forecast:
    """`lengths` gives the iterations of the source's loops by their numbers, where those are constant."""

    def __init__(self, def_use: DefUse, lines: Sequence[Line], lengths: Callable[[], Mapping[int, int]]) -> None:
        self.kernel = def_use.kernel
        self._def_use = def_use
        self._lines = lines
        self._lengths = lengths
        self._timers: dict[tuple[float, ...], Timer] = {}
        # Where memory is slower, it hides a schedule's faults and does no harm. Masks and caches spare it some work.
        nearest = GPUS[typical_gpu(self.kernel.target).name].target
        gpu = max((each for each in GPUS.values() if each.target == nearest), key=lambda x: x.dram_rate)
        self.gpu = attrs.evolve(gpu, target=self.kernel.target, dram_rate=gpu.dram_rate / policy.SHARE_FROM_DRAM)

    @functools.cached_property
    def alive(self) -> float:
        return most_alive(self._lines)

    @functools.cached_property
    def registers(self) -> Registers:
        return likely_registers(self.kernel, self.alive)

    @functools.cached_property
    def _behaviour(self) -> Behaviour:
        return typical_behaviour(self._def_use, is_hopeful=True)

    @functools.cached_property
    def work(self) -> Work:
        return survey(self.kernel, self._lines, self._behaviour.traffic)

    def timing(self, scenario: Scenario) -> Timing:
        programs = scenario.programs * self.gpu.multiprocessors
        blocks = blocks_launched(self.kernel, self.gpu, programs)
        trips = self._trips(scenario.iterations, -(-programs // blocks))
        key = scenario.iterations if len(trips) < len(self._loops) else 0, *trips.values()
        if key not in self._timers:
            self._timers[key] = Timer(self.work, self.gpu, self.registers, trips, scenario.iterations)
        return self._timers[key].launch(blocks)

    def gains_over(self, other: Forecast, scenarios: Sequence[Scenario]) -> list[float]:
        return [other.timing(each).cycles / self.timing(each).cycles for each in scenarios]

    # What a change might give at best, found without compiling it

    def unspilt(self) -> Forecast:
        return self._with(self.work, Registers(self.registers.used))

    def with_registers(self, count: int) -> Forecast:
        return self._with(self.work, Registers(count))

    def with_shared(self, size: int) -> Forecast:
        """With a block's buffers in so many bytes, and no wait the longer for it."""
        kernel = attrs.evolve(self.kernel, launch=attrs.evolve(self.kernel.launch, shared=size))
        return self._with(attrs.evolve(self.work, kernel=kernel), self.registers)

    def halved(self) -> Forecast:
        """With half the warps."""
        kernel = attrs.evolve(self.kernel, schedule=attrs.evolve(self.kernel.schedule, warps=self.kernel.warps // 2))
        work = attrs.evolve(self.work, kernel=kernel, body=_halved(self.work.body))
        return self._with(work, likely_registers(kernel, self.alive))

    def _with(self, work: Work, registers: Registers) -> Forecast:
        other = copy.copy(self)
        other.work = work
        other.registers = registers
        other._timers = {}
        return other

    @functools.cached_property
    def _loops(self) -> list[Op]:
        return [op for op in self._def_use.position if op.name in LOOPS]

    def _trips(self, usual: int, programs_a_block: int) -> dict[Op, float]:
        """`while` loops are left to the timer, which knows those that only poll."""
        trips: dict[Op, float] = {}
        for loop in (each for each in self._loops if each.name == "for"):
            number = loop.attrs.get("number", -1)  # a loop that a pass has made has none
            length = self._lengths().get(number, usual if is_innermost(loop) else min(policy.LOOP_LENGTHS))
            chosen = self.kernel.schedule.loop(number) if number >= 0 else None
            if chosen and chosen.loads == "registers" and chosen.depth:
                # It has become two: one that takes `depth` iterations at a time, and one for the rest.
                is_rest = any(each.attrs.get("number") == number for each in trips)
                length = length % chosen.depth if is_rest else length // chosen.depth
            elif loop.start.op and "physical" in loop.start.op.attrs:
                length = programs_a_block
            elif self.kernel.launch.paired and number < 0:  # most pairs have the same B, and take one round
                length = 1
            trips[loop] = self._behaviour.trips.get(loop, length)
        return trips


def _halved(nodes: list[Node]) -> list[Node]:
    made: list[Node] = []
    for node in nodes:
        if isinstance(node, Stretch):
            demand = dict(node.demand)
            for step in node.steps:
                if _is_overhead(step, node.warps):
                    add_to(demand, {unit: x for unit, x in step.demand.items() if unit not in CHIP_WIDE}, -0.5)
            warps = max(node.warps // 2, 1)  # a producer may have only one
            made.append(attrs.evolve(node, warps=warps, demand=demand))
        elif isinstance(node, Loop):
            made.append(attrs.evolve(node, body=_halved(node.body)))
        else:
            made.append(attrs.evolve(node, arms=[_halved(arm) for arm in node.arms]))
    return made


def _is_overhead(step: Step, warps: int) -> bool:
    """Whether a warp would have no more to do for this op if it held twice as much."""
    op = step.op
    block = max((value.type for value in (*op.results, *op.operands)), key=lambda each: each.size, default=None)
    if block is None or block.layout is None or not all(block.layout.warps):
        return True
    held = len(block.layout.held)
    if op.name in ELEMENTWISE and block.element.is_float:
        return False
    # Addresses are mostly constants apart, and what passes between threads does not grow with what each holds.
    issued = step.demand[Unit.ISSUE] / warps
    return held <= _FEW_ELEMENTS or (issued > 3 * held if op.name in COLLECTIVES else issued < held / 2)
