"""Adds two vectors. Each program takes one block of them, and a mask keeps the last within bounds."""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    x = tl.load(x_ptr + at, mask=live)
    y = tl.load(y_ptr + at, mask=live)
    tl.store(out_ptr + at, x + y, mask=live)


def main(n=10_000):
    x, y = np.random.default_rng(0).standard_normal((2, n), np.float32)
    out = np.empty_like(x)
    add[(minitri.cdiv(n, 1024),)](x, y, out, n, BLOCK=1024)
    np.testing.assert_array_equal(out, x + y)
    print(f"The sum of two vectors of {n} matches NumPy's.")


if __name__ == "__main__":
    main()
