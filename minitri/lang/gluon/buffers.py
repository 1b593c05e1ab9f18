"""What the descriptors of shared memory and of tensor memory have in common.

A descriptor is a place in one allocation. All of it is known while compiling but its distance from the allocation's
start, which is a scalar that loops and branches carry like any other. Each access makes its own `view`.

In a cluster each block has an allocation of its own, for its piece. The threads see the buffer as a whole, as they see
their blocks of data. The copy engine and tcgen05 are given the piece.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import attrs

from minitri.ir import Buffer, Type, Value
from minitri.ir import layout as ir
from minitri.ir.layout import Shape, axis_bits, axis_stride, is_legal, log2, squeeze
from minitri.ir.storage import footprint
from minitri.lang.gluon.state import state
from minitri.lang.semantics import checks, dtypes
from minitri.lang.semantics.context import current
from minitri.lang.semantics.conversions import as_scalar, constant, convert
from minitri.lang.semantics.debugging import device_assert
from minitri.lang.semantics.dtypes import int32
from minitri.lang.semantics.shapes import resized
from minitri.lang.semantics.tensor import Struct, emit, emit_op, tensor


def extents_of(shape: Any) -> Shape:
    extents = tuple(checks.integer(extent, "each extent of a buffer") for extent in checks.sequence(shape))
    checks.require(extents and min(extents) > 0, f"each extent of a buffer must be positive, not {list(extents)}")
    return extents


def allocate(unit: Buffer, slots: int) -> tuple[Value, tensor]:
    """An allocation, and the distance of its first descriptor."""
    allocation = emit_op("allocate", [], [unit], slots=slots).result
    start = constant(0, int32)
    state().allocations[allocation] = start.handle
    return allocation, start


def narrowed(layout: ir.SharedLayout, shape: Shape, axis: int, start: int, length: int) -> ir.SharedLayout:
    """The layout of a slice."""
    is_aligned = is_legal((length,)) and start % length == 0
    checks.require(is_aligned, "a slice's `length` must be a power of two, and `start` a multiple of it")
    gone = axis_bits(shape, axis)[log2(length) :]
    checks.require(set(gone).isdisjoint(layout.blocks), "a slice must keep a part of each block's piece of a buffer")
    offsets = tuple(offset for position, offset in enumerate(layout.offsets) if 1 << position not in gone)
    blocks = tuple(squeeze(basis, sum(gone)) for basis in layout.blocks)
    origin = layout.origin ^ layout.offset(start * axis_stride(shape, axis))
    return attrs.evolve(layout, offsets=offsets, blocks=blocks, origin=origin)


@attrs.frozen(eq=False, repr=False)
class Descriptor(Struct):
    """A buffer, or a ring of them."""

    _allocation: Value
    _distance: tensor  # in bytes
    _strides: tuple[int, ...]  # of the leading axes, which number the slots of a ring
    _slot: ir.SharedLayout  # of the other axes
    dtype: dtypes.dtype
    shape: Shape
    layout: Any
    _whole_shape: Shape

    @property
    def parts(self) -> tuple[Any, ...]:
        return (self._distance,)

    def with_parts(self, parts: Sequence[Any]) -> Self:
        return attrs.evolve(self, distance=parts[0])

    @property
    def fixed(self) -> Any:
        return self._allocation, self._strides, self._slot, self.dtype, self.shape

    def __repr__(self) -> str:
        place = self._allocation.op.location if self._allocation.op else None
        return f"{self.type}{f' (allocated on line {place.line})' if place else ''}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def blocks(self) -> tuple[int, ...]:
        """For each bit of a block's rank, the index bit that says which block has an element, or zero if both do."""
        return self._slot.blocks

    @property
    def copies(self) -> int:
        """The bits of a block's rank that only tell copies of the buffer apart."""
        return self._slot.copies

    def _start(self) -> tensor:
        """The allocation's address. No pass can see what is done with that, so the bytes are never used again."""
        assert self._allocation.op is not None
        self._allocation.op.attrs["lasting"] = True
        return tensor(emit_op("address", [self._allocation], [Type(int32.element)]).result, int32)

    def _address(self) -> tensor:
        """That of the first element."""
        raise NotImplementedError

    def _seen_as(self, seen: Buffer) -> Value:
        assert self._allocation.op is not None
        room = footprint(self._allocation.op) - seen.reach
        if current().options.debug:
            device_assert((self._distance >= 0) & (self._distance <= room), "this buffer lies outside its allocation")
        checks.require(room >= 0, f"{self} is larger than its allocation")
        return emit_op("view", [self._allocation, self._distance.handle], [seen]).result

    def _moved(self, count: Any, stride: int) -> tensor:
        number = as_scalar(count, "the index of a buffer")
        checks.require(number.dtype.is_int(), f"the index of a buffer must be an integer, not {number.dtype}")
        step = emit("mul", int32, (), convert(number, int32), constant(stride, int32))
        return emit("add", int32, (), self._distance, step)

    def _require_index(self, index: Any) -> None:
        if isinstance(index, int):
            checks.require(0 <= index < self.shape[0], f"the index {index} is out of range for {self}")

    def _in_ring(self, index: Any) -> Self:
        rest = self.shape[1:] or (1,)
        distance = self._moved(index, self._strides[0])
        return attrs.evolve(self, distance=distance, strides=self._strides[1:], shape=rest, whole_shape=rest)

    def _sliced(self, start: Any, length: Any, dim: Any) -> Self:
        start = checks.integer(start, "`start`")
        length = checks.integer(length, "`length`")
        axis = checks.axis(dim, self.rank)
        checks.require(0 <= start < start + length <= self.shape[axis], f"this slice reaches outside {self}")
        shape = resized(self.shape, axis, length)
        rings = len(self._strides)
        if axis < rings:
            return attrs.evolve(self, distance=self._moved(start, self._strides[axis]), shape=shape)
        slot = narrowed(self._slot, self.shape[rings:], axis - rings, start, length)
        return attrs.evolve(self, slot=slot, shape=shape)
