"""Loads that start early, or once for many elements, give what they would have, on a full GPU too."""

import numpy as np
import pytest
from support.arrays import small_integers
from support.remarks import applied

import minitri
import minitri.language as tl
from minitri.driver.backend import uses_simulator

pytestmark = pytest.mark.usefixtures("warps_as_given")


@minitri.jit
def centre_rows(x, y, z, out, ROWS: tl.constexpr):
    """In place, in rows of 96. The last load is of what was just stored, if `z` is `y`."""
    columns = tl.arange(0, 128)[None, :]
    for first in tl.range(0, ROWS, 4, num_stages=1):
        at = (tl.program_id(0) * ROWS + first + tl.arange(0, 4)[:, None]) * 96 + columns
        total = tl.sum(tl.load(x + at, columns < 96, 0), 1)[:, None]
        tl.store(y + at, tl.load(y + at, columns < 96, 0) - total, columns < 96)
        tl.store(out + at, tl.load(z + at, columns < 96, 0), columns < 96)


@pytest.mark.parametrize("warps", [1, 2])
def test_a_batch_of_loads_stops_at_a_store(warps):
    programs, launches = (2, 1) if uses_simulator() else (8448, 20)
    x, y = np.random.default_rng(0).integers(-99, 99, (2, programs * 16, 96), np.int32)
    expected = y - x.sum(1, keepdims=True)
    for _ in range(launches):
        updated, out = minitri.to_device(y), minitri.zeros(y.shape, np.int32)
        compiled = centre_rows[(programs,)](x, updated, updated, out, 16, num_warps=warps)
        assert np.array_equal(updated.numpy(), expected) and np.array_equal(out.numpy(), expected)
    assert "2 loads start together" in applied(compiled, "batch-loads")


@minitri.jit
def scaled_product(a, b, scales, c, steps, GROUP: tl.constexpr):
    across, along = tl.arange(0, 64), tl.arange(0, 64)
    n = tl.program_id(0) * 64 + across
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        left = tl.load(a + across[:, None] * (steps * 64) + step * 64 + along[None, :])
        right = tl.load(b + n[None, :] * (steps * 64) + step * 64 + along[:, None])
        total += tl.dot(left, right) * tl.load(scales + n // GROUP * steps + step)[None, :]
    tl.store(c + n[None, :] * 64 + across[:, None], total)


@pytest.mark.parametrize("group", [32, 64, 128])
def test_a_scale_for_a_whole_tile_is_loaded_once(group):
    programs, launches = (4, 1) if uses_simulator() else (1056, 20)
    a, b = small_integers(64, 3 * 64), small_integers(programs * 64, 3 * 64)
    scales = np.random.default_rng(0).integers(1, 9, (programs * 64 // group, 3)).astype(np.float32)
    expected = (b * scales.repeat(group, 0).repeat(64, 1)) @ a.T.astype(np.float32)
    for _ in range(launches):
        c = np.zeros_like(expected)
        compiled = scaled_product[(programs,)](a, b, scales, c, 3, group)
        assert np.array_equal(c, expected)
    assert bool(applied(compiled, "narrow-loads")) == (group >= 64)


@minitri.jit
def store_ones(out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, 1, at < n)


def test_the_masks_of_single_elements_are_computed_only_at_the_edge():
    out = np.zeros(2048, np.int16)
    ptx = store_ones[(2,)](out, 2045).asm["ptx"]
    np.testing.assert_array_equal(out, np.arange(2048) < 2045)
    quick, _, seldom = ptx.partition("bra $seldom")
    assert (quick.count("setp.lt"), seldom.count("setp.lt")) == (2, 6)


@minitri.jit
def sums_of_products(x, y, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    first = tl.sum(tl.load(x + at))
    tl.store(out + tl.program_id(0), first * tl.sum(tl.load(y + at)))


@pytest.mark.parametrize(("width", "is_batched"), [(2048, True), (1024, False)])
def test_large_rows_start_together_in_a_kernel_with_no_loop(width, is_batched):
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 3, width), np.int32)
    out = np.zeros(3, np.int32)
    compiled = sums_of_products[(3,)](x, y, out, width, disable="replan")
    np.testing.assert_array_equal(out, x.sum(1) * y.sum(1))
    assert any(each.origin == "batch-loads" for each in compiled.remarks) == is_batched
