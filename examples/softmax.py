"""A softmax over each row. One program holds a whole row, so the row is read once and written once."""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def softmax(x_ptr, out_ptr, stride, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * stride + columns
    x = tl.load(x_ptr + at, mask=columns < width, other=float("-inf")).to(tl.float32)
    top = tl.max(x, axis=0)
    e = tl.exp(x - top)
    total = tl.sum(e, axis=0)
    tl.store(out_ptr + at, e / total, mask=columns < width)


def main(rows=8, width=1001):
    x = np.random.default_rng(0).standard_normal((rows, width)).astype(np.float16)
    out = np.empty_like(x)
    softmax[(rows,)](x, out, width, width, BLOCK=minitri.next_power_of_2(width))
    e = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, e / e.sum(1, keepdims=True), rtol=2e-3, atol=1e-7)
    print(f"The softmax of {rows} rows of {width} matches NumPy's.")


if __name__ == "__main__":
    main()
