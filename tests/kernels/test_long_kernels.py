"""Kernels that unrolling makes long."""

import numpy as np
from support.arrays import each_target, small_integers, unwritten
from support.kernels import load_module, write_module

import minitri
import minitri.language as tl


@minitri.jit
def sum_of_products(x_ptr, out_ptr, TERMS: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for term in tl.static_range(TERMS):
        total = tl.dot(tl.load(x_ptr + term * 8192 + tile), tl.load(x_ptr + term * 8192 + 4096 + tile), total)
    tl.store(out_ptr + tile, total)


@each_target
def test_a_chain_of_dots_reuses_its_buffers(arch):
    x, out = small_integers(20, 2, 64, 64), unwritten(64, 64)
    compiled = sum_of_products[(1,)](x, out, 20, arch=arch)
    np.testing.assert_array_equal(out, (x[:, 0].astype(np.float32) @ x[:, 1].astype(np.float32)).sum(0))
    assert compiled.metadata.shared <= 64 * 1024


@minitri.jit
def copy_then_reverse(x_ptr, out_ptr, ROWS: tl.constexpr):
    at = tl.arange(0, 128)
    for row in tl.static_range(ROWS):
        tl.store(out_ptr + row * 128 + at, tl.load(x_ptr + row * 128 + at))
    tl.store(x_ptr + at, tl.load(out_ptr + 127 - at))


def test_a_store_is_seen_after_many_others():
    x, out = np.arange(80 * 128, dtype=np.int32), np.zeros(80 * 128, np.int32)
    copy_then_reverse[(1,)](x, out, 80)
    np.testing.assert_array_equal(out, np.arange(80 * 128))
    np.testing.assert_array_equal(x[:128], np.arange(128)[::-1])


def test_deep_loops_long_masks_and_chains_of_divisions(tmp_path):
    """Work that doubled with each level or each link would never end at these sizes."""
    levels = "".join(
        f"{' ' * (n + 1)}v{n} = r\n{' ' * (n + 1)}for i{n} in range(one):\n"
        f"{' ' * (n + 2)}tl.store(out + v{n}, {n})\n{' ' * (n + 2)}v{n} = v{n} * 3\n"
        for n in range(19)
    )
    text = f"""
@minitri.jit(do_not_specialize=["one"])
def nested(out, one):
 r = tl.arange(0, 128)
{levels}
@minitri.jit
def chained(a, out, n, d):
    r = tl.arange(0, 64)
    at, live, i = r[:, None] * 64 + r[None, :], r[:, None] < n, n * 64 + r
    for j in tl.static_range(80):
        live = live & (live & (r[:, None] + j // 8 < n))
        i = (i + n) // d * 16 + r
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(n // 16):
        acc = tl.dot(tl.load(a + at + k * 4096), tl.load(a + at), acc)
    tl.store(out + at, acc + tl.load(a + i % d)[None, :], live)
"""
    module, out = load_module(write_module(tmp_path, text)), np.zeros(128, np.int32)
    module.nested[(1,)](out, 1)
    np.testing.assert_array_equal(out, 18)
    a, out, i = small_integers(2, 64, 64), np.zeros((64, 64), np.float32), 32 * 64 + np.arange(64)
    module.chained[(1,)](a, out, 32, 48)
    for _ in range(80):
        i = (i + 32) // 48 * 16 + np.arange(64)
    expected = a.astype(np.float32).sum(0) @ a[0] + a.ravel()[i % 48]
    np.testing.assert_array_equal(out, np.where(np.arange(64)[:, None] < 23, expected, 0))
