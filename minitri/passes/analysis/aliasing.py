"""Which accesses to global memory may touch the same bytes.

Accesses are told apart by the arguments that they go through. The launcher checks that those do not overlap, and
where some do, it asks for a variant that knows which (`ir/launch.py`).
"""

from __future__ import annotations

from minitri.ir import Op, Pointer
from minitri.ir.ops import Trait, traits
from minitri.passes.analysis import inline
from minitri.passes.analysis.structure import Origins, Structure


def may_alias(first: Origins, second: Origins) -> bool:
    return first is None or second is None or not first.isdisjoint(second)


def writes_memory(op: Op) -> bool:
    return Trait.WRITES in traits(op) or (inline.accesses_memory(op) and inline.writes_memory(op))


def _holds_floats(access: Op) -> bool | None:
    pointer = access.operands[0].type.element if access.name != "asm" else None
    return pointer.pointee.is_float if isinstance(pointer, Pointer) else None


class Writes:
    """All that a kernel may write, in any program."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._arguments: set[int] = set()
        self._kinds: set[bool | None] = set()  # whether floats or others are written; None if that is unknown
        self._kinds_anywhere: set[bool | None] = set()
        for op in filter(writes_memory, structure.position):
            reached = structure.accessed(op)
            self._kinds.add(_holds_floats(op))
            if reached is None:
                self._kinds_anywhere.add(_holds_floats(op))
            else:
                self._arguments |= reached

    def may_reach(self, load: Op) -> bool:
        """Whether one program may write what another is loading.

        Where a pointer could point anywhere, its type is all there is to go by: a table of sizes and addresses is
        not what a store of floats races with.
        """
        reached = self._structure.accessed(load)
        if reached is not None and not reached.isdisjoint(self._arguments):
            return True
        kinds = self._kinds if reached is None else self._kinds_anywhere
        return None in kinds or _holds_floats(load) in kinds
