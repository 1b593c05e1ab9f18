"""Exercise 1: make `axpy` compute out = a * x + y, for arrays of any length `n`.

For now it has one program, which copies the first 1024 elements of `x` whether or not there are so many.

1. Have `grid` ask for enough programs. `minitri.cdiv(n, BLOCK.value)` divides and rounds up.
2. Have each program take its own block.
3. Mask the loads and the store.

Then run `python grade.py 1`.
"""

import minitri
import minitri.language as tl

BLOCK = tl.constexpr(1024)  # a kernel may read a global only if it is a constant like this


def grid(n: int) -> tuple[int, ...]:
    """How many programs the grader is to launch."""
    return (1,)


@minitri.jit
def axpy(x_ptr, y_ptr, out_ptr, a, n):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x)
