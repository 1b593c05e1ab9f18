"""Making blocks, and rearranging their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.ir.layout import Shape, is_legal
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import (
    as_scalar,
    as_tensor,
    common_shape,
    constant,
    convert,
    expand,
    operand,
    reshaped,
)
from minitri.lang.semantics.digits import continuous, with_formula
from minitri.lang.semantics.dtypes import int32
from minitri.lang.semantics.tensor import emit, method, tensor


def _spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The items of `f(x, (a, b))` and of `f(x, a, b)` alike."""
    return checks.sequence(arguments[0]) if len(arguments) == 1 else arguments


def part(x: tensor, bit: int, index: int, shape: Shape) -> tensor:
    """The half of a block in which one bit (given as a mask) of the elements' flat index is `index`."""
    return emit("part", x.dtype, shape, x, bits=bit, index=index)


def assemble(low: tensor, high: tensor, bit: int, shape: Shape) -> tensor:
    """The inverse of `part`."""
    return emit("assemble", low.dtype, shape, low, high, bits=bit)


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


def positions(shape: Shape, axis: int) -> tensor:
    """0, 1, ... along one axis of a shape, and with an extent of 1 along the others."""
    return reshaped(arange(0, shape[axis]), resized((1,) * len(shape), axis, shape[axis]))


def sliced(x: tensor, taken: Sequence[range]) -> tensor:
    """The elements at some positions of each axis."""
    if list(taken) == list(map(range, x.shape)):
        return x
    starts = tuple(run.start for run in taken)
    return emit("slice", x.dtype, tuple(map(len, taken)), x, starts=starts, strides=tuple(run.step for run in taken))


def concat(blocks: Sequence[tensor], axis: int) -> tensor:
    if len(blocks) == 1:
        return blocks[0]
    shape = checks.shape(resized(blocks[0].shape, axis, sum(block.shape[axis] for block in blocks)))
    return emit("concat", blocks[0].dtype, shape, *blocks, axis=axis)


def alternate(low: tensor, high: tensor, axis: int) -> tensor:
    """An element of each in turn, along an axis."""
    shape = checks.shape(resized(low.shape, axis, 2 * low.shape[axis]))
    if is_legal(shape):
        return assemble(low, high, math.prod(shape[axis + 1 :]), shape)
    apart = (*low.shape[: axis + 1], 1, *low.shape[axis + 1 :])
    return reshaped(concat([reshaped(low, apart), reshaped(high, apart)], axis + 1), shape)


@builtin
def arange(start: Any, end: Any) -> tensor:
    """start, start + 1, ... up to but not including `end`, as int32."""
    start = checks.integer(start, "the start of `arange`")
    end = checks.integer(end, "the end of `arange`")
    checks.require(end > start, f"the end of `arange` must be greater than its start, not {start} to {end}")
    checks.require(start >= -(2**31) and end <= 2**31, "the bounds of `arange` must fit in int32")
    return emit("arange", int32, checks.shape(end - start), start=start)


@builtin
def full(shape: Any, value: Any, dtype: Any) -> tensor:
    """A block whose elements are all `value`, which is a number or a scalar."""
    shape = checks.shape(shape)
    dtype = checks.scalar_type(dtype)
    value = operand(value)
    if isinstance(value, tensor):
        return with_formula(convert(as_scalar(value, "the value of `full`"), dtype, shape), None)
    checks.require(dtype.is_floating() or math.isfinite(value), f"{value} is not a value of {dtype}")
    return constant(bool(value) if dtype.is_bool() else value, dtype, shape)


@builtin
def zeros(shape: Any, dtype: Any) -> tensor:
    """A block of zeros."""
    return constant(0, checks.scalar_type(dtype), checks.shape(shape))


@builtin
def zeros_like(input: Any) -> tensor:
    """Zeros of the same shape and type."""
    x = as_tensor(input)
    return constant(0, x.dtype, x.shape)


@builtin
def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    """Both values at their common shape."""
    shape = common_shape(input, other)
    return expand(as_tensor(input), shape), expand(as_tensor(other), shape)


@method
@continuous
@builtin
def broadcast_to(input: Any, *shape: Any) -> tensor:
    """Repeat along the axes of extent 1."""
    return expand(as_tensor(input), checks.shape(_spread(shape)))


@method
@continuous
@builtin
def reshape(input: Any, *shape: Any, can_reorder: Any = False) -> tensor:
    """The same elements in the same order. The order is kept even with `can_reorder`, since that costs nothing."""
    x = as_tensor(input)
    wanted = checks.shape(_spread(shape))
    if math.prod(wanted) != x.numel:
        raise CompilationError(f"cannot reshape {list(x.shape)} to {list(wanted)}: the number of elements differs")
    return reshaped(x, wanted)


@method
@builtin
def view(input: Any, *shape: Any, _semantic: Any = None) -> tensor:
    """An older name of `reshape`."""
    # Inductor looks for `_semantic` in this signature to learn what its own builtins will be passed.
    return reshape(input, *shape)


@method
@builtin
def ravel(x: Any, can_reorder: Any = False) -> tensor:
    """All the elements along one axis."""
    block = as_tensor(x)
    return reshaped(block, (block.numel,))


@method
@builtin
def item(input: Any) -> tensor:
    """The one element of a block, as a scalar."""
    return as_scalar(input, "the operand of `item`")


@method
@continuous
@builtin
def expand_dims(input: Any, axis: Any) -> tensor:
    """Add an axis of extent 1, or several. The positions count in the result."""
    x = as_tensor(input)
    given = checks.sequence(axis)
    rank = len(x.shape) + len(given)
    added = {checks.axis(each, rank) for each in given}
    extents = iter(x.shape)
    checks.require(len(added) == len(given), f"`expand_dims` was given an axis twice: {given}")
    return reshaped(x, tuple(1 if position in added else next(extents) for position in range(rank)))


