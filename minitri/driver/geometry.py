"""Where an array's elements lie, and where those of its views do. Nothing here touches memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType, SimpleNamespace
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from minitri.driver.device import Extent

Index = SupportsIndex | slice | EllipsisType | None
_ORIGIN = 1 << 40  # any address will do, but for null


class Axis(NamedTuple):
    """An axis that several arrays of one shape share."""

    extent: int
    strides: tuple[int, ...]  # one for each array


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    result: list[Axis] = []
    for extent, strides in axes:
        if result and result[-1].strides == tuple(extent * stride for stride in strides):
            result[-1] = Axis(result[-1].extent * extent, strides)
        elif extent != 1:
            result.append(Axis(extent, strides))
    return result


def basic_index(key: Any) -> tuple[Any, ...]:
    """A subscript as a tuple, with its integers as Python's. NumPy's advanced indices, which copy, are refused."""
    return tuple(map(_basic_item, key if isinstance(key, tuple) else (key,)))


def _basic_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if hasattr(item, "__index__") and not isinstance(item, bool | np.bool_) and not getattr(item, "ndim", 0):
        return operator.index(item)
    raise IndexError(
        f"a device array's indices are integers, slices, `...` and None, not a {type(item).__name__}. "
        "To gather or to mask, write a kernel or index `array.numpy()`."
    )


class Geometry(NamedTuple):
    address: int  # of the element whose indices are all zero
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int

    @classmethod
    def contiguous(cls, address: int, shape: Sequence[int], itemsize: int) -> Geometry:
        strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(address, tuple(shape), strides, itemsize)

    @property
    def span(self) -> Extent:
        """From the lowest byte of any element to the highest."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        below = sum(min(reach, 0) for reach in reaches)
        above = sum(max(reach, 0) for reach in reaches)
        return self.address + below, self.address + above + self.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        return 0 in self.shape or [axis.strides for axis in self._runs()] in ([], [(self.itemsize,)])

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill their span, in whatever order."""
        low, high = self.span
        return high - low == math.prod(self.shape) * self.itemsize

    def may_overlap(self, other: Geometry) -> bool:
        low, high = self.span
        other_low, other_high = other.span
        return low < other_high and other_low < high

    def indexed(self, items: tuple[Any, ...]) -> Geometry:
        """The view for a `basic_index`. An ellipsis makes NumPy give a view even of one element."""
        return self._viewed(operator.itemgetter(items if ... in items else (*items, ...)))

    def transposed(self, *axes: Any) -> Geometry:
        return self._viewed(lambda array: array.transpose(*axes))

    def assigned_to(self, shape: tuple[int, ...]) -> Geometry:
        """Broadcast as the right side of an assignment is, which may have more axes if their extents are 1."""
        spare = max(len(self.shape) - len(shape), 0)
        try:
            return self._viewed(lambda array: np.broadcast_to(array.squeeze(tuple(range(spare))), shape))
        except ValueError:
            raise ValueError(f"could not broadcast an array of shape {self.shape} into the shape {shape}") from None

    def reshaped(self, *shape: Any) -> Geometry | None:
        """None if no strides give the elements in this shape. NumPy 2.0 cannot say that without making the copy."""
        flat = self._replace(strides=(0,) * len(self.shape))
        extents = flat._viewed(lambda array: array.reshape(*shape)).shape
        if self.is_contiguous:
            return Geometry.contiguous(self.address, extents, self.itemsize)
        runs = self._runs()
        strides: list[int] = []
        left = 1
        for extent in reversed(extents):
            if left == 1 and runs:
                left, (stride,) = runs.pop()
            if left % extent:
                return None
            strides.insert(0, stride)
            stride *= extent
            left //= extent
        return self._replace(shape=extents, strides=tuple(strides))

    def resized_items(self, itemsize: int) -> Geometry:
        """The same bytes as elements of another size. The last axis grows or shrinks."""
        if itemsize == self.itemsize:
            return self
        refusal = f"cannot view elements of {self.itemsize} bytes as elements of {itemsize}"
        if not self.shape:
            raise ValueError(f"{refusal} in an array with no axes. Use `reshape(1)` first.")
        if self.shape[-1] != 1 and 0 not in self.shape and self.strides[-1] != self.itemsize:
            raise ValueError(f"{refusal}: the last axis is not contiguous. Use `copy()` first.")
        count, rest = divmod(self.shape[-1] * self.itemsize, itemsize)
        if rest:
            raise ValueError(f"{refusal}: the last axis has {self.shape[-1] * self.itemsize} bytes")
        outer = self.indexed((..., slice(0, 1)))
        steps = [self.address, *(axis.strides[0] for axis in outer._runs())]
        if 0 not in self.shape and any(step % itemsize for step in steps):
            raise ValueError(f"{refusal}: they would not be aligned, as a GPU needs. Use `copy()` first.")
        # An axis that is never stepped along may have any stride, but other libraries count strides in elements.
        strides = [stride - stride % itemsize for stride in self.strides[:-1]]
        address = self.address - self.address % itemsize
        return Geometry(address, (*self.shape[:-1], count), (*strides, itemsize), itemsize)

    def _runs(self) -> list[Axis]:
        return merged(Axis(extent, (stride,)) for extent, stride in zip(self.shape, self.strides, strict=True))

    def _viewed(self, take: Callable[[NDArray[Any]], NDArray[Any]]) -> Geometry:
        """Has NumPy take a view of an array with these strides. Its elements have no bytes, so it cannot read any."""
        interface = {"version": 3, "data": (_ORIGIN, True), "typestr": "|V0", "shape": self.shape}
        view = take(np.asarray(SimpleNamespace(__array_interface__=interface | {"strides": self.strides})))
        offset = view.ctypes.data - _ORIGIN if view.size else 0  # an empty view must not point outside the memory
        return Geometry(self.address + offset, view.shape, view.strides, self.itemsize)
