"""Shared memory: allocations, and the descriptors that name parts of them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import attrs

from minitri.errors import CompilationError
from minitri.ir import Buffer, Type, Value, transfers
from minitri.ir import layout as ir
from minitri.ir.layout import Shape, axis_bits, axis_stride, bits_of, is_legal, log2
from minitri.ir.schedule import MOST_DEPTH
from minitri.ir.types import BARRIER_BUFFER, I8, MBARRIER
from minitri.lang.gluon.blocks import as_block, convert_layout, distributed_type
from minitri.lang.gluon.buffers import Descriptor, allocate, extents_of
from minitri.lang.gluon.clusters import own_rank
from minitri.lang.gluon.layouts import Bases, DistributedLayout, as_vectors
from minitri.lang.gluon.shared_layouts import MBarrierLayout, SharedLayout, SharedLinearLayout, inverse
from minitri.lang.gluon.state import emit_checked, state
from minitri.lang.semantics import checks, dtypes
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import (
    Extents,
    Operand,
    as_mask,
    common_shape,
    convert,
    expand,
)
from minitri.lang.semantics.debugging import device_assert
from minitri.lang.semantics.dtypes import dtype, int32, int64
from minitri.lang.semantics.shapes import positions
from minitri.lang.semantics.tensor import describe, emit_op, tensor
from minitri.target import WIDEST_ACCESS

_RAW = Buffer(I8, (256,), shared_layout=transfers.row_major(256, 1))  # what an allocation of any size is made of


@attrs.frozen(repr=False)
class shared_memory_descriptor_type:
    element_ty: dtype = attrs.field(converter=unwrap)
    shape: Shape = attrs.field(converter=unwrap)
    layout: SharedLayout = attrs.field(converter=unwrap)
    alloc_shape: Shape = attrs.field(converter=unwrap)

    @property
    def nbytes_per_cta(self) -> int:
        bases = getattr(self.layout, "block_bases", None) or getattr(self.layout, "cga_layout", ())
        return math.prod(self.shape) * self.element_ty.element.bytes >> sum(map(any, bases))

    def __repr__(self) -> str:
        return f"shared_memory_descriptor<{self.element_ty}, {list(self.shape)}, {self.layout}>"


def is_spaced(layout: Any) -> bool:
    """Whether it has a gap of eight bytes after each eight."""
    return bool(getattr(layout, "fp4_padded", False))


def _arranged(element: dtype, shape: Shape, layout: Any) -> tuple[tuple[int, ...], ir.SharedLayout]:
    """The bytes between the slots along each axis that the layout lacks, and the layout of one slot."""
    if not isinstance(layout, SharedLayout):
        raise CompilationError(f"expected a shared layout such as `gl.SwizzledSharedLayout`, not {describe(layout)}")
    rings = max(len(shape) - layout.rank, 0)
    slot = layout.in_ir(shape[rings:], element.element.bytes)
    state().require_blocks(layout, slot.blocks)
    size = slot.padded(math.prod(layout.piece(shape[rings:])) * element.element.bytes) << is_spaced(layout)
    return tuple(size * axis_stride(shape[:rings], axis) for axis in range(rings)), slot


@attrs.frozen(eq=False, repr=False)
class shared_memory_descriptor(Descriptor):
    """A buffer in shared memory, or a ring of them."""

    @property
    def type(self) -> shared_memory_descriptor_type:
        return shared_memory_descriptor_type(self.dtype, self.shape, self.layout, self._whole_shape)

    @property
    def nbytes_per_cta(self) -> int:
        return self.type.nbytes_per_cta

    # As an operand of the IR

    @property
    def buffer(self) -> Buffer:
        """Its type in the IR, where the slots of a ring are more bits of an element's index."""
        rings = self.shape[: len(self._strides)]
        is_linear = is_legal(rings) and (not self._slot.padding or math.prod(rings) == 1)
        checks.require(is_linear, f"this takes one slot of the ring {self}: use `.index(...)`")
        by_axis = reversed(list(zip(self._strides, rings, strict=True)))
        more = [stride * bit for stride, extent in by_axis for bit in bits_of(extent - 1)]
        checks.require(is_legal(tuple(more)), f"this takes one slot of the ring {self}: use `.index(...)`")
        layout = attrs.evolve(self._slot, offsets=(*self._slot.offsets, *more))
        return Buffer(self.dtype.element, self.shape, shared_layout=layout)

    def view(self, seen: Buffer | None = None) -> Value:
        seen = seen or self.buffer
        allocation = self._allocation
        if (seen.element is MBARRIER) != (allocation.type.element is MBARRIER):
            raise CompilationError(
                f"{self} is an mbarrier, and holds no data"
                if allocation.type.element is MBARRIER
                else f"an mbarrier must be allocated as int64 with `MBarrierLayout()`, and this is {self}"
            )
        return self._seen_as(seen)

    def _copies(self) -> dict[str, Any]:
        """As an op's attribute."""
        return {"copies": self.copies} if self.copies else {}

    def _address(self) -> tensor:
        return self._start() + self._moved(1, self._slot.padded(self._slot.origin))

    def as_barrier(self) -> Value:
        is_one = self.numel == 1 << sum(self.blocks).bit_count()
        checks.require(is_one, f"an mbarrier is one int64 in each block, and this is {self}: use `.index(...)`")
        return self.view(BARRIER_BUFFER)

    # Loads and stores

    @builtin
    def load(self, layout: DistributedLayout) -> tensor:
        """The buffer's elements, in registers."""
        used = self.within_reach(layout, is_store=False)
        op = emit_checked("`load`", "shared_load", [self.view()], [Type(self.dtype.element, self.shape)])
        loaded = state().anchored(tensor(op.result, self.dtype), used)
        return loaded if used is layout else convert_layout(loaded, layout)

    @builtin
    def store(self, value: tensor) -> None:
        """Write a block of the buffer's shape and type."""
        block = as_block(value, "what is stored in shared memory")
        checks.require((block.dtype, block.shape) == (self.dtype, self.shape), f"{self} cannot hold {block}")
        layout = state().layouts[block.handle]
        used = self.within_reach(layout, is_store=True)
        block = block if used is layout else convert_layout(block, used)
        emit_checked("`store`", "shared_store", [self.view(), block.handle])

    def is_own(self, layout: DistributedLayout, is_store: bool) -> bool:
        """Whether each block of a cluster has in its own memory what it loads, or holds all that it must store."""
        if not self.blocks:
            return True
        bases = layout.on(self.shape)
        pairs = zip(bases.blocks if bases else (), self.blocks, strict=False)
        return bool(bases) and all(held == kept or not (is_store or kept) for held, kept in pairs)

    def within_reach(self, layout: Any, is_store: bool) -> Any:
        """An access stays in each block's own memory, so any other layout takes a conversion besides."""
        if not isinstance(layout, DistributedLayout) or self.is_own(layout, is_store):
            return layout
        piece = self.buffer.in_a_block
        bits = sorted(bits_of(piece.size - 1), key=piece.shared_layout.offset)
        warps = state().warps
        vector = min(max(piece.size // (32 * warps), 1), WIDEST_ACCESS // piece.element.bytes)
        own = ir.dealt(bits, vector, warps)
        return Bases(own.registers, own.lanes, own.warps).over(self.blocks).as_layout(self.shape)

    @builtin
    def _keep_alive(self) -> None:
        """Until here, no other buffer may have these bytes."""
        keep_alive([self])

    # Other descriptors of the same memory

    @builtin
    def index(self, index: Operand) -> shared_memory_descriptor:
        """One position along the first axis, such as a slot of a ring."""
        self._require_index(index)
        if self._strides:
            return self._in_ring(index)
        rest = self.shape[1:] or (1,)
        part = self.slice(index if isinstance(index, int) else 0, 1)
        along = self._slot.offsets[len(part._slot.offsets) :]
        if not isinstance(index, int) and along:
            is_plain = along == tuple(along[0] << at for at in range(len(along))) and is_legal(along)
            is_apart = not sum(along) & (part._slot.varying | part._slot.origin) and not self._slot.padding
            checks.require(
                is_plain and is_apart, f"the rows of {self} are swizzled or padded, so the index must be constant"
            )
            part = attrs.evolve(part, distance=self._moved(index, along[0]))
        return attrs.evolve(part, shape=rest, whole_shape=rest)

    @builtin
    def slice(self, start: int, length: int, dim: int = 0) -> shared_memory_descriptor:
        """`length` positions from `start` on, along one axis."""
        return self._sliced(start, length, dim)

    @builtin
    def permute(self, order: Sequence[int]) -> shared_memory_descriptor:
        """The same buffer with its axes in another order."""
        axes = tuple(checks.axis(axis, self.rank) for axis in checks.sequence(order))
        checks.require(sorted(axes) == [*range(self.rank)], f"{list(axes)} is not an order of the axes of {self}")
        rings = len(self._strides)
        if axes[:rings] != tuple(range(rings)):
            return self._as_one_buffer().permute(axes)
        inner = [axis - rings for axis in axes[rings:]]
        slot = self._slot.permuted(self.shape[rings:], inner)
        shape = tuple(self.shape[axis] for axis in axes)
        named = self.layout.permuted(inner) if self.layout.rank == len(inner) else None
        return attrs.evolve(
            self, slot=slot, shape=shape, whole_shape=shape, layout=named or self._linear(slot, shape[rings:])
        )

    @builtin
    def reshape(self, shape: Extents) -> shared_memory_descriptor:
        """The same elements, in the same row-major order, with another shape."""
        extents = extents_of(shape)
        checks.require(math.prod(extents) == self.numel, f"{self} cannot be reshaped to {list(extents)}")
        whole = self._as_one_buffer()
        return attrs.evolve(whole, shape=extents, whole_shape=extents, layout=self._linear(whole._slot, extents))

    @builtin
    def reinterpret(
        self, dtype: dtypes.dtype | None = None, shape: Extents | None = None, layout: SharedLayout | None = None
    ) -> shared_memory_descriptor:
        """The memory that starts here, as a buffer of another kind."""
        element = self.dtype if dtype is None else checks.scalar_type(dtype)
        extents = self.shape if shape is None else extents_of(shape)
        strides, slot = _arranged(element, extents, layout or self.layout)
        distance = self._moved(1, self._slot.padded(self._slot.origin))
        return type(self)(self._allocation, distance, strides, slot, element, extents, layout or self.layout, extents)

    _reinterpret = reinterpret  # Triton 3.6's name

    def _as_one_buffer(self) -> shared_memory_descriptor:
        return attrs.evolve(self, strides=(), slot=self.buffer.shared_layout)

    def _linear(self, slot: ir.SharedLayout, shape: Shape) -> SharedLayout:
        """A slice has gaps, which no layout of Gluon's describes. It keeps the name of the one that it came from."""
        elements = inverse([offset // self.dtype.element.bytes for offset in slot.offsets if offset])
        indices = (ir.spread(index, sum(slot.blocks)) for index in elements or ())
        bases = as_vectors(indices, shape), as_vectors(slot.blocks, shape)
        return SharedLinearLayout(*bases) if elements and not slot.padding else self.layout

    # Accesses by index

    def _places(self, indices: Any, axis: Any, shape: Shape) -> tuple[Value, Value, list[Value]]:
        """The memory as a plain row, the place in it that each index names, and its block, if that may be another."""
        positions_along = as_block(indices, "`indices`")
        along = checks.axis(axis, self.rank)
        checks.require(positions_along.dtype.is_int(), f"`indices` must be integers, not {positions_along.dtype}")
        fits = len(shape) == self.rank and all(n <= self.shape[at] or at == along for at, n in enumerate(shape))
        checks.require(fits, f"indices of shape {list(shape)} do not fit {self} along axis {along}")
        chosen = convert(positions_along, int32)
        device_assert((chosen >= 0) & (chosen < self.shape[along]), "an index lies outside the buffer")
        layout = self.buffer.shared_layout
        size = self.dtype.element.bytes
        place: Any = layout.origin // size
        coordinates = [chosen if each == along else positions(shape, each) for each in range(self.rank)]
        for each, position in enumerate(coordinates):
            place ^= _linear_map(position, [layout.offset(bit) // size for bit in axis_bits(self.shape, each)])
        gaps = [(place >> log2(interval // size)) * (gap // size) for interval, gap in layout.padding]
        row = Buffer(self.dtype.element, (1,), shared_layout=ir.SharedLayout(()))
        places = expand(functools.reduce(operator.add, gaps, place), shape).handle
        is_own = self._indexes_own_piece(positions_along, along, shape)
        return self.view(row), places, [] if is_own else [expand(self._ranks(coordinates), shape).handle]

    def _indexes_own_piece(self, indices: tensor, along: int, shape: Shape) -> bool:
        bases = state().layouts.bases(indices.handle)
        held = as_vectors(bases.blocks, shape) if bases and indices.shape == shape else None
        pieces = enumerate(as_vectors(self.blocks, self.shape))
        return all(not any(kept) or (held and held[bit] == kept and not kept[along]) for bit, kept in pieces)

    def _ranks(self, coordinates: Sequence[tensor]) -> tensor:
        """Of the blocks that have these elements. Of several with the same piece, it is the nearest."""
        rank = tensor(own_rank(), int32) & self.copies
        for axis, position in enumerate(coordinates):
            bits = axis_bits(self.shape, axis)
            rank |= _linear_map(position, [1 << self.blocks.index(bit) if bit in self.blocks else 0 for bit in bits])
        return rank

    @builtin
    def gather(self, indices: tensor, axis: int) -> tensor:
        """The elements at `indices` along one axis, in the layout of `indices`."""
        shape = as_block(indices, "`indices`").shape
        row, places, ranks = self._places(indices, axis, shape)
        found = emit_checked("`gather`", "shared_gather", [row, places, *ranks], [Type(self.dtype.element, shape)])
        return tensor(found.result, self.dtype)

    def _update(self, kind: str, values: Any, indices: Any, axis: Any, mask: Any) -> tensor:
        block = as_block(values, "`values`")
        checks.require(block.dtype == self.dtype, f"{self} cannot hold {block.dtype}")
        shape = common_shape(block, indices, mask)
        row, places, ranks = self._places(indices, axis, shape)
        operands = row, places, as_mask(mask, shape).handle, expand(block, shape).handle, *ranks
        manner = {"kind": kind, "sem": "relaxed", "scope": "cluster" if ranks else "cta", **self._copies()}
        old = emit_checked("a scatter", "shared_update", operands, [Type(self.dtype.element, shape)], **manner)
        return tensor(old.result, self.dtype)

    @builtin
    def scatter(self, values: tensor, indices: tensor, axis: int) -> None:
        """Write `values` at `indices` along one axis."""
        self._update("store", values, indices, axis, None)


def _atomic_scatter(name: str, kind: str) -> None:
    def method(self: shared_memory_descriptor, values: tensor, indices: tensor, axis: int, mask: Any = None) -> Any:
        """Atomically combine `values` with the elements at `indices` along one axis, and give the old elements."""
        return self._update(kind, values, indices, axis, mask)

    method.__name__ = f"atomic_scatter_{name}"
    setattr(shared_memory_descriptor, method.__name__, builtin(method))


for _name in ("add", "max", "min", "and", "or", "xor", "xchg"):
    _atomic_scatter(_name, "exch" if _name == "xchg" else _name)


def _linear_map(position: tensor, bases: Sequence[int]) -> tensor:
    """XOR of the bases that each element's bits pick. The bits that move by one distance move together."""
    masks: dict[int, int] = {}
    for at, basis in enumerate(bases):
        for bit in bits_of(basis):
            masks[log2(bit) - at] = masks.get(log2(bit) - at, 0) | 1 << at
    terms = [(position & mask) << by if by >= 0 else (position & mask) >> -by for by, mask in masks.items()]
    return functools.reduce(operator.xor, terms) if terms else position & 0


def as_descriptor(value: Any, what: str) -> shared_memory_descriptor:
    if not isinstance(value, shared_memory_descriptor):
        raise CompilationError(f"{what} must be in shared memory, and this is {describe(value)}")
    return value


def allocations_of(values: Any) -> list[Value]:
    """Those of the descriptors of data among some values."""
    found = (each._allocation for each in checks.sequence(values) if isinstance(each, Descriptor))
    return [allocation for allocation in found if allocation.type.element is not MBARRIER]


def keep_alive(values: Any) -> None:
    if allocations := allocations_of(values):
        emit_op("keep_alive", allocations, ())


@builtin
def allocate_shared_memory(
    element_ty: dtype, shape: Extents, layout: SharedLayout, value: tensor | None = None
) -> shared_memory_descriptor:
    """A buffer, which holds `value` if that is given. Axes in front of the layout's make a ring of them."""
    element = checks.scalar_type(element_ty)
    extents = extents_of(shape)
    strides, slot = _arranged(element, extents, layout)
    unit = Buffer(element.element, extents[len(strides) :], shared_layout=slot).in_a_block
    size = strides[0] * extents[0] if strides else unit.reach
    if isinstance(layout, MBarrierLayout) and element == int64:
        unit = BARRIER_BUFFER
    elif is_spaced(layout):
        unit = Buffer(I8, (2 * unit.size,), shared_layout=transfers.row_major(2 * unit.size, 1))
    elif slot.padding or size > MOST_DEPTH * unit.slot_bytes:
        unit = _RAW
    slots = -(-size // unit.slot_bytes)
    checks.require(slots <= MOST_DEPTH, f"shared memory has no room for {size} bytes of this kind")
    allocation, start = allocate(unit, slots)
    descriptor = shared_memory_descriptor(allocation, start, strides, slot, element, extents, layout, extents)
    if value is not None:
        descriptor.store(value)
    return descriptor


@builtin
def bank_conflicts(distr_ty: distributed_type, shared_ty: shared_memory_descriptor_type) -> int:
    """How many cycles more than one it takes to serve a phase of a plain load or store between these two."""
    are_types = isinstance(distr_ty, distributed_type) and isinstance(shared_ty, shared_memory_descriptor_type)
    checks.require(are_types, "`bank_conflicts` takes the types of a block and of a shared memory descriptor")
    shape = shared_ty.shape
    checks.require((distr_ty.shape, distr_ty.element_ty) == (shape, shared_ty.element_ty), "the two types must agree")
    bases = distr_ty.layout.on(shape)
    if bases is None:
        raise CompilationError(f"`bank_conflicts` cannot take {distr_ty.layout}")
    size = shared_ty.element_ty.element.bytes
    buffer = shared_ty.layout.in_ir(shape, size)
    return transfers.plan(bases.in_ir, buffer, size, matrices=False).conflicts(buffer) - 1
