"""Whether a kernel is data-oblivious: which bytes it reaches does not depend on what they hold.

Two launches of such a kernel with the same grid, addresses and integers make the same accesses. So what was true of
one's accesses, such as that its stores miss its loads, is true of the other's.
"""

from __future__ import annotations

from minitri.analysis.def_use import DefUse, controls
from minitri.ir import Kernel, Value
from minitri.ir.ops import ACCESSES, CONTROL, Trait, is_pure, traits


def is_oblivious(kernel: Kernel) -> bool:
    """A float argument counts as data, since it is likely to change from one launch to the next."""
    def_use = DefUse(kernel)
    deciding: list[Value] = []
    for op in def_use.position:
        if op.name in ACCESSES:
            deciding += op.pointer, op.mask
            for outer in def_use.ancestors(op):
                if outer.name not in CONTROL:  # its arguments are elements of blocks, which a slice does not follow
                    return False
                deciding += controls(outer)
        elif op.name == "asm" or traits(op) & (Trait.READS | Trait.WRITES):
            return False
    return not any(_is_data(def_use, value) for value in def_use.slice(deciding))


def _is_data(def_use: DefUse, value: Value) -> bool:
    if value in def_use.parameters:
        return value.type.element.is_float
    return value.op is not None and value.op.name not in CONTROL and not is_pure(value.op)
