"""Kinds of loop and update that real libraries write: each is right, and gets the code that makes it fast."""

import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri import ir


@minitri.jit
def differences(x, out, steps, WIDTH: tl.constexpr):
    at = tl.program_id(0) * steps * WIDTH + tl.arange(0, WIDTH)
    for step in range(steps):
        before = tl.load(x + at + (step - 1) * WIDTH) if step > 0 else tl.zeros([WIDTH], tl.float32)
        tl.store(out + at + step * WIDTH, tl.load(x + at + step * WIDTH) - before)


@pytest.mark.parametrize(("programs", "steps", "depth"), [(2, 7, 4), (16, 32, 16), (16, 55, 16)])
def test_a_load_under_a_branch_starts_early_and_reads_nothing_where_it_is_not_taken(programs, steps, depth):
    x = np.random.default_rng(0).normal(size=(programs, steps, 32)).astype(np.float32)
    out = np.zeros_like(x)
    compiled = differences[(programs,)](x, out, steps, 32, num_warps=1)
    np.testing.assert_array_equal(out, np.diff(x, axis=1, prepend=np.float32(0)))
    assert (compiled.schedule.loop(0).loads, compiled.schedule.loop(0).depth) == ("registers", depth)


@minitri.jit
def sum_rows(x, out, width, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for first in range(0, width, BLOCK):
        total += tl.load(x + tl.program_id(0) * width + first + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("block", [64, 1024])
def test_the_variant_for_a_small_grid_gives_the_same_bits(block):
    x = np.random.default_rng(0).normal(size=(16, 35 * block)).astype(np.float32)
    few, more = np.zeros(16, np.float32), np.zeros(16, np.float32)
    usual = sum_rows[(2,)](x, few, 35 * block, block)
    deeper = sum_rows[(16,)](x, more, 35 * block, block)
    assert deeper.schedule.loop(0).depth > (usual.schedule.loop(0).depth or 0)
    np.testing.assert_allclose(more, x.astype(np.float64).sum(1), atol=2e-3)
    assert few[:2].tobytes() == more[:2].tobytes()


@minitri.jit
def bisect(x, scratch, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * 2 * WIDTH + tl.arange(0, WIDTH)
    tl.store(scratch + at, tl.abs(tl.load(x + at)))
    tl.store(scratch + at + WIDTH, tl.abs(tl.load(x + at + WIDTH)))
    bound = 1.0
    above = 1
    while above > 0:
        bound *= 2
        above = 0
        for half in range(2):
            above += tl.sum((tl.load(scratch + at + half * WIDTH) > bound).to(tl.int32))
    tl.store(out + tl.program_id(0), bound)


def test_a_search_through_a_programs_own_floats_is_no_wait():
    x = np.random.default_rng(0).normal(size=(2, 256)).astype(np.float32) * 9
    out = np.zeros(2, np.float32)
    assert not bisect[(2,)](x, np.zeros_like(x), out, 128).program.waits
    np.testing.assert_array_equal(out, 2 ** np.ceil(np.log2(np.abs(x).max(1))))


@minitri.jit
def add_a_product(a, b, c, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    product = tl.dot(tl.load(a + at), tl.load(b + at)).to(tl.float16)
    tl.store(c + at, tl.load(c + at) + product)


def test_an_update_by_a_dot_converts_the_dots_result_alone():
    a, b, c = np.random.default_rng(0).integers(-2, 3, (3, 128, 128)).astype(np.float16)
    expected = c + a.astype(np.float32) @ b.astype(np.float32)
    compiled = add_a_product[(1,)](a, b, c, 128)
    np.testing.assert_array_equal(c, expected)
    assert sum(remark.origin == "lower-conversions" for remark in compiled.remarks) == 1


@minitri.jit
def matmul(a, b, c, K, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for k in range(0, K, TILE):
        total = tl.dot(tl.load(a + rows * K + k + columns), tl.load(b + (k + columns[:, None]) * TILE + columns), total)
    tl.store(c + rows * TILE + columns, total)


def test_a_matmul_of_one_wave_takes_whole_multiprocessors_and_keeps_its_bits():
    a = np.random.default_rng(0).normal(size=(48 * 64, 128)).astype(np.float16)
    b = np.random.default_rng(1).normal(size=(128, 64)).astype(np.float16)
    few, wave = np.zeros((2, 48 * 64, 64), np.float32)
    usual = matmul[(2,)](a, b, few, 128, 64)
    alone = matmul[(48,)](a, b, wave, 128, 64)
    np.testing.assert_allclose(wave, a.astype(np.float64) @ b, atol=1e-3)
    assert few[:128].tobytes() == wave[:128].tobytes()
    assert not usual.schedule.producer or usual.schedule.blocks > alone.schedule.blocks == 1


@minitri.jit
def running_means(x, out, steps, WIDTH: tl.constexpr):
    mean = tl.zeros([WIDTH], tl.float32)
    count = tl.zeros([WIDTH], tl.float32)
    for step in range(steps):
        count += 1
        mean += (tl.load(x + step * WIDTH + tl.arange(0, WIDTH)) - mean) / count
    tl.store(out + tl.arange(0, WIDTH), mean)


def test_counts_that_stay_equal_are_kept_once():
    x = np.random.default_rng(0).normal(size=(5, 512)).astype(np.float32)
    out = np.zeros(512, np.float32)
    compiled = running_means[(1,)](x, out, 5, 512)
    np.testing.assert_allclose(out, x.mean(0), atol=1e-6)
    assert any(remark.code == "update" for remark in compiled.remarks)


@minitri.jit
def greater_as_inductor_writes_it(a, b):
    is_floating: tl.constexpr = (a + tl.zeros((1,), tl.int1)).dtype.is_floating()
    return tl.where((a > b) | (a != a) if is_floating else a > b, a, b)


@minitri.jit
def greatest(x, out):
    tl.store(out, tl.reduce(tl.load(x + tl.arange(0, 64)), 0, greater_as_inductor_writes_it))


def test_a_block_that_a_reduction_makes_only_for_its_type_is_not_in_the_ir():
    x, out = np.arange(64, dtype=np.float32), np.zeros(1, np.float32)
    source = greatest[(1,)](x, out).request.build()
    assert out[0] == 63
    assert len(ir.parse(ir.to_text(source)).body.walk()) == len(source.body.walk())


@minitri.jit
def padded_rows(x, out):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    column = at % 56
    tl.store(out + at, tl.load(x + at // 56 * 49 + column, mask=column < 49, other=0.0))


def test_a_load_of_short_runs_follows_the_layout_of_its_store():
    x = np.arange(128 * 49, dtype=np.float32).reshape(128, 49) % 251
    out = np.ones((128, 56), np.float16)
    ptx = padded_rows[(7,)](x, out, disable="replan").asm["ptx"]
    np.testing.assert_array_equal(out, np.pad(x, ((0, 0), (0, 7))))
    assert ptx.count("st.global") == 1 and "shared" not in ptx


@minitri.jit
def running_sums(x, out):
    rows = tl.arange(0, 16)
    at = rows[:, None] * 64 + tl.arange(0, 64)[None, :]
    ones = (rows[:, None] >= rows[None, :]).to(tl.float16)
    tl.store(out + at, tl.dot(ones, tl.load(x + at)))


def test_a_small_dot_with_no_loop_is_stored_in_whole_lines():
    x = (np.arange(16 * 64).reshape(16, 64) % 7).astype(np.float16)
    out = np.zeros((16, 64), np.float32)
    ptx = running_sums[(1,)](x, out, disable="replan").asm["ptx"]
    np.testing.assert_array_equal(out, x.cumsum(0))
    assert ptx.count("st.global") == ptx.count("st.global.v4") == 2
