"""Each of Hopper's passes: it applies, it steps aside, and either way NumPy agrees with the result."""

import pytest
from fuzz.case import Array, compare
from support.arrays import is_hopper
from support.remarks import applied, declined, fell_back

import minitri
import minitri.language as tl


@pytest.fixture(autouse=True)
def _needs_hopper():
    if not is_hopper():
        pytest.skip("needs sm_90a")


@minitri.jit
def matmul(a, b, out, extra, rows, depth, pitch, shift, step, TWIST: tl.constexpr):
    m, r = tl.program_id(0) * step + tl.arange(0, 64) + shift, tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, (tl.program_id(0) + 1) * 64 if TWIST == "triangle" else depth, 64):
        chosen = tl.load(extra + 64 + m) if TWIST == "gather" else m
        left = tl.load(a + 65536 + chosen[:, None] * pitch + (k + r)[None, :], (m < rows)[:, None], 0.0)
        acc += tl.dot(left, tl.load(b + (k + r)[:, None] * 64 + r[None, :]))
        if TWIST == "progress":
            tl.store(extra + 8192 + tl.program_id(0), k)
        if TWIST == "scaled":
            acc = -acc
    at = out + 16384 + m[:, None] * 64 + r[None, :]
    tl.store(at, acc, (m < rows)[:, None])
    if TWIST == "reload":
        tl.store(at, tl.load(at) + 1)
    if TWIST == "ticket":
        tl.store(extra + 8 + tl.program_id(0), tl.atomic_add(extra + tl.program_id(0), 1))


def run(twist="", depth=192, pitch=256, shift=0, step=64, skew=0, aliased=False, **options):
    a, b, extra = Array("float16", skew=skew), Array("float16", 0, 3), Array("int32", 0, 9)
    arguments = a, b, Array("float32"), b if aliased else extra, 300, depth, pitch, shift, step, repr(twist)
    return compare(matmul, (5,), *arguments, **options)


@pytest.mark.parametrize("switch", ["simplify", "specialize", "tma-stores", "persist", "sink-waits"])
def test_a_pass_applies_unless_switched_off(switch):
    assert applied(run(), switch)
    assert not applied(run(disable=[switch]), switch)


def test_a_persistent_producer_loads_row_numbers_as_its_copies_need_them():
    @minitri.jit
    def kernel(a, b, rows, out, depth):
        m, r = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
        starts, acc = a + tl.load(rows + m) * 256, tl.zeros((64, 64), tl.float32)
        for k in range(0, depth, 64):
            acc += tl.dot(tl.load(starts[:, None] + k + r[None, :]), tl.load(b + (k + r)[:, None] * 64 + r[None, :]))
        tl.store(out + m[:, None] * 64 + r[None, :], acc)

    compiled = compare(kernel, (3,), Array("float16"), Array("float16"), Array("int32", 0, 9), Array("float32"), 128)
    assert applied(compiled, "persist")
    assert not applied(compiled, "lower-conversions")


@pytest.mark.parametrize(
    ("switch", "instruction"),
    [("tma", "cp.async.bulk"), ("wgmma", "wgmma.mma_async"), ("tensor-cores", "mma")],
)
def test_a_choice_of_instruction_can_be_switched_off(switch, instruction):
    assert instruction in run(depth=64).asm["ptx"]
    assert instruction not in run(depth=64, disable=[switch]).asm["ptx"]


@pytest.mark.parametrize("depth", [0, 64, 640])
@pytest.mark.parametrize("disable", [(), ("tma",)], ids=["tma", "cp.async"])
def test_rings_take_any_number_of_iterations(depth, disable):
    assert applied(run(depth=depth, pitch=640, disable=disable, slow_warps=0b1111), "specialize")


