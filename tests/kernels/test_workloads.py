"""The benchmark's kernels give NumPy's answers, in the benchmark's configurations and in awkward ones."""

import math

import numpy as np
import pytest
from support.arrays import BF16, E4M3, assert_near, each_target, has, normal, small_integers, unwritten

import minitri
from bench import kernels
from minitri import cdiv
from minitri.target import Feature
from minitri.tools.tensor_descriptor import TensorDescriptor

F16, F32, F64 = np.float16, np.float32, np.float64


@each_target
@pytest.mark.parametrize("n", [4096, 5003])
def test_add(arch, n):
    x, y, out = normal(n), normal(n, seed=1), unwritten(n)
    kernels.add[(cdiv(n, 1024),)](x, y, out, n, 1024, arch=arch)
    np.testing.assert_array_equal(out, x + y)


@each_target
def test_geglu(arch):
    gate, up, out = normal(8192, dtype=BF16), normal(8192, dtype=BF16, seed=1), unwritten(8192, dtype=BF16)
    kernels.geglu[(2,)](gate, up, out, 8192, 4096, num_warps=8, arch=arch)
    g = gate.astype(F64)
    assert_near(out, 0.5 * g * (1 + np.vectorize(math.erf)(g / 2**0.5)) * up.astype(F64), 4e-3)


def test_dropout():
    x, out = normal(8192), unwritten(8192)
    kernels.dropout[(8,)](x, out, 8192, 0.25, 1234, 1024)
    assert 0.23 < (out == 0).mean() < 0.27
    assert_near(out[out != 0], x[out != 0] / 0.75, 1e-6)


@each_target
@pytest.mark.parametrize(("width", "warps"), [(4096, 4), (2500, 2), (2501, 8)])
def test_softmax(arch, width, warps):
    x, out = normal(3, width, dtype=F16), unwritten(3, width, dtype=F16)
    kernels.softmax[(3,)](x, out, width, width, 4096, num_warps=warps, arch=arch)
    e = np.exp(x.astype(F64))
    assert_near(out, e / e.sum(1, keepdims=True), 1e-3)


@pytest.mark.parametrize("warps", [4, 16])
def test_layer_norm(warps):
    x, w, b = normal(3, 5120, dtype=BF16), normal(5120, dtype=BF16), normal(5120, dtype=BF16, seed=1)
    out, wide = unwritten(3, 5120, dtype=BF16), x.astype(F64)
    kernels.layer_norm[(3,)](x, w, b, out, 5120, 1e-5, 8192, num_warps=warps)
    unit = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_near(out, unit * w.astype(F64) + b.astype(F64), 4e-3)


@each_target
def test_rms_norm_backward(arch):
    dy, x, w = normal(13, 4096, dtype=BF16), normal(13, 4096, dtype=BF16, seed=1), normal(4096, dtype=BF16)
    dx, dw = unwritten(13, 4096, dtype=BF16), np.zeros(4096, F32)
    kernels.rms_norm_backward[(3,)](dy, x, w, dx, dw, 13, 4096, 1e-5, 4096, num_warps=8, arch=arch)
    dy, x, w = (each.astype(F64) for each in (dy, x, w))
    scale = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    assert_near(dx, scale * (dy * w - x * scale * (dy * w * x * scale).mean(1, keepdims=True)), 4e-3)
    assert_near(dw, (dy * x * scale).sum(0), 1e-5)


@pytest.mark.parametrize("classes", [18000, 9001])
def test_cross_entropy(classes):
    logits, labels, loss = normal(3, classes, dtype=BF16), np.array([5, 0, classes - 1]), unwritten(3)
    kernels.cross_entropy[(3,)](logits, labels, loss, classes, 4096)
    wide = logits.astype(F64)
    assert_near(loss, np.log(np.exp(wide).sum(1)) - wide[range(3), labels], 1e-5)


@pytest.mark.parametrize("warps", [1, 4, 8])
def test_cumsum(warps):
    x, out = small_integers(2, 4096, dtype=F32), unwritten(2, 4096)
    kernels.cumsum[(2,)](x, out, 4096, num_warps=warps)
    np.testing.assert_array_equal(out, x.cumsum(1))


@each_target
@pytest.mark.parametrize(("rows", "columns", "tile", "warps"), [(128, 192, 64, 4), (144, 256, 128, 8), (70, 33, 32, 2)])
def test_transpose(arch, rows, columns, tile, warps):
    x, out = normal(rows, columns, dtype=F16), unwritten(columns, rows, dtype=F16)
    kernels.transpose[cdiv(rows, tile), cdiv(columns, tile)](x, out, rows, columns, tile, num_warps=warps, arch=arch)
    np.testing.assert_array_equal(out, x.T)


def tiles(m, n, config):
    return (cdiv(m, config[0]) * cdiv(n, config[1]),)


CONFIGS = [(128, 256, 64, 8, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 4), (64, 64, 32, 8, 2), (32, 32, 32, 2, 1)]
each_config = pytest.mark.parametrize("config", CONFIGS, ids=str)


def options(config, arch):
    return {"num_warps": config[3], "num_stages": config[4], "arch": arch}


@each_target
@each_config
@pytest.mark.parametrize(("m", "n", "k"), [(384, 256, 320), (200, 280, 136), (130, 66, 70), (65, 33, 37)])
def test_matmul(arch, config, m, n, k):
    a, b, c = small_integers(m, k), small_integers(k, n), unwritten(m, n, dtype=F16)
    kernels.matmul[tiles(m, n, config)](a, b, c, m, n, k, n, 1, *config[:3], **options(config, arch))
    np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


