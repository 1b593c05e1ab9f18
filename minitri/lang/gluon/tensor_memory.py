"""Blackwell's tensor memory: allocations, and the descriptors that name parts of them."""

from __future__ import annotations

from typing import Any

import attrs

from minitri.errors import CompilationError, OutOfResources
from minitri.ir import Buffer, Type, Value
from minitri.ir.layout import Shape, axis_bits
from minitri.ir.tensor_layouts import address_of, tensor_transfer
from minitri.lang.gluon.blocks import as_block, convert_layout
from minitri.lang.gluon.buffers import Descriptor, allocate, extents_of, narrowed
from minitri.lang.gluon.layouts import DistributedLayout, DistributedLinearLayout, as_lists
from minitri.lang.gluon.state import emit_checked, only_if, require_feature, state
from minitri.lang.gluon.tensor_layouts import TensorLayout, register_layout
from minitri.lang.python.source import constexpr_function
from minitri.lang.semantics import arithmetic, checks, dtypes, reductions
from minitri.lang.semantics.constants import PropagateNan, unwrap
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Extents, Operand
from minitri.lang.semantics.dtypes import dtype
from minitri.lang.semantics.shapes import resized
from minitri.lang.semantics.tensor import describe, tensor
from minitri.target import COLUMN_BYTES, TENSOR_COLUMNS, Feature


def _arranged(element: dtype, shape: Shape, layout: Any) -> Buffer:
    """One slot, if the shape is that of a ring."""
    if not isinstance(layout, TensorLayout):
        raise CompilationError(f"expected a layout such as `TensorMemoryLayout`, not {describe(layout)}")
    matrix = shape[1:] if len(shape) == 3 else shape
    return Buffer(element.element, matrix, shared_layout=layout.in_ir(matrix, element.element.bytes), space="tensor")


