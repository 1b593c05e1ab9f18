"""The memory that belongs to each array argument of a launch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minitri.driver.operands import is_torch_tensor
from minitri.sim.types import Array


def _has_no_gaps(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Counting the elements would not do, since a broadcast view has some many times."""
    covered = itemsize
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True)):
        if extent > 1 and stride > covered:
            return False
        covered += (extent - 1) * stride
    return True


class Footprint:
    """The bytes of an array's own elements. A view may share its allocation with others, and may have gaps."""

    def __init__(
        self, name: str, address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int, owner: object
    ) -> None:
        self.name = name
        self.owner = owner
        self.address = address
        self.itemsize = itemsize
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        self.low = self.high = address
        if 0 not in shape:
            self.low += sum(min(reach, 0) for reach in reaches)
            self.high += sum(max(reach, 0) for reach in reaches) + itemsize
        self.is_dense = 0 in shape or _has_no_gaps(shape, strides, itemsize)
        self.is_plain = self.is_dense and self.low == address  # it has no gaps, and no axis is reversed

    @classmethod
    def of(cls, name: str, array: Any) -> Footprint | None:
        """From what a launcher is given for a parameter. None if that is no array, or one of unknown size."""
        if getattr(array, "extent", None) is None:
            return None
        owner = getattr(array, "owner", array)
        if is_torch_tensor(type(owner)):
            size = owner.element_size()
            return cls(name, array.address, owner.shape, [size * stride for stride in owner.stride()], size, owner)
        if hasattr(owner, "strides") and hasattr(owner, "itemsize"):
            return cls(name, array.address, owner.shape, owner.strides, owner.itemsize, owner)
        size = array.dtype.bytes
        low, high = array.extent
        shape, strides = array.elements or (((high - low) // size,), (size,))
        return cls(name, array.address if array.elements else low, shape, strides, size, owner)

    @functools.cached_property
    def _members(self) -> Array:
        members = np.zeros(self.high - self.low, bool)
        start = self.address - self.low
        np.ndarray((*self.shape, self.itemsize), bool, members, start, (*self.strides, 1))[...] = True
        return members

    def holds(self, addresses: Array) -> Array:
        inside: Array = (addresses >= self.low) & (addresses < self.high)
        if not self.is_dense:
            inside &= self._members.take(addresses - self.low, mode="clip")
        return inside

    def spell(self, address: int) -> str:
        """An address as the kernel would write it."""
        offset = (address - self.address) // self.itemsize
        return f"`{self.name} {'-' if offset < 0 else '+'} {abs(offset)}`"

    def __str__(self) -> str:
        strides = "" if self.is_plain else f" and strides {[stride // self.itemsize for stride in self.strides]}"
        return f"`{self.name}`, which has shape {list(self.shape)}{strides}"
