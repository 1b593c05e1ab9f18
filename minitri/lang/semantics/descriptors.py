"""Tensor descriptors: arrays that are read and written a box at a time, with every access checked against the shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import attrs

from minitri.errors import CompilationError
from minitri.lang.semantics import checks, dtypes, memory
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Extents, Operand, PerAxis, as_tensor, convert
from minitri.lang.semantics.dtypes import int64
from minitri.lang.semantics.tensor import describe, tensor
from minitri.lang.semantics.tiles import Array, array_fields, scalars


@attrs.frozen(eq=False, repr=False)
class tensor_descriptor(Array):
    """What lies outside the array reads as `padding`, and is not written."""

    padding: str

    @property
    def type(self) -> dtypes.tensor_descriptor_type:
        return dtypes.tensor_descriptor_type(self.block_type)

    @property
    def fixed(self) -> Any:
        return self.type, self.padding

    @property
    def dtype(self) -> dtypes.dtype:
        return self.base.dtype.element_ty

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.base, self.shape, self.strides

    def with_parts(self, parts: Sequence[Any]) -> Self:
        return type(self)(parts[0], parts[1], parts[2], self.block_shape, self.padding)

    def box(self, offsets: Any) -> tuple[tensor, tensor | None]:
        rank = len(self.block_shape)
        return self.locate(self.indices(scalars(offsets, "offsets", rank)), range(rank))

    def rows(self, x_offsets: Any, y_offset: Any) -> tuple[tensor, tensor | None]:
        rows = as_tensor(x_offsets)
        checks.require(self.block_shape[:-1] == (1,), "gather and scatter need a descriptor whose block is one row")
        checks.require(
            len(rows.shape) == 1 and rows.dtype.is_int(), f"the rows must be a vector of integers, not {rows}"
        )
        _, columns = self.indices(scalars((0, y_offset), "offsets", 2))
        return self.locate([convert(rows, int64), columns], (0, 1))

    @builtin
    def load(self, offsets: PerAxis) -> tensor:
        """The box whose first element is at `offsets`. What lies outside the array reads as the padding.

        Args:
            offsets: The position of the box's first element along each axis of the array.

        Example::

            tile = desc.load([0, 64])  # fp32[16, 64]
        """
        return memory.load(*self.box(offsets), memory.padding_value(self.padding, self.dtype))

    @builtin
    def store(self, offsets: PerAxis, value: Operand) -> None:
        """Write the box whose first element is at `offsets`. What lies outside the array is left out.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            desc.store([0, 64], x)
        """
        self.check_value(value)
        pointers, mask = self.box(offsets)
        memory.store(pointers, value, mask)

    @builtin
    def gather(self, x_offsets: tensor, y_offset: Operand) -> tensor:
        """Read some rows of an array. The descriptor's block must be one row.

        Args:
            x_offsets: A vector of the numbers of the rows.
            y_offset: The first column.

        Example::

            by_row = tl.make_tensor_descriptor(x_ptr, [n, 256], [256, 1], [1, 64])
            even_rows = by_row.gather(2 * tl.arange(0, 16), 0)  # fp32[16, 64]
        """
        return memory.load(*self.rows(x_offsets, y_offset), memory.padding_value(self.padding, self.dtype))

    @builtin
    def scatter(self, value: Operand, x_offsets: tensor, y_offset: Operand) -> None:
        """Write some rows of an array. The descriptor's block must be one row.

        Args:
            value: A block with a row for each of `x_offsets`.
            x_offsets: A vector of the numbers of the rows.
            y_offset: The first column.

        Example::

            by_row = tl.make_tensor_descriptor(out_ptr, [n, 256], [256, 1], [1, 64])
            by_row.scatter(x, 2 * tl.arange(0, 16), 0)
        """
        pointers, mask = self.rows(x_offsets, y_offset)
        memory.store(pointers, value, mask)

    def _reduce_into(self, kind: str, offsets: PerAxis, value: Operand) -> None:
        self.check_value(value)
        pointers, mask = self.box(offsets)
        memory.atomic(kind, pointers, (value,), mask, "relaxed", "gpu", orders_halves=True)

    @builtin
    def atomic_add(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically add `value` to the box at `offsets`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            desc.atomic_add([0, 64], x)
        """
        self._reduce_into("add", offsets, value)

    @builtin
    def atomic_min(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically lower the box at `offsets` to `value`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            desc.atomic_min([0, 64], x)
        """
        self._reduce_into("min", offsets, value)

    @builtin
    def atomic_max(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically raise the box at `offsets` to `value`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            desc.atomic_max([0, 64], x)
        """
        self._reduce_into("max", offsets, value)

    @builtin
    def atomic_and(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically clear the bits that `value` lacks, in the box of integers at `offsets`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            tl.make_tensor_descriptor(count_ptr, [n], [1], [64]).atomic_and([0], at)
        """
        self._reduce_into("and", offsets, value)

    @builtin
    def atomic_or(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically set the bits of `value`, in the box of integers at `offsets`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            tl.make_tensor_descriptor(count_ptr, [n], [1], [64]).atomic_or([0], at)
        """
        self._reduce_into("or", offsets, value)

    @builtin
    def atomic_xor(self, offsets: PerAxis, value: Operand) -> None:
        """Atomically flip the bits of `value`, in the box of integers at `offsets`.

        Args:
            offsets: The position of the box's first element along each axis of the array.
            value: A block of the descriptor's `block_shape`, or a scalar.

        Example::

            tl.make_tensor_descriptor(count_ptr, [n], [1], [64]).atomic_xor([0], at)
        """
        self._reduce_into("xor", offsets, value)


@builtin
def make_tensor_descriptor(
    base: tensor, shape: PerAxis, strides: PerAxis, block_shape: Extents, padding_option: str | None = "zero"
) -> tensor_descriptor:
    """Describe an array that is read and written a box at a time, with every access checked against its shape.

    Unlike Triton's, this needs no allocator, alignment or unit stride, though TMA does.

    Args:
        base: A pointer to the array's first element.
        shape: The array's extent along each axis.
        strides: The distance between neighbours along each axis, in elements.
        block_shape: The shape of a box, as constants.
        padding_option: What is read outside the array: "zero" or "nan".

    Example::

        matrix = tl.make_tensor_descriptor(x_ptr, shape=[n, 256], strides=[256, 1], block_shape=[16, 64])
        tile = matrix.load([16 * tl.program_id(0), 0])  # fp32[16, 64]
    """
    base, shape, strides, box = array_fields(base, shape, strides, block_shape, None)
    memory.padding_value(padding_option, base.dtype.element_ty)
    return tensor_descriptor(base, shape, strides, box, padding_option or "zero")


def _descriptor(value: Any) -> tensor_descriptor:
    if not isinstance(value, tensor_descriptor):
        raise CompilationError(f"expected a tensor descriptor, not {describe(value)}")
    return value


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: PerAxis) -> tensor:
    """The box whose first element is at `offsets`. It is the same as `desc.load(offsets)`.

    Args:
        desc: A descriptor from `make_tensor_descriptor`, or a `TensorDescriptor` argument.
        offsets: The position of the box's first element along each axis of the array.

    Example::

        tile = tl.load_tensor_descriptor(desc, [0, 64])  # fp32[16, 64]
    """
    return _descriptor(desc).load(offsets)


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: PerAxis, value: Operand) -> None:
    """Write the box whose first element is at `offsets`. It is the same as `desc.store(offsets, value)`.

    Args:
        desc: A descriptor from `make_tensor_descriptor`, or a `TensorDescriptor` argument.
        offsets: The position of the box's first element along each axis of the array.
        value: A block of the descriptor's `block_shape`, or a scalar.

    Example::

        tl.store_tensor_descriptor(desc, [0, 64], x)
    """
    _descriptor(desc).store(offsets, value)
