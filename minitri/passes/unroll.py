"""Unroll the loops that ask for it with `tl.range(..., loop_unroll_factor=n)`.

Several trips in one body give ptxas more independent loads to start together. A second loop does the trips left over.

    for %i = 0 to %n {                 for %i = 0 to %n - %n % 2 step 2 { body(%i); body(%i + 1) }
      body(%i)                  =>     for %i = %n - %n % 2 to %n { body(%i) }
"""

from __future__ import annotations

from minitri.ir import Builder, Op, rewrite
from minitri.passes.context import Context
from minitri.passes.loops import counters_at, replay, trip_count, types_of

MOST_OPS = 20_000


def unroll_loops(context: Context) -> None:
    def unroll(loop: Op, builder: Builder) -> None:
        factor = loop.attrs.pop("unroll", 1) if loop.name == "for" else 1
        if factor <= 1:
            return
        if factor * sum(1 for _ in loop.walk()) > MOST_OPS:
            context.declined(loop, f"not unrolled: {factor} copies would be more than {MOST_OPS} ops")
            return
        counter, initial = loop.operands[0].type, loop.operands[3:]
        zero, one = builder.constant(0, counter), builder.constant(1, counter)
        rounds = builder.binary("div", trip_count(builder, loop), factor)
        with builder.region(counter, counter, *types_of(initial)) as body:
            first, values = builder.binary("mul", body.arguments[1], factor), body.arguments[2:]
            for copy in range(factor):
                mapping = counters_at(builder, loop, builder.binary("add", first, copy))
                mapping.update(zip(loop.body.arguments[2:], values, strict=True))
                values = replay(builder, loop.body.ops[:-1], mapping, loop.body.yielded)
            builder.finish(*values)
        unrolled = builder.op("for", [zero, rounds, one, *initial], types_of(initial), [body], **loop.attrs)
        done, (index, trips) = builder.binary("mul", rounds, factor), loop.body.arguments[:2]
        loop.operands = [counters_at(builder, loop, done)[index], *loop.operands[1:3], *unrolled.results]
        # The second loop counts its trips from zero, but closed inductions need all the trips so far.
        top = Builder(location=loop.location)
        loop.body.substitute({trips: top.value("add", trips, done)})
        loop.body.ops[:0] = top.ops
        loop.attrs["num_stages"] = 1
        context.did(loop, f"unrolled {factor} times")

    rewrite(context.kernel.body, unroll)
