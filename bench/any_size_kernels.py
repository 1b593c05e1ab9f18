"""Kernels whose natural blocks are not powers of two.

Each takes its true width and that of its blocks. Where the two differ, it masks the excess, as one must for Triton.
"""

import minitri
import minitri.language as tl


@minitri.jit
def load_up_to(pointers, columns, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    return tl.load(pointers) if BLOCK == WIDTH else tl.load(pointers, mask=columns < WIDTH, other=0.0)


@minitri.jit
def store_up_to(pointers, values, columns, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    if BLOCK == WIDTH:
        tl.store(pointers, values)
    else:
        tl.store(pointers, values, mask=columns < WIDTH)


@minitri.jit
def weigh(scores, values, acc, total, top, scale):
    """One step of an online softmax."""
    new_top = tl.maximum(top, tl.max(scores, 1) * scale)
    p = tl.exp2(scores * scale - new_top[:, None])
    decay = tl.exp2(top - new_top)
    return tl.dot(p.to(values.dtype), values, acc * decay[:, None]), total * decay + tl.sum(p, 1), new_top


@minitri.jit
def attention_of_any_head(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale, D: tl.constexpr, BD: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head, d = tl.program_id(1).to(tl.int64) * length, tl.arange(0, BD)[None, :]
    rows = (head + tl.program_id(0) * BM + tl.arange(0, BM)[:, None]) * D + d
    q = load_up_to(q_ptr + rows, d, D, BD)
    k_ptr += head * D
    v_ptr += head * D
    acc, total, top = tl.zeros([BM, BD], tl.float32), tl.zeros([BM], tl.float32), tl.full([BM], -1e30, tl.float32)
    for first in range(0, length, BN):
        at = (first + tl.arange(0, BN))[:, None] * D + d
        scores = tl.dot(q, load_up_to(k_ptr + at, d, D, BD).T)
        acc, total, top = weigh(scores, load_up_to(v_ptr + at, d, D, BD), acc, total, top, scale * 1.4426950408889634)
    store_up_to(out_ptr + rows, acc / total[:, None], d, D, BD)


@minitri.jit
def latent_decode(q_ptr, cache_ptr, out_ptr, length, scale, SLICES: tl.constexpr, BH: tl.constexpr, BN: tl.constexpr):
    """Multi-head latent attention. A token has 576 columns as a key, and the first 512 of them are its value."""
    heads = (tl.program_id(0) * BH + tl.arange(0, BH))[:, None]
    cache_ptr += tl.program_id(0).to(tl.int64) * length * 576
    latent, rotary = tl.arange(0, 512)[None, :], tl.arange(512, 576)[None, :]
    if SLICES:
        q = tl.load(q_ptr + heads * 576 + tl.arange(0, 576)[None, :])
    else:
        q, q_rotary = tl.load(q_ptr + heads * 576 + latent), tl.load(q_ptr + heads * 576 + rotary)
    acc, total, top = tl.zeros([BH, 512], tl.float32), tl.zeros([BH], tl.float32), tl.full([BH], -1e30, tl.float32)
    for first in range(0, length, BN):
        tokens = cache_ptr + (first + tl.arange(0, BN))[:, None] * 576
        if SLICES:
            keys = tl.load(tokens + tl.arange(0, 576)[None, :])
            scores, values = tl.dot(q, keys.T), keys[:, :512]
        else:
            values = tl.load(tokens + latent)
            scores = tl.dot(q_rotary, tl.load(tokens + rotary).T, tl.dot(q, values.T))
        acc, total, top = weigh(scores, values, acc, total, top, scale * 1.4426950408889634)
    tl.store(out_ptr + heads * 512 + latent, acc / total[:, None])


@minitri.jit
def layer_norm_of_any_width(x_ptr, w_ptr, b_ptr, out_ptr, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * WIDTH + columns
    x = load_up_to(x_ptr + at, columns, WIDTH, BLOCK).to(tl.float32)
    centred = x - tl.sum(x) / WIDTH
    if BLOCK != WIDTH:
        centred = tl.where(columns < WIDTH, centred, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / WIDTH + eps)
    w, b = load_up_to(w_ptr + columns, columns, WIDTH, BLOCK), load_up_to(b_ptr + columns, columns, WIDTH, BLOCK)
    store_up_to(out_ptr + at, centred * scale * w + b, columns, WIDTH, BLOCK)


@minitri.jit
def matmul_of_any_tile(
    a_ptr, b_ptr, c_ptr, N, K, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Each program has WIDTH columns."""
    rows, columns, k = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)[None, :], tl.arange(0, BK)
    first = tl.program_id(1) * WIDTH
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        a = tl.load(a_ptr + rows[:, None] * K + done + k[None, :])
        acc = tl.dot(a, load_up_to(b_ptr + (done + k[:, None]) * N + first + columns, columns, WIDTH, BN), acc)
    store_up_to(c_ptr + rows[:, None] * N + first + columns, acc, columns, WIDTH, BN)
