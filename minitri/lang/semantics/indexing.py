"""Indexing, as NumPy has it: taking part of a block, replacing part of one, and moving its elements along an axis."""

from __future__ import annotations

import functools
import numbers
import operator
from typing import Any

import attrs

from minitri.errors import CompilationError
from minitri.ir.layout import Shape
from minitri.lang.semantics import checks
from minitri.lang.semantics.arithmetic import where
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import (
    Operand,
    as_scalar,
    as_tensor,
    constant,
    convert,
    expand,
    reinterpret,
    reshaped,
)
from minitri.lang.semantics.debugging import device_assert
from minitri.lang.semantics.dtypes import get_int_dtype, int32, int64
from minitri.lang.semantics.reductions import reduce_or
from minitri.lang.semantics.shapes import concat, gather, positions, resized, sliced
from minitri.lang.semantics.tensor import describe, method, tensor

_NOT_MEMORY = (
    "Indexing does not reach memory: read it with `tl.load(pointer + i)`, and write it with "
    "`tl.store(pointer + i, value)`. Both take a `mask`."
)


@attrs.frozen
class _Selection:
    taken: tuple[range | tensor, ...]  # of each axis: some positions, or one that is known only at run time
    shape: Shape  # of the result, which lacks the axes that a number picks from, and has one for each None

    @property
    def extents(self) -> Shape:
        return tuple(len(each) if isinstance(each, range) else 1 for each in self.taken)


def _select(x: tensor, index: Any) -> _Selection:
    items = list(checks.sequence(index))
    dots = [at for at, item in enumerate(items) if item is Ellipsis]
    checks.require(len(dots) <= 1, "an index can have only one `...`")
    named = sum(item is not None and item is not Ellipsis for item in items)
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (len(x.shape) - named)

    taken = list[range | tensor]()
    shape = list[int]()
    for item in items:
        axis = len(taken)
        if item is None:
            shape.append(1)
        elif axis == len(x.shape):  # Triton lets a `:` too many pass
            if not _is_everything(item):
                raise CompilationError(_too_many_indices(x))
        elif isinstance(item, slice):
            taken.append(run := _run(item, x.shape[axis], axis))
            shape.append(len(run))
        else:
            taken.append(_position(item, x, axis))
    return _Selection(tuple(taken), tuple(shape))


def _too_many_indices(x: tensor) -> str:
    if x.dtype.is_ptr() and not x.shape:
        return f"one pointer has no elements to index. {_NOT_MEMORY}"
    return f"too many indices for a block of shape {list(x.shape)}"


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _run(item: slice, extent: int, axis: int) -> range:
    bounds = (item.start, item.stop, item.step)
    start, stop, step = (None if each is None else checks.integer(each, "each bound of a slice") for each in bounds)
    checks.require(step != 0, "the step of a slice cannot be zero")
    run = range(extent)[start:stop:step]
    checks.require(run, f"the slice takes nothing of axis {axis}, whose extent is {extent}; a block cannot be empty")
    return run if len(run) > 1 else range(run.start, run.start + 1)


def _position(item: Any, x: tensor, axis: int) -> range | tensor:
    extent = x.shape[axis]
    outside = f"is out of range for axis {axis}, whose extent is {extent}"
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        checks.require(-extent <= int(item) < extent, f"the index {item} {outside}")
        return range(int(item) % extent, int(item) % extent + 1)
    if not isinstance(item, tensor) or item.shape or not item.dtype.is_int() or item.dtype.is_bool():
        advice = (
            _NOT_MEMORY if x.dtype.is_ptr() else "To pick many elements at run time, use `tl.gather` or `tl.where`."
        )
        raise CompilationError(
            f"a tensor is indexed by integers, slices, `...` and None, not by {describe(item)}. {advice}"
        )
    given = convert(item, int64)
    position = where(given < 0, given + extent, given)
    device_assert((position >= 0) & (position < extent), f"the index {outside}")
    return position


def _is_at(position: tensor, shape: Shape, axis: int) -> tensor:
    return convert(positions(shape, axis), int64) == position


def subscript(x: tensor, index: Any, _semantic: Any = None) -> tensor:
    """x[index]."""
    selection = _select(x, index)
    pairs = zip(selection.taken, x.shape, strict=True)
    block = sliced(x, [each if isinstance(each, range) else range(extent) for each, extent in pairs])
    for axis, position in enumerate(selection.taken):
        if isinstance(position, tensor):
            block = _picked(block, axis, position)
    return reshaped(block, selection.shape)


def _picked(x: tensor, axis: int, position: tensor) -> tensor:
    """Registers cannot be indexed at run time. So the other elements become zero, and the bits of all are combined."""
    bits = x if x.dtype.is_int() else reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, signed=False))
    alone = where(_is_at(position, x.shape, axis), bits, constant(0, bits.dtype))
    return reinterpret(reduce_or(alone, axis, keep_dims=True), x.dtype)


setattr(tensor, "__getitem__", subscript)  # noqa: B010


