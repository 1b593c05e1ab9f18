"""Compare once for all the elements that must get the same answer.

`columns < width` is the same for each eight columns if `width` is a multiple of eight. A load reads only the first of
those mask bits, but a `where` reads them all, and would have each computed.

    %live = lt %columns, %width       =>      %live = lt %columns, %width {same=7}

`same` has the bits of an element's index that make no difference.
"""

from __future__ import annotations

from minitri.ir.ops import COMPARISONS
from minitri.passes.analysis.indices import IndexAnalysis
from minitri.passes.analysis.structure import Ancestry, Structure
from minitri.passes.context import Context


def share_comparisons(context: Context) -> None:
    kernel = context.kernel
    conditions = [op.operands[0] for op in kernel.body.find("select") if op.result.type.shape]
    if not conditions:
        return
    structure, facts = Structure(kernel), IndexAnalysis(kernel)
    quotients = Ancestry(structure.inputs, lambda value: bool(value.type.shape and value.made_by("div", "rem")))
    for value in sorted(structure.slice(conditions), key=lambda value: value.serial):
        if value.op is None or value.op.name not in COMPARISONS or not value.op.operands[0].type.element.is_integer:
            continue
        same = facts[value].equal_bits
        # What is known of a quotient rests on nothing overflowing, which only an address promises.
        if same and not quotients(value):
            value.op.attrs["same"] = same
            # The code now relies on these arguments' divisors, though they may reach no address.
            relied_on = (structure.parameters[each] for each in structure.parameters_behind(value))
            kernel.attrs["sensitive"] = tuple(sorted({*kernel.attrs.get("sensitive", ()), *relied_on}))
            context.did(value.op, f"one comparison serves {1 << same.bit_count()} elements")
