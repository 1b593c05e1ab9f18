"""The kernels that the lessons show, and that your passes are tried on."""

import minitri
import minitri.language as tl


@minitri.jit
def copy_every(x_ptr, out_ptr, STEP: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK) * STEP
    tl.store(out_ptr + at, tl.load(x_ptr + at))


@minitri.jit
def scale_rows(x_ptr, weights_ptr, out_ptr, rows, gain, WIDTH: tl.constexpr):
    """Multiply each row by the same factors, which the loop works out again and again."""
    columns = tl.arange(0, WIDTH)
    weights = tl.load(weights_ptr + columns)
    for row in range(rows):
        factors = tl.sigmoid(weights * gain) * weights + 1.0
        at = row * WIDTH + columns
        tl.store(out_ptr + at, tl.load(x_ptr + at) * factors)


@minitri.jit
def settle(x_ptr, out_ptr, steps, gain, WIDTH: tl.constexpr):
    """Each iteration loads what the one before it stored."""
    columns = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + columns)
    for _ in range(steps):
        target = tl.sigmoid(x * gain)
        tl.store(out_ptr + columns, (tl.load(out_ptr + columns) + target) * 0.5)


@minitri.jit
def horner(x_ptr, out_ptr, degree, gain, WIDTH: tl.constexpr):
    """Each iteration needs the last one's `total`."""
    columns = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + columns)
    total = tl.zeros((WIDTH,), tl.float32)
    for _ in range(degree):
        total = total * tl.sigmoid(x * gain) + 1.0
    tl.store(out_ptr + columns, total)


@minitri.jit
def softmax(x_ptr, out_ptr, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    e = tl.exp(x - tl.max(x, axis=0))
    tl.store(out_ptr + at, e / tl.sum(e, axis=0))


@minitri.jit
def transpose(x_ptr, out_ptr, tiles, SIDE: tl.constexpr):
    """Transpose each of a stack of square tiles."""
    side = tl.arange(0, SIDE)
    for tile in range(tiles):
        at = tile * SIDE * SIDE + side[:, None] * SIDE + side[None, :]
        x = tl.load(x_ptr + at)
        tl.store(out_ptr + at, x.T)


@minitri.jit
def matmul(a_ptr, b_ptr, out_ptr, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """One tile of a product: A is BM x K, and B is K x BN. K is a multiple of BK."""
    m = tl.arange(0, BM)[:, None]
    n = tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a = tl.load(a_ptr + m * K + k[None, :])
        b = tl.load(b_ptr + k[:, None] * BN + n)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + m * BN + n, total.to(tl.float16))


@minitri.jit
def powers(a_ptr, out_ptr, count, SIDE: tl.constexpr):
    """Fill a stack of tiles, each with the one before it times A. An iteration loads what the last one stored."""
    side = tl.arange(0, SIDE)
    at = side[:, None] * SIDE + side[None, :]
    a = tl.load(a_ptr + at)
    for tile in range(count - 1):
        last = tl.load(out_ptr + tile * SIDE * SIDE + at)
        tl.store(out_ptr + (tile + 1) * SIDE * SIDE + at, tl.dot(last, a).to(tl.float16))


@minitri.jit
def sum_of_products(a_ptr, b_ptr, out_ptr, others, SIDE: tl.constexpr):
    """A times each of a stack of tiles, summed. The first tile is loaded before the loop, and used after it."""
    side = tl.arange(0, SIDE)
    at = side[:, None] * SIDE + side[None, :]
    a = tl.load(a_ptr + at)
    first = tl.load(b_ptr + at)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for tile in range(1, others + 1):
        total = tl.dot(a, tl.load(b_ptr + tile * SIDE * SIDE + at), total)
    tl.store(out_ptr + at, tl.dot(a, first, total))


@minitri.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    """softmax(Q K^T / D) V. `q` is loaded before the loop, and every iteration uses it."""
    rows = tl.arange(0, BM)[:, None]
    d = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + rows * D + d)
    weight = tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        keys = start + tl.arange(0, BN)[:, None]
        k = tl.load(k_ptr + keys * D + d)
        p = tl.exp(tl.dot(q, k.T) / D)
        weight += tl.sum(p, axis=1)
        v = tl.load(v_ptr + keys * D + d)
        total = tl.dot(p.to(tl.float16), v, total)
    tl.store(out_ptr + rows * D + d, (total / weight[:, None]).to(tl.float16))