@pytest.mark.parametrize("iterations", range(7))
@pytest.mark.parametrize("stages", [3, 4])
def test_a_loop_with_no_producer_fills_every_buffer_before_it_starts(iterations, stages):
    compiled = run(depth=64 * iterations, pitch=640, num_stages=stages, disable=["specialize"], slow_warps=0b0110)
    assert compiled.schedule.loops[0].depth == stages
    assert f"cp.async.wait_group {stages - 1};" in compiled.asm["ptx"]


@pytest.mark.parametrize("disable", [(), ("tma",)], ids=["tma", "cp.async"])
def test_sixteen_warps_get_a_producer_too(disable):
    assert applied(run(num_warps=16, disable=disable), "specialize")


@pytest.mark.parametrize("arguments", [{"pitch": -128}, {"pitch": 0}, {"shift": 320}], ids=str)
def test_the_launcher_keeps_an_impossible_pitch_or_extent_from_tma(arguments):
    compiled = run(**arguments)
    assert fell_back(compiled, "tma")
    assert "with cp.async" in applied(compiled, "specialize")


@pytest.mark.parametrize("step", [64, -64])
def test_the_launcher_keeps_a_negative_corner_from_tma(step):
    assert fell_back(run(step=step), "tma") == (step < 0)


@pytest.mark.parametrize(("pitch", "holds"), [(64, True), (32, True), (128, False)])
def test_the_launcher_sees_that_a_constant_step_cancels_the_corner_s(pitch, holds):
    @minitri.jit
    def kernel(a, b, out, rows, pitch, heads):
        head = tl.program_id(0) - tl.program_id(0) // heads * heads
        r = tl.arange(0, 64)
        at, acc = a + head * 4096 + r[:, None] * pitch + r[None, :], tl.zeros((64, 64), tl.float32)
        for row in range(0, rows, 64):
            left = tl.load(at, r[:, None] < rows - tl.multiple_of(row, 64), 0.0)
            acc += tl.dot(left, tl.load(b + r[:, None] * 64 + r[None, :]))
            at += 64 * 64
        tl.store(out + tl.program_id(0) * 4096 + r[:, None] * 64 + r[None, :], acc)

    compiled = compare(kernel, (4,), Array("float16"), Array("float16"), Array("float32"), 150, pitch, 2)
    assert fell_back(compiled, "tma") != holds


def test_an_offset_that_the_launcher_knows_stays_out_of_the_corner():
    assert "with TMA" in applied(run(shift=-16), "specialize")


def test_the_launcher_keeps_overlapping_arrays_from_the_producer():
    assert applied(run("progress", depth=64), "specialize")
    aliased = run("progress", depth=64, aliased=True)
    assert fell_back(aliased, "noalias") and "may change what it loads" in declined(aliased, "specialize")


@pytest.mark.parametrize(
    ("arguments", "origin", "reason"),
    [
        ({"skew": 4}, "specialize", "multiples of 16 bytes"),
        ({"pitch": 260}, "specialize", "multiples of 16 bytes"),
        ({"skew": 1}, "specialize", "under 4 bytes"),
        ({"twist": "gather"}, "specialize", "plus a stride for each axis"),
        ({"num_warps": 32}, "specialize", "no room for more warps"),
        ({"num_stages": 1}, "specialize", "no load in the loop can be started early"),
        ({"twist": "reload"}, "tma-stores", "may go through the same argument"),
        ({"twist": "ticket"}, "tma-stores", "would have to wait for it"),
        ({"twist": "ticket"}, "persist", "uses the result of an atomic"),
        ({"twist": "triangle"}, "persist", "depends on the program"),
    ],
    ids=str,
)
def test_a_pass_steps_aside_and_says_why(arguments, origin, reason):
    assert reason in declined(run(**arguments), origin)


def test_loaded_indices_take_their_share_of_the_stages():
    with pytest.raises(minitri.OutOfResources):
        run(num_stages=16)
    assert applied(run("gather", num_stages=16), "specialize")


def test_a_wgmma_does_not_run_on_if_the_loop_reads_its_sum():
    assert "runs on" in applied(run(), "sink-waits")
    assert "runs on" not in applied(run("scaled"), "sink-waits")


