"""Memory dependence: whether a load may start before the ops that the program has in front of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from minitri.analysis.aliasing import Aliasing, Origins, may_alias
from minitri.analysis.ordering import Ordering, releases
from minitri.ir import Op
from minitri.ir.ops import Trait, is_formula, is_volatile, traits
from minitri.ir.remarks import Reason


def is_plain_load(op: Op) -> bool:
    return op.name == "load" and not is_volatile(op)


def can_run_early(op: Op) -> bool:
    """Whether an op of an address's computation may be made a second time, ahead, and would give the same."""
    return (is_plain_load(op) or is_formula(op)) and "changing" not in op.attrs


class MemoryDependence:
    def __init__(self, aliasing: Aliasing, ordering: Ordering) -> None:
        self._aliasing = aliasing
        self._def_use = aliasing.def_use
        self._listens = ordering.listens
        self._ordering = [op for op in self._def_use.position if Trait.ORDERS in traits(op)]
        self._writing: dict[Origins, list[Op]] = {}  # by the arguments that they may go through
        for op in self._def_use.position:
            if Trait.WRITES in traits(op):
                self._writing.setdefault(aliasing.accessed(op), []).append(op)

    def obstacles(self, loads: Mapping[Op, Op], excused: Callable[[Op], bool]) -> dict[Op, Reason]:
        """The ops in the way of starting some loads early, each with the reason.

        Each load comes with the op by which it is sure to be over. It may read memory at any time before that op.
        """
        obstacles: dict[Op, Reason] = {}
        for load, over in loads.items():
            for op in self._ordering:
                if self._orders(op, load, over) and not excused(op):
                    line = op.location and op.location.line
                    obstacles[op] = Reason("ordered", f"no load may pass the `{op.name}` on line {line}")
            read = self._aliasing.accessed(load)
            for written, stores in self._writing.items():
                if may_alias(read, written):
                    earlier = (op for op in stores if self._def_use.may_precede(op, over) and not excused(op))
                    why = f"a store through {self._aliasing.describe(written)} may change what it loads"
                    obstacles = dict.fromkeys(earlier, Reason("overwritten", why)) | obstacles
        return obstacles

    def _orders(self, effect: Op, load: Op, over: Op) -> bool:
        def_use = self._def_use
        is_atomic = effect.name == "atomic"
        # Kernels also wait on relaxed atomics, and count on what follows the wait coming after it.
        holds_back = not is_atomic or self._listens or effect.attrs["sem"] == "acquire"
        if holds_back and def_use.may_precede(effect, load):
            return True
        # A flag may tell another program that it can overwrite what was loaded.
        signals = not is_atomic or releases(effect)
        is_late = over is not load and def_use.position[effect] < def_use.position[over]
        return signals and is_late and def_use.may_precede(load, effect)


def first_tiles(ops: Iterable[Op]) -> dict[Op, Op]:
    """For each tile of an access that was split, the op for its first tile.

    The elements of one access are in no order among themselves, so neither are its tiles. Where a pass has made copies
    of them all, as unrolling does, each copy begins at the origin again.
    """
    latest: dict[int, Op] = {}
    firsts = {}
    for op in ops:
        if "tile_of" in op.attrs and op.name != "load":
            if not any(op.attrs["origin"]):
                latest[op.attrs["tile_of"]] = op
            firsts[op] = latest.get(op.attrs["tile_of"], op)
    return firsts
