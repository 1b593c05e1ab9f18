"""Programs that are spread over the blocks of a cluster."""

import zlib

import numpy as np
import pytest
from fuzz.case import Array, Sharing, compare

import minitri
import minitri.language as tl
from minitri import settings
from minitri.check import checking
from minitri.driver import backend
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.target import Feature, target_for


@pytest.fixture(autouse=True)
def _has_clusters():
    if not target_for(backend.current_device().properties.capability).has(Feature.CLUSTERS) or settings.arch():
        pytest.skip("needs a target with clusters")


def refusals(compiled):
    return [remark.code for remark in compiled.remarks if remark.origin == "spread" and not remark.applied]


@minitri.jit
def softmax(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start = tl.program_id(0) * columns
    row = tl.load(x + start + at, at < columns, float("-inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + at, powers / tl.sum(powers, 0), at < columns)


@pytest.mark.parametrize(("columns", "blocks"), [(32768, 1), (50257, 4), (128256, 8), (262144, 8)])
def test_a_row_that_does_not_fit_one_multiprocessor_is_spread(columns, blocks):
    x = np.random.default_rng(0).normal(size=(2, columns)).astype(np.float32)
    y = np.zeros_like(x)
    compiled = softmax[(2,)](x, y, columns, minitri.next_power_of_2(columns), num_warps=32)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert compiled.metadata.num_ctas == blocks == (compiled.schedule.spread or 1)


def test_blocks_that_send_their_sums_meet_only_as_they_start():
    """A GPU is filled many times over, and must give the same bits at every launch."""
    rows, launches = (1, 1) if backend.uses_simulator() else (264, 20)
    x = np.random.default_rng(0).standard_normal((rows, 131072), np.float32).astype(np.float16)
    given = minitri.to_device(x)
    results = set()
    for _ in range(launches):
        y = minitri.zeros(x.shape, np.float32)
        compiled = softmax[(rows,)](given, y, 131072, 131072)
        results.add(zlib.crc32(y.numpy()))
    powers = np.exp(x, dtype=np.float64)
    np.testing.assert_allclose(y.numpy(), powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert len(results) == 1 and compiled.asm["ptx"].count("barrier.cluster.wait") == 1


@minitri.jit
def layer_norm(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + at, at < columns, 0.0).to(tl.float32)
    centred = tl.where(at < columns, row - tl.sum(row, 0) / columns, 0.0)
    tl.store(y + at, centred * tl.rsqrt(tl.sum(centred * centred, 0) / columns), at < columns)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_row_waits_as_it_was_loaded_and_gives_the_same_bits(dtype):
    x = np.random.default_rng(0).normal(3, size=4000).astype(dtype)
    again, kept = np.zeros(4000, np.float32), np.zeros(4000, np.float32)
    # ptxas chooses which products to fuse with sums, and may choose otherwise in another text.
    options = {"num_ctas": 2, "num_warps": 2, "enable_fp_fusion": False}
    compiled = layer_norm[(1,)](x, again, 4000, 4096, **options)
    layer_norm[(1,)](x, kept, 4000, 4096, disable="rematerialize", **options)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(again, (exact - exact.mean()) / exact.std(), atol=1e-5)
    assert again.tobytes() == kept.tobytes()
    assert compiled.asm["ttgir"].count("= opaque") == (2 if dtype is np.float16 else 0)


def test_the_bits_of_a_row_do_not_change_with_the_batch():
    x = np.random.default_rng(0).normal(size=(3, 65536)).astype(np.float32)
    alone, together = np.zeros_like(x), np.zeros_like(x)
    softmax[(1,)](x, alone, 65536, 65536)
    softmax[(3,)](x, together, 65536, 65536)
    assert alone[0].any() and alone[0].tobytes() == together[0].tobytes()


def test_the_variant_for_large_arrays_makes_the_same_choice():
    @minitri.jit
    def gathered_sum(x, indices, out):
        tl.store(out, tl.sum(tl.load(x + 2 * tl.load(indices + tl.arange(0, 32768)))))

    compiled = gathered_sum.warmup(np.float32, np.int32, np.float32, grid=(1,), num_warps=32)
    wide = compiled.without("int32-offsets")
    assert "i64[32768]" in wide.asm["ttir"] and wide.schedule == compiled.schedule


@minitri.jit
def collectives(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    size: tl.constexpr = ROWS * COLUMNS
    out += tl.program_id(0) * 4 * size
    tile = tl.load(x + tl.program_id(0) * size + rows * COLUMNS + columns)
    tl.store(out + columns * ROWS + rows, tile)
    tl.store(out + size + rows * COLUMNS + columns, tl.cumsum(tile, 0) - tl.cumsum(tile, 1, reverse=True))
    tl.store(out + 2 * size + rows * COLUMNS + columns, tl.sum(tile, 0)[None, :] + tl.argmax(tile, 1)[:, None])
    tl.store(out + 3 * size, tl.min(tile))


@pytest.mark.parametrize("disable", ["", "mailboxes"])
@pytest.mark.parametrize(
    ("blocks", "warps", "shape", "dtype"),
    [(2, 4, (64, 64), "float32"), (4, 1, (2, 2048), "int32"), (8, 2, (256, 32), "int8"), (8, 1, (2, 32), "int64")],
)
def test_transposes_scans_and_reductions_cross_the_blocks(blocks, warps, shape, dtype, disable):
    options = {"num_ctas": blocks, "num_warps": warps, "disable": disable}
    compiled = compare(collectives, (2,), Array(dtype), Array("int32"), *shape, **options)
    assert compiled.program.spread == blocks and "shared::cluster" in compiled.asm["ptx"]


@minitri.jit
def reverses_in_place(x, trips, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x += tl.program_id(0) * BLOCK
    for _ in range(trips):
        row = tl.load(x + BLOCK - 1 - at)
        tl.store(x + at, row + tl.max(row, 0) % 3)


def test_a_program_sees_its_own_accesses_in_order_across_its_blocks():
    assert compare(reverses_in_place, (2,), Array("int32", 0, 99), 3, 1024, num_ctas=4).program.spread == 4


@minitri.jit
def draws_a_ticket(counter, ids, rows, BLOCK: tl.constexpr):
    program = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    ticket = tl.atomic_add(counter, 1)
    tl.atomic_add(ids + program, 1)
    tl.store(rows + ticket * BLOCK + tl.arange(0, BLOCK), ticket)


def test_ids_and_scalar_atomics_are_those_of_the_program():
    counter, ids, rows = np.zeros(1, np.int32), np.zeros(13, np.int32), np.full((12, 1024), -1, np.int32)
    assert draws_a_ticket[(3, 2, 2)](counter, ids, rows, 1024, num_ctas=4).program.spread == 4
    assert counter[0] == 12 and ids.tolist() == [1] * 12 + [0]
    np.testing.assert_array_equal(rows, np.arange(12)[:, None].repeat(1024, 1))


def test_an_atomic_for_the_program_alone_reaches_all_its_blocks():
    @minitri.jit
    def counts(totals):
        tl.atomic_add(totals + tl.arange(0, 512) % 4, 1, scope="cta")

    compiled = compare(counts, (1,), Array("int32", sharing=Sharing.CONTENDED), num_ctas=2)
    assert ".gpu" in compiled.asm["ptx"] and ".cta" not in compiled.asm["ptx"]


@pytest.mark.simulator
def test_a_program_prints_once_and_under_its_own_id(capfd):
    @minitri.jit
    def speaks():
        tl.device_print("hello")
        tl.device_print("at", tl.arange(0, 256))

    speaks[(2,)]()
    alone = sorted(capfd.readouterr().out.splitlines())
    assert speaks[(2,)](num_ctas=4, num_warps=1).program.spread == 4
    assert sorted(capfd.readouterr().out.splitlines()) == alone and len(alone) == 2 * 257


@minitri.jit
def unfit(x, out, WHY: tl.constexpr):
    at = tl.arange(0, 256)
    row = tl.load(x + at)
    if WHY == "has-dots":
        row = tl.dot(row.reshape(16, 16).to(tl.float16), tl.full((16, 16), 1, tl.float16)).reshape(256).to(tl.int32)
    elif WHY == "has-buffers":
        row = tl.gather(row, 255 - at, 0)
    elif WHY == "asm-sees-launch":
        row += tl.extra.cuda.smid() >> 20
    elif WHY == "asserts":
        tl.device_assert(row < 9)
    elif WHY == "programs-wait":
        while tl.load(x, volatile=True) > 9:
            pass
    tl.store(out + at, row)


@pytest.mark.parametrize(
    "why", ["has-dots", "has-buffers", "asm-sees-launch", "asserts", "programs-wait", "no-clusters"]
)
def test_what_cannot_be_spread_runs_in_one_block_and_says_why(why):
    x = np.random.default_rng(0).integers(0, 9, 256, np.int32)
    out = np.zeros_like(x)
    arch = "sm_80" if why == "no-clusters" else None
    compiled = unfit[(1,)](x, out, why, num_ctas=2, debug=why == "asserts", arch=arch)
    expected = {"has-dots": x.reshape(16, 16).sum(1).repeat(16), "has-buffers": x[::-1]}
    np.testing.assert_array_equal(out, expected.get(why, x))
    assert compiled.metadata.num_ctas == 1 and why in refusals(compiled)


def test_a_gluon_kernel_runs_in_the_blocks_that_it_asks_for():
    @gluon.jit
    def put(out):
        gl.store(out, 7)

    out = np.zeros(1, np.int32)
    compiled = put[(1,)](out, num_ctas=2)
    assert out[0] == 7 and compiled.metadata.num_ctas == 2


def test_the_schedule_has_the_last_word_and_can_be_given_back():
    x = np.zeros(65536, np.float32)
    planned = softmax.warmup(x, x, 65536, 65536, grid=(1,))
    assert softmax.warmup(x, x, 65536, 65536, grid=(1,), schedule=planned.schedule).asm["ptx"] == planned.asm["ptx"]
    assert softmax.warmup(x, x, 1024, 1024, grid=(1,), num_ctas=4, schedule={"spread": 2}).program.spread == 2
    assert softmax.warmup(x, x, 1024, 1024, grid=(1,), num_ctas=4, schedule={"spread": 1}).program.spread == 1


@minitri.jit
def product(a, b, c, K, ROWS: tl.constexpr):
    if tl.program_id(0) == 2:
        tl.atomic_add(c + 2 * ROWS * 64, 1)
        return
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 64)[None, :]
    a += rows * K + tl.arange(0, 32)[None, :]
    b += tl.arange(0, 32)[:, None] * 64 + columns
    total = tl.full((ROWS, 64), 5, tl.float32)
    for _ in range(0, K, 32):
        total += tl.dot(tl.load(a), tl.load(b))
        a += 32
        b += 32 * 64
    tl.store(c + rows * 64 + columns, tl.load(c + rows * 64 + columns) + total)


@pytest.mark.parametrize(("blocks", "rows", "K"), [(2, 64, 224), (4, 16, 352), (8, 64, 96), (2, 16, 0)])
def test_a_matmuls_loop_is_split_and_the_rest_runs_once(blocks, rows, K):
    arrays = Array("float16"), Array("float16"), Array("float32")
    compiled = compare(product, (3,), *arrays, K, rows, schedule={"split": blocks})
    assert compiled.metadata.num_ctas == compiled.schedule.split == blocks and "cp.async" in compiled.asm["ptx"]


@minitri.jit
def folds(x, out, n, HOW: tl.constexpr):
    at = tl.arange(0, 128)
    total = tl.load(x + at)
    parity = 7
    least = tl.full((128,), 2, tl.int32)
    if HOW == "has-effects":
        tl.atomic_add(out + 300, 1)
    for start in range(n, 0, -128):
        row = tl.load(x + start + at)
        total = tl.where(at < start, total - row, total)
        parity ^= tl.sum(row, 0)
        least = tl.minimum(least, row + total if HOW == "not-accumulating" else row)
    tl.store(out + at, total)
    tl.store(out + 128 + at, least)
    tl.store(out + 256, parity)


@pytest.mark.parametrize("how", ["applied", "has-effects", "not-accumulating"])
def test_a_loop_is_split_only_if_it_does_nothing_but_accumulate(how):
    compiled = compare(folds, (1,), Array("int32", -99, 99), Array("int32"), 1100, repr(how), schedule={"split": 4})
    assert how in [remark.code for remark in compiled.remarks if remark.origin == "split"]
    assert compiled.program.spread == (4 if how == "applied" else 1)


@pytest.mark.simulator
def test_a_spread_kernel_can_be_checked_and_explained():
    x = np.ones(1024, np.float32)
    with checking(profile=True) as checker:
        softmax[(1,)](x, x, 1024, 1024, num_ctas=2)
    assert checker.launches == len(checker.profiles) == 1 and not checker.findings and (x == 1 / 1024).all()
    explanation = softmax.explain(x, x, 1024, 1024, grid=(1,), num_ctas=2)
    assert "cluster of 2 blocks" in str(explanation) and "cluster_send" in explanation["mailboxes"].diff


def test_the_ir_of_a_spread_kernel_can_be_saved_and_run(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 1024)).astype(np.float32)
    first, again = np.zeros_like(x), np.zeros_like(x)
    (tmp_path / "saved.ir").write_text(softmax[(2,)](x, first, 1024, 1024, num_ctas=2).asm["ttgir"])
    minitri.compile(str(tmp_path / "saved.ir"))[(2,)](x, again, 1024)
    assert first.all() and first.tobytes() == again.tobytes()
