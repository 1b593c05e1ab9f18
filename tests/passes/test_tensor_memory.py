"""Blackwell's tensor cores, on the simulator: each pass applies or steps aside, and either way NumPy agrees."""

import re

import pytest
from fuzz.case import Array, compare
from support.remarks import applied, declined

import minitri
import minitri.language as tl
from minitri import LoopSchedule, Schedule, settings

pytestmark = pytest.mark.simulator


@pytest.fixture(autouse=True)
def _on_a_b200():
    with settings.override(arch="sm_100a", disable={*settings.disable(), "replan"}):
        yield


@minitri.jit
def matmul(
    a, b, out, across, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SUM: tl.constexpr, TWIST: tl.constexpr
):
    m = tl.program_id(0) % across * M + tl.arange(0, M)
    n = tl.program_id(0) // across * N + tl.arange(0, N)
    acc = tl.full((M, N), 1 if TWIST == "biased" else 0, SUM)
    second = tl.zeros((M, N), SUM)
    for k in range(0, depth, K):
        r = k + tl.arange(0, K)
        left = tl.load(
            a + (r[None, :] * 2048 + m[:, None] if TWIST == "a-by-columns" else m[:, None] * 512 + r[None, :])
        )
        at = b + (r[:, None] * 2048 + n[None, :] if TWIST == "b-by-rows" else n[None, :] * 512 + r[:, None])
        acc = tl.dot(left + left if TWIST == "computed" else left, tl.load(at), acc, out_dtype=SUM)
        if TWIST == "gated":
            second = tl.dot(left, tl.load(at + 256), second)
        if TWIST == "chained":
            acc = tl.dot(left, tl.load(at + 256), acc)
        if TWIST == "negated":
            acc = -acc
    tl.store(out + m[:, None] * 2048 + n[None, :], second if TWIST == "unused" else acc - second)


def run(twist="", tile=(128, 64, 32), types=("float16", "float32"), programs=2, across=2, steps=3, **options):
    operand, total = types
    arrays = Array(operand), Array(operand), Array(total)
    return compare(matmul, (programs,), *arrays, across, steps * tile[2], *tile, f"tl.{total}", repr(twist), **options)


def columns_taken(compiled):
    return int(re.search(r"tcgen05\.alloc.*, (\d+);", compiled.asm["ptx"])[1])


# The instructions


@pytest.mark.parametrize(
    ("operand", "total", "kind"),
    [
        ("float16", "float32", "f16"),
        ("bfloat16", "float32", "f16"),
        ("float32", "float32", "tf32"),
        ("float8e4nv", "float32", "f8f6f4"),
        ("float8e5", "float32", "f8f6f4"),
        ("int8", "int32", "i8"),
    ],
)
def test_each_type_has_its_kind(operand, total, kind):
    assert f"tcgen05.mma.cta_group::1.kind::{kind} " in run(types=(operand, total), programs=1).asm["ptx"]


@pytest.mark.parametrize("twist", ["", "computed"])
@pytest.mark.parametrize(
    ("rows", "columns", "warps"),
    [(64, 16, 4), (64, 16, 16), (64, 64, 8), (128, 16, 8), (128, 64, 16), (256, 32, 4), (256, 32, 8), (64, 512, 8)],
)
def test_any_warps_share_out_any_tile(rows, columns, warps, twist):
    assert "tcgen05.mma" in run(twist, (rows, columns, 16), programs=1, steps=2, num_warps=warps).asm["ptx"]


@pytest.mark.parametrize("twist", ["a-by-columns", "b-by-rows"])
def test_an_operand_may_lie_across_k(twist):
    assert "ldmatrix" not in run(twist, (128, 128, 32), programs=1).asm["ptx"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tile": (64, 8, 32)}, "under 16 columns"),
        ({"types": ("float16", "float16")}, "its sum is of f16"),
        ({"types": ("int8", "int32"), "arch": "sm_103a"}, "takes no integers"),
        ({"launch_cooperative_grid": True}, "might wait for tensor memory"),
    ],
    ids=str,
)
def test_a_dot_that_tcgen05_cannot_take_uses_mma_sync(changes, reason):
    compiled = run(programs=1, **changes)
    assert reason in declined(compiled, "dots")
    assert "tcgen05" not in compiled.asm["ptx"]


