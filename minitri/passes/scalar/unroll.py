"""Loop unrolling: unroll the loops that ask for it with `tl.range(..., loop_unroll_factor=n)`.

Several iterations in one body give ptxas more independent loads to start together. A second loop does the iterations
left over.

    for %i = 0 to %n {unroll=2} {          for %i = 0 to %n - %n % 2 step 2 { body(%i); body(%i + 1) }
      body(%i)                      =>     for %i = %n - %n % 2 to %n { body(%i) }
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Builder, Op, rewrite
from minitri.ir.remarks import Reason
from minitri.passes.loops import unroll_by

MOST_OPS = 20_000


def unroll(context: Context) -> None:
    def unroll_as_asked(loop: Op, builder: Builder) -> None:
        factor = loop.attrs.pop("unroll", 1) if loop.name == "for" else 1
        if factor <= 1:
            return
        if factor * len(loop.walk()) > MOST_OPS:
            context.declined(
                loop, "not unrolled", Reason("too-long", f"{factor} copies would be more than {MOST_OPS} ops")
            )
            return
        unroll_by(builder, loop, factor)
        loop.attrs["num_stages"] = 1
        context.did(loop, f"unrolled {factor} times", factor=factor)

    rewrite(context.kernel.body, unroll_as_asked)
