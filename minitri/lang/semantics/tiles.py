"""Block pointers and tensor descriptors: two ways to name a box within a strided array.

Neither exists in the IR. Each is a struct of scalars, and an access expands to an ordinary block of pointers and a
mask, so that the passes have one kind of access to understand. They find the box again where TMA can fetch it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Self

import attrs

from minitri.errors import CompilationError
from minitri.ir.layout import Shape
from minitri.lang.semantics import checks, dtypes
from minitri.lang.semantics.arithmetic import add
from minitri.lang.semantics.context import builtin, must_use_result
from minitri.lang.semantics.conversions import Extents, PerAxis, as_scalar, convert, expand, reshaped
from minitri.lang.semantics.dtypes import int8, int32, int64, pointer_type
from minitri.lang.semantics.shapes import arange, resized
from minitri.lang.semantics.tensor import Struct, describe, method, tensor

if TYPE_CHECKING:
    from minitri.lang.semantics import memory


@attrs.frozen(eq=False, repr=False)
class Array(Struct):
    """A strided array in global memory, and the shape of the boxes that are taken from it."""

    base: tensor
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]
    block_shape: Shape

    @property
    def block_type(self) -> dtypes.block_type:
        return dtypes.block_type(self.base.dtype.element_ty, self.block_shape)

    def indices(self, offsets: Sequence[tensor]) -> list[tensor]:
        """For each axis, the positions along it that the box at `offsets` covers."""
        return [
            convert(offset, int64) + convert(arange(0, extent), int64)
            for offset, extent in zip(offsets, self.block_shape, strict=True)
        ]

    def locate(self, indices: Sequence[tensor], checked: Collection[int]) -> tuple[tensor, tensor | None]:
        """The pointers to a box's elements, and which of them are inside the array along the `checked` axes."""
        box = tuple(index.numel for index in indices)

        def spread(x: tensor, axis: int) -> tensor:
            return expand(reshaped(x, resized((1,) * len(box), axis, box[axis])), box)

        steps = [spread(index * convert(self.strides[axis], int64), axis) for axis, index in enumerate(indices)]
        inside = [
            spread((indices[axis] >= 0) & (indices[axis] < convert(self.shape[axis], int64)), axis)
            for axis in sorted(checked)
        ]
        mask = functools.reduce(operator.and_, inside) if inside else None
        return self.base + functools.reduce(operator.add, steps), mask

    def check_value(self, value: Any) -> None:
        if isinstance(value, tensor) and value.shape not in ((), self.block_shape):
            raise CompilationError(
                f"the value has the shape {list(value.shape)}, but the block has the shape {list(self.block_shape)}"
            )


def scalars(values: Any, what: str, rank: int, dtype: dtypes.dtype | None = None) -> tuple[tensor, ...]:
    """One integer for each axis. With no `dtype` each keeps its width, but has at least 32 bits."""
    items = checks.sequence(values)
    if len(items) != rank:
        raise CompilationError(f"`{what}` has {len(items)} items, but the block has {rank} axes")
    found = [as_scalar(item, f"each item of `{what}`") for item in items]
    for each in found:
        checks.require(each.dtype.is_int(), f"each item of `{what}` must be an integer, not {each.dtype}")
    return tuple(convert(each, dtype or (int64 if each.dtype.int_bitwidth == 64 else int32)) for each in found)


def array_fields(base: Any, shape: Any, strides: Any, block_shape: Any, shape_type: dtypes.dtype | None) -> Any:
    """The checked fields of an `Array`. A box of bools is a box of bytes."""
    if not (isinstance(base, tensor) and base.dtype.is_ptr() and not base.shape):
        raise CompilationError(f"`base` must be one pointer, not {describe(base)}")
    if base.dtype.element_ty.is_bool():
        base = convert(base, pointer_type(int8, const=base.dtype.is_const()))
    box = checks.shape(block_shape)
    checks.require(box, "`block_shape` needs at least one axis")
    return base, scalars(shape, "shape", len(box), shape_type), scalars(strides, "strides", len(box), int64), box


@attrs.frozen(eq=False, repr=False)
class block_pointer(Array):
    """An array and the place of one box in it."""

    offsets: tuple[tensor, ...]

    if TYPE_CHECKING:  # these are added to the class where they are defined
        store = memory.store

        def advance(self, offsets: PerAxis) -> block_pointer:
            """A block pointer to another box of the same array: see `tl.advance`."""

    @property
    def type(self) -> dtypes.dtype:
        return pointer_type(self.block_type)

    @property
    def dtype(self) -> dtypes.dtype:
        # Triton's is the same as `type`, so code written for it says `.dtype.element_ty` and casts to that.
        return self.type

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.base, self.shape, self.strides, self.offsets

    def with_parts(self, parts: Sequence[Any]) -> Self:
        return type(self)(parts[0], parts[1], parts[2], self.block_shape, parts[3])

    def access(self, boundary_check: Any) -> tuple[tensor, tensor | None]:
        given = () if boundary_check is None else checks.sequence(boundary_check)
        return self.locate(self.indices(self.offsets), {checks.axis(axis, len(self.offsets)) for axis in given})


@builtin
def make_block_ptr(
    base: tensor, shape: PerAxis, strides: PerAxis, offsets: PerAxis, block_shape: Extents, order: Extents
) -> block_pointer:
    """A pointer to a box within a strided array, for `load`, `store` and `advance`.

    Args:
        base: A pointer to the array's first element.
        shape: The array's extent along each axis.
        strides: The distance between neighbours along each axis, in elements.
        offsets: The position of the box's first element along each axis of the array.
        block_shape: The shape of a box, as constants.
        order: The axes, from the least stride to the greatest. It is only checked: the strides say the same.

    Example::

        box = tl.make_block_ptr(x_ptr, (n, 256), (256, 1), offsets=(0, 0), block_shape=(16, 64), order=(1, 0))
        tile = tl.load(box, boundary_check=(0,))  # fp32[16, 64]
    """
    base, shape, strides, box = array_fields(base, shape, strides, block_shape, int64)
    if sorted(checks.integer(axis, "each item of `order`") for axis in checks.sequence(order)) != [*range(len(box))]:
        raise CompilationError(f"`order` must be a permutation of the block's {len(box)} axes, not {order}")
    return block_pointer(base, shape, strides, box, scalars(offsets, "offsets", len(box)))


@method
@builtin
def advance(base: block_pointer, offsets: PerAxis) -> block_pointer:
    """A block pointer to another box of the same array. The old one stays where it was.

    Args:
        base: A block pointer from `make_block_ptr`.
        offsets: How many elements to move along each axis.

    Example::

        box = tl.make_block_ptr(x_ptr, (n, 256), (256, 1), offsets=(0, 0), block_shape=(16, 64), order=(1, 0))
        box = tl.advance(box, (0, 64))
    """
    if not isinstance(base, block_pointer):
        raise CompilationError(f"`advance` needs a block pointer, not {describe(base)}")
    steps = scalars(offsets, "offsets", len(base.offsets))
    # An offset that does not move stays the same value, and so no loop has to carry it.
    moved = (
        offset if step.handle.constant == 0 else add(offset, step, sanitize_overflow=False)
        for offset, step in zip(base.offsets, steps, strict=True)
    )
    return attrs.evolve(base, offsets=tuple(moved))


must_use_result(advance, "`advance` gives a new block pointer and leaves the old one where it was.")
setattr(block_pointer, "advance", advance)  # noqa: B010
