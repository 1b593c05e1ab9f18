"""Loop-invariant code motion: move what a loop does not change out of the loop.

A hoisted value holds its registers for the whole loop. That is a bargain for an innermost loop, but a block hoisted
out of an outer loop would crowd the loops within it, so from there only scalars move.

    for %k ... {                          %r = arange
      %r = arange                  =>     for %k ... {
      %p = add %r, %k                       %p = add %r, %k

A `gdc_wait` moves too, since no load may start ahead of it. Only its first run can wait. To wait sooner is always safe:
CUDA does not promise to start a kernel before the last one has ended.
"""

from __future__ import annotations

from minitri.analysis.def_use import is_innermost
from minitri.analysis.inline import awaits_the_last_kernel
from minitri.context import Context
from minitri.ir import Builder, Op, rewrite
from minitri.ir.ops import LOOPS, is_pure


def licm(context: Context) -> None:
    def hoist(loop: Op, builder: Builder) -> None:
        if loop.name not in LOOPS or loop.attrs.get("disable_licm"):
            return
        if not context.kernel.options.by_hand:
            _hoist_waits(context, loop, builder)
        varying = loop.inner_values()
        blocks_too = is_innermost(loop)
        before = len(builder.ops)
        for region in loop.regions:
            kept = []
            for op in region.ops:
                affordable = blocks_too or not any(result.type.shape for result in op.results)
                if affordable and is_pure(op) and varying.isdisjoint(op.inputs()):
                    builder.ops.append(op)
                    varying.difference_update(op.results)
                else:
                    kept.append(op)
            region.ops = kept
        if moved := sum(op.name != "constant" for op in builder.ops[before:]):
            context.did(loop, f"{moved} {'op' if moved == 1 else 'ops'} moved out of the loop", ops=moved)

    rewrite(context.kernel.body, hoist)


def _hoist_waits(context: Context, loop: Op, before: Builder) -> None:
    if waits := list(filter(awaits_the_last_kernel, loop.body.find("asm"))):
        rewrite(loop.body, lambda op, builder: [] if op in waits else None)
        before.ops.append(waits[0])
        context.did(waits[0], "the wait for the last kernel is made once, before the loop", "wait-hoisted")
