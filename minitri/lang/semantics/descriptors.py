"""Tensor descriptors: arrays that are read and written a box at a time, with every access checked against the shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs

from minitri.errors import CompilationError
from minitri.lang.semantics import checks, dtypes, memory
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor, convert
from minitri.lang.semantics.dtypes import int64
from minitri.lang.semantics.tensor import describe, tensor
from minitri.lang.semantics.tiles import Array, array_fields, scalars


def _reduction(kind: str) -> Callable[..., None]:
    def reduce_into(self: tensor_descriptor, offsets: Any, value: Any) -> None:
        self.check_value(value)
        pointers, mask = self.box(offsets)
        memory.atomic(kind, pointers, (value,), mask, "relaxed", "gpu", orders_halves=True)

    reduce_into.__name__ = reduce_into.__qualname__ = f"atomic_{kind}"
    return builtin(reduce_into)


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
    def load(self, offsets: Any) -> tensor:
        """The box whose first element is at `offsets`."""
        return memory.load(*self.box(offsets), memory.padding_value(self.padding, self.dtype))

    @builtin
    def store(self, offsets: Any, value: Any) -> None:
        self.check_value(value)
        pointers, mask = self.box(offsets)
        memory.store(pointers, value, mask)

    @builtin
    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        """The rows `x_offsets`, from the column `y_offset` on."""
        return memory.load(*self.rows(x_offsets, y_offset), memory.padding_value(self.padding, self.dtype))

    @builtin
    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        pointers, mask = self.rows(x_offsets, y_offset)
        memory.store(pointers, value, mask)

    atomic_add = _reduction("add")
    atomic_min = _reduction("min")
    atomic_max = _reduction("max")
    atomic_and = _reduction("and")
    atomic_or = _reduction("or")
    atomic_xor = _reduction("xor")


@builtin
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: Any = "zero"
) -> tensor_descriptor:
    """Describe an array. Unlike Triton's, this needs no allocator, alignment or unit stride, though TMA does."""
    base, shape, strides, box = array_fields(base, shape, strides, block_shape, None)
    memory.padding_value(padding_option, base.dtype.element_ty)
    return tensor_descriptor(base, shape, strides, box, padding_option or "zero")


def _descriptor(value: Any) -> tensor_descriptor:
    if not isinstance(value, tensor_descriptor):
        raise CompilationError(f"expected a tensor descriptor, not {describe(value)}")
    return value


@builtin
def load_tensor_descriptor(desc: Any, offsets: Any) -> tensor:
    """`desc.load(offsets)`."""
    return _descriptor(desc).load(offsets)


@builtin
def store_tensor_descriptor(desc: Any, offsets: Any, value: Any) -> None:
    """`desc.store(offsets, value)`."""
    _descriptor(desc).store(offsets, value)
