"""Loop normalisation: let a loop count down, if its step turns out at run time to be negative.

A `for` op counts down only if its step is a negative constant, so that every later pass knows which way it goes. Most
other steps come from the arguments or the grid, and the launcher checks that they are positive. Any other loop
counts its iterations instead.

    for %i = %a to %b step %s {          for %t = 0 to (the length of range(%a, %b, %s)) {
      body(%i)                     =>      body(%a + %t * %s)
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Builder, Op, rewrite
from minitri.passes.loops import iterations_between

RISING_STEPS = "rising-steps"


def steps(context: Context) -> None:
    kernel = context.kernel
    loops = [loop for loop in context.analyses.find("for") if not loop.step.constant]
    ranges = context.analyses.ranges
    either_way = set()
    for loop in loops:
        step = loop.step
        if ranges[step].low > 0 and not ranges[step].assumptions:
            continue
        if context.enabled(RISING_STEPS) and (expression := ranges.expression(step)):
            context.require(RISING_STEPS, expression, 1, step.type.dtype.limits[1])
        else:
            either_way.add(loop)
            context.did(loop, "the loop counts its iterations, since its step may be negative", "counts-iterations")
    rewrite(kernel.body, lambda op, builder: _count_iterations(op, builder) if op in either_way else None)


def _count_iterations(loop: Op, builder: Builder) -> None:
    start, stop, step = loop.bounds
    index = loop.index
    iterations = loop.iteration
    counter = step.type
    zero = builder.constant(0, counter)
    falls = builder.value("lt", step, zero)
    low = builder.value("select", falls, stop, start)
    high = builder.value("select", falls, start, stop)
    count = iterations_between(builder, low, high, builder.value("abs", step))
    count = builder.value("select", builder.value("eq", step, zero), zero, count)
    loop.bounds = zero, count, builder.constant(1, counter)
    top = Builder(location=loop.location)
    loop.body.substitute({index: top.value("add", start, top.value("mul", iterations, step))})
    loop.body.ops[:0] = top.ops
