"""The simulator gives NumPy's answers for PTX that it had no part in: what Triton emits for the benchmark kernels."""

import concurrent.futures
import importlib.machinery
import math
import multiprocessing
import struct
from typing import NamedTuple

import attrs
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from sim import triton_ptx
from sim.harness import mapped, random, relative_error

from minitri.sim import Checks, Kernel, Memory, encode_tensor_map

pytestmark = pytest.mark.skipif(not importlib.machinery.PathFinder.find_spec("triton"), reason="needs Triton")

f16, f32 = np.float16, np.float32
NAMES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8e4nv",
    "int64": "i64",
    "uint8": "u8",
}
# Triton issues no proxy fence between cp.async and wgmma.
CHECKS = attrs.evolve(Checks.all(), proxy_fences=False)


class Descriptor(NamedTuple):
    array: np.ndarray
    block: tuple


@pytest.fixture(scope="module")
def compiler():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def arch(request):
    return request.param


@pytest.fixture
def run(compiler, arch, tmp_path_factory):
    def launch(name, grid, *arguments, num_warps=4, num_stages=3, **constants):
        types, aligned = [], []
        for index, argument in enumerate(arguments):
            if isinstance(argument, Descriptor):
                types.append(f"tensordesc<{NAMES[argument.array.dtype.name]}{list(argument.block)}>")
            elif isinstance(argument, np.ndarray):
                types.append("*" + NAMES[argument.dtype.name])
            else:
                types.append("fp32" if isinstance(argument, float) else "constexpr" if argument is None else "i32")
            if isinstance(argument, np.ndarray) or (isinstance(argument, int) and argument % 16 == 0):
                aligned.append(index)
        options = {"num_warps": num_warps, "num_stages": num_stages}
        job = tmp_path_factory.getbasetemp(), name, arch, types, aligned, constants, options
        ptx, threads, shared_bytes, maps = compiler.submit(triton_ptx.compile_kernel, *job).result()

        memory, params = Memory(), bytearray()

        def add(layout, *values, alignment=None):
            params.extend(bytes(-len(params) % (alignment or struct.calcsize(layout[-1]))))
            params.extend(struct.pack(layout, *values))

        for argument in arguments:
            if isinstance(argument, Descriptor):
                array, address = argument.array, mapped(memory, argument.array)
                if maps:
                    meta = maps.pop(0)
                    box, swizzle = meta["block_size"][::-1], [0, 32, 64, 128][meta["swizzle"]]
                    encoded = encode_tensor_map(
                        address, array.itemsize, array.shape[::-1], array.strides[:1], box, swizzle
                    )
                    add("128s", encoded, alignment=64)
                else:
                    add("5q", address, *array.shape, array.shape[1], 1)
                    add("b", 0)
                add("2i", *array.shape)
                add("2q", array.shape[1], 1)
            elif isinstance(argument, np.ndarray):
                add("Q", mapped(memory, argument))
            elif argument is not None:
                add("f" if isinstance(argument, float) else "i", argument)
        add("2Q", 0, 0)  # Triton's two scratch buffers
        Kernel(ptx).launch(memory, grid, threads, shared_bytes, params, CHECKS, seed=1)

    return launch


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


