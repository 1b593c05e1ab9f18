"""Follows each access to global memory from the source to the op that finally does it."""

from __future__ import annotations

import attrs

from minitri.explain.trace import FRONT_END, Trace
from minitri.ir import Kernel, Op
from minitri.ir.targets import TARGETS
from minitri.passes.analysis.structure import Structure, describe
from minitri.passes.coalesce import ACCESSES, element_bytes
from minitri.ptxgen.atomics import atomic_width

_BECOMES = {"load": ("box_load", "copy", "load"), "store": ("box_store", "store"), "atomic": ("atomic",)}


@attrs.frozen(eq=False)
class Access:
    kernel: Kernel  # as coalescing left it
    op: Op  # in that kernel
    pointer: str  # the argument's name
    final: Op | None  # None if the compilation stopped short

    @property
    def by_tma(self) -> bool:
        return self.final is not None and self.final.name.startswith("box_")

    @property
    def vector(self) -> int:
        """The elements that one thread moves in one instruction."""
        op = self.op if self.final is None or self.by_tma else self.final
        vector = int(op.attrs.get("ragged") or op.attrs.get("vector", 1))
        if op.name == "atomic":
            target = TARGETS[self.kernel.attrs["target"]]
            return min(vector, atomic_width(target, op.attrs["kind"], op.result.type.element))
        return vector

    @property
    def bytes(self) -> int:
        return self.vector * element_bytes(self.op)


def accesses_of(trace: Trace) -> list[Access]:
    """Ops change from pass to pass, and keep their locations. Copies made by unrolling count once."""
    kernel = trace.after(FRONT_END, "interface", "coalesce")
    if kernel is None:
        return []
    structure, found = Structure(kernel), dict[object, Access]()
    finals = list(trace.finished.body.walk()) if trace.finished else []
    for op in kernel.body.find(*ACCESSES):
        same = [other for name in _BECOMES[op.name] for other in finals if other.name == name]
        same = [other for other in same if other.location == op.location]
        alike = (other for other in same if other.attrs.get("run") == op.attrs.get("run"))
        final = next(alike, same[0] if same else None)
        access = Access(kernel, op, describe(kernel, structure.origins(op.operands[0])), final)
        if final or not finals:
            found.setdefault((op.name, op.location or op, access.pointer, access.vector), access)
    return list(found.values())
