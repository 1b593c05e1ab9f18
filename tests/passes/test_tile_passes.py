"""Each optional pass that needs no dot: it applies, it steps aside, and either way NumPy agrees with the result."""

import re

import numpy as np
import pytest
from fuzz.case import Array, Descriptor, compare
from support.arrays import has
from support.remarks import applied, declined, fell_back

import minitri
import minitri.language as tl
from minitri.target import Feature

pytestmark = pytest.mark.usefixtures("warps_as_given")


def integers(count):
    return [Array("int32", -50, 50) for _ in range(count)]


@minitri.jit
def running_sum(x, out, iterations, n, UNROLL: tl.constexpr):
    r = tl.arange(0, 512)
    at, total, top = x + r, 0, -99
    for _ in tl.range(iterations, loop_unroll_factor=UNROLL):
        row = tl.where(r < n, tl.load(at), 0)
        total += tl.sum(row * (n + 1))
        top = tl.maximum(top, tl.max(row))
        at += 512
    tl.store(out, total)
    tl.store(out + 1, top)
    tl.atomic_add(out + 512 + r, r)


@pytest.mark.parametrize(
    "switch",
    [
        *"licm induction unroll coalesce share-elements sink-reductions merge-barriers fences".split(),
        pytest.param("pipeline", marks=pytest.mark.needs("CP_ASYNC")),
    ],
)
@pytest.mark.parametrize("iterations", [0, 5])
def test_a_pass_applies_unless_switched_off(switch, iterations):
    arguments = *integers(2), iterations, 400, 2
    assert applied(compare(running_sum, (1,), *arguments), switch)
    assert not applied(compare(running_sum, (1,), *arguments, disable=[switch]), switch)


@pytest.mark.parametrize("switch", [pytest.param("simplify", marks=pytest.mark.needs("CP_ASYNC")), "cse", "dce"])
def test_a_clean_up_shortens_the_ir(switch):
    """What `simplify` finds here is left by the pipeline."""
    with_it, without = (compare(running_sum, (1,), *integers(2), 4, 400, 1, disable=off) for off in ((), [switch]))
    assert with_it.asm["ttgir"].count("\n") < without.asm["ttgir"].count("\n")


def test_a_step_that_varies_is_summed_as_a_scalar():
    @minitri.jit
    def kernel(x, out, iterations):
        at, total = x + tl.arange(0, 512), tl.zeros((512,), tl.int32)
        for i in range(iterations):
            total = total * 2 + tl.load(at)
            at += i * 16
        tl.store(out + tl.arange(0, 512), total)

    compiled = compare(kernel, (1,), *integers(2), 5)
    assert "carried as one scalar" in applied(compiled, "induction")
    assert bool(applied(compiled, "pipeline")) == has(Feature.CP_ASYNC)


@minitri.jit
def recurrence(x, gates, order, out, iterations, pitch, TWIST: tl.constexpr):
    d = tl.arange(0, 16)
    at, state = x + d, tl.zeros((16,), tl.int32)
    for iteration in range(iterations):
        row = tl.load(at, d < 13, 1).to(tl.int32)
        state = (state * tl.load(gates + tl.load(order + iteration)) + row + tl.sum(state)) % 1000
        tl.store(out + (iteration + 1) * pitch + d, state % 100)
        at += 16 + (iteration if TWIST == "speeds up" else state % 2 * 16 if TWIST == "wanders" else 0)


@pytest.mark.parametrize("iterations", [0, 3, 4, 11])
@pytest.mark.parametrize("twist", ["", "speeds up", "wanders", "in place"])
def test_small_loads_of_several_iterations_start_together(twist, iterations):
    x, gates, order = Array("int16", 0, 9), Array("int8", 0, 3), Array("int32", 0, 9)
    out = x if twist == "in place" else Array("int16")
    compiled = compare(recurrence, (1,), x, gates, order, out, iterations, 16, repr(twist), num_warps=2, slow_warps=1)
    assert bool(applied(compiled, "prefetch")) == (iterations >= 4 and twist in ("", "speeds up"))


