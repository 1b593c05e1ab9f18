"""Two stores of one program through one argument meet at a barrier exactly when they may share an address."""

import numpy as np
import pytest
from support.arrays import remarks

import minitri
import minitri.language as tl

pytestmark = pytest.mark.usefixtures("warps_as_given")


@minitri.jit
def two_tiles(out_ptr, SHIFT: tl.constexpr):
    at = 4096 + tl.arange(0, 16)[:, None] * 128 + tl.arange(0, 64)[None, :]
    tl.store(out_ptr + at, 1)
    tl.store(out_ptr + SHIFT + at, 2)


@pytest.mark.parametrize("shift", [64, -64, 192, 63, 65, -127, 128, 1983, 1984, -2048])
def test_interleaved_tiles(shift):
    out, expected = np.zeros(8192, np.int32), np.zeros(8192, np.int32)
    at = 4096 + np.arange(16)[:, None] * 128 + np.arange(64)
    expected[at], expected[at + shift] = 1, 2
    compiled = two_tiles[(1,)](out, shift)
    np.testing.assert_array_equal(out, expected)
    assert bool(remarks(compiled, "barriers")) == bool(np.intersect1d(at, at + shift).size)


@minitri.jit
def two_masked_tiles(out_ptr, SHIFT: tl.constexpr, FIRST: tl.constexpr, SECOND: tl.constexpr, FROM: tl.constexpr = 0):
    columns = tl.arange(0, 128)[None, :]
    at = 4096 + tl.arange(0, 16)[:, None] * 96 + columns
    tl.store(out_ptr + at, 1, columns + FROM < FROM + FIRST)
    tl.store(out_ptr + SHIFT + at, 2, columns + FROM < FROM + SECOND)


@pytest.mark.parametrize(
    ("shift", "first", "second", "meets"),
    [(0, 96, 96, False), (48, 48, 48, False), (47, 48, 48, True), (48, 48, 49, True), (48, 49, 48, True),
     (1536, 96, 96, False), (1535, 96, 96, True), (0, 97, 96, True), (0, 96, 128, True)],
)  # fmt: skip
def test_a_mask_keeps_the_rows_of_a_tile_apart(shift, first, second, meets):
    out, expected = np.zeros(8192, np.int32), np.zeros(8192, np.int32)
    at = 4096 + np.arange(16)[:, None] * 96 + np.arange(128)
    expected[at[:, :first]], expected[at[:, :second] + shift] = 1, 2
    compiled = two_masked_tiles[(1,)](out, shift, first, second)
    np.testing.assert_array_equal(out, expected)
    assert bool(remarks(compiled, "barriers")) == meets


def test_a_bound_that_wraps_keeps_nothing_apart():
    """The columns from 64 on are negative, and so pass the test too."""
    out, expected = np.zeros(8192, np.int32), np.zeros(8192, np.int32)
    at = 4096 + np.arange(16)[:, None] * 96 + np.r_[:48, 64:128]
    expected[at], expected[at + 48] = 1, 2
    compiled = two_masked_tiles[(1,)](out, 48, 48, 48, 2**31 - 64)
    np.testing.assert_array_equal(out, expected)
    assert remarks(compiled, "barriers")