def updated(x: tensor, index: Any, value: Any) -> tensor:
    """What `x[index] = value` makes of x."""
    selection = _select(x, index)
    if x.dtype.is_ptr():
        _check_is_address(value, x)
    new = convert(value, x.dtype)
    if new.shape:
        while len(new.shape) > len(selection.shape) and new.shape[0] == 1:
            new = reshaped(new, new.shape[1:])
        new = reshaped(expand(new, selection.shape), selection.extents)
    conditions = []
    for axis, taken in enumerate(selection.taken):
        if isinstance(taken, tensor):
            conditions.append(_is_at(taken, x.shape, axis))
            continue
        if new.shape and len(taken) > 1:
            new = _spread(new, axis, taken, x.shape[axis])
        if len(taken) < x.shape[axis]:
            conditions.append(_is_among(taken, x.shape, axis))
    new = expand(new, x.shape)
    return where(functools.reduce(operator.and_, conditions), new, x) if conditions else new


def _check_is_address(value: Any, pointers: tensor) -> None:
    """Whoever assigns data to pointers means to store it. Cast to an address, it would silently store nothing."""
    if not (isinstance(value, tensor) and value.dtype.is_ptr()) or value.dtype == pointers.dtype.element_ty:
        raise CompilationError(
            f"this would replace pointers with {describe(value)}, and write no memory. To write where they point, use "
            "`tl.store(pointers[index], value)`. To change an address, assign a pointer, or `value.to(pointers.dtype)`."
        )


def _is_among(taken: range, shape: Shape, axis: int) -> tensor:
    at = positions(shape, axis)
    first, last = sorted((taken[0], taken[-1]))
    between = (at >= first) & (at < last + 1)
    return between if abs(taken.step) == 1 else between & ((at - first) % abs(taken.step) == 0)


def _spread(x: tensor, axis: int, taken: range, extent: int) -> tensor:
    """A longer block, with the elements of x at the positions `taken`, and anything elsewhere."""
    if taken.step == 1:
        return _with_margins(x, axis, taken.start, extent - taken.stop, constant(0, x.dtype))
    shape = resized(x.shape, axis, extent)
    return gather(x, expand((positions(shape, axis) - taken.start) // taken.step, shape), axis)


def _with_margins(x: tensor, axis: int, before: int, after: int, fill: tensor) -> tensor:
    low, high = ([expand(fill, resized(x.shape, axis, count))] if count else [] for count in (before, after))
    return concat([*low, x, *high], axis)


def padded(x: tensor, shape: Shape, fill: tensor) -> tensor:
    """A larger block that has x in its first corner."""
    for axis, extent in enumerate(shape):
        x = _with_margins(x, axis, 0, extent - x.shape[axis], fill)
    return x


def _along(x: tensor, axis: int, start: int, stop: int) -> tensor:
    return sliced(x, [range(start, stop) if each == axis else range(extent) for each, extent in enumerate(x.shape)])


def _amount(shift: tensor) -> tensor:
    amount = as_scalar(shift, "the amount of a shift")
    checks.require(amount.dtype.is_int(), f"the amount of a shift must be an integer, not {amount.dtype}")
    return convert(amount, int64)


@method
@builtin
def shift(input: Operand, shift: Operand, axis: int = -1, fill: Operand = 0) -> tensor:
    """Element i of the result is element i - shift of the input along an axis, or `fill` where there is none.

    Args:
        input: A block or a scalar.
        shift: How many places each element moves up. It may be negative, or a run-time scalar.
        axis: The axis along which they move.
        fill: The scalar that comes in at the end.

    Example::

        steps = x - tl.shift(x, 1)  # fp32[16, 64]
    """
    x = as_tensor(input)
    axis = checks.axis(axis, len(x.shape))
    extent = x.shape[axis]
    filler = as_scalar(convert(fill, x.dtype), "`fill`")
    if isinstance(shift, tensor):
        sources = expand(convert(positions(x.shape, axis), int64) - _amount(shift), x.shape)
        return where((sources >= 0) & (sources < extent), gather(x, sources, axis), filler)
    amount = checks.integer(shift, "the amount of a shift")
    if abs(amount) >= extent:
        return expand(filler, x.shape)
    before = max(amount, 0)
    after = max(-amount, 0)
    return _with_margins(_along(x, axis, after, extent - before), axis, before, after, filler)


@method
@builtin
def roll(input: Operand, shift: Operand, axis: int = -1) -> tensor:
    """Move the elements along an axis. Those that leave at one end come in at the other.

    Args:
        input: A block or a scalar.
        shift: How many places each element moves up. It may be negative, or a run-time scalar.
        axis: The axis along which they move.

    Example::

        swapped_halves = tl.roll(x, 32)  # fp32[16, 64]
    """
    x = as_tensor(input)
    axis = checks.axis(axis, len(x.shape))
    extent = x.shape[axis]
    if isinstance(shift, tensor):
        back = extent - convert(_amount(shift) % extent, int32)
        return gather(x, expand((positions(x.shape, axis) + back) % extent, x.shape), axis)
    cut = -checks.integer(shift, "the amount of a shift") % extent
    return concat([_along(x, axis, cut, extent), _along(x, axis, 0, cut)], axis) if cut else x
