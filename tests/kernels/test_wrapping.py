"""Integers wrap, whatever the compiler has worked out about them. Only the offsets into a huge array are exact."""

import numpy as np
import pytest
from support.arrays import each_target, has, is_hopper, small_integers
from support.remarks import applied, fell_back

import minitri
import minitri.language as tl
from minitri.ir.expressions import evaluate
from minitri.target import Feature


def wrap(numbers):
    return np.asarray(numbers, np.int64).astype(np.int32).astype(np.int64)


@pytest.mark.parametrize("a", [-37, -32, -5, 0, 37])
@pytest.mark.parametrize("b", [-32, 5, 32])
def test_the_launcher_knows_the_remainder_of_two_numbers(a, b):
    assert evaluate(("rem", a, b), (), ()) == (np.fmod(a, b),) * 2
    low, high = evaluate(("rem", ("between", a, a + 9), b), (), ())
    assert all(low <= np.fmod(each, b) <= high for each in range(a, a + 10))


@minitri.jit
def product(a_ptr, b_ptr, c_ptr, table_ptr, M, pitch, shift, gap, FACTOR: tl.constexpr, LOADED: tl.constexpr):
    m, n = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    live = (m < M + shift % 32)[:, None]
    start = (tl.load(table_ptr) if LOADED else gap) * FACTOR
    acc = tl.zeros((64, 64), tl.float32)
    for k0 in range(0, 128, 32):
        k = k0 + tl.arange(0, 32)
        a = tl.load(a_ptr + (start + m[:, None] * 128 + k[None, :]), mask=live, other=0.0)
        acc = tl.dot(a, tl.load(b_ptr + k[:, None] * (pitch + gap % 64) + n[None, :]), acc)
    tl.store(c_ptr + m[:, None] * 64 + n[None, :], acc, mask=live)


@pytest.mark.parametrize(
    ("shift", "gap", "factor", "loaded"),
    [(-5, 80, 0, False), (-37, -80, 0, False), (37, 16, 2**28 + 8, False), (37, 16, 2**28 + 8, True)],
)
def test_tiles_whose_corners_and_bounds_wrap_or_are_remainders(shift, gap, factor, loaded):
    a, b, c = small_integers(256, 128), small_integers(128 * 256), np.full((192, 64), -1, np.float32)
    compiled = product[(3,)](a, b, c, np.array([gap], np.int32), 128, 128, shift, gap, factor, loaded)
    rows, first = 128 + np.fmod(shift, 32), wrap(gap * factor) // 128
    right = b[np.arange(128)[:, None] * (128 + np.fmod(gap, 64)) + np.arange(64)]
    np.testing.assert_array_equal(c[:rows], a[first : first + rows].astype(np.float32) @ right)
    np.testing.assert_array_equal(c[rows:], -1)
    if is_hopper():
        assert ("with TMA" in applied(compiled, "specialize")) == (loaded or not factor)


