"""With the swizzle off, no buffer is swizzled, the results stay right, and the bank conflicts come back."""

import re

import numpy as np
import pytest

import minitri
import minitri.language as tl
from examples.attention import attention
from examples.matmul import matmul
from minitri.check import checking

pytestmark = [pytest.mark.simulator, pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def is_swizzled(kernel):
    layouts = re.findall(r"<offsets \[(.+?)\]>", kernel.asm["ttgir"])
    assert layouts
    return any(int(basis).bit_count() > 1 for layout in layouts for basis in layout.split(","))


@minitri.jit
def add_transposed(x_ptr, out_ptr, tiles):
    rows = tl.arange(0, 64)
    at = rows[:, None] * 64 + rows[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for tile in tl.range(tiles, num_stages=3):
        total += tl.load(x_ptr + tile * 4096 + at)
    tl.store(out_ptr + at, total.T)


def run_matmul(**options):
    a = normal(72, 160)
    b = normal(160, 64)
    c = np.zeros((72, 64), np.float16)
    kernel = matmul[2, 1](a, b, c, 72, 64, 160, BM=64, BN=64, BK=32, **options)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=1e-2)
    return kernel


def run_attention(**options):
    q, k, v = normal(3, 128, 32)
    out = np.zeros_like(q)
    kernel = attention[2, 1](q, k, v, out, 128, 0.125, 32, BM=64, BN=32, **options)
    e = np.exp(q.astype(np.float64) @ k.T * 0.125)
    np.testing.assert_allclose(out, e / e.sum(1, keepdims=True) @ v, atol=2e-3)
    return kernel


def run_staged_sum(**options):
    x = normal(5, 64, 64)
    out = np.zeros((64, 64), np.float32)
    kernel = add_transposed[(1,)](x, out, 5, **options)
    np.testing.assert_allclose(out, x.astype(np.float32).sum(0).T, atol=1e-5)
    return kernel


@pytest.mark.parametrize("run", [run_matmul, run_attention, run_staged_sum])
def test_results_are_right_either_way(run, arch):
    with minitri.settings.override(assemble=0):
        assert is_swizzled(run(arch=arch))
    assert not is_swizzled(run(arch=arch, disable="swizzle"))


def test_the_conflicts_come_back(arch):
    with minitri.settings.override(assemble=0), checking(profile=True) as checker:
        run_matmul(arch=arch)
        plain = run_matmul(arch=arch, disable="swizzle")
    with_it, without = (profile.total.conflicts for profile in checker.profiles.values())
    assert with_it == 0 < without
    message = next(remark.message for remark in plain.remarks if remark.origin == "dots")
    assert message == "the dot uses mma.sync" + " because `swizzle` is switched off" * (arch == "sm_90a")
