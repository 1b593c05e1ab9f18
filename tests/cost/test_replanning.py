"""The planner leaves the given options only for a clear gain, says so, and keeps a row's bits in any batch."""

import numpy as np
import pytest
from support.arrays import is_hopper, small_integers, unwritten
from support.remarks import applied, fell_back

import minitri
import minitri.language as tl
from bench import awkward_kernels, kernels, more_kernels
from minitri import settings

hopper = pytest.mark.skipif(not is_hopper(), reason="needs sm_90a")


@minitri.jit
def normalise(x, out, rows, IS_BOUNDED: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    is_wanted = tl.program_id(0) < rows if IS_BOUNDED else True
    row = tl.load(x + at, mask=is_wanted).to(tl.float32)
    row -= tl.sum(row) / 1024
    tl.store(out + at, row / tl.sum(row * row), mask=is_wanted)


def normalised(x, is_bounded=False, in_place=False, **options):
    x = minitri.to_device(x)
    out = x if in_place else minitri.empty_like(x)
    compiled = normalise[(len(x),)](x, out, len(x), is_bounded, num_warps=16, **options)
    return compiled, out.numpy()


def rows(count):
    return np.random.default_rng(0).standard_normal((count, 1024), np.float32)


@minitri.jit
def products(a, b, c, tiles, k, SIDE: tl.constexpr):
    if tl.program_id(0) < tl.load(tiles):
        across = tl.arange(0, SIDE)
        along = tl.arange(0, 64)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for first in range(0, k, 64):
            left = tl.load(a + across[:, None] * k + first + along[None, :])
            total = tl.dot(left, tl.load(b + (first + along[:, None]) * SIDE + across[None, :]), total)
        tl.store(c + across[:, None] * SIDE + across[None, :], total)


def multiplied(k, side=128, **options):
    a, b, c = small_integers(side, k), small_integers(k, side), unwritten(side, side, dtype=np.float32)
    compiled = products[(1,)](a, b, c, np.ones(1, np.int32), k, side, **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return compiled


def test_threads_with_little_to_do_are_made_fewer_with_a_remark():
    x = rows(2)
    compiled, out = normalised(x)
    centred = x.astype(np.float64) - x.mean(1, keepdims=True, dtype=np.float64)
    np.testing.assert_allclose(out, centred / (centred**2).sum(1, keepdims=True), atol=1e-8)
    (remark,) = (each for each in compiled.remarks if each.origin == "replan" and each.applied)
    assert remark.facts["schedule"] == {"warps": compiled.schedule.warps} and remark.facts["gain"] > 1
    assert compiled.metadata.num_warps == 16 and compiled.metadata.threads == 32 * compiled.schedule.warps < 512
    assert compiled.explain().trace.ptx == compiled.program.ptx


@pytest.mark.parametrize("pin", [{"disable": "hints"}, {"disable": "replan"}, {"schedule": {"warps": 16}}])
def test_the_warps_can_be_pinned(pin):
    compiled, _ = normalised(rows(1), **pin)
    assert compiled.metadata.threads == 512 and not applied(compiled, "replan")


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_row_has_the_same_bits_in_any_batch(is_bounded):
    x = rows(16)
    kernels_run, results = zip(*(normalised(x[:count], is_bounded) for count in (1, 3, 16)), strict=True)
    assert len({out[0].tobytes() for out in results}) == 1
    # A kernel that tests its row against the batch is compiled anew for each of these, so no estimate may decide.
    assert {each.schedule.warps == 16 for each in kernels_run} == {is_bounded}


def test_a_variant_keeps_the_warps_of_its_original():
    apart, expected = normalised(rows(2))
    together, out = normalised(rows(2), in_place=True)
    assert together is not apart and together.schedule.warps == apart.schedule.warps
    assert out.tobytes() == expected.tobytes()
    assert together.explain().trace.ptx == together.program.ptx


def test_the_choice_needs_no_ptxas(fresh_cache):
    def ptx():
        return minitri.jit(normalise.fn).warmup(rows(1), rows(1), 1, False, grid=(1,), num_warps=16).asm["ptx"]

    with settings.override(ptxas="none", cache_megabytes=0):
        without = ptx()
    assert without == ptx()


def test_a_kernel_at_the_limit_of_memory_is_compiled_once():
    x = rows(1)
    compiled = kernels.add.warmup(x, x, x, 1024, 1024, grid=(1,))
    assert not [remark for remark in compiled.remarks if remark.origin == "replan"]


def test_a_kernel_that_would_spill_gets_more_warps():
    a = minitri.MockTensor(tl.float16)
    compiled = kernels.matmul.warmup(a, a, a, 512, 512, 512, 512, 1, 128, 256, 32, grid=(1,), arch="sm_80")
    assert compiled.schedule.warps == 8 and applied(compiled, "replan")


@hopper
def test_dots_that_wait_for_their_operands_get_stages_unless_they_are_pinned():
    compiled = multiplied(128, num_stages=1, num_warps=8)
    assert compiled.schedule.producer or compiled.schedule.loops[0].loads == "cp.async"
    pinned = multiplied(128, num_stages=1, num_warps=8, disable="hints").schedule
    assert not pinned.producer and pinned.loops[0].loads == "plain"


@hopper
def test_pinned_rings_have_as_many_slots_as_stages():
    assert multiplied(128, 64, num_stages=2, disable="hints").schedule.ring_depths == (2,)
    assert multiplied(128, 64, num_stages=2).schedule.ring_depths > (2,)


@minitri.jit
def chained(tiles, out, steps, LINKS: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        for link in tl.static_range(LINKS):
            tile = tl.load(tiles + (step * LINKS + link) * 4096 + at)
            acc = tl.dot(tile, tile.T, acc)
    tl.store(out + at, acc)


@hopper
@pytest.mark.parametrize(("links", "depth"), [(4, 6), (5, 3)])
def test_many_rings_do_not_grow(links, depth):
    tiles, out = small_integers(7 * links, 64, 64), unwritten(64, 64, dtype=np.float32)
    compiled = chained[(1,)](tiles, out, 7, links, num_stages=2, schedule={"blocks": 1})
    np.testing.assert_array_equal(out, np.einsum("tik,tjk->ij", *[tiles.astype(np.float32)] * 2))
    assert compiled.schedule.ring_depths == (depth,) * links


@hopper
@pytest.mark.parametrize("k", [64, 128])
def test_a_loop_of_one_iteration_gets_no_producer(k):
    compiled = multiplied(k, 64)
    assert compiled.schedule.producer == (k > 64) != fell_back(compiled, "several-iterations")


@pytest.mark.parametrize(("bound", "kept"), [(40, 40), (200, None)])
def test_a_bound_on_registers_is_kept_if_the_block_fits(bound, kept):
    compiled, _ = normalised(rows(1), schedule={"warps": 16, "register_bound": bound})
    assert compiled.schedule.register_bound == kept and (f".maxnreg {bound}" in compiled.asm["ptx"]) == bool(kept)


@minitri.jit
def endless(x, out):
    line = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for _ in range(2**31 - 1):
        for _ in range(2**31 - 1):
            for at in range(2**31 - 1):
                total += tl.load(x + line + at)
    tl.store(out + line, total)


def test_loops_of_any_length_can_be_estimated():
    assert "st.global" in endless.warmup(np.zeros(1, np.float32), np.zeros(1, np.float32), grid=(1,)).asm["ptx"]


@hopper
def test_programs_that_may_only_return_early_get_persistent_blocks():
    alone = {"num_warps": 8, "schedule": {"blocks": 1}}
    compiled = multiplied(256, **alone)
    assert compiled.schedule.persistent and "persistent blocks" in applied(compiled, "replan")
    assert not multiplied(256, **alone, disable="replan").schedule.persistent


def test_buffers_that_keep_a_second_block_out_lose_a_stage():
    a, b, c = small_integers(128, 512), small_integers(512, 128), unwritten(128, 128, dtype=np.float32)
    compiled = kernels.matmul[(1,)](a, b, c, 128, 128, 512, 128, 1, 128, 128, 64, num_stages=4, arch="sm_80")
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert compiled.schedule.loops[0].depth == 3 and "a stage fewer" in applied(compiled, "replan")


def test_a_producer_is_kept_where_the_finished_code_has_room_for_a_second_block():
    half, single = minitri.MockTensor(tl.float16), minitri.MockTensor(tl.float32)
    arguments = *[half] * 4, *[single] * 3, half, half, 2048, 0.125, 64, 64, 64
    compiled = more_kernels.attention_backward_atomic.warmup(*arguments, grid=(1,), arch="sm_90a")
    assert compiled.schedule.producer and compiled.schedule.blocks == 2 and applied(compiled, "replan")


@minitri.jit
def log_sum_exp(x, out):
    row = tl.load(x + tl.program_id(0) * 32768 + tl.arange(0, 32768)).to(tl.float32)
    top = tl.max(row)
    tl.store(out + tl.program_id(0), top + tl.log(tl.sum(tl.exp(row - top))))


@hopper
def test_a_block_that_would_be_alone_gets_a_bound_on_its_registers():
    x = np.random.default_rng(0).standard_normal((2, 32768)).astype(np.float16)
    out = np.zeros(2, np.float32)
    compiled = log_sum_exp[(2,)](x, out, num_warps=16)
    np.testing.assert_allclose(out, np.log(np.exp(x.astype(np.float64)).sum(1)), rtol=1e-6)
    assert compiled.schedule.register_bound == 64 and "at most 64 registers" in applied(compiled, "replan")


@hopper
def test_fewer_warps_are_weighed_beside_a_producer_of_one_thread():
    a, b, c = small_integers(32, 256), small_integers(256, 32), unwritten(32, 32, dtype=np.float32)
    compiled = kernels.matmul[(1,)](a, b, c, 32, 32, 256, 32, 1, 32, 32, 64, schedule={"producer": True})
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert compiled.schedule.producer


def test_a_kernel_that_is_persistent_as_written_keeps_no_room_for_a_second_block():
    tables = minitri.MockTensor(tl.int64), minitri.MockTensor(tl.int32)
    options = {"num_stages": 4, "arch": "sm_90a"}
    compiled = more_kernels.matmul_grouped_descriptors.warmup(*tables, 4, 128, 128, 64, grid=(132,), **options)
    assert compiled.schedule.producer and compiled.schedule.blocks == 1


@minitri.jit
def add_statistics(x, residual, statistics, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at) + tl.load(residual + at)
    for row in tl.static_range(6):
        value += tl.load(statistics + 256 * row + at % 256)
    tl.store(out + at, value)


@pytest.mark.parametrize("block", [512, 1024])
def test_a_kernel_that_only_streams_gets_four_elements_for_each_thread(block):
    x, residual, statistics = (small_integers(rows, 256).astype(np.float32) for rows in (8, 8, 6))
    out = np.zeros_like(x)
    compiled = add_statistics[(x.size // block,)](x, residual, statistics, out, block, num_warps=8, arch="sm_80")
    np.testing.assert_array_equal(out, x + residual + statistics.sum(0))
    assert compiled.schedule.warps == block // 128


def test_a_stride_that_is_a_constant_keeps_no_room_for_a_second_block_either():
    half = minitri.MockTensor(tl.float16)
    options = {"num_stages": 4, "arch": "sm_90a", "grid": (132,)}
    compiled = awkward_kernels.matmul_strided.warmup(half, half, half, 4096, 4096, 4096, 132, 128, 128, 64, **options)
    assert compiled.schedule.producer and compiled.schedule.blocks == 1


@pytest.mark.parametrize(("asked", "blocks"), [({}, 1), ({"blocks": 2}, 2)])
def test_the_room_that_replanning_keeps_for_a_second_block_is_given_up_in_one_wave(asked, blocks):
    half = minitri.MockTensor(tl.float16)
    options = {"num_stages": 5, "arch": "sm_90a", "grid": (132,), "schedule": asked}
    compiled = awkward_kernels.matmul_flat.warmup(half, half, half, 4096, 4096, 4096, 132, 64, 128, 64, **options)
    assert compiled.schedule.blocks == 2
    assert compiled.without("full-grid").schedule.blocks == blocks
