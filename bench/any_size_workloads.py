"""The workloads of `any_size.py`. Each launch takes `exact`: blocks of the true size, or padded by hand."""

import functools

import torch.nn.functional as F
from workloads import Workload, attention_tiles, bf16, f16, randn, size, tiles, warps


def block(width, exact):
    return width if exact else 1 << (width - 1).bit_length()


def attention(d, heads=32, length=8192):
    q, k, v, out = (randn(1, heads, length, d, dtype=f16) for _ in range(4))

    def launch(kernels, exact, **c):
        grid = length // c["BM"], heads
        return kernels.attention_of_any_head[grid](q, k, v, out, length, d**-0.5, d, block(d, exact), **c)

    return Workload(
        launch,
        attention_tiles((128, 128, 8, 2), (128, 64, 8, 2), (128, 64, 8, 3), (64, 64, 4, 2)),
        [out],
        [F.scaled_dot_product_attention(q, k, v)],
        lambda: F.scaled_dot_product_attention(q, k, v),
        flops=4 * heads * length * length * d,
        tolerance=3e-3,
    )


def latent_decode(heads, batch=264, length=4096):
    q, cache = randn(batch, heads, 576, dtype=f16), randn(batch, length, 576, dtype=f16)
    out = randn(batch, heads, 512, dtype=f16)
    weights = (q.float() @ cache.float().mT * 576**-0.5).softmax(-1)
    return Workload(
        lambda ks, exact, **c: ks.latent_decode[(batch,)](q, cache, out, length, 576**-0.5, exact, heads, **c),
        [{"BN": tokens, "num_warps": count, "num_stages": 2} for tokens in (32, 64) for count in (8, 4)],
        [out],
        [weights @ cache[..., :512].float()],
        None,
        bytes=size(q, cache, out),
        tolerance=3e-3,
    )


def layer_norm(rows=16384, width=5120):
    x, out = randn(rows, width, dtype=bf16), randn(rows, width, dtype=bf16)
    w, b = randn(width, dtype=bf16), randn(width, dtype=bf16)
    return Workload(
        lambda ks, exact, **c: ks.layer_norm_of_any_width[(rows,)](x, w, b, out, 1e-5, width, block(width, exact), **c),
        warps(4, 8, 16),
        [out],
        [F.layer_norm(x.float(), [width], w.float(), b.float())],
        lambda: F.layer_norm(x, [width], w, b),
        bytes=size(x, out),
    )


def matmul(m=4096, n=6144, k=4096):
    a, b, out = randn(m, k, dtype=f16), randn(k, n, dtype=f16), randn(m, n, dtype=f16)

    def launch(kernels, exact, BN, **c):
        return kernels.matmul_of_any_tile[m // c["BM"], n // BN](a, b, out, n, k, BN, BN=block(BN, exact), **c)

    return Workload(
        launch,
        tiles((128, 192, 64, 8, 3), (128, 192, 64, 8, 4), (64, 192, 64, 4, 4)),
        [out],
        [a.double() @ b.double()],
        lambda: a @ b,
        flops=2 * m * n * k,
        tolerance=2e-3,
    )


WORKLOADS = {
    **{f"attention-d{d}": functools.partial(attention, d) for d in (80, 96, 192)},
    **{f"latent-decode-{heads}-heads": functools.partial(latent_decode, heads) for heads in (16, 64)},
    "layer-norm-5120": layer_norm,
    "matmul-192": matmul,
}
