"""Kernels that copy and fill arrays of any rank and strides.

Each program takes one tile of the last two axes, at one place along the others. Strides are in elements.
"""

from typing import Any

import minitri.language as tl
from minitri.runtime.jit import jit


@jit
def tile(program: Any, shape: Any, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> Any:
    """The index along each axis of a program's elements, and which of them lie within the shape.

    There are fewer than 2**31 programs, so the divisions are of 32 bits. Only their results are widened.
    """
    across = ((shape[-1] - 1) // COLUMNS + 1).to(tl.int32)
    down = ((shape[-2] - 1) // ROWS + 1).to(tl.int32)
    columns = (program % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    rows = (program // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    indices: Any = (rows, columns)
    rest = program // across // down
    for axis in tl.static_range(len(shape) - 3, -1, -1):
        indices = ((rest % shape[axis]).to(tl.int64),) + indices
        rest = rest // shape[axis]
    return indices, (rows < shape[-2]) & (columns < shape[-1])


@jit
def offsets(indices: Any, strides: Any) -> Any:
    total = indices[0] * strides[0]
    for axis in tl.static_range(1, len(strides)):
        total = total + indices[axis] * strides[axis]
    return total


@jit
def array_copy(
    out_ptr: Any, x_ptr: Any, shape: Any, out_strides: Any, x_strides: Any, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    indices, live = tile(tl.program_id(0), shape, ROWS, COLUMNS)
    x = tl.load(x_ptr + offsets(indices, x_strides), mask=live)
    tl.store(out_ptr + offsets(indices, out_strides), x, mask=live)  # which casts


@jit
def array_fill(
    out_ptr: Any,
    bits: tl.uint64,
    shape: Any,
    out_strides: Any,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    indices, live = tile(tl.program_id(0), shape, ROWS, COLUMNS)
    tl.store(out_ptr + offsets(indices, out_strides), bits, mask=live)