@minitri.jit
def widened(x_ptr, out_ptr, STRIDE: tl.constexpr):
    r = tl.arange(0, 1024)
    tl.store(out_ptr + r, tl.where((r * STRIDE).to(tl.int64) - r.to(tl.int64) * STRIDE != 0, -1, r))
    tl.store(out_ptr + 1024 + r, (x_ptr + r * STRIDE).to(tl.int64) - x_ptr.to(tl.int64))
    tl.store(out_ptr + 2048 + r, tl.load(x_ptr + 8 + (r * 2**29) // 2**29))


def test_a_wrapped_value_stays_wrapped_when_it_is_widened_or_divided():
    r, x, out = np.arange(1024), np.arange(16, dtype=np.int8), np.zeros((3, 1024), np.int64)
    widened[(1,)](x, out, 3_000_001)
    np.testing.assert_array_equal(out[0], np.where(r * 3_000_001 >= 2**31, -1, r))
    np.testing.assert_array_equal(out[1], wrap(r * 3_000_001))
    np.testing.assert_array_equal(out[2], 8 + wrap(r * 2**29) // 2**29)


@minitri.jit
def backwards(x_ptr, out_ptr, rows, STRIDE: tl.constexpr, WIDE: tl.constexpr):
    row = 4095 - tl.arange(0, 4096)
    at = (row * STRIDE).to(tl.int64) if WIDE else row * STRIDE
    tl.store(out_ptr + row, tl.cumsum(tl.load(x_ptr + at, mask=row < rows, other=0).to(tl.int32)), mask=row < rows)


@pytest.mark.parametrize("wide", [False, True])
def test_a_masked_lane_that_wraps_moves_no_other(wide):
    x, out = np.zeros((6, 541_100), np.int8), np.zeros(6, np.int32)
    x[:, 0] = np.arange(1, 7)
    backwards[(1,)](x, out, 6, 541_100, wide)
    np.testing.assert_array_equal(out, np.cumsum(x[::-1, 0])[::-1])


@minitri.jit
def hashed(x_ptr, seeds_ptr, out_ptr, n, LOADED: tl.constexpr):
    seed = tl.load(seeds_ptr + tl.program_id(0)) & 0xFFFF if LOADED else tl.program_id(0)
    at = (seed * 1103515245 * 16 + tl.arange(0, 512)) % n
    tl.store(out_ptr + tl.program_id(0) * 512 + tl.arange(0, 512), tl.load(x_ptr + n + at))


@pytest.mark.parametrize("loaded", [False, True])
def test_a_hashed_start_may_be_negative(loaded):
    x, seeds, out = np.arange(96, dtype=np.int32), np.arange(8, dtype=np.int32), np.zeros((8, 512), np.int32)
    hashed[(8,)](x, seeds, out, 48, loaded)
    starts = wrap(np.arange(8)[:, None] * 1103515245 * 16 + np.arange(512))
    assert starts.min() < 0
    np.testing.assert_array_equal(out, 48 + np.fmod(starts, 48))


@minitri.jit
def walk(out_ptr, steps_ptr, start, stop, step, WAY: tl.constexpr):
    total = 0
    for i in range(start, stop, tl.load(steps_ptr) if WAY == "loaded" else step):
        total = total * 3 + i
        if WAY == "break":
            if total == 123456789:
                break
    tl.store(out_ptr, total)


@pytest.mark.parametrize("way", ["argument", "loaded", "break"])
@pytest.mark.parametrize(
    "bounds",
    [(2, 11, 3), (11, 2, -3), (2, 11, -3), (5, -6, -2), (2**31 - 9, 2**31 - 1, 5), (2**31 - 1, -(2**31), -(2**30))],
)
def test_a_run_time_step_counts_either_way(way, bounds):
    out, expected = np.zeros(1, np.int32), 0
    for i in range(*bounds):
        expected = wrap(expected * 3 + i)
    walk[(1,)](out, np.array(bounds[2:], np.int32), *bounds, way)
    assert out[0] == expected


SIZE, FAR = 2**31 + 2**28, 1_100_000_000


@pytest.fixture(scope="module")
def huge():
    """Its pages cost nothing until they are touched."""
    array = np.zeros(SIZE, np.int8)
    for row in range(3):
        array[row * FAR :][:1024] = np.random.default_rng(row).integers(1, 99, 1024)
    return array


def rows_of(huge):
    return np.stack([huge[row * FAR :][:1024] for row in range(3)])


@minitri.jit
def far_rows(x_ptr, pages_ptr, out_ptr, stride, size, WAY: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, 1024)
    if WAY == "page":
        x = tl.load(x_ptr + tl.load(pages_ptr + row) * stride + at)
    elif WAY == "masked":
        x = tl.load(x_ptr + (row * stride + at), mask=(row * stride + at >= 0) & (at < size - row * stride), other=-1)
    elif WAY == "carried":
        offsets, iterations = at, 0
        while iterations < row:
            offsets, iterations = offsets + stride, iterations + 1
        x = tl.load(x_ptr + offsets)
    elif WAY == "loop":
        x = tl.zeros((1024,), tl.int8)
        for start in range(row * stride, row * stride + 1024, 256):
            x += tl.load(x_ptr + start + at % 256, mask=at // 256 == (start - row * stride) // 256, other=0)
    elif WAY == "flat":
        flat = row * stride + at
        x = tl.load(x_ptr + flat // 1000 * 1000 + flat % 1000)
    elif WAY == "branch":
        first = row * stride if row > 0 else 0
        x = tl.load(tl.make_block_ptr(x_ptr + first, (1024,), (1,), (0,), (1024,), (0,)))
    tl.store(out_ptr + row * 1024 + at, x)


@pytest.mark.parametrize("way", ["page", "masked", "carried", "loop", "flat", "branch"])
def test_offsets_into_a_huge_array_are_exact(huge, way):
    pages, out = np.arange(3, dtype=np.int32), np.zeros((3, 1024), np.int8)
    assert fell_back(far_rows[(3,)](huge, pages, out, FAR, SIZE, way), "int32-offsets")
    np.testing.assert_array_equal(out, rows_of(huge))
    small = np.arange(4096).astype(np.int8)
    assert not fell_back(far_rows[(3,)](small, pages, out, 1024, 4096, way), "int32-offsets")
    np.testing.assert_array_equal(out.ravel(), small[:3072])


@minitri.jit
def beside_offsets(x_ptr, table_ptr, out_ptr, stride):
    row, at = tl.program_id(0), tl.arange(0, 1024)
    flat = row * stride + at
    out = out_ptr + row * 5120 + at
    tl.store(out, tl.load(x_ptr + flat))
    tl.store(out + 1024, flat)
    tl.store(out + 2048, tl.load(table_ptr + flat % 7))
    tl.store(out + 3072, tl.load(x_ptr + tl.abs(flat * 1103515245 % 3) * stride + at))
    tl.store(out + 4096, tl.load(table_ptr + (at & 3), mask=flat * 1103515245 > 0, other=-1))


def test_other_arithmetic_wraps_beside_a_huge_array(huge):
    table, out = np.arange(7, dtype=np.int32), np.zeros((3, 5, 1024), np.int64)
    beside_offsets[(3,)](huge, table, out, FAR)
    flat = np.arange(3)[:, None] * FAR + np.arange(1024)
    hashes = wrap(flat * 1103515245)
    np.testing.assert_array_equal(out[:, 0], rows_of(huge))
    np.testing.assert_array_equal(out[:, 1], wrap(flat))
    np.testing.assert_array_equal(out[:, 2], flat % 7)
    np.testing.assert_array_equal(out[:, 3], rows_of(huge)[np.abs(np.fmod(hashes, 3)), np.arange(1024)])
    np.testing.assert_array_equal(out[:, 4], np.where(hashes > 0, np.arange(1024) & 3, -1))


@minitri.jit
def far_product(x_ptr, b_ptr, out_ptr, stride):
    m, k = tl.arange(0, 64), tl.arange(0, 32)
    tiles = x_ptr + tl.program_id(0) * stride + m[:, None] * 128 + k[None, :]
    acc = tl.zeros((64, 64), tl.int32)
    for k0 in range(0, 128, 32):
        acc = tl.dot(tl.load(tiles), tl.load(b_ptr + m[None, :] * 128 + k0 + k[:, None]), acc, out_dtype=tl.int32)
        tiles += 32
    tl.store(out_ptr + tl.program_id(0) * 4096 + m[:, None] * 64 + m[None, :], acc)


@each_target
def test_a_matmul_of_a_huge_array_is_still_staged(huge, arch):
    b, out = small_integers(64, 128, dtype=np.int8), np.zeros((3, 64, 64), np.int32)
    compiled = far_product[(3,)](huge, b, out, FAR, arch=arch)
    tiles = np.stack([huge[row * FAR :][:8192].reshape(64, 128) for row in range(3)])
    np.testing.assert_array_equal(out, tiles.astype(np.int32) @ b.T)
    staging = applied(compiled, "specialize" if has(Feature.ROLES, arch) else "pipeline")
    assert staging.count("with TMA") == 2 if is_hopper(arch) else staging


@minitri.jit
def last_chunk(x_ptr, out_ptr, first, size, rows, columns, WAY: tl.constexpr):
    """One program, whose chunk of 1,024 begins past 2 ** 31 and is cut short by `size`."""
    start, at = (first + tl.program_id(0)) * 1024, tl.arange(0, 256)
    total = tl.zeros((256,), tl.int32)
    if WAY == "iterations":
        offsets = start + at
        for _ in range(tl.cdiv(tl.minimum(size - start, 1024), 256)):
            total += tl.load(x_ptr + offsets)
            offsets += 256
    elif WAY == "product":
        for i in range(4):
            wide = (first + tl.program_id(0)).to(tl.int64) * 1024 + i * 256 + at
            total += tl.load(x_ptr + wide, mask=wide < rows * columns, other=0)
    elif WAY == "whole tiles":
        for i in range(4):
            if ((first + tl.program_id(0)) * 4 + i + 1) * 256 <= size:
                total += tl.load(x_ptr + start + i * 256 + at)
    elif WAY == "parity":
        for i in range(2):
            flat = start + i * 256 + at
            total += tl.load(x_ptr + flat) * (flat % 2 + (flat + 1) % 2)
    tl.store(out_ptr + at, total)


@pytest.mark.parametrize("way", ["iterations", "product", "whole tiles", "parity"])
def test_sizes_and_trip_counts_beside_a_huge_array(way):
    first = 2**21 + 5
    size, x, out = first * 1024 + 512, np.zeros(SIZE, np.int8), np.zeros(256, np.int32)
    x[size - 512 : size + 512] = np.random.default_rng(0).integers(1, 99, 1024)
    last_chunk[(1,)](x, out, first, size, size // 512, 512, way)
    np.testing.assert_array_equal(out, x[size - 512 : size].reshape(2, 256).sum(0))


@minitri.jit
def hashes(x_ptr, out_ptr, stride, seed):
    at = tl.arange(0, 1024)
    flat = tl.program_id(0) * stride + at
    tl.store(out_ptr + at, tl.load(x_ptr + flat, mask=(flat + seed * 1103515245) % 100 > 30, other=-1))
    tl.store(out_ptr + 1024 + at, tl.load(x_ptr + (at * 1103515245 // 2**22 + 512)))


def test_hashes_of_offsets_into_a_huge_array_wrap(huge):
    out, at = np.zeros((2, 1024), np.int8), np.arange(1024)
    hashes[(1,)](huge, out, FAR, 5)
    np.testing.assert_array_equal(out[0], np.where(np.fmod(wrap(at + 5 * 1103515245), 100) > 30, huge[at], -1))
    np.testing.assert_array_equal(out[1], huge[np.trunc(wrap(at * 1103515245) / 2**22).astype(int) + 512])


@pytest.mark.parametrize(
    ("kind", "bounds"), [(tl.uint32, (40, 3, -7)), (tl.int8, (-120, 120, 1)), (tl.int8, (9, 0, 0))]
)
def test_run_time_steps_of_other_types(kind, bounds):
    @minitri.jit(do_not_specialize=["step"])
    def kernel(out_ptr, start, stop, step, KIND: tl.constexpr):
        iterations = 0
        for _ in range(start.to(KIND), stop.to(KIND), step.to(tl.int8)):
            iterations += 1
        tl.store(out_ptr, iterations)

    out = np.full(1, -1, np.int32)
    kernel[(1,)](out, *bounds, kind)
    assert out[0] == (len(range(*bounds)) if bounds[2] else 0)
