"""Tensor maps: the 128 opaque bytes that tell TMA the shape of an array and of the box that it moves."""

import itertools
import struct
from collections.abc import Sequence

import attrs
import numpy as np

from minitri.sim.errors import Fault
from minitri.sim.memory import Memory
from minitri.sim.types import TYPES, Array

PADDED_FP4 = "e2m1"
OFFSET_LIMITS = {1: 1 << 16, 2: 1 << 8, 3: 1 << 5}
"""For an image of so many axes, the values that im2col's field for a corner or an offset has room for."""
Window = tuple[tuple[int, int, int], ...]
"""For each axis of an image: what the window adds to its first and to its last coordinate, and the step."""
_MAGIC = b"TMAP"
_LAYOUT = struct.Struct("<4s4B8xQ5Q4Q5H8s6hH")  # the second word is spare, since hosts clear a bit of it


@attrs.frozen
class TensorMap:
    """Axes are listed innermost first."""

    address: int
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    fill_nan: bool
    element_type: str
    window: Window = ()


def pixels_of(window: Window, extents: Sequence[int], first: Sequence[int], count: int) -> Array | None:
    """The coordinates of the pixels that im2col visits, as [pixel, axis], where the last axis is the batch.

    `extents` are an image's. None if the `first` pixel lies outside the window.
    """
    taken = np.arange(count)
    columns = []
    for (lower, upper, step), extent, start in zip(window, extents, first, strict=False):
        last = extent - 1 + upper
        if not lower <= start <= last:
            return None
        # The first line goes on from the first pixel, and each later one starts at the window's edge.
        later = taken - ((last - start) // step + 1)
        lines, along = np.divmod(later, (last - lower) // step + 1)
        columns.append(np.where(later < 0, start + taken * step, lower + along * step))
        taken = np.where(later < 0, 0, lines + 1)
    return np.stack([*columns, first[-1] + taken], axis=1)


def encode_tensor_map(
    address: int,
    element_bytes: int,
    shape: Sequence[int],
    strides_bytes: Sequence[int],
    box: Sequence[int],
    swizzle_bytes: int,
    fill_nan: bool = False,
    element_type: str = "",
    window: Window = (),
) -> bytes:
    """The simulator's `cuTensorMapEncodeTiled`, which refuses what the driver refuses.

    Axes are listed innermost first, and the innermost has no stride. Only reducing stores need `element_type`,
    a PTX type such as "f16" or "s32". The type "e2m1" is for loads that pad fp4 for `tcgen05.mma`: the innermost axis
    then counts values of four bits, and each 16 of them take the first half of 16 bytes in shared memory.

    With a `window` it is `cuTensorMapEncodeIm2col`, and the box is (channels, pixels).
    """
    rank = len(shape)
    reach = OFFSET_LIMITS.get(len(window), 0) // 2
    row_bytes = box[0] * element_bytes if box else 0
    rules = {
        "the rank must be 1 to 5, with a box size for each axis and a stride for each but the first": (
            1 <= rank <= 5 and len(box) + len(window) == rank and len(strides_bytes) == rank - 1
        ),
        "elements must have 1, 2, 4 or 8 bytes": element_bytes in (1, 2, 4, 8),
        "the element type must be a PTX type of the element's size": (
            not element_type or (element_type in TYPES and TYPES[element_type].itemsize == element_bytes)
        ),
        "the address must be a multiple of 16": address % 16 == 0,
        "each extent must be 1 to 2**32": all(1 <= extent <= 2**32 for extent in shape),
        "each stride must be a multiple of 16 below 2**40": all(
            stride % 16 == 0 and 0 <= stride < 2**40 for stride in strides_bytes
        ),
        "each box size must be 1 to 256, or 1024 for pixels": all(
            1 <= size <= (1024 if window and axis else 256) for axis, size in enumerate(box)
        ),
        "im2col needs a box of channels and pixels": not window or len(box) == 2,
        "a window must not be empty, its corners must fit their fields, and its steps be 1 to 8": all(
            -reach <= min(lower, upper) <= max(lower, upper) < reach and lower < extent + upper and 1 <= step <= 8
            for (lower, upper, step), extent in zip(window, shape[1:], strict=False)
        ),
        "a row of the box must be a multiple of 16 bytes": row_bytes % 16 == 0,
        "the swizzle must be 0, 32, 64 or 128 bytes": swizzle_bytes in (0, 32, 64, 128),
        "a row of the box must fit in the swizzle": not swizzle_bytes or row_bytes <= swizzle_bytes,
        "padded fp4 needs a box of 128 values, rows of a multiple of 128, and an address and strides aligned to 32": (
            element_type != PADDED_FP4
            or (row_bytes == 128 and shape[0] % 128 == 0 and not any(each % 32 for each in (address, *strides_bytes)))
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise ValueError(f"invalid tensor map (shape {shape}, strides {strides_bytes}, box {box}): {rule}")
    padding = [0] * (5 - rank)
    axes = (*shape, *padding, *strides_bytes, *padding, *box, *[0] * (5 - len(box)))
    corners = [*(corner for *both, _ in window for corner in both), *[0] * (6 - 2 * len(window))]
    steps = sum(step << 4 * axis for axis, (_, _, step) in enumerate(window))
    manner = element_bytes, swizzle_bytes, fill_nan
    return _LAYOUT.pack(_MAGIC, rank, *manner, address, *axes, element_type.encode(), *corners, steps)


def require_documented(data: bytes, memory: Memory) -> None:
    """Refuse a map that the driver would take, though its header does not allow it."""
    tensor = decode_tensor_map(data, 0)
    axes = list(zip(tensor.shape, tensor.strides, strict=True))
    if tensor.element_type == PADDED_FP4:  # two values share a byte
        axes[0] = tensor.shape[0] // 2, 1
    last = tensor.address + sum((extent - 1) * stride for extent, stride in axes)
    array = memory.near(tensor.address)
    rules = {
        "each stride must be a multiple of the one before, and clear all of that axis": all(
            outer >= extent * inner and outer % inner == 0 for (extent, inner), (_, outer) in itertools.pairwise(axes)
        ),
        "the tensor must lie within its array": array is not None and last + tensor.element_bytes <= array.end,
    }
    for rule, holds in rules.items():
        if not holds:
            raise ValueError(f"undocumented tensor map (shape {tensor.shape}, strides {tensor.strides[1:]}): {rule}")


def with_field(data: bytes, field: str, axis: int, value: int, lane: int) -> bytes:
    """What `tensormap.replace` leaves. A GPU does not check the value; here one that the driver refuses is a fault."""
    tensor = decode_tensor_map(data, lane)
    shape = list(tensor.shape)
    strides = list(tensor.strides[1:])
    numbers = shape if field == "global_dim" else strides
    if axis >= len(numbers):
        raise Fault("launch", f"the tensor map has no {field} numbered {axis}", lane)
    numbers[axis] = value
    details = tensor.box, tensor.swizzle_bytes, tensor.fill_nan, tensor.element_type, tensor.window
    try:
        return encode_tensor_map(tensor.address, tensor.element_bytes, shape, strides, *details)
    except ValueError as error:
        raise Fault("launch", str(error), lane) from None


def decode_tensor_map(data: bytes, lane: int) -> TensorMap:
    magic, rank, element_bytes, swizzle_bytes, fill_nan, address, *axes, steps = _LAYOUT.unpack(data)
    if magic != _MAGIC:
        raise Fault("launch", "the operand is not a tensor map made by encode_tensor_map", lane)
    shape = tuple(axes[:rank])
    strides = (element_bytes, *axes[5 : 4 + rank])
    name = axes[14].rstrip(b"\0").decode()
    corners = zip(axes[15::2], axes[16::2], strict=True)
    window = tuple((*both, step) for axis, both in enumerate(corners) if (step := steps >> 4 * axis & 15))
    box = tuple(axes[9 : 9 + rank - len(window)])
    return TensorMap(address, element_bytes, shape, strides, box, swizzle_bytes, bool(fill_nan), name, window)
