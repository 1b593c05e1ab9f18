"""Sign guards: have the launcher vouch that a dividend is not negative, where that widens an access.

`(n0 + arange) % N` is made of contiguous runs only if n0 >= 0: -8 % 8 is 0, but -7 % 8 is -7. Nothing in a matmul's
text proves that of n0, which comes from the program id by way of a division. The launcher knows the grid and the
arguments, so it can bound n0 for all programs at once.

    %c = rem %n, %N          =>     %c = rem %n, %N {nonnegative=True}
                                    requires: 0 <= %n
"""

from __future__ import annotations

from minitri.analysis.axis_info import low_part_for_division
from minitri.context import Context
from minitri.ir.ops import ACCESSES
from minitri.ir.remarks import Reason

_MAY_BE_NEGATIVE = Reason(
    "may-be-negative",
    "the dividend may be negative, which breaks up runs",
    "promise with `tl.assume` that its base is not negative.",
)


def signs(context: Context) -> None:
    analyses = context.analyses
    divisions = [op for op in analyses.find("div", "rem") if op.result.type.shape and op.result.type.element.is_integer]
    if not divisions:
        return
    facts = analyses.axis_info
    addressing = set(analyses.def_use.slice(x for op in analyses.find(*ACCESSES) for x in (op.pointer, op.mask)))
    dividing = set(analyses.def_use.slice(op.lhs for op in divisions))
    for op in divisions:
        dividend, divisor = op.operands
        if op.result not in addressing or facts[dividend].nonnegative or "nonnegative" in op.attrs:
            continue
        if not low_part_for_division(op, facts[dividend], facts[divisor])[1]:
            continue
        if (expression := analyses.ranges.expression(dividend)) is None:
            context.declined(op, "the runs of its result are not known", _MAY_BE_NEGATIVE)
            continue
        context.require(context.running, expression, 0, dividend.type.dtype.limits[1])
        op.attrs["nonnegative"] = True
        context.did(op, "the launcher checks that the dividend is never negative")
        if op.result in dividing:  # what is now known of it may settle a later one
            context.refresh()
            facts = context.analyses.axis_info
