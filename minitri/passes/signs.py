"""Have the launcher vouch that a dividend is not negative, where that widens an access.

`(n0 + arange) % N` is made of contiguous runs only if n0 >= 0: -8 % 8 is 0, but -7 % 8 is -7. Nothing in a matmul's
text proves that of n0, which comes from the program id by way of a division. The launcher knows the grid and the
arguments, so it can bound n0 for all programs at once.

    %c = rem %n, %N          =>     %c = rem %n, %N {nonnegative=True}
                                    requires: 0 <= %n
"""

from __future__ import annotations

from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.indices import IndexAnalysis, low_part_for_division
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context


def guard_signs(context: Context) -> None:
    kernel = context.kernel
    divisions = [
        op for op in kernel.body.find("div", "rem") if op.result.type.shape and op.result.type.element.is_integer
    ]
    if not divisions:
        return
    structure, facts = Structure(kernel), IndexAnalysis(kernel)
    host = HostView(structure)
    accesses = kernel.body.find("load", "store", "atomic")
    addressing = set(structure.slice(operand for access in accesses for operand in access.operands[:2]))
    dividing = set(structure.slice(op.operands[0] for op in divisions))
    for op in divisions:
        dividend, divisor = op.operands
        if op.result not in addressing or facts[dividend].nonnegative or "nonnegative" in op.attrs:
            continue
        if not low_part_for_division(op, facts[dividend], facts[divisor])[1]:
            continue
        if (expression := host(dividend)) is None:
            context.declined(op, "the dividend may be negative, which breaks up runs; `tl.assume` that its base is not")
            continue
        context.require(context.running, expression, 0, dividend.type.dtype.limits[1])
        op.attrs["nonnegative"] = True
        context.did(op, "the launcher checks that the dividend is never negative")
        if op.result in dividing:  # what is now known of it may settle a later one
            facts = IndexAnalysis(kernel)
