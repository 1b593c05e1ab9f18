"""Load batching: start all of an iteration's loads together.

ptxas saves registers by moving each load down to its use, in the hope of more warps on a multiprocessor. A loop that
reads several arrays then makes as many trips to memory, one after another. Where its loads fill many registers, one
trip with fewer warps keeps more bytes in flight.

    %x = load %p                        %x = load %p
    %total = reduce %x          =>      %y = load %q
    %y = load %q                        schedule_fence
                                        %total = reduce %x

It is for a loop that loads nothing ahead of its iteration, and for a kernel that reduces its rows with no loop. No load
passes a store or anything else with an effect.
"""

from __future__ import annotations

import itertools

from minitri.analysis.def_use import DefUse, is_innermost
from minitri.analysis.dependence import is_plain_load
from minitri.analysis.resources import registers_in_flight
from minitri.context import Context
from minitri.ir import Builder, Op, Region, Value
from minitri.ir.ops import LOOPS, MULTIPLYING, is_formula, is_pure
from minitri.schedule import policy


def batch_loads(context: Context) -> None:
    names = context.analyses.names
    # The registers are better spent on dots, and programs that wait for each other must all fit at once.
    if context.kernel.launch.waits or not names.isdisjoint(MULTIPLYING):
        return
    room = min(policy.PREFETCHED_REGISTERS_IN_ALL, context.kernel.registers_at_launch // 3)
    for loop in filter(is_innermost, context.analyses.find("for")):
        if not loop.body.find("cp_async", "schedule_fence"):
            _batch(context, loop, range(policy.FEWEST_BATCHED_REGISTERS, room + 1))
    if "reduce" in names and names.isdisjoint(LOOPS):
        _batch(context, None, range(policy.FEWEST_BATCHED_WITH_NO_LOOP, room + 1))


def _batch(context: Context, loop: Op | None, worthwhile: range) -> None:
    """In a loop's body or else the kernel's, if the loads take a worthwhile number of registers."""
    region = (loop or context.kernel).body
    loads = _independent_loads(region)
    registers = sum(registers_in_flight(load, context.warps) for load in loads)
    if registers not in worthwhile or len(loads) < policy.FEWEST_BATCHED_LOADS:
        return
    early = _with_their_operands(context.analyses.def_use, region, loads)
    fence = Builder(location=loads[-1].location).op("schedule_fence")
    rest = [op for op in region.ops if op not in early]
    region.ops = [*(op for op in region.ops if op in early), fence, *rest]
    whose = "an iteration's" if loop else "the first"
    context.did(loop or loads[0], f"{whose} {len(loads)} loads start together", loads=len(loads), registers=registers)


def _independent_loads(region: Region) -> list[Op]:
    """Those before the first op with an effect, whose operands are formulas of what the region starts with."""
    late: set[Value] = set()
    loads = []
    for op in itertools.takewhile(lambda op: is_plain_load(op) or is_pure(op), region.ops[:-1]):
        is_ready = late.isdisjoint(op.inputs())
        if is_ready and is_plain_load(op):
            loads.append(op)
        if not is_ready or not is_formula(op):
            late.update(op.results)
    return loads


def _with_their_operands(def_use: DefUse, region: Region, loads: list[Op]) -> set[Op]:
    body = set(region.ops)
    needed = def_use.slice((load.result for load in loads), until=lambda value: value.op not in body)
    return {value.op for value in needed if value.op}