@minitri.jit
def search(a, out):
    r = tl.arange(0, 64)
    tile = a + r[:, None] * 64 + r[None, :]
    k = 0
    while (tl.max(tl.dot(tl.load(tile + k), tl.load(tile))) > 0) & (k < 128):
        k += 64
    tl.store(out, k)


def test_a_dot_in_the_test_of_a_while_uses_mma_sync():
    assert "test of a `while`" in declined(compare(search, (1,), Array("float16"), Array("int32")), "dots")


def test_a_thread_with_few_registers_moves_few_at_a_time():
    compiled = run("computed", (128, 128, 64), programs=1, steps=1, maxnreg=40)
    assert set(re.findall(r"16x256b\.x(\d+)", compiled.asm["ptx"])) == {"2"}


# Waits


@pytest.mark.parametrize("steps", [0, 1, 5])
@pytest.mark.parametrize("slow_warps", [0b0001, 0b1110])
@pytest.mark.parametrize(("off", "twist"), [("specialize", ""), ("mma-role", "chained")])
def test_a_dot_runs_on_into_the_next_iteration(off, twist, slow_warps, steps):
    compiled = run(twist, programs=1, steps=steps, disable=[off], slow_warps=slow_warps)
    assert "runs on" in applied(compiled, "sink-waits")


@minitri.jit
def attend(q, k, v, out, iterations, M: tl.constexpr, D: tl.constexpr):
    m, n, d = tl.arange(0, M), tl.arange(0, 64), tl.arange(0, D)
    queries, acc = tl.load(q + m[:, None] * D + d[None, :]), tl.zeros((M, D), tl.float32)
    for i in range(iterations):
        rows = (i * 64 + n)[:, None] * D + d[None, :]
        scores = tl.dot(queries, tl.load(k + (i * 64 + n)[None, :] * D + d[:, None]))
        weights = (scores == tl.max(scores, 1)[:, None]).to(tl.float16)
        acc = tl.dot(weights, tl.load(v + rows), -acc)
    tl.store(out + m[:, None] * D + d[None, :], acc)


def run_attention(iterations=3, rows=128, head=64, **options):
    arrays = Array("float16"), Array("float16"), Array("float16"), Array("float32")
    return compare(attend, (1,), *arrays, iterations, rows, head, **options)


@pytest.mark.parametrize(("iterations", "slow_warps"), [(0, 0), (2, 0b1111), (4, 0b1111_0000)])
def test_attention_has_its_weights_in_tensor_memory(iterations, slow_warps):
    rotated = Schedule(loops=[LoopSchedule(rotate=True)])
    compiled = run_attention(iterations, num_warps=8, schedule=rotated, slow_warps=slow_warps)
    assert applied(compiled, "rotate")
    assert "so is its A" in applied(compiled, "tensor-memory")
    assert re.search(r"tcgen05\.mma\S* \[[^]]*\], \[", compiled.asm["ptx"])


def test_buffers_that_are_never_live_together_share_columns():
    # The scores take 64 columns, and are gone when the weights need 32 and the sum 32.
    assert columns_taken(run_attention(head=32, disable=["rotate"])) == 64


def test_dots_wait_for_each_other_where_their_sums_do_not_fit_together():
    compiled = run("gated", (64, 512, 16), programs=1, steps=2, num_warps=8)
    assert "no room for all" in declined(compiled, "sink-waits")
    assert columns_taken(compiled) == 512


# Roles


@pytest.mark.parametrize("twist", ["", "gated", "chained"])
@pytest.mark.parametrize(("steps", "slow_warps"), [(0, 0), (1, 0b1111), (7, 0b0100_0000)])
def test_a_loop_that_only_accumulates_gets_a_role(twist, steps, slow_warps):
    compiled = run(twist, programs=9, across=3, steps=steps, slow_warps=slow_warps, schedule=Schedule(blocks=1))
    assert applied(compiled, "mma-role")
    assert columns_taken(compiled) == (256 if twist == "gated" else 128)  # two slots


