"""Exercise 2: sum the columns of a matrix, and waste no sectors.

The matrix is float32 and is stored row after row. This kernel is right, but each program walks down one column, and so
uses 4 bytes of each 32-byte sector that it reads.

Give each program several neighbouring columns, and load a tile of them at a time. As in NumPy,
`row[:, None] * columns + column[None, :]` makes a two-dimensional block of offsets from two vectors, and
`tl.sum(tile, axis=0)` sums down its columns. Either size may be any number, so mask both axes.

Then run `python grade.py 2`.
"""

import minitri
import minitri.language as tl

ROWS = tl.constexpr(128)


def grid(rows: int, columns: int) -> tuple[int, ...]:
    return (columns,)


@minitri.jit
def column_sums(x_ptr, out_ptr, rows, columns):
    column = tl.program_id(0)
    total = tl.zeros((ROWS,), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)
        total += tl.load(x_ptr + row * columns + column, mask=row < rows, other=0.0)
    tl.store(out_ptr + column, tl.sum(total, axis=0))
