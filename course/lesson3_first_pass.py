"""Lesson 3: a first pass.

A compiler does not go from Python to PTX in one step. It first writes the kernel in an *intermediate representation*,
or IR: a list of simple operations, called *ops*. Then it runs *passes*. Each pass is a function that changes the IR in
one way, and must leave what the kernel computes as it was. `minitri passes` lists minitri's.

    %y = mul %x, %gain : f32[512]

This op is named `mul`. Its *operands* are the *values* `%x` and `%gain`, and its *result* is `%y`, a block of 512
float32. Each value is given by exactly one op and never changes. That rule is called *static single assignment*, or
SSA. A loop is an op too, with a *body* of ops inside it.
"""

from grader import cases
from grader.running import measure
from grader.showing import explain, outline

import minitri
from minitri.ir import Builder, Op, Value, rewrite
from minitri.passes import Context

case = cases.scale_rows(16)
print(case.kernel.src)

# A pass is given a *context*, which holds the kernel. This one only looks, and leaves a *remark* on what it saw.
# `insert_pass` adds it to the compiler for as long as the `with` lasts.


def look(context: Context) -> None:
    for loop in context.kernel.body.find("for"):
        context.did(loop, "the loop's ops are " + ", ".join(op.name for op in loop.body.ops))


with minitri.insert_pass(look, after="simplify"):
    print(explain(case)["look"].remarks[0].message)

# `broadcast` makes a block out of one number, `offset` adds to a pointer, and `yield` ends a body. `instruction` is one
# instruction of PTX: here the exponential in the sigmoid. `minitri ops NAME` describes any op.

# To change ops, use `rewrite`. It offers each op to your function, with a *builder*. Ops that you make with the builder
# go just before the one that is offered. Return None to keep that op, or a list of values to take its results' place.


def swap_factors(context: Context) -> None:
    """Turn a * b into b * a, which gains nothing and harms nothing."""

    def swap(op: Op, builder: Builder) -> list[Value] | None:
        if op.name != "mul":
            return None
        return [builder.binary("mul", op.rhs, op.lhs)]

    rewrite(context.kernel.body, swap)


with minitri.insert_pass(swap_factors, after="simplify"):
    measure(case)
print("\nWith its factors swapped, the kernel is still right.")

# Now for a pass that does gain. In `scale_rows`, `factors` is the same in every iteration: it is *loop-invariant*. The
# pass `licm`, for loop-invariant code motion, moves such ops to before the loop. `replace_pass` puts a function of your
# own in place of a pass, so we can see what the kernel is like without it.


def do_nothing(context: Context) -> None:
    pass


with minitri.replace_pass("licm", do_nothing):
    print(f"\nWithout licm, the warps execute {measure(case).counts.instructions:,} instructions:")
    print(outline(case, "cse", "load", "store", "instruction", "div"))
print(f"\nWith it, they execute {measure(case).counts.instructions:,}:")
print(outline(case, "cse", "load", "store", "instruction", "div"))

print("\nNow do exercises/first_pass.py, and run `python grade.py 3`.")
