"""Kernels that stand in the way of some optimisation, as their authors write them. Every compiler gets this text."""

import minitri
import minitri.language as tl


@minitri.jit
def matmul_interrupted(
    a_ptr, b_ptr, c_ptr, counter, N, K, BY: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Each iteration has an op that no load may pass, or arithmetic on the left operand."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, K, BK):
        a = tl.load(a_ptr + m[:, None] * K + k0 + k[None, :])
        if BY == "barrier":
            tl.debug_barrier()
        if BY == "wait":
            tl.extra.cuda.gdc_wait()
        if BY == "silu":
            wide = a.to(tl.float32)
            a = (wide * tl.sigmoid(wide)).to(a.dtype)
        acc = tl.dot(a, tl.load(b_ptr + (k0 + k[:, None]) * N + n[None, :]), acc)
        if BY == "atomic":
            tl.atomic_add(counter + tl.program_id(0), 1)
    is_wanted = tl.atomic_add(counter + tl.program_id(0), 1) >= 0 if BY == "atomic" else True
    tl.store(c_ptr + m[:, None] * N + n[None, :], acc, mask=is_wanted)


@minitri.jit
def matmul_strided(
    a_ptr, b_ptr, c_ptr, M, N, K, SMS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """A persistent matmul that is told how many programs there are."""
    k = tl.arange(0, BK)
    for tile in range(tl.program_id(0), M // BM * (N // BN), SMS):
        m = tile % (M // BM) * BM + tl.arange(0, BM)
        n = tile // (M // BM) * BN + tl.arange(0, BN)
        acc = tl.zeros((BM, BN), tl.float32)
        for k0 in range(0, K, BK):
            a = tl.load(a_ptr + m[:, None] * K + k0 + k[None, :])
            acc = tl.dot(a, tl.load(b_ptr + (k0 + k[:, None]) * N + n[None, :]), acc)
        tl.store(c_ptr + m[:, None] * N + n[None, :], acc)


@minitri.jit
def matmul_flat(a_ptr, b_ptr, c_ptr, M, N, K, SMS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The same with its two loops made one, which carries a tile's rows and columns."""
    steps = K // BK
    tile = tl.program_id(0) - SMS
    step = -1
    m = tl.arange(0, BM)
    n = tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(steps * tl.cdiv(M // BM * (N // BN) - tl.program_id(0), SMS)):
        step = tl.where(step == steps - 1, 0, step + 1)
        if step == 0:
            tile += SMS
            m = tile % (M // BM) * BM + tl.arange(0, BM)
            n = tile // (M // BM) * BN + tl.arange(0, BN)
            m = tl.max_contiguous(tl.multiple_of(tl.where(m < M, m, 0), BM), BM)
            n = tl.max_contiguous(tl.multiple_of(tl.where(n < N, n, 0), BN), BN)
        k = step * BK + tl.arange(0, BK)
        a = tl.load(a_ptr + m[:, None] * K + k[None, :])
        acc = tl.dot(a, tl.load(b_ptr + k[:, None] * N + n[None, :]), acc)
        if step == steps - 1:
            tl.store(c_ptr + m[:, None] * N + n[None, :], acc)
            acc = tl.zeros((BM, BN), tl.float32)


@minitri.jit
def rotary_in_place(x_ptr, cos_ptr, sin_ptr, row_stride, head_stride, heads, HALF: tl.constexpr, HEADS: tl.constexpr):
    """Each program turns one token's heads, HEADS at a time. Nothing says that the heads do not overlap."""
    d = tl.arange(0, HALF)[None, :]
    cos = tl.load(cos_ptr + tl.program_id(0) * HALF + d)
    sin = tl.load(sin_ptr + tl.program_id(0) * HALF + d)
    for first in range(0, heads, HEADS):
        at = x_ptr + tl.program_id(0) * row_stride + (first + tl.arange(0, HEADS))[:, None] * head_stride + d
        low = tl.load(at).to(tl.float32)
        high = tl.load(at + HALF).to(tl.float32)
        tl.store(at, low * cos - high * sin)
        tl.store(at + HALF, high * cos + low * sin)
