"""TMA leaves out the padding of a tile that no dot reads, and only that."""

import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri import Schedule
from minitri.driver.backend import uses_simulator

pytestmark = pytest.mark.needs("WGMMA")
STEPS = 5


@minitri.jit
def product(a_ptr, b_ptr, c_ptr, steps, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SUMMED: tl.constexpr):
    m = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    n = tl.arange(0, N)[None, :]
    k = tl.arange(0, K)
    acc = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        b = tl.load(b_ptr + (step * K + k[:, None]) * N + n)
        acc = tl.dot(tl.load(a_ptr + m * (steps * K) + step * K + k[None, :]), b, acc)
        if SUMMED:
            acc += tl.sum(b.to(tl.float32), 0)[None, :]
    tl.store(c_ptr + m * N + n, acc)


def bytes_left_out(rows, columns, depth, summed=False, **options):
    """A GPU is filled several times over, and must give the exact answer at every launch."""
    programs, launches = (4, 1) if uses_simulator() else (1056, 20)
    random = np.random.default_rng(0)
    a = random.integers(-2, 3, (programs * rows, STEPS * depth), np.int8).astype(np.float16)
    b = random.integers(-2, 3, (STEPS * depth, columns), np.int8).astype(np.float16)
    expected = a.astype(np.float32) @ b + summed * b.astype(np.float32).sum(0)
    operands = minitri.to_device(a), minitri.to_device(b)
    for _ in range(launches):
        c = minitri.zeros(expected.shape, np.float32)
        kernel = product[(programs,)](*operands, c, STEPS, rows, columns, depth, summed, num_stages=2, **options)
        assert np.array_equal(c.numpy(), expected)
    assert kernel.schedule.producer
    return sum(remark.facts["bytes"] for remark in kernel.remarks if remark.origin == "trim-boxes")


@pytest.mark.parametrize("cluster", [1, 2])
def test_the_fourth_box_of_192_columns_is_left_out(cluster):
    assert bytes_left_out(128, 192, 64, num_warps=8, schedule=Schedule(cluster=cluster)) == 64 * 64 * 2


def test_so_is_that_of_a_depth_of_192():
    assert bytes_left_out(64, 64, 192) == 64 * 64 * 2


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(("columns", "padded"), [(40, 64), (80, 128), (112, 128), (208, 256)])
def test_a_box_that_is_partly_read_is_narrowed(columns, padded, cluster):
    schedule = Schedule(cluster=cluster)
    assert bytes_left_out(128, columns, 64, num_warps=8, schedule=schedule) == (padded - columns) * 64 * 2


@pytest.mark.parametrize(("depth", "read"), [(96, 96), (72, 80)])
def test_the_zeros_that_a_dot_reads_along_its_depth_are_kept(depth, read):
    assert bytes_left_out(128, 64, depth) == (128 - read) * 128 * 2


def test_what_a_second_warpgroup_reads_stays():
    assert bytes_left_out(64, 192, 64, num_warps=8, schedule=Schedule(warps=8)) == 0


def test_a_tile_that_the_threads_read_too_is_copied_whole():
    assert bytes_left_out(64, 192, 64, summed=True, schedule=Schedule(producer=True)) == 0


@minitri.jit
def masked_product(a_ptr, b_ptr, c_ptr, rows, columns, steps, M: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr):
    """Each tile is bounded by the matrix's edge, and by its own padding or by `WIDTH`."""
    m = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    n = tl.program_id(1) * WIDTH + tl.arange(0, N)[None, :]
    wanted = (n < columns) & (tl.arange(0, N)[None, :] < WIDTH)
    k = tl.arange(0, 64)
    acc = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        a = tl.load(a_ptr + m * (steps * 64) + step * 64 + k[None, :], m < rows, 0.0)
        acc = tl.dot(a, tl.load(b_ptr + (step * 64 + k[:, None]) * columns + n, wanted, 0.0), acc)
    tl.store(c_ptr + m * columns + n, acc, (m < rows) & wanted)


@pytest.mark.parametrize("tile", [(128, 144, 144), (128, 192, 192), (112, 96, 96), (128, 128, 80), (56, 64, 64)])
@pytest.mark.parametrize("columns", [16, 304])
def test_a_side_with_two_bounds_is_a_box(tile, columns):
    rows, launches = (150, 1) if uses_simulator() else (60_001, 20)
    random = np.random.default_rng(0)
    a = random.integers(-2, 3, (rows, STEPS * 64), np.int8).astype(np.float16)
    b = random.integers(-2, 3, (STEPS * 64, columns), np.int8).astype(np.float16)
    expected = np.r_[a.astype(np.float32) @ b, np.zeros((1, columns))]
    operands = minitri.to_device(a), minitri.to_device(b)
    grid = minitri.cdiv(rows, tile[0]), minitri.cdiv(columns, tile[2])
    for _ in range(launches):
        c = minitri.zeros(expected.shape, np.float32)
        kernel = masked_product[grid](*operands, c, rows, columns, STEPS, *tile, num_stages=2)
        assert np.array_equal(c.numpy(), expected)
    assert "tma_store" in kernel.asm["ttgir"] and "cp_async" not in kernel.asm["ttgir"]


@minitri.jit
def narrow_steps(a_ptr, b_ptr, c_ptr, depth, steps, K: tl.constexpr, WIDTH: tl.constexpr, LESS: tl.constexpr):
    """Each step takes `WIDTH` of a tile's columns, and the rows end at `depth - LESS`, short of their pitch."""
    line = tl.arange(0, 64)
    k = tl.arange(0, K)
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        wanted = (k < depth - LESS - step * K) & (k < WIDTH)
        a = tl.load(a_ptr + line[:, None] * 256 + step * K + k[None, :], wanted[None, :], 0.0)
        acc = tl.dot(a, tl.load(b_ptr + (step * K + k[:, None]) * 64 + line[None, :]), acc)
    tl.store(c_ptr + line[:, None] * 64 + line[None, :], acc)


@pytest.mark.parametrize("depth", [48, 101, 131, 250])
@pytest.mark.parametrize(("tile", "width", "less"), [(64, 48, 0), (64, 61, 0), (64, 61, 3), (48, 48, 0), (48, 41, 7)])
def test_a_side_with_two_bounds_ends_at_the_nearer_wherever_they_fall(tile, width, less, depth):
    random = np.random.default_rng(0)
    a = random.integers(1, 3, (64, 256)).astype(np.float16)
    b = random.integers(1, 3, (256, 64)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    kernel = narrow_steps[(1,)](a, b, c, depth, 3, tile, width, less, schedule=Schedule(producer=True))
    k = np.arange(256)
    wanted = (k < min(depth - less, 3 * tile)) & (k % tile < width)
    np.testing.assert_array_equal(c, (a * wanted).astype(np.float32) @ b)
    assert kernel.asm["ttgir"].count("tma_load") == 2
