"""The register file of a batch of blocks, and the poison in it.

A register is one NumPy array over all lanes. Arrays are replaced and never changed, so a `mov` copies nothing.

Poison is kept at two levels. `taints` has the set of lanes in which a register has any poisoned bit, so that
arithmetic spreads poison with one integer OR. Only where some bits of a lane are good, as in a pair of halves of which
one was never loaded, is there also a *shadow*: an array like the register's, with ones where it is poisoned.
"""

from collections.abc import Sequence

import numpy as np

from minitri.sim.errors import Fault
from minitri.sim.lanes import Lanes, lowest, pack, unpack
from minitri.sim.types import UNSIGNED, Array, DType, bits_of, spread


class Registers:
    def __init__(self, values: list[Array], taints: list[int], names: Sequence[str], width: int, live: int) -> None:
        self.values = values
        self.taints = taints
        self.names = names
        self.width = width
        self.live = live
        """The lanes that have not exited. The others' registers need not be kept."""
        self._shadows: dict[int, tuple[Array, Array]] = {}  # each holds only while the register has that very array

    def read(self, slot: int, dtype: DType) -> Array:
        """A register as the given type; the low bits of it, if it is wider."""
        value = self.values[slot]
        if value.itemsize == dtype.itemsize:
            return value.view(dtype)
        return bits_of(value).astype(UNSIGNED[dtype.itemsize]).view(dtype)

    def write(self, slot: int, value: Array, lanes: Lanes, taint: int = 0) -> None:
        """Set a register in `lanes`. It is wholly poisoned in `taint`, a subset of them."""
        if lanes.bits != self.live:
            others = self.live ^ lanes.bits
            kept = self.taints[slot] & others
            if kept and self._has_shadow(slot):
                self.write_shadowed(slot, value, lanes, spread(unpack(taint, self.width), value.dtype))
                return
            if kept != others:  # otherwise there is nothing worth keeping, as in a branch that one role takes
                value = np.where(lanes.flags, bits_of(value), bits_of(self.values[slot]))
            taint |= kept
        self.values[slot] = value
        self.taints[slot] = taint

    def write_shadowed(self, slot: int, value: Array, lanes: Lanes, shadow: Array) -> None:
        """Set a register in `lanes`, with the poison of each bit."""
        shadow = bits_of(shadow)
        if lanes.bits != self.live:
            shadow = np.where(lanes.flags, shadow, self.shadow(slot))
            value = np.where(lanes.flags, bits_of(value), bits_of(self.values[slot]))
        self.values[slot] = value = value.view()  # a new identity, to which no older shadow can refer
        self.taints[slot] = pack(shadow != 0)
        if self.taints[slot]:
            self._shadows[slot] = value, shadow

    def shadow(self, slot: int) -> Array:
        if self._has_shadow(slot):
            return self._shadows[slot][1]
        return spread(unpack(self.taints[slot], self.width), self.values[slot].dtype)

    def _has_shadow(self, slot: int) -> bool:
        return slot in self._shadows and self._shadows[slot][0] is self.values[slot] and self.taints[slot] != 0

    def poison(self, slot: int, bits: int) -> None:
        self._shadows.pop(slot, None)
        self.taints[slot] |= bits

    def require_defined(self, slot: int, lanes: Lanes, use: str) -> None:
        if bad := self.taints[slot] & lanes.bits:
            raise undefined(self.names[slot], use, lowest(bad))

    # Several registers at once, as an array with a row for each register and a column for each lane in `lanes`.

    def gather(self, slots: Sequence[int], dtype: DType, lanes: Lanes) -> Array:
        return lanes.pick(np.array([self.read(slot, dtype) for slot in slots]))

    def any_poison(self, slots: Sequence[int], lanes: Lanes) -> bool:
        taint = 0
        for slot in slots:
            taint |= self.taints[slot]
        return taint & lanes.bits != 0

    def gather_shadows(self, slots: Sequence[int], size: int, lanes: Lanes) -> Array | None:
        """The poison that goes with `gather`, or None if there is none."""
        if not self.any_poison(slots, lanes):
            return None
        shadows = lanes.pick(np.array([self.shadow(slot).astype(UNSIGNED[size]) for slot in slots]))
        return shadows if shadows.any() else None

    def scatter(self, slots: Sequence[int], rows: Array, lanes: Lanes, shadows: Array | None = None) -> None:
        if shadows is None:
            for slot, row in zip(slots, lanes.scatter(rows), strict=True):
                self.write(slot, row, lanes)
        else:
            for slot, row, shadow in zip(slots, lanes.scatter(rows), lanes.scatter(shadows), strict=True):
                self.write_shadowed(slot, row, lanes, shadow)


def undefined(name: str, use: str, lane: int) -> Fault:
    reason = f"{name} is used as {use} but is poison: it comes from a register or shared memory that nothing wrote"
    return Fault("poison", reason, lane)