@minitri.jit
def attend(q, k, v, out, iterations, FEEDS_BACK: tl.constexpr):
    m, d = tl.arange(0, 128), tl.arange(0, 32)
    rows, tile = m[:, None] * 32 + d[None, :], d[:, None] * 32 + d[None, :]
    left, acc = tl.load(q + rows), tl.zeros((128, 32), tl.float32)
    for i in range(iterations):
        scores = tl.dot(left, tl.load(k + i * 1024 + tile))
        weights = tl.exp2(tl.minimum(tl.maximum(scores, 0), 1))
        acc = tl.dot(weights.to(tl.float16), tl.load(v + i * 1024 + tile), -acc)
        if FEEDS_BACK:
            acc += scores
    tl.store(out + rows, acc)


def run_attention(iterations=4, feeds_back=False, **options):
    arrays = *(Array("float16") for _ in range(3)), Array("float32")
    return compare(attend, (1,), *arrays, iterations, feeds_back, **{"num_warps": 8, **options})


@pytest.mark.parametrize(("iterations", "slow_warps"), [(0, 0), (2, 0b1111), (7, 0b1111_0000)])
@pytest.mark.parametrize("switch", ["rotate", "ping-pong"])
def test_two_dots_overlap_with_the_arithmetic_between_them(switch, iterations, slow_warps):
    assert applied(run_attention(iterations, slow_warps=slow_warps), switch)
    assert not applied(run_attention(iterations, slow_warps=slow_warps, disable=[switch]), switch)


def test_a_rotated_loop_that_never_scales_its_sum_is_not_serialised():
    @minitri.jit
    def kernel(q, k, v, out, iterations):
        tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        left, acc = tl.load(q + tile), tl.zeros((64, 64), tl.float32)
        for i in range(iterations):
            weights = tl.maximum(tl.dot(left, tl.load(k + i * 4096 + tile)), 0).to(tl.float16)
            acc += tl.dot(weights, tl.load(v + i * 4096 + tile))
        tl.store(out + tile, acc)

    compiled = compare(kernel, (1,), *(Array("float16") for _ in range(3)), Array("float32"), 4)
    assert applied(compiled, "rotate")
    assert not (assembly := compiled.assemble("sm_90a")) or "serialized" not in assembly.log


def test_a_loop_that_needs_its_second_dot_at_once_is_not_rotated():
    assert "needed in the same iteration" in declined(run_attention(feeds_back=True), "rotate")


def test_one_warpgroup_takes_no_turns():
    assert not applied(run_attention(num_warps=4), "ping-pong")


@minitri.jit
def wide_matmul(a, b, out, across, depth, pitch):
    m = tl.program_id(0) // across * 128 + tl.arange(0, 128)
    n, r = tl.program_id(0) % across * 256 + tl.arange(0, 256), tl.arange(0, 32)
    acc = tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, 32):
        left = tl.load(a + m[:, None] * pitch + (k + r)[None, :])
        acc = tl.dot(left, tl.load(b + (k + r)[:, None] * pitch + n[None, :]), acc)
    tl.store(out + m[:, None] * 512 + n[None, :], acc)


def run_wide(programs, across, pitch=520, **options):
    arrays = Array("float16"), Array("float16"), Array("float32")
    return compare(wide_matmul, (programs,), *arrays, across, 160, pitch, num_warps=8, **options)


@pytest.mark.parametrize(("across", "slow_warps"), [(1, 0), (2, 0b1111)])
def test_neighbours_multicast_whichever_tile_they_share(across, slow_warps):
    assert applied(run_wide(4, across, slow_warps=slow_warps), "multicast")


def test_multicast_needs_an_even_grid_and_pays_only_for_misaligned_rows():
    assert fell_back(run_wide(3, 1), "multicast")
    assert not applied(run_wide(2, 1, pitch=512), "multicast")
