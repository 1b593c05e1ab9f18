# mypy: ignore-errors
"""The self-test's kernels, written as a user would write them."""

import minitri.language as tl
from minitri.runtime.jit import jit


@jit
def matmul(a, b, c, M, N, K, b_row, b_column, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty.is_int() else tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * b_row + n * b_column, (k[:, None] < K) & (n < N), 0.0)
        total = tl.dot(left, right, total, input_precision="tf32", out_dtype=total.dtype)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


@jit
def matmul_of_descriptors(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row = tl.program_id(0) * BM
    column = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    c.store([row, column], total.to(c.dtype))


@jit
def scaled_matmul(
    a, a_scales, b, b_scales, c, N, K: tl.constexpr, FORMAT: tl.constexpr, GROUP: tl.constexpr, BM: tl.constexpr,
    BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Both operands and their scales are contiguous along K. Each scale serves GROUP elements.

    K is a constant, so that the rows of scales are known to be aligned, and the producer can copy them.
    """
    PACKED: tl.constexpr = 2 if FORMAT == "e2m1" else 1
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(K // BK):
        k = step * (BK // PACKED) + tl.arange(0, BK // PACKED)
        groups = step * (BK // GROUP) + tl.arange(0, BK // GROUP)[None, :]
        left = tl.load(a + m * (K // PACKED) + k[None, :])
        right = tl.load(b + n[None, :] * (K // PACKED) + k[:, None])
        left_scales = tl.load(a_scales + m * (K // GROUP) + groups)
        right_scales = tl.load(b_scales + n[:, None] * (K // GROUP) + groups)
        total = tl.dot_scaled(left, left_scales, FORMAT, right, right_scales, FORMAT, total)
    tl.store(c + m * N + n[None, :], total)


@jit
def attention(q, k, v, out, length, scale, CAUSAL: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """`scale` includes log2(e)."""
    head = tl.program_id(1) * length
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    d = tl.arange(0, D)[None, :]
    queries = tl.load(q + (head + m) * D + d)
    top = tl.full([BM], -1e30, tl.float32)
    weight = tl.zeros([BM], tl.float32)
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM if CAUSAL else length, BN):
        n = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + (head + n[:, None]) * D + d).T) * scale
        if CAUSAL:
            scores = tl.where(m >= n[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp2(scores - new_top[:, None])
        decay = tl.exp2(top - new_top)
        weight = weight * decay + tl.sum(p, 1)
        values = tl.load(v + (head + n[:, None]) * D + d)
        total = tl.dot(p.to(values.dtype), values, total * decay[:, None])
        top = new_top
    tl.store(out + (head + m) * D + d, total / weight[:, None])
