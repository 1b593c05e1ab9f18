"""Descriptors of an array that is many sequences end to end, where each access is checked against one sequence.

A descriptor checks against a fixed extent. So the ragged axis claims to have `_ROWS` rows, and an access is placed such
that its sequence ends at the last of them. Two axes in front then move the address back to where the sequence is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minitri.lang.python.source import library
from minitri.lang.semantics.debugging import static_assert
from minitri.runtime.tensor_descriptor import TensorDescriptor

_ROWS = 1 << 30
_UNCHECKED = 0x7FFF0000  # the extent of the two axes in front


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """A descriptor for `load_ragged` and its kin, of an array of rank 2 or 3."""
    plain = TensorDescriptor.from_tensor(T, block_shape)
    shape = list(plain.shape)
    rank = len(plain.shape)
    if rank > 3 or not -rank <= ragged_dim < rank or ragged_dim % rank == rank - 1:
        raise ValueError(
            f"axis {ragged_dim} of {rank} cannot be ragged: the rank is 2 or 3, and the last axis is fixed"
        )
    if shape[ragged_dim] > _ROWS:
        raise ValueError(f"a ragged axis has at most {_ROWS} rows, not {shape[ragged_dim]}")
    shape[ragged_dim] = _ROWS
    pitch = plain.strides[ragged_dim]
    # A stride cannot be negative, but `_ROWS` times the first is -_ROWS * pitch once the address wraps.
    strides = [2**64 // _ROWS - pitch, pitch, *plain.strides]
    return TensorDescriptor(T, [_UNCHECKED, _UNCHECKED, *shape], strides, [1, 1, *block_shape])


@library
def _sequence(slice_off: Any, slice_size: Any, batch_offset: Any, batch_size: Any) -> Any:
    """A sequence's first row and its length, which were `batch_offset` and `batch_size` in Triton 3.6."""
    static_assert((slice_off is None) != (batch_offset is None), "give one of `slice_off` and `batch_offset`")
    static_assert((slice_size is None) != (batch_size is None), "give one of `slice_size` and `batch_size`")
    return batch_offset if slice_off is None else slice_off, batch_size if slice_size is None else slice_size


@library
def to_ragged_indices(
    slice_off: Any = None, slice_size: Any = None, row: Any = None, *, batch_offset: Any = None, batch_size: Any = None
) -> Any:
    """The offsets along the two axes in front, and along the ragged one, of a row of a sequence."""
    static_assert(row is not None, "`row` must be given")
    first, size = _sequence(slice_off, slice_size, batch_offset, batch_size)
    return _ROWS, first + size, _ROWS - size + row


@library
def _offsets(descriptor: Any, sequence: Any, coords: Any, axis: Any) -> Any:
    static_assert(coords is not None, "`coords` must be given")
    static_assert(len(descriptor.shape) == len(coords) + 2, "the descriptor must be from `create_ragged_descriptor`")
    back, forth, row = to_ragged_indices(sequence[0], sequence[1], coords[axis])
    return back, forth, *[row if at == axis % len(coords) else each for at, each in enumerate(coords)]


@library
def load_ragged(
    TMA: Any, slice_off: Any = None, slice_size: Any = None, coords: Any = None, ragged_dim: Any = 0,
    *, batch_offset: Any = None, batch_size: Any = None,
) -> Any:  # fmt: skip
    """The box at `coords` in the sequence of `slice_size` rows from `slice_off`. Beyond its end are zeros."""
    sequence = _sequence(slice_off, slice_size, batch_offset, batch_size)
    return TMA.load(_offsets(TMA, sequence, coords, ragged_dim)).reshape(TMA.block_shape[2:])


@library
def store_ragged(
    TMA: Any, slice_off: Any = None, slice_size: Any = None, coords: Any = None, data: Any = None, ragged_dim: Any = 0,
    *, batch_offset: Any = None, batch_size: Any = None,
) -> None:  # fmt: skip
    """Write the part of a box that lies within the sequence."""
    static_assert(data is not None, "`data` must be given")
    sequence = _sequence(slice_off, slice_size, batch_offset, batch_size)
    TMA.store(_offsets(TMA, sequence, coords, ragged_dim), data[None, None])


@library
def atomic_add_ragged(
    TMA: Any, slice_off: Any = None, slice_size: Any = None, coords: Any = None, data: Any = None, ragged_dim: Any = 0,
    *, batch_offset: Any = None, batch_size: Any = None,
) -> None:  # fmt: skip
    """Add to the part of a box that lies within the sequence."""
    static_assert(data is not None, "`data` must be given")
    sequence = _sequence(slice_off, slice_size, batch_offset, batch_size)
    TMA.atomic_add(_offsets(TMA, sequence, coords, ragged_dim), data[None, None])
