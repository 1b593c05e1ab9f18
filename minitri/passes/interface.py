"""Tell the launcher which arguments are written, and whose divisors matter.

It copies back only the NumPy arrays that may be written. And it compiles a new variant only when the alignment of an
argument changes that reaches an address or a mask: a seed or a step count never causes one.

Later passes take accesses through different arguments to be independent. So the launcher is also asked to check that
no array which is written overlaps another. Where some do, the kernel is compiled again, and told which.
"""

from __future__ import annotations

from minitri.ir import Pointer
from minitri.ir.launch import NOALIAS
from minitri.passes.analysis.structure import Structure
from minitri.passes.coalesce import ACCESSES
from minitri.passes.context import Context


def describe_interface(context: Context) -> None:
    kernel = context.kernel
    structure = Structure(kernel)
    pointers = frozenset(at for at, value in enumerate(kernel.parameters) if isinstance(value.type.element, Pointer))
    read: set[int] = set()
    written: set[int] = set()
    for op in kernel.body.find(*ACCESSES, "asm"):
        if op.name == "asm":
            reached = pointers & {structure.parameters.get(source) for source in structure.slice(op.operands)}
        else:
            origins = structure.origins(op.operands[0])
            reached = pointers if origins is None else origins
        if op.name != "store":
            read |= reached
        if op.name != "load" and not op.attrs.get("pure"):
            written |= reached
    _assume_no_aliases(context, written, read | written)

    blocks = [op for op in kernel.body.find(*ACCESSES) if op.operands[0].type.shape]
    # Which elements of a load are known to be equal depends on its `other` too, unless that is one number.
    others = [op.operands[2] for op in blocks if op.name == "load" and not op.operands[2].repeated]
    addressing = structure.slice([*others, *(operand for op in blocks for operand in op.operands[:2])])
    kernel.attrs["read"] = tuple(sorted(read))
    kernel.attrs["written"] = tuple(sorted(written))
    kernel.attrs["sensitive"] = tuple(sorted(structure.parameters[v] for v in addressing if v in structure.parameters))


def _assume_no_aliases(context: Context, written: set[int], accessed: set[int]) -> None:
    groups = context.exceptions(NOALIAS)
    if groups:
        context.kernel.attrs["overlapping"] = tuple(groups)
    for group in groups:
        names = [f"`{context.kernel.parameters[at].name}`" for at in group if at in accessed]
        if len(names) > 1:
            context.declined(None, f"{' and '.join(names)} may overlap, so their accesses are kept in order")
    if written and len(accessed) > 1 and not any(accessed.issubset(group) for group in groups):
        context.record("disjoint", (NOALIAS, tuple(sorted(written)), tuple(sorted(accessed))))