@method
@continuous
@builtin
def unsqueeze(x: Any, dim: Any) -> tensor:
    """Add an axis of extent 1."""
    return expand_dims(x, checks.integer(dim, "`dim`"))


@method
@continuous
@builtin
def squeeze(x: Any, dim: Any) -> tensor:
    """Drop an axis of extent 1."""
    block = as_tensor(x)
    axis = checks.axis(dim, len(block.shape))
    checks.require(block.shape[axis] == 1, f"axis {axis} of the shape {list(block.shape)} does not have the extent 1")
    return reshaped(block, block.shape[:axis] + block.shape[axis + 1 :])


@method
@builtin
def permute(input: Any, *dims: Any) -> tensor:
    """Axis i of the result is axis dims[i] of the input."""
    x = as_tensor(input)
    order = tuple(checks.axis(each, len(x.shape)) for each in _spread(dims))
    unmoved = tuple(range(len(x.shape)))
    if tuple(sorted(order)) != unmoved:
        raise CompilationError(f"{list(order)} is not a permutation of the axes of a tensor of shape {list(x.shape)}")
    return x if order == unmoved else emit("permute", x.dtype, tuple(x.shape[axis] for axis in order), x, order=order)


@method
@builtin
def trans(input: Any, *dims: Any) -> tensor:
    """`permute`, by default of the last two axes."""
    if _spread(dims):
        return permute(input, *dims)
    rank = len(as_tensor(input).shape)
    checks.require(rank >= 2, f"a tensor of rank {rank} cannot be transposed")
    return permute(input, *range(rank - 2), rank - 1, rank - 2)


setattr(tensor, "T", property(trans))  # noqa: B010


def _alike(name: str, a: Any, b: Any) -> tuple[tensor, tensor]:
    first = as_tensor(a)
    second = as_tensor(b)
    checks.require(first.dtype == second.dtype, f"`{name}` needs one type, not {first.dtype} and {second.dtype}")
    return first, second


@builtin
def join(a: Any, b: Any) -> tensor:
    """Stack two values along a new last axis."""
    low, high = broadcast(*_alike("join", a, b))
    shape = checks.shape((*low.shape, 2))
    if not is_legal(shape):
        return concat([expand_dims(low, -1), expand_dims(high, -1)], len(low.shape))
    return assemble(reshaped(low, low.shape or (1,)), reshaped(high, low.shape or (1,)), 1, shape)


@method
@builtin
def split(a: Any) -> tuple[tensor, tensor]:
    """The inverse of `join`: the two halves of a last axis of extent 2."""
    x = as_tensor(a)
    checks.require(x.shape[-1:] == (2,), f"`split` needs a last axis of extent 2, not the shape {list(x.shape)}")
    if not is_legal(x.shape):
        return x[..., 0], x[..., 1]
    low, high = (reshaped(part(x, 1, index, x.shape[:-1] or (1,)), x.shape[:-1]) for index in (0, 1))
    return low, high


@builtin
def interleave(a: Any, b: Any) -> tensor:
    """a[0], b[0], a[1], b[1], ... along the last axis."""
    pairs = join(a, b)
    return reshaped(pairs, (*pairs.shape[:-2], math.prod(pairs.shape[-2:])))


@builtin
def cat(input: Any, other: Any, can_reorder: Any = False, dim: Any = 0) -> tensor:
    """One block followed by another, whose shape may differ along `dim`. The order is always kept."""
    low, high = _alike("cat", input, other)
    axis = checks.axis(dim, len(low.shape))
    if len(high.shape) != len(low.shape) or resized(low.shape, axis, 1) != resized(high.shape, axis, 1):
        raise CompilationError(
            f"the shapes {list(low.shape)} and {list(high.shape)} of `cat` may differ only along axis {axis}"
        )
    if low.shape != high.shape or not is_legal(low.shape):
        return concat([low, high], axis)
    shape = checks.shape(resized(low.shape, axis, 2 * low.shape[axis]))
    return assemble(low, high, math.prod(low.shape[axis:]), shape)


@method
@builtin
def flip(x: Any, dim: Any = None) -> tensor:
    """Reverse along an axis, by default the last."""
    block = as_tensor(x)
    axis = checks.axis(-1 if dim is None else dim, len(block.shape))
    if not is_legal(block.shape):
        return block[(slice(None),) * axis + (slice(None, None, -1),)]
    half = (block.numel // 2,)
    # Reversing complements each bit of the index along the axis: swap the halves that each bit tells apart.
    for level in range(block.shape[axis].bit_length() - 1):
        bit = math.prod(block.shape[axis + 1 :]) << level
        block = assemble(part(block, bit, 1, half), part(block, bit, 0, half), bit, block.shape)
    return block


@method
@builtin
def gather(src: Any, index: Any, axis: Any) -> tensor:
    """The elements of `src` at `index` along one axis, as `numpy.take_along_axis`."""
    source = as_tensor(src)
    indices = as_tensor(index)
    axis = checks.axis(axis, len(source.shape))
    checks.require(indices.dtype.is_int(), f"the index of `gather` must be an integer, not {indices.dtype}")
    others = [(each.shape[:axis], each.shape[axis + 1 :], len(each.shape)) for each in (source, indices)]
    if others[0] != others[1]:
        raise CompilationError(
            f"the shapes {list(source.shape)} and {list(indices.shape)} of `gather` may differ only along axis {axis}"
        )
    return emit("gather", source.dtype, indices.shape, source, convert(indices, int32), axis=axis)
