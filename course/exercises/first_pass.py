"""Exercise 3: write loop-invariant code motion. The grader puts your `licm` in place of minitri's.

Move each op out of its loop if both of these hold:

- It is *pure*: its results depend on its inputs alone, and it has no other effect. `is_pure(op)`, from
  `minitri.ir.ops`, says so. A load is not pure, since the loop may store to the same place.
- None of `op.inputs()` changes from one iteration to the next. `loop.inner_values()` is the set of all the values that
  are defined in the loop. Once an op has moved out, its `op.results` no longer change, so its users may follow it.

Then run `python grade.py 3`. The kernels are `scale_rows`, `horner` and `settle`, in grader/kernels.py.
"""

from minitri.ir import Builder, Op, rewrite
from minitri.passes import Context


def licm(context: Context) -> None:
    def hoist(loop: Op, builder: Builder) -> None:
        if loop.name != "for":
            return
        kept = []
        for op in loop.body.ops:
            # To move an op to just before the loop, append it to `builder.ops` and not to `kept`.
            kept.append(op)
        loop.body.ops = kept

    rewrite(context.kernel.body, hoist)
