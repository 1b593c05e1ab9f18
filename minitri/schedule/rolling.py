"""Which dots by multiply-adds become loops along K.

Written out in full, such a dot has an instruction for each of a thread's sums and each step of K. That is 65,536 for a
tile of 256 x 256 x 128 on four warps, over which ptxas takes minutes. A loop has those of a few steps only, and adds
the products in the same order.

A thread may have more sums than registers. One loop would then spill and reload them in every iteration, so they are
shared among several loops, and wait in local memory only while the others run.
"""

from __future__ import annotations

from typing import NamedTuple

from minitri.context import Context
from minitri.ir import Buffer, Op
from minitri.ir.fragments import fewest_steps
from minitri.ir.layout import Layout, axis_bits
from minitri.schedule import policy


class Rolled(NamedTuple):
    steps: int  # of K, in an iteration
    apart: int  # the index bits that tell the sums of one loop from those of another


def plan_rolled_dots(context: Context) -> dict[Op, Rolled]:
    """It needs the operands' transfers to be chosen, since an iteration takes whole vectors."""
    dots = [dot for dot in context.analyses.find("mma") if dot.attrs["unit"] == "fma"]
    if sum(len(_sums(dot).held) * dot.a.type.shape[-1] for dot in dots) <= policy.MOST_MULTIPLY_ADDS:
        return {}
    # Registers cannot be picked by a loop's counter, so an operand that Gluon keeps there rules a loop out.
    plans = {dot: _as_loops(dot) for dot in dots if isinstance(dot.a.type, Buffer) and isinstance(dot.b.type, Buffer)}
    return {dot: plan for dot, plan in plans.items() if plan.steps < dot.a.type.shape[-1]}


def _sums(dot: Op) -> Layout:
    layout = dot.result.type.layout
    assert layout is not None
    return layout


def _as_loops(dot: Op) -> Rolled:
    block = dot.result.type
    registers = _sums(dot).registers
    *batch, rows, columns = (
        [bit for bit in axis_bits(block.shape, axis) if bit in registers] for axis in range(len(block.shape))
    )
    count = 1 << len(registers)
    apart = 0
    while count * max(block.element.bytes // 4, 1) > policy.REGISTERS_FOR_SUMS:
        # The matrices of a batch share no operands. After those, the squarest part reads the fewest.
        apart |= next(filter(None, batch), max(rows, columns, key=len)).pop()
        count //= 2
    return Rolled(max(fewest_steps(dot), policy.MULTIPLY_ADDS_AN_ITERATION // count), apart)
