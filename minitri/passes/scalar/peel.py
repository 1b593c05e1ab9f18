"""Loop peeling: take out the first iteration of a loop that treats it specially.

Welford's variance, as `torch.compile` writes it, asks on every iteration whether it is the first. The branch costs a
copy of each variable, and no load of a later iteration can start before it is resolved.

    for %i = 0 to 392 step 8 {                if True { first(0) } else { rest(0) }
      if (eq %i, 0) { first(%i) }      =>     for %i = 8 to 392 step 8 {
      else { rest(%i) }                         if False { first(%i) } else { rest(%i) }

`simplify` then folds both branches. It is for a loop of known length. A loop of dots stays whole, for its pipeline.
"""

from __future__ import annotations

from minitri.analysis.def_use import is_innermost
from minitri.context import Context
from minitri.ir import Builder, Op, rewrite
from minitri.ir.ops import MULTIPLYING
from minitri.passes.loops import skip_iterations


def peel(context: Context) -> None:
    tests = {loop: found for loop in context.analyses.find("for") if (found := _tests_for_the_first(loop))}

    def take_out(loop: Op, builder: Builder) -> None:
        if loop not in tests:
            return
        first = [loop.start, builder.constant(0, loop.start.type), *loop.initial]
        mapping = dict(zip(loop.body.arguments, first, strict=True))
        following = builder.replay(loop.body.ops[:-1], mapping, loop.body.yielded)
        second = builder.constant(loop.start.constant + loop.step.constant, loop.start.type)
        loop.operands = [second, loop.stop, loop.step, *following]
        loop.body.substitute({test.result: builder.constant(False, test.result.type) for test in tests[loop]})
        skip_iterations(loop, builder.constant(1, loop.start.type))
        context.did(loop, "the first iteration is taken out, with the test for it")

    if tests:
        rewrite(context.kernel.body, take_out)


def _tests_for_the_first(loop: Op) -> list[Op]:
    start, stop, step = (bound.constant for bound in loop.bounds)
    if start is None or stop is None or not step or not range(start, stop, step)[1:]:
        return []
    if not is_innermost(loop) or loop.body.find(*MULTIPLYING):
        return []
    tests = (branch.condition.made_by("eq") for branch in loop.body.find("if"))
    return [test for test in tests if test and test.lhs is loop.index and test.rhs.constant == start]
