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
def to_ragged_indices(batch_offset: Any, batch_size: Any, row: Any) -> Any:
    """The offsets along the two axes in front, and along the ragged one, of a row of a sequence."""
    return _ROWS, batch_offset + batch_size, _ROWS - batch_size + row


@library
def _offsets(descriptor: Any, batch_offset: Any, batch_size: Any, coords: Any, axis: Any) -> Any:
    static_assert(len(descriptor.shape) == len(coords) + 2, "the descriptor must be from `create_ragged_descriptor`")
    back, forth, row = to_ragged_indices(batch_offset, batch_size, coords[axis])
    return back, forth, *[row if at == axis % len(coords) else each for at, each in enumerate(coords)]


@library
def load_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, ragged_dim: Any = 0) -> Any:
    """The box at `coords` in the sequence of `batch_size` rows from `batch_offset`. Beyond its end are zeros."""
    return TMA.load(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim)).reshape(TMA.block_shape[2:])


@library
def store_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: Any = 0) -> None:
    """Write the part of a box that lies within the sequence."""
    TMA.store(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim), data[None, None])


@library
def atomic_add_ragged(
    TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: Any = 0
) -> None:
    """Add to the part of a box that lies within the sequence."""
    TMA.atomic_add(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim), data[None, None])