@pytest.mark.parametrize(
    ("twist", "disable", "reason"),
    [
        ("biased", (), "does not start it at zero"),
        ("negated", (), "more with a sum"),
        ("computed", (), "not a tile that the producer loads"),
        ("", ("tma",), "needs all its warps"),
    ],
)
def test_any_other_loop_stays_with_the_consumers(twist, disable, reason):
    assert reason in declined(run(twist, disable=disable), "mma-role")


@minitri.jit
def two_kinds(a, b, c, d, out, depth):
    m, n, r = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
    acc = tl.zeros((128, 64), tl.float32)
    for k in range(0, depth, 32):
        left, right = m * 128 + k + r[None, :], n * 128 + k + r[:, None]
        acc = tl.dot(tl.load(c + left), tl.load(d + right), tl.dot(tl.load(a + left), tl.load(b + right), acc))
    tl.store(out + m * 64 + n, acc)


def test_dots_of_different_kinds_wait_for_each_other_to_add_to_one_sum():
    arrays = map(Array, ["float16", "float16", "float8e5", "float8e5", "float32"])
    assert "different kinds" in declined(compare(two_kinds, (1,), *arrays, 64), "mma-role")


@minitri.jit
def reporting(a, b, out, tiles_read, depth):
    m, n, r = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
    acc = tl.zeros((128, 64), tl.float32)
    for k in range(0, depth, 32):
        acc = tl.dot(tl.load(a + m * 128 + k + r[None, :]), tl.load(b + n * 128 + k + r[:, None]), acc)
        tl.atomic_add(tiles_read, 1, sem="release")
    tl.store(out + m * 64 + n, acc)


def test_a_loop_that_signals_keeps_its_waits_for_the_tiles():
    arrays = map(Array, ["float16", "float16", "float32", "int32"])
    assert "must come after its loads" in declined(compare(reporting, (1,), *arrays, 64), "mma-role")


@pytest.mark.parametrize("disable", [(), ("mma-role",)], ids=str)
def test_blocks_that_multicast_leave_no_room_for_one_that_would_wait_for_tensor_memory(disable):
    compiled = run(tile=(128, 256, 16), programs=4, num_warps=8, schedule=Schedule(cluster=2), disable=disable)
    assert applied(compiled, "multicast")
    blocks = 228 * 1024 // (compiled.metadata.shared + 1024)
    assert blocks * columns_taken(compiled) <= 512


# Pairs


PAIRED = Schedule(paired=True)


@pytest.mark.parametrize("twist", ["", "b-by-rows", "gated"])
@pytest.mark.parametrize(("across", "slow_warps"), [(2, 0), (1, 0b1111), (3, 0b0101_0000)])
def test_two_blocks_multiply_as_one_whichever_tiles_they_have(twist, across, slow_warps):
    compiled = run(twist, programs=12, across=across, steps=2, schedule=PAIRED, slow_warps=slow_warps)
    assert applied(compiled, "pair-dots")
    assert "cta_group::1" not in compiled.asm["ptx"]


@pytest.mark.parametrize(("tile", "steps"), [((256, 32, 16), 2), ((128, 256, 16), 9), ((128, 64, 32), 0)])
def test_a_pair_takes_other_tiles_and_any_number_of_steps(tile, steps):
    assert applied(run(tile=tile, steps=steps, num_warps=8, schedule=PAIRED), "pair-dots")


def test_a_pair_may_have_no_use_for_its_sums():
    assert applied(run("unused", schedule=PAIRED, disable=["dce"]), "pair-dots")


def test_an_odd_number_of_programs_is_not_paired():
    assert "cta_group::2" not in run(programs=3, schedule=PAIRED).asm["ptx"]


@pytest.mark.parametrize(
    ("options", "is_paired"),
    [({}, True), ({"programs": 3}, False), ({"tile": (64, 64, 32)}, False), ({"schedule": {"paired": False}}, False)],
)
def test_two_ctas_ask_for_a_pair(options, is_paired):
    assert ("tcgen05.mma.cta_group::2" in run(num_ctas=2, **options).asm["ptx"]) == is_paired


def test_a_tile_of_64_rows_is_not_paired():
    assert "under 128 rows" in declined(run(tile=(64, 64, 32), schedule=PAIRED), "pair-dots")
