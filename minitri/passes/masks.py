"""Work out once what is the same for several of a thread's elements, or follows from it by a constant.

`columns < width` is the same for each eight columns if `width` is a multiple of eight. A whole vector's load reads only
the first of those mask bits, but a `where` reads them all, and would have each computed. Likewise, neighbouring indices
have one quotient and remainders that count up, an offset needs widening once, and the counts that a loop keeps under
such a mask stay equal.

    %live = lt %columns, %width       =>      %live = lt %columns, %width {same=7}
    %column = rem %index, %width              %column = rem %index, %width {steps=((1, 1), (2, 2), (4, 4))}

`same` has the bits of an element's index that make no difference, and `steps` what each of the others adds.
"""

from __future__ import annotations

from minitri.ir import Op, Value
from minitri.ir.ops import COMPARISONS, ELEMENTWISE, REARRANGING, is_formula
from minitri.ir.types import I32, I64
from minitri.passes.analysis.indices import IndexAnalysis, without_wrapping
from minitri.passes.analysis.structure import Structure
from minitri.passes.coalesce import ACCESSES
from minitri.passes.context import Context


def share_results(context: Context) -> None:
    kernel, body = context.kernel, context.kernel.body
    conditions = [op.operands[0] for op in body.find("select") if op.result.type.shape]
    singly = [op for op in body.find(*ACCESSES) if op.attrs.get("vector") == 1]
    if not conditions and not singly:
        return
    structure, facts = Structure(kernel), IndexAnalysis(kernel)
    pointers, masks = ([op.operands[position] for op in singly] for position in (0, 1))
    read = structure.slice(conditions + pointers + masks)
    kinds = {op: kind for value in read if (op := value.op) and (kind := _kind(op))}
    terms = structure.slice(pointers, until=lambda value: not _is_linear(value))
    kinds |= {op: "widening" for value in terms if (op := value.made_by("cast")) and _widens(op)}
    variables = {x for loop in body.find("for") for x in loop.body.arguments if facts[x].equal_bits}
    updates = (op for op in body.find(*ELEMENTWISE) if not variables.isdisjoint(op.operands))
    kinds |= {op: "update" for op in updates if is_formula(op) and len(op.results) == 1 and op not in kinds}
    for op in sorted(kinds, key=lambda op: op.result.serial):
        known, counts_up = facts[op.result], kinds[op] in ("division", "widening") and op.result.type.element.bits >= 32
        if kinds[op] == "widening" and not known.nonnegative:
            known = without_wrapping(known, I32)
        steps = tuple((1 << position, step) for position, step in enumerate(known.steps) if step and counts_up)
        shared = {name: found for name, found in (("same", known.equal_bits), ("steps", steps)) if found}
        if shared:
            op.attrs.update(shared)
            # The code now relies on these arguments' divisors, though they may reach no address.
            relied_on = (structure.parameters[each] for each in structure.parameters_behind(op.result))
            kernel.attrs["sensitive"] = tuple(sorted({*kernel.attrs.get("sensitive", ()), *relied_on}))
            context.did(op, f"one {kinds[op]} serves {1 << known.equal_bits.bit_count() + len(steps)} elements")


def _kind(op: Op) -> str | None:
    if op.name in COMPARISONS and op.operands[0].type.element.is_integer:
        return "comparison"
    return "division" if op.attrs.get("unsigned") else None


def _widens(cast: Op) -> bool:
    return (cast.operands[0].type.element, cast.result.type.element) == (I32, I64)


def _is_linear(value: Value) -> bool:
    return value.made_by("offset", "add", "sub", "mul", *REARRANGING) is not None
