"""Whether two blocks can multiply as one. Nothing has timed it, so they do only where the launch asks."""

from __future__ import annotations

import attrs

from minitri.analysis.def_use import DefUse
from minitri.analysis.staged_loads import buffer_for
from minitri.context import Context
from minitri.ir import Buffer, Kernel, Op, Type, Value
from minitri.ir.layout import axis_bits
from minitri.ir.ops import is_formula
from minitri.ir.remarks import Reason
from minitri.ir.schedule import Schedule
from minitri.ir.storage import allocation_of
from minitri.schedule.choices import decide
from minitri.schedule.persistence import loop_over_programs, work_varies
from minitri.target import PORTABLE_CLUSTER, TCGEN05_COLUMNS, TENSOR_LANES, Feature


@attrs.frozen
class Half:
    """A tile of B, of which each block is to hold half."""

    load: Op
    axis: int  # of the load's buffer: the one that is B's columns
    buffer: Buffer  # for the half


@attrs.frozen
class Pairing:
    loop: Op  # the producer's, along K
    halves: list[Half]
    scales: list[Op]  # the loads of B's, of which each block holds all
    formulas: list[Op]  # all that the corners of those tiles are computed by

    @property
    def loads(self) -> list[Op]:
        return [*(half.load for half in self.halves), *self.scales]


def with_blocks(kernel: Kernel, count: int) -> Schedule:
    """The schedule for a launch's `num_ctas`. A program with a dot cannot be spread, but two of them can be paired."""
    schedule = kernel.schedule
    has_dots = any(loop.body.find("dot", "scaled_dot") for loop in kernel.body.find("for"))
    if count != 2 or not has_dots or not kernel.target.has(Feature.TCGEN05):
        return attrs.evolve(schedule, spread=min(count, PORTABLE_CLUSTER))
    needed = schedule.paired, schedule.producer, schedule.mma_role, schedule.persistent
    is_ruled_out = False in needed or schedule.cluster == 2 or (schedule.split or 1) > 1
    return schedule if is_ruled_out else attrs.evolve(schedule, paired=True)


def plan_pairs(context: Context) -> Pairing | None:
    schedule = context.kernel.schedule
    is_wanted = schedule.mma_role and schedule.paired and context.enabled("pair-dots")
    plan = _plan(context, *context.analyses.find("roles")) if is_wanted else None
    if isinstance(plan, Reason):
        context.declined(context.analyses.find("tcgen05_mma")[0], "two blocks do not multiply as one", plan)
    decide(context, paired=isinstance(plan, Pairing) if schedule.mma_role else None)
    return plan if isinstance(plan, Pairing) else None


def _plan(context: Context, roles: Op) -> Pairing | Reason:
    def_use = context.analyses.def_use
    launch = context.kernel.launch
    producer, multiplier, _ = roles.regions
    dots = multiplier.find("tcgen05_mma")
    if launch.resident != 1 or launch.cluster > 1:
        return Reason("not-persistent", "they are not persistent, each with a multiprocessor to itself")
    if not roles.attrs["elected"][0]:
        return Reason("producer-of-warps", "not every load goes by TMA, and only that can signal another block")
    programs = loop_over_programs(producer)
    theirs = loop_over_programs(multiplier)
    rings = {op.ring for op in multiplier.find("consumer_wait")}
    fills = [op for op in producer.find("producer_acquire") if op.ring in rings]
    loop = def_use.parent[fills[0]]
    is_one_loop = loop and def_use.parent[loop] is programs and fills == loop.body.find("producer_acquire")
    if not loop or not is_one_loop or loop.results or work_varies(context.analyses, theirs.body, theirs):
        return Reason("out-of-step", "the programs are not each one loop of dots, of the same length")
    for rows, columns in (dot.accumulator.type.shape for dot in dots):
        if rows < TENSOR_LANES or not 2 * TCGEN05_COLUMNS[0] <= columns <= TCGEN05_COLUMNS[1]:
            return Reason("tile-shape", "a tile has under 128 rows, or not 32 to 256 columns")
    found = [_half(def_use, dot, dots) for dot in {allocation_of(dot.b): dot for dot in dots}.values()]
    halves = [half for half in found if half]
    of_a, of_b = (_loads_of_scales(def_use, dots, side) for side in (0, 1))
    if len(halves) < len(found) or not set(of_a).isdisjoint(of_b):
        return Reason("shared-tile", "a B is part of a tile, or serves as another operand too")
    known = {programs.index, programs.iteration, loop.index, loop.iteration, *context.kernel.parameters}
    loads = *(half.load for half in halves), *of_b
    corners = def_use.slice((x for load in loads for x in load.coordinates), until=known.__contains__)
    if not all(is_formula(value.op) and not value.type.shape if value.op else value in known for value in corners):
        return Reason("corner-not-a-formula", "a tile's corner is not a formula of the program id")
    formulas = sorted({value.op for value in corners if value.op}, key=def_use.position.__getitem__)
    return Pairing(loop, halves, of_b, formulas)


def _loads_of_scales(def_use: DefUse, dots: list[Op], side: int) -> list[Op]:
    targets = {dot.scales[side] for dot in dots if dot.scales}
    sources = {
        allocation_of(op.source) for op in def_use.position if op.name == "tcgen05_copy" and op.buffer in targets
    }
    return [op for op in def_use.position if op.name == "tma_load" and allocation_of(op.buffer) in sources]


def _half(def_use: DefUse, dot: Op, dots: list[Op]) -> Half | None:
    allocation = allocation_of(dot.b)
    whole = allocation.result.type
    loads = [op for op in def_use.position if op.name == "tma_load" and allocation_of(op.buffer) is allocation]
    is_only_b = all(
        allocation_of(each.a) is not allocation and (allocation_of(each.b) is not allocation or each.b is dot.b)
        for each in dots
    )
    if len(loads) != 1 or loads[0].buffer.type != whole or len(whole.shape) != 2 or not is_only_b:
        return None
    (load,) = loads
    for axis in (0, 1):
        is_whole = [_offsets(dot.b, 1), _offsets(dot.b, 0)] == [_offsets(load.buffer, x) for x in (axis, 1 - axis)]
        if is_whole and dot.b.type.element is whole.element:
            shape = tuple(extent // 2 if each == axis else extent for each, extent in enumerate(whole.shape))
            return Half(load, axis, buffer_for(Type(whole.element, shape), load.attrs["axes"][0], may_swizzle=True))
    return None


def _offsets(buffer: Value, axis: int) -> list[int]:
    assert isinstance(buffer.type, Buffer)
    return [buffer.type.shared_layout.offset(bit) for bit in axis_bits(buffer.type.shape, axis)]
