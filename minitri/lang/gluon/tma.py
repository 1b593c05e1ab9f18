"""The copy engine (TMA), which moves a box between a tensor and a buffer.

The launcher makes every tensor map on the host. So a descriptor that a kernel makes for itself must have a shape and
strides that come from the kernel's arguments alone. Its base may be anywhere past an argument: the distance from
there becomes one more axis, as in `analysis/boxes.py`, on a target that bears overstated maps.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

import attrs

from minitri.analysis.def_use import DefUse
from minitri.analysis.ranges import RangeAnalysis
from minitri.errors import CompilationError, Location
from minitri.ir import Buffer, Kernel, Type, Value
from minitri.ir.expressions import Expression
from minitri.ir.launch import TYPES_OF_TENSOR_MAPS, TensorMap, Window
from minitri.ir.layout import Shape, axis_bits, bits_of, log2
from minitri.ir.ops.queries import rows_of
from minitri.ir.types import TOKEN
from minitri.lang.gluon.blocks import as_block, convert_layout
from minitri.lang.gluon.clusters import at_own_piece
from minitri.lang.gluon.layouts import BlockedLayout, SliceLayout
from minitri.lang.gluon.mbarriers import barrier_of
from minitri.lang.gluon.shared import as_descriptor, shared_memory_descriptor
from minitri.lang.gluon.shared_layouts import NVMMASharedLayout
from minitri.lang.gluon.state import emit_checked, only_if, require_feature, state, token
from minitri.lang.semantics import checks, descriptors, dtypes
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import Extents, Operand, PerAxis, convert, reinterpret
from minitri.lang.semantics.debugging import device_assert
from minitri.lang.semantics.dtypes import int32, int64
from minitri.lang.semantics.tensor import Struct, describe, tensor
from minitri.lang.semantics.tf32_descriptors import tf32_descriptor
from minitri.lang.semantics.tiles import scalars
from minitri.target import MOST_PIXELS, PAIR, TARGETS, Feature

_ALIGNMENT = 16  # bytes
_FAR = (1 << 31) - 1
_MOST_AXES = 5
_ROWS_OF_A_SWIZZLE = 8


@attrs.frozen(eq=False)
class Tensor:
    """What a tensor map is made from."""

    argument: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    is_moved: bool  # its base is not the argument itself
    dtype: dtypes.dtype
    box: Shape
    swizzle: int
    padding: str
    is_spaced: bool  # its bytes are pairs of e2m1, with `fp4_padded`
    window: Window
    rounds: bool  # what it loads, to tf32
    location: Location | None

    @functools.cached_property
    def for_stores(self) -> Tensor:
        """What a store does through a map that rounds is not documented."""
        return attrs.evolve(self, rounds=False) if self.rounds else self

    @property
    def _type_of_map(self) -> str | None:
        if self.is_spaced or self.rounds:
            return "tf32" if self.rounds else "e2m1"
        return self.dtype.element.name if self.dtype.element.name in TYPES_OF_TENSOR_MAPS else None

    def as_map(self, kernel: Kernel, ranges: RangeAnalysis) -> TensorMap:
        if self.argument not in kernel.parameters or not all(map(ranges.is_fixed, self.shape + self.strides)):
            raise CompilationError(
                "minitri makes tensor maps on the host, so a descriptor's shape and strides must be the same in all "
                "programs and come from the kernel's arguments, and its base must be an argument plus an offset",
                self.location,
            )
        element = self.dtype.element
        shape: list[Any] = [ranges.expression(extent) for extent in self.shape]
        strides: list[Expression] = [("mul", ranges.expression(each), element.bytes) for each in self.strides[:-1]]
        box = list(self.box)
        if self.is_moved:
            shape.insert(0, _FAR)
            strides.insert(0, _ALIGNMENT)
            box.insert(0, 1)
        return TensorMap(
            kernel.parameters.index(self.argument),
            element.bytes,
            tuple(reversed(shape)),
            tuple(reversed(strides)),
            tuple(reversed(box)),
            self.swizzle,
            dtype=self._type_of_map,
            pads_with_nan=self.padding == "nan",
            window=self.window,
        )


@attrs.frozen(repr=False)
class tensor_descriptor_type:
    block_type: dtypes.block_type
    layout: NVMMASharedLayout

    @property
    def nbytes_per_cta(self) -> int:
        return self.block_type.nbytes >> sum(map(any, self.layout.cga_layout))

    def __repr__(self) -> str:
        return f"tensor_descriptor<{self.block_type}, {self.layout}>"


@attrs.frozen(eq=False, repr=False)
class tensor_descriptor(Struct):
    """A tensor, the shape of the blocks that are copied to and from it, and their layout in shared memory."""

    _tensor: Tensor
    _moved: tuple[tensor, ...]  # the coordinate along the extra axis, if there is one
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]
    block_shape: Shape
    layout: NVMMASharedLayout

    @property
    def parts(self) -> tuple[Any, ...]:
        return self._moved, self.shape, self.strides

    def with_parts(self, parts: Sequence[Any]) -> Self:
        return attrs.evolve(self, moved=parts[0], shape=parts[1], strides=parts[2])

    @property
    def fixed(self) -> Any:
        return self._tensor

    @property
    def dtype(self) -> dtypes.dtype:
        return self._tensor.dtype

    @property
    def block_type(self) -> dtypes.block_type:
        return dtypes.block_type(self.dtype, self.block_shape)

    @property
    def type(self) -> tensor_descriptor_type:
        return tensor_descriptor_type(self.block_type, self.layout)

    @property
    def nbytes_per_cta(self) -> int:
        return self.type.nbytes_per_cta

    def _buffer(self, given: Any, rows: int | None = None) -> Value:
        """It may lack axes of extent 1, and may be a slice, so long as each box lies as the engine lays it out.

        It has so many `rows` if they are gathered or scattered. The threads start that, and see the buffer whole.
        """
        memory = as_descriptor(given, "what the copy engine fills or reads")
        shape = (rows, *self.block_shape[1:]) if rows else self.block_shape
        box = (_ROWS_OF_A_SWIZZLE, *self._tensor.box[1:]) if rows else self._tensor.box
        squeezed = [[extent for extent in each if extent > 1] for each in (shape, memory.shape)]
        checks.require(memory.dtype == self.dtype and squeezed[0] == squeezed[1], f"{memory} is not a block of {self}")
        found = memory.buffer.shared_layout
        wanted = self.layout.in_ir(shape, self.dtype.element.bytes)
        in_box = [bit for axis, side in enumerate(box) for bit in axis_bits(shape, axis)[: log2(side)]]
        starts = [found.origin, *(found.offset(bit) for bit in bits_of(memory.numel - 1) if bit not in in_box)]
        period = max(8 * self._tensor.swizzle, 128)
        fits = all(found.offset(bit) == wanted.offset(bit) for bit in in_box) and not found.padding
        is_aligned = all(start % period == 0 for start in starts)
        is_cut_alike = found.blocks == wanted.blocks
        checks.require(fits and is_aligned and is_cut_alike, f"{memory} does not lie as the blocks of {self} do")
        whole = Buffer(self.dtype.element, shape, shared_layout=found)
        return memory.view(whole if rows else whole.in_a_block)

    def _box(self, coordinates: Any) -> tuple[list[Value], dict[str, Any]]:
        """The corner, innermost first, and the attributes of an op that moves the block there."""
        rank = len(self.block_shape)
        corner = [each.handle for each in scalars(coordinates, "coord", rank, int32)]
        own = at_own_piece(corner, self.layout.blocks(self.block_shape), self.block_shape)
        return [*reversed(own), *(each.handle for each in self._moved)], self._attributes()

    def _attributes(self) -> dict[str, Any]:
        tensors = state().tensors
        if self._tensor not in tensors:
            tensors.append(self._tensor)
        return {"map": tensors.index(self._tensor), "axes": tuple(reversed(range(len(self.block_shape))))}

    def _rows(self, what: str, x_offsets: Any, y_offset: Any) -> tuple[list[Value], dict[str, Any]]:
        """As `_box`, for rows that are gathered or scattered."""
        require_feature(Feature.TCGEN05, what)
        is_a_row = len(self.block_shape) == 2 and self.block_shape[0] == 1 and not self._moved
        checks.require(
            is_a_row, f"{what} needs a matrix that starts at an argument, and a block of one row, not {self}"
        )
        checks.require(self.block_type.nbytes >= 32, f"{what} needs rows of at least 32 bytes")
        rows = as_block(x_offsets, "`x_offsets`")
        is_row = len(rows.shape) == 1 and rows.numel >= _ROWS_OF_A_SWIZZLE and rows.dtype.is_int()
        checks.require(is_row, f"`x_offsets` must be eight or more integers along one axis, not {rows}")
        layouts = state().layouts
        rows = convert(rows, int32)
        pieces = self.layout.cga_layout
        checks.require(not any(across for _, across in pieces), f"{what} needs each block to have whole rows of {self}")
        in_fours = SliceLayout(1, BlockedLayout([4, 1], [1, 32], [state().warps, 1], [0, 1], pieces))
        bases = layouts.bases(rows.handle)
        if bases is None or bases.blocks != in_fours.blocks(rows.shape):
            rows = convert_layout(rows, in_fours)
        bases = layouts.bases(rows.handle)
        assert bases is not None
        are_together = bases.in_ir.registers[:2] == (1, 2)
        checks.require(
            are_together, f"each thread must hold `x_offsets` in fours, and they have {layouts[rows.handle]}"
        )
        (column,) = scalars((y_offset,), "y_offset", 1, int32)
        return [column.handle, rows.handle], self._attributes() | {"layout": bases.anchor}


class tensor_descriptor_im2col_type(tensor_descriptor_type):
    pass


class tensor_descriptor_im2col(tensor_descriptor):
    """A batch of images. A row of a block has some channels of one pixel."""

    @property
    def type(self) -> tensor_descriptor_type:
        return tensor_descriptor_im2col_type(self.block_type, self.layout)

    def _pixels(self, coordinates: Any, offsets: Any) -> tuple[list[Value], dict[str, Any]]:
        """As `_box`, with the offsets after the corner."""
        *pixel, channel = (each.handle for each in scalars(coordinates, "coord", len(self.shape), int32))
        moves = scalars(offsets, "offsets", len(self._tensor.window), int32)
        _, channel = at_own_piece([pixel[-1], channel], self.layout.blocks(self.block_shape), self.block_shape)
        return [channel, *reversed(pixel), *(each.handle for each in reversed(moves))], self._attributes()


def described(array: descriptors.tensor_descriptor, layout: Any, window: Window = ()) -> tensor_descriptor:
    """With a `window` it is for im2col, and only the last two sides of the array's block count."""
    block = array.block_shape[len(window) :]
    element = array.dtype
    if not isinstance(layout, NVMMASharedLayout) or layout.transposed:
        raise CompilationError(
            f"a descriptor needs an `NVMMASharedLayout` that is not transposed, not {describe(layout)}"
        )
    checks.require(layout.element_bitwidth == element.primitive_bitwidth, f"{layout} is not for {element}")
    require_feature(Feature.TCGEN05 if layout.fp4_padded else None, "a descriptor with `fp4_padded`")
    checks.require(layout.swizzle_byte_width == 128 or not layout.fp4_padded, f"{layout} needs a swizzle of 128 bytes")
    is_a_row = len(block) == 2 and block[0] == 1  # of those that are gathered or scattered
    copied = (_ROWS_OF_A_SWIZZLE * state().blocks, block[1]) if is_a_row else block
    state().require_blocks(layout, layout.in_ir(copied, element.element.bytes).blocks)
    piece = layout.piece(block)
    checks.require(piece[-1] * element.itemsize >= _ALIGNMENT, f"a descriptor's block needs rows of {_ALIGNMENT} bytes")
    last = array.strides[-1].handle
    checks.require(
        (last.op.source if last.op and last.op.name == "cast" else last).constant == 1,
        "a descriptor's last stride must be 1",
    )
    argument = array.base.handle
    while op := argument.made_by("offset", "hint", "bitcast"):
        argument = op.operands[0]
    moved: tuple[tensor, ...] = ()
    if argument is not array.base.handle:
        target = TARGETS[current().options.target]
        checks.require(
            target.has(Feature.OVERSTATED_MAPS),
            f"on {target.name} a descriptor's base must be an argument itself. Give it one more axis for the offset",
        )
        distance = reinterpret(array.base, int64) - reinterpret(tensor(argument, array.base.dtype), int64)
        is_in_reach = (distance >= 0) & (distance < _FAR * _ALIGNMENT) & (distance % _ALIGNMENT == 0)
        device_assert(
            is_in_reach, f"a descriptor's base must be a multiple of {_ALIGNMENT} bytes, under 32 GB, past its argument"
        )
        moved = (convert(distance >> log2(_ALIGNMENT), int32),)
    checks.require(len(block + moved) <= _MOST_AXES, "a descriptor has at most five axes, or four if its base is moved")
    shape, strides = (tuple(each.handle for each in numbers) for numbers in (array.shape, array.strides))
    box = layout.box(piece)
    if window:
        checks.require(
            piece[0] == block[0], f"im2col needs each block of a cluster to have all the pixels, not {layout}"
        )
        checks.require(block[0] <= MOST_PIXELS, f"im2col loads at most {MOST_PIXELS} pixels at once")
        checks.require(not layout.fp4_padded, "im2col takes no `fp4_padded`")
        box = block[0], box[1]
    manner = (
        box,
        layout.swizzle_byte_width,
        array.padding,
        layout.fp4_padded,
        window,
        isinstance(array, tf32_descriptor),
    )
    source = Tensor(argument, shape, strides, bool(moved), element, *manner, current().location)
    kind = tensor_descriptor_im2col if window else tensor_descriptor
    return kind(source, moved, array.shape, array.strides, block, layout)


