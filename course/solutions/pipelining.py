"""A solution to lesson 6: each iteration starts the next one's loads, and the loop carries what they give."""

from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.core import carry
from minitri.passes import Context
from minitri.passes.loops import counters_at, trip_count


def pipeline(context: Context) -> None:
    def prefetch(loop: Op, before: Builder) -> None:
        # A store might write what the next iteration loads, and an early load would then get the old value.
        if loop.name != "for" or loop.body.find("store"):
            return
        count = trip_count(before, loop)
        top = Builder(location=loop.location)
        for load in loop.body.find("load"):
            first = load_at(before, loop, load, before.constant(0, count.type), count)
            following = load_at(top, loop, load, top.binary("add", loop.iteration, 1), count)
            current, _ = carry(loop, first)
            loop.body.yielded.append(following)
            loop.body.substitute({load.result: current})
            loop.body.ops.remove(load)
        loop.body.ops[:0] = top.ops

    rewrite(context.kernel.body, prefetch)


def load_at(builder: Builder, loop: Op, load: Op, iteration: Value, count: Value) -> Value:
    """Build the load that the loop makes in some iteration. If that is not below `count`, it reads nothing."""
    copies = counters_at(builder, loop, iteration)
    pointer, mask, other = (recompute(builder, loop, operand, copies) for operand in load.operands)
    # The last iteration has no next one, whose tile would lie past the end of the array.
    mask = builder.binary("and", mask, builder.binary("lt", iteration, count))
    return builder.value("load", pointer, mask, other, type=load.result.type, **load.attrs)


def recompute(builder: Builder, loop: Op, value: Value, copies: dict[Value, Value]) -> Value:
    """Copy the ops in the loop that lead to a value. `copies` maps the loop's values to those that stand for them."""
    if value not in copies and value.op in loop.body.ops:
        for operand in value.op.operands:
            recompute(builder, loop, operand, copies)
        builder.clone(value.op, copies)
    return copies.get(value, value)
