"""C = A @ B on the tensor cores. Each program sums one tile of C, walking along a strip of A and a strip of B."""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    k = tl.arange(0, BK)
    a_at = a_ptr + m * K + k[None, :]
    b_at = b_ptr + k[:, None] * N + n
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        a = tl.load(a_at, mask=(m < M) & (k[None, :] < K - done), other=0.0)
        b = tl.load(b_at, mask=(k[:, None] < K - done) & (n < N), other=0.0)
        acc = tl.dot(a, b, acc)
        a_at += BK
        b_at += BK * N
    tl.store(c_ptr + m * N + n, acc.to(tl.float16), mask=(m < M) & (n < N))


def main(M=256, N=256, K=512):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((M, K), (K, N)))
    c = np.empty((M, N), np.float16)
    matmul[minitri.cdiv(M, 128), minitri.cdiv(N, 128)](a, b, c, M, N, K, BM=128, BN=128, BK=64, num_stages=3)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=1e-2)
    print(f"The product of {M} x {K} and {K} x {N} matches NumPy's.")


if __name__ == "__main__":
    main()
