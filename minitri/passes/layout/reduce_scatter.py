"""Reduce-scatter: let each lane finish a different part of a reduction.

A thread that holds a piece of 32 rows needs five shuffles for each, 160 in all, to learn every row's sum. If the sums
are only to be stored, no thread needs them all. Two lanes can swap halves, so that each goes on with half of the rows:
16 + 8 + 4 + 2 + 1 shuffles, after which each lane has one sum, and whatever follows is done once and not 32 times.

    %s = reduce %x {axes=(1,)} : f32[32] <registers [1, 2, 4, 8, 16] lanes [0, 0, 0, 0, 0]>
                     =>
    %s = reduce %x {axes=(1,), scatter=True} : f32[32] <registers [] lanes [1, 2, 4, 8, 16]>

A result that is broadcast again, as a softmax's sums are, is wanted in every lane and is left alone. This pass only
marks the others; layout inference deals their elements out.
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Value


def reduce_scatter(context: Context) -> None:
    if not (reductions := [op for op in context.analyses.find("reduce") if op.results[0].type.size > 1]):
        return

    def is_an_end(value: Value) -> bool:
        return not value.type.shape or value.made_by("reduce") is not None

    repeated = set(
        context.analyses.def_use.slice((op.source for op in context.analyses.find("broadcast")), until=is_an_end)
    )
    for op in reductions:
        if repeated.isdisjoint(op.results):
            op.attrs["scatter"] = True
            context.did(op, "the threads may share out the results, since nothing broadcasts them")