@each_target
@pytest.mark.parametrize("dtype", [BF16, F32, E4M3])
@pytest.mark.parametrize("k_major", [True, False])
@pytest.mark.parametrize("config", CONFIGS[:2], ids=str)
def test_matmul_by_type(arch, dtype, k_major, config):
    m, n, k, size = 256, 256, 256, np.dtype(dtype).itemsize
    a, b, c = small_integers(m, k, dtype=dtype), small_integers(k, n, dtype=dtype), unwritten(m, n)
    b = np.asfortranarray(b) if k_major else b
    strides = [stride // size for stride in b.strides]
    kernels.matmul[tiles(m, n, config)](a, b, c, m, n, k, *strides, *config[:2], 128 // size, **options(config, arch))
    np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


@each_target
@each_config
def test_matmul_block_pointers(arch, config):
    m, n, k = 300, 272, 208
    a, b, c = small_integers(m, k), small_integers(k, n), unwritten(m, n, dtype=F16)
    kernels.matmul_block_pointers[tiles(m, n, config)](a, b, c, m, n, k, *config[:3], **options(config, arch))
    np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


@each_target
@each_config
def test_matmul_descriptors(arch, config):
    (m, n, k), (rows, columns, depth) = (300, 272, 208), config[:3]
    a, b = small_integers(m, k), small_integers(n, k)
    buffers = [minitri.to_device(each) for each in (a, b, unwritten(m, n, dtype=F16))]
    descriptors = map(TensorDescriptor.from_tensor, buffers, ([rows, depth], [columns, depth], [rows, columns]))
    kernels.matmul_descriptors[(2,)](*descriptors, m, n, k, *config[:3], **options(config, arch))
    np.testing.assert_array_equal(buffers[2].numpy(), a.astype(F32) @ b.astype(F32).T)


@each_target
@pytest.mark.parametrize(
    "config", [(16, 64, 128, 4, 4), (16, 128, 128, 4, 3), (16, 128, 128, 8, 4), (64, 64, 64, 4, 3)], ids=str
)
def test_matmul_int4(arch, config):
    m, n, k = 13, 256, 512
    a, scale, c = small_integers(m, k), small_integers(k // 128, n), unwritten(m, n)
    packed = np.random.default_rng(0).integers(0, 256, (k, n // 2), np.uint8)
    kernels.matmul_int4[tiles(m, n, config)](a, packed, scale, c, m, n, k, *config[:3], **options(config, arch))
    w = (np.stack([packed & 15, packed >> 4], 2).reshape(k, n).astype(F32) - 8) * scale.repeat(128, 0)
    np.testing.assert_array_equal(c, a.astype(F32) @ w)


def attend(q, k, v, causal=False):
    scores = q.astype(F64) @ k.astype(F64).swapaxes(1, 2) * q.shape[-1] ** -0.5
    e = np.exp(scores) * (np.tri(q.shape[1]) if causal else 1)
    return e / e.sum(2, keepdims=True), np.log2(e.sum(2))


@each_target
@pytest.mark.parametrize(("d", "causal"), [(128, False), (128, True), (64, False)])
@pytest.mark.parametrize("config", [(128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3)], ids=str)
def test_attention(arch, d, causal, config):
    heads, length = 2, 384
    q, k, v = (normal(heads, length, d, dtype=F16, seed=seed) for seed in range(3))
    out, lse = unwritten(heads, length, d, dtype=F16), unwritten(heads, length)
    compiled = kernels.attention[length // config[0], heads](
        q, k, v, out, lse, length, d**-0.5, d, causal, *config[:2], num_warps=config[2], num_stages=config[3], arch=arch
    )
    p, expected_lse = attend(q, k, v, causal)
    assert_near(out, p @ v.astype(F64), 2e-3)
    assert_near(lse, expected_lse, 1e-5)
    may_not_fit = has(Feature.SCALED_MMA, arch) and compiled.schedule.producer is False  # sm_120a has only 99 KB
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (has(Feature.ROLES, arch) and not may_not_fit)


@each_target
@pytest.mark.parametrize("config", [(64, 128, 8, 2), (32, 64, 4, 3), (64, 64, 4, 2)], ids=str)
def test_attention_backward(arch, config):
    heads, length, d = 2, 256, 128
    q, k, v, do = (normal(heads, length, d, dtype=F16, seed=seed) for seed in range(4))
    p, lse = attend(q, k, v)
    dp = do.astype(F64) @ v.astype(F64).swapaxes(1, 2)
    delta = (p * dp).sum(2)
    dq, dk, dv = (unwritten(heads, length, d, dtype=F16) for _ in range(3))
    kernels.attention_backward[length // config[1], heads](
        q, k, v, do, lse.astype(F32), delta.astype(F32), dq, dk, dv, length, d**-0.5, d, *config[:2],
        num_warps=config[2], num_stages=config[3], arch=arch,
    )  # fmt: skip
    ds = p * (dp - delta[..., None]) * d**-0.5
    assert_near(dq, ds @ k.astype(F64), 3e-3)
    assert_near(dk, ds.swapaxes(1, 2) @ q.astype(F64), 3e-3)
    assert_near(dv, p.swapaxes(1, 2) @ do.astype(F64), 3e-3)


@each_target
@pytest.mark.parametrize(("columns", "warps", "stages"), [(64, 4, 2), (128, 8, 3), (128, 4, 3)])
def test_linear_attention(arch, columns, warps, stages):
    heads, length, d = 3, 288, 128
    q, k, v = (normal(heads, length, d, dtype=BF16, seed=seed) for seed in range(3))
    out = unwritten(heads, length, d, dtype=BF16)
    kernels.linear_attention[d // columns, heads](
        q, k, v, out, length, d, 64, columns, num_warps=warps, num_stages=stages, arch=arch
    )
    assert_near(out, np.tril(q.astype(F64) @ k.astype(F64).swapaxes(1, 2)) @ v.astype(F64), 1e-2)
