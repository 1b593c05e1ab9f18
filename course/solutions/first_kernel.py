"""A solution to lesson 1: out = a * x + y."""

import minitri
import minitri.language as tl

BLOCK = tl.constexpr(1024)


def grid(n: int) -> tuple[int, ...]:
    # Round up, so that the last few elements have a program too.
    return (minitri.cdiv(n, BLOCK.value),)


@minitri.jit
def axpy(x_ptr, y_ptr, out_ptr, a, n):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    x = tl.load(x_ptr + at, mask=inside)
    y = tl.load(y_ptr + at, mask=inside)
    tl.store(out_ptr + at, a * x + y, mask=inside)
