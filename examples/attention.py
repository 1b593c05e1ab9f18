"""softmax(Q K^T / sqrt(D)) V, without ever holding the matrix of scores, as in FlashAttention.

Each program takes a block of queries and walks over the keys. It keeps each row's largest score so far and its sum of
exponentials, and scales down what it has summed whenever a larger score turns up.
"""

import numpy as np

import minitri
import minitri.language as tl


@minitri.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head, d = tl.program_id(1) * length, tl.arange(0, D)
    rows = head + tl.program_id(0) * BM + tl.arange(0, BM)
    q = tl.load(q_ptr + rows[:, None] * D + d[None, :])
    scale *= 1.4426950408889634  # log2(e), since the hardware has exp2
    top, total = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, D], tl.float32)
    for start in range(0, length, BN):
        keys = head + start + tl.arange(0, BN)
        k = tl.load(k_ptr + keys[:, None] * D + d[None, :])
        scores = tl.dot(q, k.T) * scale
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp2(scores - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(p, 1)
        v = tl.load(v_ptr + keys[:, None] * D + d[None, :])
        acc = tl.dot(p.to(tl.float16), v, acc * decay[:, None])
        top = new_top
    tl.store(out_ptr + rows[:, None] * D + d[None, :], acc / total[:, None])


def main(heads=2, length=256, D=64):
    assert length % 128 == 0, "the kernel has no masks, so the length must be whole blocks"
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, D)).astype(np.float16)
    out = np.empty_like(q)
    attention[length // 128, heads](q, k, v, out, length, D**-0.5, D, BM=128, BN=64, num_warps=8)
    e = np.exp(q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2) * D**-0.5)
    np.testing.assert_allclose(out, e / e.sum(2, keepdims=True) @ v, atol=2e-3)
    print(f"Attention over {heads} heads of {length} tokens matches NumPy's.")


if __name__ == "__main__":
    main()
