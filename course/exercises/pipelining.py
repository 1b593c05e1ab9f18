"""Exercise 6: write a software pipeliner. The grader puts your `pipeline` in place of minitri's.

    for i in range(n):                    x = load(0)
        x = load(i)              =>       for i in range(n):
        use(x)                                following = load(i + 1)
                                              use(x)
                                              x = following

For each load in a loop:

1. Build iteration 0's load before the loop. `before.constant(0, count.type)` makes the number.
2. Build the next iteration's at the top of the body. Its number is `top.binary("add", loop.iteration, 1)`.
3. `current, _ = carry(loop, first)`, from `minitri.ir.core`, gives the loop a new variable that starts as `first`.
   `loop.body.yielded.append(following)` says what it is in the next iteration.
4. `loop.body.substitute({load.result: current})` has the body use that variable. Remove the old load.

Two things can go wrong. The last iteration has no next one, so finish `load_at`. And in some loops it is not right to
load early at all: look at `powers` in grader/kernels.py. In these kernels, no address depends on another load or on a
variable that the loop carries.

Then run `python grade.py 6`.
"""

from minitri.ir import Builder, Op, Value, rewrite
from minitri.passes import Context
from minitri.passes.loops import counters_at, trip_count


def pipeline(context: Context) -> None:
    def prefetch(loop: Op, before: Builder) -> None:
        if loop.name != "for":
            return
        count = trip_count(before, loop)  # the number of iterations
        top = Builder(location=loop.location)
        for load in loop.body.find("load"):
            # This loads the tile of the iteration that is under way, and so gains nothing.
            current = load_at(top, loop, load, loop.iteration, count)
            loop.body.substitute({load.result: current})
            loop.body.ops.remove(load)
        loop.body.ops[:0] = top.ops

    rewrite(context.kernel.body, prefetch)


def load_at(builder: Builder, loop: Op, load: Op, iteration: Value, count: Value) -> Value:
    """Build the load that the loop makes in some iteration. If that is not below `count`, it must read nothing."""
    copies = counters_at(builder, loop, iteration)
    pointer, mask, other = (recompute(builder, loop, operand, copies) for operand in load.operands)
    # `builder.binary("lt", a, b)` builds a < b, and `builder.binary("and", mask, flag)` narrows a mask.
    return builder.value("load", pointer, mask, other, type=load.result.type, **load.attrs)


def recompute(builder: Builder, loop: Op, value: Value, copies: dict[Value, Value]) -> Value:
    """Copy the ops in the loop that lead to a value. `copies` maps the loop's values to those that stand for them."""
    if value not in copies and value.op in loop.body.ops:
        for operand in value.op.operands:
            recompute(builder, loop, operand, copies)
        builder.clone(value.op, copies)
    return copies.get(value, value)
