"""A layer norm, y = (x - mean) / deviation * w + b over each row, and its backward pass.

The gradients of w and b are sums over all the rows. Each program sums those of its own rows in registers, and adds them
to memory once, atomically.
"""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def forward(x_ptr, w_ptr, b_ptr, y_ptr, mean_ptr, scale_ptr, width, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    live = columns < width
    x = tl.load(x_ptr + row * width + columns, mask=live, other=0.0)
    mean = tl.sum(x) / width
    centred = tl.where(live, x - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + eps)
    w = tl.load(w_ptr + columns, mask=live)
    b = tl.load(b_ptr + columns, mask=live)
    tl.store(y_ptr + row * width + columns, centred * scale * w + b, mask=live)
    tl.store(mean_ptr + row, mean)
    tl.store(scale_ptr + row, scale)


@minitri.jit
def backward(dy_ptr, x_ptr, w_ptr, mean_ptr, scale_ptr, dx_ptr, dw_ptr, db_ptr, rows, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    live = columns < width
    w = tl.load(w_ptr + columns, mask=live, other=0.0)
    dw, db = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * width + columns, mask=live, other=0.0)
        dy = tl.load(dy_ptr + row * width + columns, mask=live, other=0.0)
        scale = tl.load(scale_ptr + row)
        unit = (x - tl.load(mean_ptr + row)) * scale
        weighted = dy * w
        dx = (weighted - (tl.sum(weighted) + unit * tl.sum(weighted * unit)) / width) * scale
        tl.store(dx_ptr + row * width + columns, dx, mask=live)
        dw += dy * unit
        db += dy
    tl.atomic_add(dw_ptr + columns, dw, mask=live, sem="relaxed")
    tl.atomic_add(db_ptr + columns, db, mask=live, sem="relaxed")


def main(rows=24, width=1000, eps=1e-5):
    random, block = np.random.default_rng(0), minitri.next_power_of_2(width)
    x, dy = random.standard_normal((2, rows, width), np.float32)
    w, b = random.standard_normal((2, width), np.float32)
    y, dx = np.empty_like(x), np.empty_like(x)
    mean, scale = np.empty(rows, np.float32), np.empty(rows, np.float32)
    dw, db = np.zeros_like(w), np.zeros_like(b)
    forward[(rows,)](x, w, b, y, mean, scale, width, eps, BLOCK=block)
    backward[(min(rows, 4),)](dy, x, w, mean, scale, dx, dw, db, rows, width, BLOCK=block)

    deviation = np.sqrt(x.var(1, keepdims=True) + eps)
    unit, weighted = (x - x.mean(1, keepdims=True)) / deviation, dy * w
    slope = weighted - weighted.mean(1, keepdims=True) - unit * (weighted * unit).mean(1, keepdims=True)
    for ours, expected in ((y, unit * w + b), (dx, slope / deviation), (dw, (dy * unit).sum(0)), (db, dy.sum(0))):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)
    print(f"The layer norm of {rows} rows of {width}, with its three gradients, matches NumPy's.")


if __name__ == "__main__":
    main()
