"""Compare and divide once for all the elements whose answers follow from each other.

`columns < width` is the same for each eight columns if `width` is a multiple of eight. A whole vector's load reads only
the first of those mask bits, but a `where` reads them all, and would have each computed. Likewise, neighbouring indices
have one quotient, and remainders that count up.

    %live = lt %columns, %width       =>      %live = lt %columns, %width {same=7}
    %column = rem %index, %width              %column = rem %index, %width {steps=((1, 1), (2, 2), (4, 4))}

`same` has the bits of an element's index that make no difference, and `steps` what each of the others adds.
"""

from __future__ import annotations

from minitri.ir.ops import COMPARISONS
from minitri.passes.analysis.indices import IndexAnalysis
from minitri.passes.analysis.structure import Ancestry, Structure
from minitri.passes.coalesce import ACCESSES
from minitri.passes.context import Context


def share_comparisons(context: Context) -> None:
    kernel = context.kernel
    wanted = [op.operands[0] for op in kernel.body.find("select") if op.result.type.shape]
    singly = (op for op in kernel.body.find(*ACCESSES) if op.attrs.get("vector") == 1)
    if not (wanted := wanted + [operand for op in singly for operand in op.operands[:2]]):
        return
    structure, facts = Structure(kernel), IndexAnalysis(kernel)
    # What is known of a signed quotient rests on nothing overflowing, which only an address promises.
    quotients = Ancestry(
        structure.inputs,
        lambda x: bool(x.type.shape and (op := x.made_by("div", "rem")) and not op.attrs.get("unsigned")),
    )
    for value in sorted(structure.slice(wanted), key=lambda value: value.serial):
        op = value.op
        if op is None or not (
            op.attrs.get("unsigned") or (op.name in COMPARISONS and op.operands[0].type.element.is_integer)
        ):
            continue
        steps = tuple(
            (1 << at, step) for at, step in enumerate(facts[value].steps) if step and value.type.element.bits >= 32
        )
        shared = {name: found for name, found in (("same", facts[value].equal_bits), ("steps", steps)) if found}
        if shared and not quotients(value):
            op.attrs.update(shared)
            # The code now relies on these arguments' divisors, though they may reach no address.
            relied_on = (structure.parameters[each] for each in structure.parameters_behind(value))
            kernel.attrs["sensitive"] = tuple(sorted({*kernel.attrs.get("sensitive", ()), *relied_on}))
            kind = "comparison" if op.name in COMPARISONS else "division"
            context.did(op, f"one {kind} serves {1 << facts[value].equal_bits.bit_count() + len(steps)} elements")