def test_a_short_loop_of_constant_length_is_bunched_with_no_check():
    @minitri.jit
    def kernel(x, out):
        for i in range(3):
            tl.store(out + i, tl.load(x + i))

    compiled = compare(kernel, (1,), *integers(2))
    assert "3 iterations start together" in applied(compiled, "prefetch")


@pytest.mark.parametrize("factor", [1, 2], ids=["bunched", "unrolled"])
@pytest.mark.parametrize(
    "bounds",
    [(0, 2**31 - 1, 2**29), (2**31 - 30, 2**31 - 2, 8), (2**31 - 38, 2**31 - 2, 8), (30 - 2**31, 2 - 2**31, -8)],
)
def test_an_unrolled_loop_ends_where_its_index_would_overflow(bounds, factor):
    @minitri.jit
    def kernel(x, out, start, stop, STEP: tl.constexpr, FACTOR: tl.constexpr):
        iteration = 0
        for index in tl.range(start, stop, STEP, loop_unroll_factor=FACTOR):
            tl.store(out + iteration % 8, tl.load(x + iteration % 8) + index)
            iteration += 1

    x, out = np.zeros(8, np.int32), np.zeros(8, np.int32)
    compiled = kernel[(1,)](x, out, *bounds, factor)
    assert out.tolist() == [*range(*bounds), 0, 0, 0, 0][:8]
    assert applied(compiled, "prefetch" if factor == 1 else "unroll")


