"""Plans the launch of a copy or a fill: the order of the axes, and the tile.

Elements may be written in any order. So the axes are sorted to follow the destination's memory, and merged where they
can be. Most views then have one or two, and so share a few compiled kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minitri.arrays.kernels import array_copy, array_fill
from minitri.driver.array import DeviceArray
from minitri.driver.backend import current_stream, enter_place, leave_place
from minitri.driver.geometry import Axis, merged

_TILE = 1024  # elements
_WIDTHS = 1024, 128, 32, 4  # each is another kernel to compile, so there are few
_SQUARE = 32  # the width of a tile that is read down its columns and written along its rows


def copy(destination: DeviceArray, source: DeviceArray) -> None:
    """The two have one shape, are not empty and do not overlap."""
    if destination.dtype == source.dtype:
        destination = _as_bits(destination)
        source = _as_bits(source)
    _launch(array_copy, [destination, source])


def fill(destination: DeviceArray, bits: int) -> None:
    _launch(array_fill, [_as_bits(destination)], bits)


def _as_bits(array: DeviceArray) -> DeviceArray:
    """All the types of one size share a kernel, which changes no NaN."""
    return array.view(f"uint{8 * array.itemsize}")


def _launch(kernel: Any, arrays: Sequence[DeviceArray], *numbers: int) -> None:
    """The first array is the destination."""
    if min(arrays[0].strides, default=0) < 0:
        forwards = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in arrays[0].strides)
        arrays = [array[forwards] for array in arrays]
    axes, columns = _tiling(arrays)
    rows = _TILE // columns
    shape = tuple(axis.extent for axis in axes)
    strides = zip(*(axis.strides for axis in axes), strict=True)
    programs = math.prod(shape[:-2]) * -(-shape[-2] // rows) * -(-shape[-1] // columns)
    device = arrays[0].device
    enter_place((device, current_stream(device)))  # the array's device need not be the current one
    try:
        kernel[(programs,)](*arrays, *numbers, shape, *strides, rows, columns)
    finally:
        leave_place()


def _tiling(arrays: Sequence[DeviceArray]) -> tuple[list[Axis], int]:
    """At least two axes, of which the last two are to be tiled, and the width of a tile."""
    each_axis = map(Axis, arrays[0].shape, zip(*(array.stride() for array in arrays), strict=True))
    axes = merged(sorted(each_axis, key=lambda axis: -axis.strides[0]))
    if len(axes) < 2:
        return [Axis(1, (0,) * len(arrays))] * (2 - len(axes)) + axes, _TILE
    widest = _TILE
    # The source's neighbours may lie along another axis. A tile that spans both axes reads and writes whole sectors.
    nearest = min(range(len(axes)), key=lambda at: abs(axes[at].strides[-1]) or math.inf)
    if nearest != len(axes) - 1 and axes[-1].strides[-1]:
        axes.insert(len(axes) - 2, axes.pop(nearest))
        widest = _SQUARE
    return axes, next((width for width in _WIDTHS if width <= widest and width < 2 * axes[-1].extent), _WIDTHS[-1])
