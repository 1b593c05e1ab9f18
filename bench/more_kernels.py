"""Kernels of the kinds that inference servers run, beside those of `kernels.py`. Every compiler gets this same text."""

import minitri
import minitri.language as tl


@minitri.jit
def decode_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale, GROUP: tl.constexpr, D: tl.constexpr, BN: tl.constexpr
):
    """One new token, for the GROUP query heads that share a head of keys and values. They are padded to 16 rows."""
    head, rows, d = tl.program_id(0).to(tl.int64), tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    at = (head * GROUP + rows) * D + d
    q = tl.load(q_ptr + at, mask=rows < GROUP, other=0.0)
    acc, total, top = tl.zeros([16, D], tl.float32), tl.zeros([16], tl.float32), tl.full([16], -1e30, tl.float32)
    for n0 in range(0, length, BN):
        n = n0 + tl.arange(0, BN)
        keys_at = (head * length + n[:, None]) * D + d
        k = tl.load(k_ptr + keys_at, mask=n[:, None] < length, other=0.0)
        v = tl.load(v_ptr + keys_at, mask=n[:, None] < length, other=0.0)
        scores = tl.where(n[None, :] < length, tl.dot(q, k.T) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = tl.dot(p.to(v.dtype), v, acc * decay[:, None])
        top = new_top
    tl.store(out_ptr + at, acc / total[:, None], mask=rows < GROUP)


@minitri.jit
def matmul_block_scaled(
    a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """fp8 operands, with a scale for each BK elements of a row of A and for each 128 x BK block of B."""
    m, n = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    k, steps = tl.arange(0, BK), K // BK
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        a = tl.load(a_ptr + (m % M)[:, None] * K + step * BK + k[None, :])
        b = tl.load(b_ptr + n[None, :] * K + step * BK + k[:, None])
        a_scale, b_scale = tl.load(a_scale_ptr + m % M * steps + step), tl.load(b_scale_ptr + n // 128 * steps + step)
        acc += tl.dot(a, b) * a_scale[:, None] * b_scale[None, :]
    tl.store(c_ptr + m[:, None] * N + n[None, :], acc, mask=m[:, None] < M)
