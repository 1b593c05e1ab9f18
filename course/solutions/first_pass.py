"""A solution to lesson 3: loop-invariant code motion."""

from minitri.ir import Builder, Op, rewrite
from minitri.ir.ops import is_pure
from minitri.passes import Context


def licm(context: Context) -> None:
    def hoist(loop: Op, builder: Builder) -> None:
        if loop.name != "for":
            return
        changing = loop.inner_values()
        kept = []
        # A value is defined before it is used, so one sweep in order finds whole chains.
        for op in loop.body.ops:
            if is_pure(op) and changing.isdisjoint(op.inputs()):
                builder.ops.append(op)
                changing.difference_update(op.results)
            else:
                kept.append(op)
        loop.body.ops = kept

    rewrite(context.kernel.body, hoist)