def test_a_kernel_that_relies_on_a_divisor_in_other_serves_no_other_divisor():
    @minitri.jit
    def kernel(x, out, n, fill):
        r = tl.arange(0, 4096)
        tl.store(out + r, tl.load(x + r // 16, r < 0, (r < n).to(tl.int32)) + tl.load(x + r // 16, r < 0, fill))

    x, out, compiled = np.zeros(256, np.int32), np.zeros(4096, np.int32), []
    for n, fill in [(16, 16), (16, 3), (5, 3)]:
        compiled.append(kernel[(1,)](x, out, n, fill))
        np.testing.assert_array_equal(out, (np.arange(4096) < n) + fill)
    assert compiled[0] is compiled[1] is not compiled[2]


def test_the_narrower_side_of_a_cast_changes_layout():
    @minitri.jit
    def kernel(x, out):
        i, j = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
        tl.store(out + j * 128 + i, (tl.load(x + i * 128 + j) * 3).to(tl.int8))

    assert compare(kernel, (1,), Array("float32"), Array("int8")).metadata.shared == 128 * 128


@pytest.mark.parametrize(
    ("source", "target", "loaded"), [("float16", "float32", 8), ("int8", "float16", 8), ("float32", "float16", 16)]
)
def test_neighbouring_threads_store_neighbouring_vectors(source, target, loaded):
    @minitri.jit
    def kernel(x, out):
        tl.store(out + tl.arange(0, 2048), tl.load(x + tl.arange(0, 2048)))

    compiled = compare(kernel, (1,), Array(source), Array(target))
    assert compiled.metadata.shared == 0
    assert {4 * int(words) for words in re.findall(r"ld.global\S*\.v(\d)", compiled.asm["ptx"])} == {loaded}


def test_a_transpose_of_small_tiles_writes_whole_sectors():
    @minitri.jit
    def kernel(x, out):
        i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
        tl.store(out + j * 64 + i, tl.load(x + i * 64 + j))

    assert compare(kernel, (1,), Array("float16"), Array("float16")).asm["ptx"].count("st.global") == 1


def test_a_thread_keeps_the_elements_that_one_word_holds():
    @minitri.jit
    def kernel(words, out):
        k = tl.arange(0, 1024)
        tl.store(out, tl.sum(tl.load(words + k // 8) >> k % 8 & 1))

    assert compare(kernel, (1,), Array("int32", 0, 255), Array("int32")).asm["ptx"].count("ld.global") == 1


def test_a_loop_that_scales_rows_loads_whole_vectors_of_scales():
    @minitri.jit
    def kernel(keys, values, out, iterations):
        k, v, state = tl.arange(0, 128), tl.arange(0, 8), tl.zeros((128, 8), tl.float32)
        for i in range(iterations):
            state += tl.load(keys + i * 128 + k).to(tl.float32)[:, None] * tl.load(values + i * 8 + v)[None, :]
        tl.store(out + k[:, None] * 8 + v[None, :], state)

    compiled = compare(kernel, (1,), Array("float16"), Array("float16"), Array("float32"), 3, num_warps=1, num_stages=1)
    assert compiled.asm["ptx"].count("ld.global") == 2


@pytest.mark.parametrize("is_atomic", [False, True])
def test_neighbouring_lanes_write_what_may_be_neighbours(is_atomic):
    @minitri.jit
    def kernel(x, out, IS_ATOMIC: tl.constexpr):
        at = tl.arange(0, 1024)
        write = tl.atomic_add if IS_ATOMIC else tl.store
        write(out + at // 75 * 80 + at % 75, tl.load(x + at).to(tl.int32))

    compiled = compare(kernel, (1,), Array("int16"), Array("int32"), is_atomic)
    assert not re.search(r"ld.global\S*\.v\d", compiled.asm["ptx"])


def test_one_row_with_an_unknown_pitch_needs_no_barrier_and_one_address():
    @minitri.jit
    def kernel(x, out, pitch, n):
        row = (tl.program_id(0) + tl.arange(0, 1)[:, None]).to(tl.int64)
        for start in range(0, n, 512):
            column = start + tl.arange(0, 512)[None, :]
            tl.store(out + (column + row * pitch), tl.load(x + (column + row * pitch), column < n), column < n)

    compiled = compare(kernel, (2,), *integers(2), 1501, 1499, num_stages=1)
    assert not applied(compiled, "barriers")
    assert "one widening serves" in applied(compiled, "share-elements")


def test_random_numbers_are_drawn_once_for_two_layouts():
    @minitri.jit
    def kernel(x, kept, seed):
        at = tl.arange(0, 2048)
        keep = tl.rand(seed, at) > 0.5
        tl.store(kept + at, keep)
        tl.store(x + at, tl.where(keep, tl.load(x + at), 0))

    x, kept = np.ones(2048, np.float32), np.zeros(2048, bool)
    ptx = kernel[(1,)](x, kept, 7).asm["ptx"]
    np.testing.assert_array_equal(x, kept)
    assert 900 < kept.sum() < 1150
    assert ptx.count("mul.wide.u32") <= 16 * 20


def test_an_exponential_is_not_repeated_by_every_thread_that_needs_it():
    @minitri.jit
    def kernel(x, v, out):
        n, d = tl.arange(0, 64), tl.arange(0, 128)
        weighted = tl.exp2(tl.load(x + n))[:, None] * tl.load(v + n[:, None] * 128 + d[None, :])
        tl.store(out + d, tl.sum(weighted, 0))

    compiled = compare(kernel, (1,), Array("float32", 0, 2), Array("float16"), Array("float32"), num_warps=1)
    assert compiled.asm["ptx"].count("ex2") == 2


@minitri.jit
def packed_matmul(a, packed, scales, zeros, out, depth, group, shift, ROWS: tl.constexpr):
    m, k, n = tl.arange(0, ROWS)[:, None], tl.arange(0, 32), tl.arange(0, 64)[None, :]
    acc = tl.zeros((ROWS, 64), tl.float32)
    for start in range(0, depth, 32):
        rows = (start + shift + k)[:, None]
        words = tl.load(packed + 512 + rows // 8 * 64 + n, rows < depth, 0)
        zero = tl.load(zeros + 512 + rows // group * 8 + n // 8) >> n % 8 & 1
        b = ((words >> (rows & 7) & 3) - zero) * tl.load(scales + 512 + rows // group * 64 + n)
        acc += tl.dot(tl.load(a + m * 128 + start + k[None, :]), b.to(tl.float16))
    tl.store(out + m * 64 + n, acc)


@pytest.mark.parametrize("rows", [16, 64])
@pytest.mark.parametrize(
    ("depth", "group", "shift", "repeats"),
    [(96, 32, 0, {8, 16, 128}), (84, 12, 0, {4, 32}), (96, 16, 2, {2, 16}), (96, 16, -16, {8})],
)
def test_repeated_elements_of_a_tile_are_loaded_once(rows, depth, group, shift, repeats):
    arrays = Array("float16"), Array("int32", 0, 999), Array("float16"), Array("int32", 0, 255), Array("float32")
    said = applied(compare(packed_matmul, (1,), *arrays, depth, group, shift, rows), "narrow-loads")
    assert {int(count) for count in re.findall(r"not (\d+) times", said)} == repeats


def test_a_total_that_the_loop_reads_is_not_deferred():
    @minitri.jit
    def kernel(x, out, iterations):
        total = 0
        for i in range(iterations):
            total += tl.sum(tl.load(x + i * 256 + tl.arange(0, 256)))
            tl.store(out + i, total)

    assert not applied(compare(kernel, (1,), *integers(2), 4), "sink-reductions")


@minitri.jit
def wrapped(x, out, shift, n, kept):
    at = tl.program_id(0) * 512 + tl.arange(0, 512) + shift
    tl.store(out + 512 + at, tl.load(x + 1024 + at % n), at < kept)


@pytest.mark.parametrize(("shift", "holds"), [(0, True), (32, True), (-16, False)])
def test_the_launcher_checks_a_dividend_s_sign(shift, holds):
    compiled = compare(wrapped, (2,), *integers(2), shift, 208, 4096)
    assert "a store keeps the wrapped elements" in declined(compiled, "modulo-to-mask")
    assert bool(applied(compiled, "signs")) == holds != fell_back(compiled, "signs")


@pytest.mark.parametrize(("shift", "holds"), [(0, True), (-16, False)])
def test_a_remainder_becomes_a_mask_unless_the_index_is_negative(shift, holds):
    @minitri.jit
    def kernel(x, out, shift, n):
        at = tl.program_id(0) * 512 + tl.arange(0, 512) + shift
        tl.store(out + 512 + at, tl.load(x + 1024 + at % n) * 2, at < n)

    compiled = compare(kernel, (2,), *integers(2), shift, 12)
    assert bool(applied(compiled, "modulo-to-mask")) == holds != fell_back(compiled, "modulo-to-mask")


@pytest.mark.parametrize("shift", [0, -16])
@pytest.mark.parametrize("kept", [-1, 0, 1])
@pytest.mark.parametrize("spelling", range(4))
def test_a_clamp_becomes_a_mask_only_under_the_same_bound(spelling, kept, shift):
    @minitri.jit
    def kernel(x, out, shift, n, SPELLING: tl.constexpr, KEPT: tl.constexpr):
        at = tl.program_id(0) * 256 + tl.arange(0, 256) + shift
        clamped = (tl.where(at < n, at, 0), tl.where(at <= n - 1, at, 5), tl.minimum(at, n - 1), tl.minimum(n - 1, at))
        tl.store(out + 512 + at, tl.load(x + 1024 + clamped[SPELLING]) * 2, at < n + KEPT)

    compiled = compare(kernel, (2,), *integers(2), shift, 300, spelling, kept)
    assert bool(applied(compiled, "modulo-to-mask")) == (kept == 0)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_counter_in_step_with_the_index_is_the_index(lag):
    @minitri.jit
    def kernel(x, out, tiles, n, LAG: tl.constexpr):
        stored = tl.program_id(0) - 2 + LAG
        for tile in range(tl.program_id(0), tiles, 2):
            at = tile % 8 * 64 + tl.arange(0, 64)
            row = tl.load(x + tl.where(at < n, at, 0))
            stored += 2
            to = stored % 8 * 64 + tl.arange(0, 64)
            tl.store(out + to, row, to < n)

    assert bool(applied(compare(kernel, (2,), *integers(2), 5, 300, lag), "modulo-to-mask")) == (lag == 0)


def test_a_remainder_stays_if_wrapped_elements_are_summed():
    @minitri.jit
    def kernel(x, out, n):
        at = tl.arange(0, 256)
        row = tl.load(x + at % n)
        tl.store(out + at, row + tl.sum(row), at < n)

    assert "mixes the wrapped elements" in declined(compare(kernel, (1,), *integers(2), 200), "modulo-to-mask")


@pytest.mark.parametrize(("n", "skew", "said"), [(512, 0, "16 bytes"), (333, 0, "mask's edge"), (512, 1, "4 bytes")])
def test_vectors_are_as_wide_as_the_arguments_allow(n, skew, said):
    @minitri.jit
    def kernel(x, out, n):
        at = tl.arange(0, 512)
        tl.store(out + at, tl.load(x + at, at < n, 7))

    compiled = compare(kernel, (1,), Array("int32", skew=skew), Array("int32"), n)
    assert said in next(each.message for each in compiled.remarks if each.origin == "coalesce")


@minitri.jit
def next_row(x, out, iterations, BARRIER: tl.constexpr, IN_PLACE: tl.constexpr):
    r = tl.arange(0, 512)
    for i in range(iterations):
        tl.store((x if IN_PLACE else out) + (i + 1) * 512 + r, tl.load(x + i * 512 + r) + 1)
        if BARRIER:
            tl.debug_barrier()


@pytest.mark.parametrize("slow_warps", [0, 0b10])
@pytest.mark.needs("CP_ASYNC")
def test_loads_pass_stores_only_if_the_arrays_are_apart(slow_warps):
    x, out = integers(2)
    assert applied(compare(next_row, (1,), x, out, 5, False, False, slow_warps=slow_warps), "pipeline")
    aliased = compare(next_row, (1,), x, x, 5, False, False, slow_warps=slow_warps)
    assert fell_back(aliased, "noalias") and not applied(aliased, "pipeline")
    in_place = compare(next_row, (1,), x, out, 5, False, True, slow_warps=slow_warps)
    assert "may change what it loads" in declined(in_place, "pipeline")


@minitri.jit
def row_total(x, out, iterations, SIZE: tl.constexpr, STEP: tl.constexpr, TRIPS: tl.constexpr, STAGES: tl.constexpr):
    r, total = tl.arange(0, SIZE), tl.zeros((SIZE,), tl.int32)
    for i in tl.range(TRIPS or iterations, num_stages=STAGES):
        total += tl.load(x + (i * SIZE + r) * STEP)
    tl.store(out + r, total)


@pytest.mark.parametrize(
    ("size", "step", "iterations", "why"),
    [(512, 1, 3, "only 3 iterations"), (512, 2, 6, "too narrow"), (128, 1, 6, "too little")],
)
@pytest.mark.needs("CP_ASYNC")
def test_a_loop_that_would_not_gain_is_pipelined_only_if_it_asks(size, step, iterations, why):
    assert why in declined(compare(row_total, (1,), *integers(2), 0, size, step, iterations, None), "pipeline")
    assert applied(compare(row_total, (1,), *integers(2), 0, size, step, iterations, 2), "pipeline")


@minitri.jit
def add_rows(x, y, out, STAGES: tl.constexpr):
    for i in tl.range(6, num_stages=STAGES):
        at = i * 2048 + tl.arange(0, 2048)
        tl.store(out + 2048 + at, tl.load(x + at) + tl.load(y + at))


@pytest.mark.needs("CP_ASYNC")
def test_a_loop_that_would_still_wait_for_half_of_its_loads_is_pipelined_only_if_it_asks():
    x, y, out = integers(3)
    assert applied(compare(add_rows, (1,), x, y, out, None), "pipeline")
    assert applied(compare(add_rows, (1,), x, y, x, 2), "pipeline")
    in_place = compare(add_rows, (1,), x, y, x, None)
    assert "half or more" in declined(in_place, "pipeline") and not applied(in_place, "pipeline")


@pytest.mark.parametrize("iterations", [3, 4])
@pytest.mark.needs("CP_ASYNC")
def test_the_launcher_counts_the_iterations_of_a_loop_with_no_dot(iterations):
    compiled = compare(row_total, (1,), *integers(2), iterations, 512, 1, 0, None)
    assert fell_back(compiled, "long-loops") == (iterations < 4)


@pytest.mark.needs("CP_ASYNC")
def test_no_load_passes_a_barrier():
    assert "no load may pass the `barrier`" in declined(
        compare(next_row, (1,), *integers(2), 5, True, False), "pipeline"
    )


@pytest.mark.parametrize("slow_warps", [0b1, 0b1110])
@pytest.mark.parametrize(("shift", "needed"), [(0, False), (512, False), (128, True)])
def test_a_reload_waits_only_for_other_threads_stores(slow_warps, shift, needed):
    @minitri.jit
    def kernel(x, out, SHIFT: tl.constexpr):
        r = tl.arange(0, 512)
        tl.store(x + r, r)
        tl.store(out + r, tl.load(x + SHIFT + r))

    assert bool(applied(compare(kernel, (1,), *integers(2), shift, slow_warps=slow_warps), "barriers")) == needed


@minitri.jit
def switches_descriptor(first, second, out, n):
    source = first
    total = tl.zeros((16, 64), tl.float32)
    for step in range(n):
        if step == 1:
            source = second
        total += source.load([step * 16, 0])
    tl.store(out + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64), total)


def test_a_descriptor_in_a_variable_keeps_its_unit_stride():
    first, second = (Descriptor(Array("float32"), 0, (64, 64), (pitch, 1), (16, 64)) for pitch in (64, 128))
    compiled = compare(switches_descriptor, (1,), first, second, Array("float32"), 4)
    assert "is loaded 16 bytes at a time" in applied(compiled, "coalesce")


@minitri.jit
def trades_constants(out, n):
    same, other, changing = 3, 3, 3
    for step in range(n):
        same, other = other, same
        if step == 2:
            other, changing = 3, 4
    tl.store(out, same * 100 + other * 10 + changing)


@pytest.mark.parametrize("n", [2, 4])
def test_a_variable_is_constant_only_if_it_is_never_given_another_value(n):
    compare(trades_constants, (1,), Array("int32"), n)


@minitri.jit
def masked_by_asm(x, lengths, out, steps, ragged):
    line = tl.arange(0, 16)
    at = line[:, None] * 16 + line[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for step in range(steps):
        if step < ragged:
            length = tl.inline_asm_elementwise(
                "ld.global.nc.b32 $0, [$1];", "=r,l", [lengths + step], tl.int32, True, 1
            )
            tile = tl.load(x + at, at < length, 0.0)
        else:
            tile = tl.load(x + at)
        total += tl.dot(tile, tile)
    tl.store(out + at, total)


def test_asm_that_may_fault_stays_in_its_branch():
    x, out = np.ones((16, 16), np.float16), np.zeros((16, 16), np.float32)
    masked_by_asm[(1,)](x, np.zeros(2, np.int32), out, 4, 2)
    assert (out == 32).all()