@pytest.mark.parametrize("n", [4096, 3001])
def test_add(run, n):
    x, y, out = random(n), random(n), random(n)
    run("add", [-(-n // 1024)], x, y, out, n, BLOCK=1024)
    assert np.array_equal(out, x + y)


def test_geglu(run):
    gate, up, out = (random(2048, dtype=bfloat16) for _ in range(3))
    run("geglu", [4], gate, up, out, 2048, BLOCK=512)
    g, u = wide(gate, up)
    assert relative_error(out, 0.5 * g * (1 + np.vectorize(math.erf)(g / 2**0.5)) * u) < 4e-3


def test_dropout(run):
    x, out, low = random(1024), random(1024), 0xFFFFFFFF
    run("dropout", [2], x, out, 1024, 0.25, 1234, BLOCK=512)
    c0, c1, c2, c3, k0, k1 = np.arange(1024, dtype=np.uint64), 0, 0, 0, 1234, 0
    for _ in range(10):
        p0, p2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = p2 >> 32 ^ c1 ^ k0, p2 & low, p0 >> 32 ^ c3 ^ k1, p0 & low
        k0, k1 = k0 + 0x9E3779B9 & low, k1 + 0xBB67AE85 & low
    uniform = np.where(c0 >> 31, c0 ^ low, c0) / 2**31
    assert relative_error(out, np.where(uniform > 0.25, x / 0.75, 0)) < 1e-6


def test_softmax(run):
    x, out = random(5, 700, dtype=f16), random(5, 700, dtype=f16)
    run("softmax", [5], x, out, 700, 700, BLOCK=1024)
    e = np.exp(*wide(x))
    assert relative_error(out, e / e.sum(1, keepdims=True)) < 1e-3


def test_layer_norm(run):
    x, out, w, b = (random(*shape, dtype=bfloat16) for shape in [(3, 800), (3, 800), [800], [800]])
    run("layer_norm", [3], x, w, b, out, 800, 1e-5, BLOCK=1024)
    x, w, b = wide(x, w, b)
    assert relative_error(out, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w + b) < 4e-3


def test_rms_norm_backward(run):
    dy, x, dx = (random(7, 512, dtype=bfloat16) for _ in range(3))
    w, dw = random(512, dtype=bfloat16), np.zeros(512, f32)
    run("rms_norm_backward", [3], dy, x, w, dx, dw, 7, 512, 1e-5, BLOCK=512)
    dy, x, w = wide(dy, x, w)
    scale = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    unit = x * scale
    assert relative_error(dx, scale * (dy * w - unit * (dy * w * unit).mean(1, keepdims=True))) < 4e-3
    assert relative_error(dw, (dy * unit).sum(0)) < 1e-5


def test_cross_entropy(run):
    logits, labels, loss = random(3, 1501, dtype=bfloat16), np.array([0, 700, 1500]), random(3)
    run("cross_entropy", [3], logits, labels, loss, 1501, BLOCK=512)
    (x,) = wide(logits)
    assert relative_error(loss, np.log(np.exp(x).sum(1)) - x[range(3), labels]) < 1e-5


def test_cumsum(run):
    x, out = random(3, 1024), random(3, 1024)
    run("cumsum", [3], x, out, BLOCK=1024)
    assert relative_error(out, x.cumsum(1)) < 1e-5


def test_transpose(run):
    x, out = random(80, 144, dtype=f16), random(144, 80, dtype=f16)
    run("transpose", [2, 3], x, out, 80, 144, TILE=64)
    assert np.array_equal(out, x.T)


@pytest.mark.parametrize(
    ("dtype", "depth", "k_major"),
    [(f16, 64, False), (bfloat16, 32, True), (f16, 16, False), (f32, 32, True), (float8_e4m3fn, 64, True)],
)
def test_matmul(run, arch, dtype, depth, k_major):
    if dtype is float8_e4m3fn and arch == 80:
        pytest.skip("Triton has no e4m3 on sm_80")
    m, n, k = 112, 144, 208
    a, b, c = random(m, k, dtype=dtype), random(k, n, dtype=dtype), random(m, n)
    stored, strides, unit = (b.T.copy(), (None, k), "stride_bk") if k_major else (b, (n, None), "stride_bn")
    width = 2 * depth if depth == 16 else 64
    run("matmul", [2 * -(-n // width)], a, stored, c, m, n, k, *strides, BM=64, BN=width, BK=depth, **{unit: 1})
    assert relative_error(c, np.matmul(*wide(a, b))) < (2e-3 if dtype is f32 else 1e-6)


def test_matmul_block_pointers(run):
    a, b, c = random(128, 96, dtype=f16), random(96, 80, dtype=f16), random(128, 80, dtype=f16)
    run("matmul_block_pointers", [2], a, b, c, 128, 80, 96, BM=128, BN=64, BK=32, num_warps=8)
    assert relative_error(c, np.matmul(*wide(a, b))) < 1e-3


def test_matmul_descriptors(run):
    a, b, c = random(136, 200, dtype=f16), random(72, 200, dtype=f16), random(136, 72, dtype=f16)
    run("matmul_descriptors", [4], *(Descriptor(x, (64, 64)) for x in (a, b, c)), 136, 72, 200, BM=64, BN=64, BK=64)
    assert relative_error(c, np.matmul(*wide(a, b.T))) < 1e-3


def test_matmul_int4(run):
    a, scale, c = random(16, 256, dtype=f16), random(2, 128, dtype=f16), random(16, 128, dtype=f16)
    packed = np.random.default_rng(0).integers(256, size=(256, 64), dtype=np.uint8)
    run("matmul_int4", [2], a, packed, scale, c, 16, 128, 256, BM=16, BN=64, BK=64)
    w = (np.stack([packed & 15, packed >> 4], 2).reshape(256, 128).astype(f16) - 8) * scale.repeat(128, 0)
    assert relative_error(c, np.matmul(*wide(a, w))) < 1e-3


def probabilities(q, k, scale, causal=False):
    """The softmax of the scores, and the base-2 logarithm of its denominator."""
    e = np.exp(q @ k.swapaxes(1, 2) * scale)
    e = np.tril(e) if causal else e
    return e / e.sum(2, keepdims=True), np.log2(e.sum(2))


def test_attention(run):
    q, k, v, out = (random(2, 192, 64, dtype=f16) for _ in range(4))
    lse = random(2, 192)
    run("attention", [3, 2], q, k, v, out, lse, 192, 0.125, D=64, CAUSAL=True, BM=64, BN=32)
    p, expected_lse = probabilities(*wide(q, k), 0.125, causal=True)
    assert relative_error(out, p @ v) < 1e-3
    assert relative_error(lse, expected_lse) < 1e-5


def test_attention_backward(run):
    q, k, v, do, dq, dk, dv = (random(1, 128, 32, dtype=f16) for _ in range(7))
    p, lse = probabilities(*wide(q, k), 0.125)
    delta = (p @ v * do).sum(2)
    inputs = q, k, v, do, lse.astype(f32), delta.astype(f32)
    run("attention_backward", [2, 1], *inputs, dq, dk, dv, 128, 0.125, D=32, BM=32, BN=64, num_stages=2)
    ds = p * (np.matmul(*wide(do, v.swapaxes(1, 2))) - delta[..., None]) * 0.125
    for result, expected in [(dq, ds @ k), (dk, ds.swapaxes(1, 2) @ q), (dv, p.swapaxes(1, 2) @ do)]:
        assert relative_error(result, expected) < 2e-3


def test_linear_attention(run):
    q, k, v, out = (random(1, 192, 64, dtype=bfloat16) for _ in range(4))
    run("linear_attention", [2, 1], q, k, v, out, 192, D=64, CHUNK=64, BV=32, num_stages=2)
    assert relative_error(out, np.tril(np.matmul(*wide(q, k.swapaxes(1, 2)))) @ wide(v)[0]) < 1e-2