def plan_tensor_maps(kernel: Kernel, tensors: Sequence[Tensor]) -> None:
    if tensors:
        ranges = RangeAnalysis(DefUse(kernel))
        kernel.plan_launch(tensor_maps=tuple(each.as_map(kernel, ranges) for each in tensors))


def _descriptor(value: Any) -> tensor_descriptor:
    if not isinstance(value, tensor_descriptor):
        raise CompilationError(f"expected a tensor descriptor, not {describe(value)}")
    checks.require(not value._tensor.window, "a descriptor for im2col can only be read, by `async_load_im2col`")
    return value


@builtin
def make_tensor_descriptor(
    base: tensor,
    shape: PerAxis,
    strides: PerAxis,
    block_shape: Extents,
    layout: NVMMASharedLayout,
    padding_option: str = "zero",
) -> tensor_descriptor:
    """Describe a tensor to the copy engine. The shape and the strides must come from the kernel's arguments alone."""
    return described(descriptors.make_tensor_descriptor(base, shape, strides, block_shape, padding_option), layout)


@builtin
def async_load(
    tensor_desc: tensor_descriptor,
    coord: PerAxis,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Operand = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """Start loading the block at `coord` into `result`. Its bytes count at the barrier as they come.

    With `multicast`, one load serves all the blocks of a cluster that have the same piece.
    """
    descriptor = _descriptor(tensor_desc)
    _load(descriptor, descriptor._box(coord), barrier, result, pred, multicast)


@builtin
def async_load_im2col(
    tensor_desc: tensor_descriptor_im2col,
    coord: PerAxis,
    offsets: PerAxis,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Operand = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """As `async_load`, for the pixels of the window from `coord` on. Each is read from `offsets` further on."""
    is_for_it = isinstance(tensor_desc, tensor_descriptor_im2col)
    checks.require(is_for_it, f"`async_load_im2col` needs a `TensorDescriptorIm2Col`, not {describe(tensor_desc)}")
    _load(tensor_desc, tensor_desc._pixels(coord, offsets), barrier, result, pred, multicast)


def _load(
    descriptor: tensor_descriptor,
    box: tuple[list[Value], dict[str, Any]],
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Operand,
    multicast: bool,
) -> None:
    corner, attributes = box
    with only_if(pred):
        operands = descriptor._buffer(result), barrier_of(barrier), *corner
        emit_checked("a load by TMA", "tma_load", operands, **attributes, **_reach(result, barrier, multicast))


def _reach(result: shared_memory_descriptor, barrier: shared_memory_descriptor, multicast: Any) -> dict[str, Any]:
    """The attributes that say which other blocks a load fills and signals."""
    checks.require(barrier.copies in (0, PAIR), f"a load counts at a block's mbarrier or a pair's, not at {barrier}")
    attributes = result._copies() if checks.flag(multicast, "`multicast`") else {}
    require_feature(Feature.MULTICAST if attributes else None, "`multicast`")
    return attributes | ({"paired": True} if barrier.copies else {})


def _destination(value: Any) -> tensor_descriptor:
    descriptor = _descriptor(value)
    checks.require(not descriptor.layout.fp4_padded, "the copy engine can only load with `fp4_padded`")
    return attrs.evolve(descriptor, tensor=descriptor._tensor.for_stores)


def _store(tensor_desc: Any, coord: Any, src: Any, **reduction: str) -> None:
    descriptor = _destination(tensor_desc)
    corner, attributes = descriptor._box(coord)
    operands = token(), descriptor._buffer(src), *corner
    emit_checked("a store by TMA", "tma_store", operands, [Type(TOKEN)], **attributes, **src._copies(), **reduction)


@builtin
def async_store(
    tensor_desc: tensor_descriptor, coord: PerAxis, src: shared_memory_descriptor, cache_policy: Any = None
) -> None:
    """Start storing `src` to the block at `coord`."""
    _store(tensor_desc, coord, src)


@builtin
def async_gather(
    tensor_desc: tensor_descriptor,
    x_offsets: tensor,
    y_offset: Operand,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Operand = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """As `async_load`, for the rows `x_offsets` from the column `y_offset` on. The descriptor's block is one row."""
    what = "`async_gather`"
    descriptor = _descriptor(tensor_desc)
    corner, attributes = descriptor._rows(what, x_offsets, y_offset)
    with only_if(pred):
        operands = descriptor._buffer(result, x_offsets.numel), barrier_of(barrier), *corner
        emit_checked(what, "tma_load", operands, **attributes, **_reach(result, barrier, multicast))


@builtin
def async_scatter(
    tensor_desc: tensor_descriptor,
    x_offsets: tensor,
    y_offset: Operand,
    src: shared_memory_descriptor,
    cache_policy: Any = None,
) -> None:
    """As `async_store`, to the rows `x_offsets` from the column `y_offset` on. Neither may be negative."""
    what = "`async_scatter`"
    descriptor = _destination(tensor_desc)
    corner, attributes = descriptor._rows(what, x_offsets, y_offset)
    operands = token(), descriptor._buffer(src, x_offsets.numel), *corner
    emit_checked(what, "tma_store", operands, [Type(TOKEN)], **attributes, **src._copies())


def count_stores(kernel: Kernel) -> None:
    """Any thread may start a part of a scatter. All must then count every store, or their waits would differ."""
    ops = kernel.body.find("tma_store", "tma_store_wait")
    for op in ops if any(map(rows_of, ops)) else ():
        op.attrs["by_all"] = True


def _reducing(kind: str, types: str) -> Any:
    def reduce(tensor_desc: tensor_descriptor, coord: PerAxis, src: shared_memory_descriptor) -> None:
        """Start combining `src`, atomically, with the block at `coord`."""
        element = _descriptor(tensor_desc).dtype
        checks.require(element.element.name in types.split(), f"`{reduce.__name__}` does not support {element}")
        _store(tensor_desc, coord, src, kind=kind)

    reduce.__name__ = reduce.__qualname__ = f"async_atomic_{kind}"
    return builtin(reduce)


async_atomic_add = _reducing("add", "i32 u32 u64 f16 bf16 f32")
async_atomic_min, async_atomic_max = (_reducing(kind, "i32 u32 i64 u64 f16 bf16") for kind in ("min", "max"))
async_atomic_and, async_atomic_or, async_atomic_xor = (
    _reducing(kind, "i32 u32 i64 u64") for kind in ("and", "or", "xor")
)


@builtin
def store_wait(pendings: int, read_only: bool = True) -> None:
    """Wait until all but the last `pendings` stores have read their buffers, or else have written global memory too."""
    written = not checks.flag(read_only, "`read_only`")
    emit_checked(
        "`store_wait`", "tma_store_wait", [token()], pending=checks.integer(pendings, "`pendings`"), written=written
    )


@builtin
def fence_async_shared(cluster: bool = False) -> None:
    """Order the threads' earlier accesses to shared memory with later ones by wgmma and the copy engine."""
    emit_checked("`fence_async_shared`", "proxy_fence", [])
