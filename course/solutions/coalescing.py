"""A solution to lesson 2: each program sums 32 neighbouring columns, which are four whole sectors of each row."""

import minitri
import minitri.language as tl

ROWS = tl.constexpr(32)
COLUMNS = tl.constexpr(32)


def grid(rows: int, columns: int) -> tuple[int, ...]:
    return (minitri.cdiv(columns, COLUMNS.value),)


@minitri.jit
def column_sums(x_ptr, out_ptr, rows, columns):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)
        inside = (row[:, None] < rows) & (column[None, :] < columns)
        total += tl.load(x_ptr + row[:, None] * columns + column[None, :], mask=inside, other=0.0)
    tl.store(out_ptr + column, tl.sum(total, axis=0), mask=column < columns)
