"""Exercise 5: multiply two matrices on the tensor cores.

A is M x K and B is K x N, both float16. The result is M x N, in float32. All are stored row after row.

This kernel is right, but it goes along K one element at a time, with plain multiplications and additions. Have it take
16 or more at a time: load a BM x BK tile of A and a BK x BN tile of B, and use `total = tl.dot(a, b, total)`. Leave the
tiles in float16. K may be any number, so what lies past its end must be loaded as zero. Larger tiles help too.

Then run `python grade.py 5`.
"""

import minitri
import minitri.language as tl

BM = tl.constexpr(32)
BN = tl.constexpr(32)


def grid(M: int, N: int) -> tuple[int, ...]:
    return minitri.cdiv(M, BM.value), minitri.cdiv(N, BN.value)


@minitri.jit
def matmul(a_ptr, b_ptr, out_ptr, M, N, K):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(K):
        a = tl.load(a_ptr + m * K + k, mask=m < M, other=0.0)
        b = tl.load(b_ptr + k * N + n, mask=n < N, other=0.0)
        total += a.to(tl.float32) * b.to(tl.float32)
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (n < N))
