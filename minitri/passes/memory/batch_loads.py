"""Load batching: start all of an iteration's loads together.

ptxas saves registers by moving each load down to its use, in the hope of more warps on a multiprocessor. A loop that
reads several arrays then makes as many trips to memory, one after another. Where its loads fill many registers, one
trip with fewer warps keeps more bytes in flight.

    %x = load %p                        %x = load %p
    %total = reduce %x          =>      %y = load %q
    %y = load %q                        schedule_fence
                                        %total = reduce %x

It is for a loop that loads nothing ahead of its iteration. No load passes a store or anything else with an effect.
"""

from __future__ import annotations

import itertools

from minitri.analysis.def_use import DefUse, is_innermost
from minitri.analysis.dependence import is_plain_load
from minitri.analysis.resources import registers_in_flight
from minitri.context import Context
from minitri.ir import Builder, Op, Value
from minitri.ir.ops import MULTIPLYING, is_formula, is_pure
from minitri.schedule import policy


def batch_loads(context: Context) -> None:
    # The registers are better spent on dots, and programs that wait for each other must all fit at once.
    if context.kernel.launch.waits or not context.analyses.names.isdisjoint(MULTIPLYING):
        return
    room = min(policy.PREFETCHED_REGISTERS_IN_ALL, context.kernel.registers_at_launch // 3)
    for loop in filter(is_innermost, context.analyses.find("for")):
        if loop.body.find("cp_async", "schedule_fence"):
            continue
        loads = _independent_loads(loop)
        registers = sum(registers_in_flight(load, context.warps) for load in loads)
        if not policy.FEWEST_BATCHED_REGISTERS <= registers <= room or len(loads) < policy.FEWEST_BATCHED_LOADS:
            continue
        early = _with_their_operands(context.analyses.def_use, loop, loads)
        fence = Builder(location=loads[-1].location).op("schedule_fence")
        rest = [op for op in loop.body.ops if op not in early]
        loop.body.ops = [*(op for op in loop.body.ops if op in early), fence, *rest]
        context.did(loop, f"an iteration's {len(loads)} loads start together", loads=len(loads), registers=registers)


def _independent_loads(loop: Op) -> list[Op]:
    """Those before the first op with an effect, whose operands are formulas of what the iteration starts with."""
    late: set[Value] = set()
    loads = []
    for op in itertools.takewhile(lambda op: is_plain_load(op) or is_pure(op), loop.body.ops[:-1]):
        is_ready = late.isdisjoint(op.inputs())
        if is_ready and is_plain_load(op):
            loads.append(op)
        if not is_ready or not is_formula(op):
            late.update(op.results)
    return loads


def _with_their_operands(def_use: DefUse, loop: Op, loads: list[Op]) -> set[Op]:
    body = set(loop.body.ops)
    needed = def_use.slice((load.result for load in loads), until=lambda value: value.op not in body)
    return {value.op for value in needed if value.op}
