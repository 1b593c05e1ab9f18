"""Tell the launcher which arguments are written, and whose divisors matter.

It copies back only the NumPy arrays that may be written. And it compiles a new variant only when the alignment of an
argument changes that reaches an address or a mask: a seed or a step count never causes one.
"""

from __future__ import annotations

from minitri.ir import Pointer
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
    blocks = [op for op in kernel.body.find(*ACCESSES) if op.operands[0].type.shape]
    # Which elements of a load are known to be equal depends on its `other` too, unless that is one number.
    others = [op.operands[2] for op in blocks if op.name == "load" and not op.operands[2].repeated]
    addressing = structure.slice([*others, *(operand for op in blocks for operand in op.operands[:2])])
    kernel.attrs["read"] = tuple(sorted(read))
    kernel.attrs["written"] = tuple(sorted(written))
    kernel.attrs["sensitive"] = tuple(sorted(structure.parameters[v] for v in addressing if v in structure.parameters))
