"""Kernels that unrolling makes long."""

import numpy as np
from support.arrays import each_target, small_integers, unwritten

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