def _strides(slot: Buffer, shape: Shape, layout: Any) -> tuple[int, ...]:
    """A slot takes all the columns of its layout, though the last may be gaps."""
    size = slot.element.bytes << len(layout.on(slot.shape)[1])
    return (max(size // 4, 1) * COLUMN_BYTES,) * (len(shape) - 2)


@attrs.frozen(repr=False)
class tensor_memory_descriptor_type:
    element_ty: dtype = attrs.field(converter=unwrap)
    shape: Shape = attrs.field(converter=unwrap)
    layout: TensorLayout = attrs.field(converter=unwrap)
    alloc_shape: Shape = attrs.field(converter=unwrap)

    def __repr__(self) -> str:
        return f"tensor_memory_descriptor<{self.element_ty}, {list(self.shape)}, {self.layout}>"

    @constexpr_function
    def get_reg_layout(self, num_warps: int, instr_variant: str = "32x32b") -> DistributedLinearLayout:
        """The layout in which so many warps load and store such a buffer, by one shape of the instruction."""
        checks.require(len(self.shape) == 2, f"this takes one slot of the ring {self}: use `.index(...)`")
        buffer = _arranged(self.element_ty, tuple(self.alloc_shape[-2:]), self.layout)
        for axis, length in enumerate(self.shape):
            layout = narrowed(buffer.shared_layout, buffer.shape, axis, 0, length)
            buffer = attrs.evolve(buffer, shape=resized(buffer.shape, axis, length), shared_layout=layout)
        return register_layout(buffer, unwrap(num_warps), unwrap(instr_variant)).as_layout(buffer.shape)


@constexpr_function
def get_tmem_reg_layout(
    element_ty: dtype,
    shape: Extents,
    layout: TensorLayout,
    num_warps: int,
    instr_variant: str = "32x32b",
    cga_layout: Any = (),
) -> DistributedLinearLayout:
    """Triton 3.6's name for a descriptor's `get_reg_layout`. `layout` already says what `cga_layout` does."""
    agree = as_lists(cga_layout) in ([], vars(unwrap(layout)).get("cga_layout"))
    checks.require(agree, f"`cga_layout` must be that of {layout}")
    whole = tensor_memory_descriptor_type(element_ty, shape, layout, shape)
    return whole.get_reg_layout(num_warps, instr_variant)


@attrs.frozen(eq=False, repr=False)
class tensor_memory_descriptor(Descriptor):
    """A matrix in tensor memory, or a ring of them."""

    @property
    def type(self) -> tensor_memory_descriptor_type:
        return tensor_memory_descriptor_type(self.dtype, self.shape, self.layout, self._whole_shape)

    @property
    def buffer(self) -> Buffer:
        checks.require(not self._strides, f"this takes one slot of the ring {self}: use `.index(...)`")
        return Buffer(self.dtype.element, self.shape, shared_layout=self._slot, space="tensor")

    def view(self, seen: Buffer | None = None) -> Value:
        return self._seen_as(seen or self.buffer)

    def _address(self) -> tensor:
        return self._start() + self._distance // COLUMN_BYTES + address_of(self._slot.origin)

    # Loads and stores

    @builtin
    def get_reg_layout(self, num_warps: int | None = None, instr_variant: str = "32x32b") -> DistributedLinearLayout:
        """The layout in which the warps load and store this, by one shape of the instruction."""
        return register_layout(self.buffer, num_warps or state().warps, instr_variant).as_layout(self.shape)

    def _in_registers(self, layout: Any) -> DistributedLayout:
        """The layout that an access has: the author's, unless the choice is the compiler's."""
        own = self.get_reg_layout()
        if not isinstance(layout, DistributedLayout):
            raise CompilationError(f"expected a distributed layout such as `gl.BlockedLayout`, not {describe(layout)}")
        bases = layout.on(self.shape)
        if bases and (bases.blocks != self.blocks or not tensor_transfer(bases.in_ir, self.buffer)):
            raise CompilationError(
                f"no instruction moves {self} to or from the layout {layout}. Use its `get_reg_layout()`."
            )
        return layout if bases else own

    @builtin
    def load(self, layout: DistributedLayout | None = None) -> tensor:
        """The buffer's elements, in registers."""
        layout = layout or self.get_reg_layout()
        used = self._in_registers(layout)
        op = emit_checked("`load`", "tensor_load", [self.view()], [Type(self.dtype.element, self.shape)])
        loaded = state().anchored(tensor(op.result, self.dtype), used)
        return loaded if used is layout else convert_layout(loaded, layout)

    def _load_reduced(self, better: Any, layout: Any, of_sizes: Any, propagate_nan: Any) -> tuple[tensor, tensor]:
        block = self.load(layout)
        compared = arithmetic.abs(block) if checks.flag(of_sizes, "`abs`") else block
        combine = builtin(lambda x, y: better(x, y, propagate_nan))
        return block, reductions.reduce(compared, 1, combine)

    @builtin
    def load_max(
        self, layout: Any = None, abs: bool = False, propagate_nan: PropagateNan = PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """As `load`, and also the greatest of each row."""
        return self._load_reduced(arithmetic.maximum, layout, abs, propagate_nan)

    @builtin
    def load_min(
        self, layout: Any = None, abs: bool = False, propagate_nan: PropagateNan = PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """As `load`, and also the least of each row."""
        return self._load_reduced(arithmetic.minimum, layout, abs, propagate_nan)

    @builtin
    def store(self, value: tensor, pred: Operand = True) -> None:
        """Write a block of the buffer's shape and type."""
        block = as_block(value, "what is stored in tensor memory")
        checks.require((block.dtype, block.shape) == (self.dtype, self.shape), f"{self} cannot hold {block}")
        layout = state().layouts[block.handle]
        used = self._in_registers(layout)
        block = block if used is layout else convert_layout(block, used)
        with only_if(pred):
            emit_checked("`store`", "tensor_store", [self.view(), block.handle])

    # Other descriptors of the same memory

    @builtin
    def index(self, index: Operand) -> tensor_memory_descriptor:
        """One slot of a ring."""
        checks.require(self._strides, f"`index` takes a slot of a ring, and {self} is one matrix: use `.slice(...)`")
        self._require_index(index)
        return attrs.evolve(self._in_ring(index), whole_shape=self._whole_shape[1:])

    @builtin
    def slice(self, start: int, length: int, dim: int = 1) -> tensor_memory_descriptor:
        """`length` positions from `start` on, along one axis."""
        axis = checks.axis(dim, self.rank)
        first = checks.integer(start, "`start`")
        if axis == self.rank - 1 and checks.integer(length, "`length`") > 0 and first % length:
            return self._from_column(first, length)
        part = self._sliced(first, length, axis)
        is_whole = all(each in part._slot.offsets for each in self._slot.offsets if each < 4)
        checks.require(is_whole, f"a slice of {self} must have whole columns of 32 bits")
        return part

    def _from_column(self, start: int, length: int) -> tensor_memory_descriptor:
        """An instruction may start at any column, so a slice may too, among elements that lie in a run."""
        checks.require(0 <= start <= self.shape[-1] - length, f"this slice reaches outside {self}")
        run = 1 << (start ^ start + length - 1).bit_length()
        part = self.slice(start - start % run, run, -1)
        offsets = [part._slot.offset(bit) for bit in axis_bits(part.shape[-2:], 1)]
        columns = [each for each in offsets if each >= 4]
        skipped, within = divmod(start % run, 1 << len(offsets) - len(columns))
        is_run = columns[0] >= COLUMN_BYTES and columns == [columns[0] << at for at in range(len(columns))]
        checks.require(is_run and not within, f"this slice of {self} does not lie in a run of whole columns")
        return attrs.evolve(part.slice(0, length, -1), distance=part._moved(skipped, columns[0]))

    @builtin
    def reinterpret(
        self, dtype: dtypes.dtype | None = None, shape: Extents | None = None, layout: TensorLayout | None = None
    ) -> tensor_memory_descriptor:
        """The memory that starts here, as a buffer of another kind."""
        element = self.dtype if dtype is None else checks.scalar_type(dtype)
        extents = self.shape if shape is None else extents_of(shape)
        layout = layout or self.layout
        seen = _arranged(element, extents, layout)
        state().require_blocks(layout, seen.shared_layout.blocks)
        columns, lanes = divmod(self._slot.origin, COLUMN_BYTES)
        checks.require(not lanes & seen.shared_layout.varying, f"{self} has only half the lanes that {layout} needs")
        slot = attrs.evolve(seen.shared_layout, origin=lanes)
        place = self._moved(columns, COLUMN_BYTES), _strides(seen, extents, layout), slot
        return type(self)(self._allocation, *place, element, extents, layout, extents)

    _reinterpret = reinterpret  # Triton 3.6's name


def in_tensor_memory(value: Any, what: str) -> tensor_memory_descriptor:
    if not isinstance(value, tensor_memory_descriptor):
        raise CompilationError(f"{what} must be in tensor memory, and this is {describe(value)}")
    return value


@builtin
def allocate_tensor_memory(
    element_ty: dtype, shape: Extents, layout: TensorLayout, value: tensor | None = None
) -> tensor_memory_descriptor:
    """A matrix, which holds `value` if that is given. A third axis in front makes a ring of them."""
    require_feature(Feature.TCGEN05, "`allocate_tensor_memory`")
    element = checks.scalar_type(element_ty)
    extents = extents_of(shape)
    slot = _arranged(element, extents, layout)
    state().require_blocks(layout, slot.shared_layout.blocks)
    (stride,) = _strides(slot, (1, *slot.shape), layout)
    count = extents[0] if len(extents) == 3 else 1
    if count * stride > TENSOR_COLUMNS * COLUMN_BYTES:
        raise OutOfResources(count * stride // COLUMN_BYTES, TENSOR_COLUMNS, "tensor memory", "Reduce the block sizes.")
    allocation, start = allocate(slot.in_a_block, -(-count * stride // slot.slot_bytes))
    place = start, _strides(slot, extents, layout), slot.shared_layout
    descriptor = tensor_memory_descriptor(allocation, *place, element, extents, layout, extents)
    if value is not None:
        descriptor.store(value)
    return descriptor
