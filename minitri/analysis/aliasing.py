"""Which accesses to global memory may touch the same bytes.

Accesses are told apart by the arguments that they go through. The launcher checks that those do not overlap, and
where some do, it asks for a variant that knows which (`ir/launch.py`).
"""

from __future__ import annotations

from collections.abc import Callable

from minitri.analysis import inline
from minitri.analysis.def_use import Ancestry, DefUse
from minitri.ir import Op, Pointer, Value
from minitri.ir.ops import ACCESSES, REARRANGING, Trait, traits

Origins = frozenset[int] | None
"""The positions of some pointer parameters. None stands for a pointer that could point anywhere."""


class Aliasing:
    def __init__(self, def_use: DefUse) -> None:
        self.def_use = def_use
        self._roots = Ancestry(self._pointer_sources, lambda pointer: not self._pointer_sources(pointer))

    def origins(self, pointer: Value) -> Origins:
        """The parameters that a pointer may be derived from."""
        parameters = self.def_use.parameters
        roots = self._roots(pointer)
        is_known = all(root in parameters and isinstance(root.type.element, Pointer) for root in roots)
        return frozenset(parameters[root] for root in roots) if is_known else None

    def accessed(self, access: Op) -> Origins:
        """The arguments whose memory an op may read or write: those that it goes through, and all that overlap them.

        Until the pass `interface` has had the launcher check for overlaps, that is any.
        """
        launch = self.def_use.kernel.launch
        direct = self.gone_through(access)
        if direct is None or launch.written is None:
            return None
        return direct.union(*(group for group in launch.overlapping if direct & set(group)))

    def gone_through(self, access: Op) -> Origins:
        if "map" in access.attrs:
            tensor = self.def_use.kernel.launch.tensor_maps[access.attrs["map"]]
            return None if tensor.foreign else frozenset([tensor.base])
        if access.name == "asm":  # it may be handed an address as a number
            addresses = [x for x in access.operands if x.type.element.bits == 64 and not x.type.element.is_float]
            each = [self.origins(address) for address in addresses]
            return frozenset[int]().union(*filter(None, each)) if each and None not in each else None
        return self.origins(access.pointer)

    def describe(self, origins: Origins) -> str:
        """A pointer's name, for remarks."""
        parameters = self.def_use.kernel.parameters
        return " or ".join(f"`{parameters[at].name}`" for at in sorted(origins)) if origins else "a pointer"

    def _pointer_sources(self, pointer: Value) -> list[Value]:
        op = pointer.op
        if op is not None and (op.name in REARRANGING or op.name in ("offset", "select", "hint", "bitcast")):
            return [source for source in op.operands if isinstance(source.type.element, Pointer)]
        return self.def_use.assigned.get(pointer, [])


def may_alias(first: Origins, second: Origins) -> bool:
    return first is None or second is None or not first.isdisjoint(second)


def writes_memory(op: Op) -> bool:
    return Trait.WRITES in traits(op) or (inline.accesses_memory(op) and inline.writes_memory(op))


def _holds_floats(access: Op) -> bool | None:
    pointer = access.pointer.type.element if access.name in ACCESSES else None
    return pointer.pointee.is_float if isinstance(pointer, Pointer) else None


class Writes:
    """All that a kernel may write, in any program."""

    def __init__(self, def_use: DefUse, reached_by: Callable[[Op], Origins]) -> None:
        self._reached_by = reached_by
        self._arguments: set[int] = set()
        self._kinds: set[bool | None] = set()  # whether floats or others are written; None if that is unknown
        self._kinds_anywhere: set[bool | None] = set()
        for op in filter(writes_memory, def_use.position):
            reached = reached_by(op)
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
        reached = self._reached_by(load)
        if reached is not None and not reached.isdisjoint(self._arguments):
            return True
        kinds = self._kinds if reached is None else self._kinds_anywhere
        return None in kinds or _holds_floats(load) in kinds
