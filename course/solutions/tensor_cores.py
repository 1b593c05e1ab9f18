"""A solution to lesson 5: a tiled matmul."""

import minitri
import minitri.language as tl

BM = tl.constexpr(64)
BN = tl.constexpr(64)
BK = tl.constexpr(32)


def grid(M: int, N: int) -> tuple[int, ...]:
    return minitri.cdiv(M, BM.value), minitri.cdiv(N, BN.value)


@minitri.jit
def matmul(a_ptr, b_ptr, out_ptr, M, N, K):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        # Zeros past the end of K add nothing to the sums.
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (n < N))
