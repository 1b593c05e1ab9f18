"""Where the addresses of one access lie, if its strides are constants.

A mask often cuts a block down to the width of a row. The rows of the whole block would then overlap, and those that are
accessed do not.
"""

from __future__ import annotations

from typing import NamedTuple

from minitri.analysis.affine import Affine, AffineAnalysis
from minitri.ir import Op, Value

_FAR_FROM_WRAPPING = 1 << 28


class Footprint(NamedTuple):
    axes: list[tuple[int, int]]  # (stride, extent), smallest first

    @property
    def reach(self) -> int:
        """The number of elements from the lowest address to the highest."""
        return 1 + sum(stride * (extent - 1) for stride, extent in self.axes)

    @property
    def is_one_to_one(self) -> bool:
        """Whether each stride steps over all that the smaller ones reach."""
        return all(stride >= Footprint(self.axes[:at]).reach for at, (stride, _) in enumerate(self.axes))

    def spans(self, distance: int) -> bool:
        """Whether two addresses of a one-to-one block lie this far apart. If not, two such blocks interleave."""
        if not self.axes:
            return distance == 0
        *smaller, (stride, extent) = self.axes
        nearest = {distance // stride, -(-distance // stride)}
        return any(abs(steps) < extent and Footprint(smaller).spans(distance - steps * stride) for steps in nearest)


class Footprints(AffineAnalysis):
    """It reads only the bounds in a mask that are made of small constants, since those cannot have wrapped."""

    def as_whole_number(self, value: Value) -> Affine | None:
        form = self(value)
        numbers = [each.number for each in (form.base, *form.strides)] if form else [None]
        is_small = all(each is not None and abs(each) * value.type.size < _FAR_FROM_WRAPPING for each in numbers)
        return form if is_small else None

    def covering(self, form: Affine, *accesses: Op) -> Footprint | None:
        """One that serves for each of some accesses, which have one shape and the strides of `form`."""
        extents = map(max, zip(*map(self._extents, accesses), strict=True))
        axes = [(stride.number, extent) for stride, extent in zip(form.strides, extents, strict=True) if extent > 1]
        known = [(abs(stride), extent) for stride, extent in axes if stride is not None]
        return Footprint(sorted(known)) if len(known) == len(axes) else None

    def _extents(self, access: Op) -> list[int]:
        extents = list(access.pointer.type.shape)
        for bound in filter(None, self.below_zero(access.mask)):
            slopes = [stride.number for stride in bound.strides]
            if [slope for slope in slopes if slope] == [1]:
                axis = slopes.index(1)
                extents[axis] = min(extents[axis], -(bound.base.number or 0))
        return extents
