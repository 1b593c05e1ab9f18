"""Common subexpression elimination: compute each pure value once.

Besides saving work, this lets later passes tell that two things are equal by asking whether they are the same value:
the mask of a load and of a store, or the address that a thread reads and then writes.

    %a = add %i, %n                 %a = add %i, %n
    %b = add %i, %n          =>     %c = mul %a, %a
    %c = mul %a, %b
"""

from __future__ import annotations

from collections.abc import Hashable

from minitri.context import Context
from minitri.ir import Op, Region, Value
from minitri.ir.ops import CONTROL, is_pure


def cse(context: Context) -> None:
    _visit(context.kernel.body, {}, {})


def _visit(region: Region, known: dict[Hashable, Op], replaced: dict[Value, Value]) -> None:
    kept = []
    for op in region.ops:
        op.operands = [replaced.get(operand, operand) for operand in op.operands]
        for inner in op.regions:
            # The region of a reduction or of another warp role runs in a world of its own, and shares nothing.
            _visit(inner, dict(known) if op.name in CONTROL else {}, replaced)
        if not op.regions and op.results and is_pure(op):
            # Attributes go by their text, which tells 0.0 from -0.0 and makes NaN equal to itself.
            key = op.name, *op.operands, repr(op.attrs), *(result.type for result in op.results)
            first = known.setdefault(key, op)
            if first is not op:
                replaced.update(zip(op.results, first.results, strict=True))
                continue
        kept.append(op)
    region.ops = kept
