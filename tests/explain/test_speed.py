"""The estimate in an explanation: its figures, the ranking of configurations, and advice that gains."""

import math

import numpy as np
import pytest
from support.kernels import afresh, scale

import minitri
import minitri.language as tl
from bench import kernels
from minitri import settings
from minitri.driver import ptxas
from minitri.explain import recording
from minitri.explain.variants import labels

pytestmark = pytest.mark.simulator
SIDE = 2048


def halves(*shape):
    return np.empty(shape, np.float16)


def floats(*shape):
    return np.empty(shape, np.float32)


def adding(programs, **options):
    n = 1024 * programs
    return kernels.add.explain(floats(n), floats(n), floats(n), n, 1024, grid=(programs,), **options)


def multiplying(rows=128, columns=128, depth=64, dtype=np.float16, **options):
    arrays = (np.empty((SIDE, SIDE), dtype) for _ in range(3))
    grid = (SIDE // rows * SIDE // columns,)
    return kernels.matmul.explain(*arrays, *[SIDE] * 4, 1, rows, columns, depth, grid=grid, **options)


def advised(explanation):
    return [finding for finding in explanation.findings if finding.advice]


def spent_on(speed, kind):
    return sum(line.parts.get(kind, 0) for line in speed.lines)


def test_two_programs_and_thousands():
    few, many = (adding(programs, gpu="H200").speed for programs in (2, 8192))
    assert (few.bottleneck, many.bottleneck) == ("latency", "DRAM")
    assert few.share_of_peak < 0.01 and few.seconds < many.seconds / 5
    assert many.share_of_peak == pytest.approx(3 * 4 * 1024 * 8192 / many.estimate.gpu.dram_rate / many.seconds)
    assert 0.8 < many.share_of_peak < 1
    assert "130 of the 132 multiprocessors have nothing to do" in str(few)
    assert "8,192 blocks make 3.88 waves, the last 88% full" in str(many)
    assert sum(line.seconds for line in many.lines) == pytest.approx(many.seconds)
    assert "tl.store" in many.lines[0].text + many.lines[1].text


def test_a_gpus_name_chooses_the_target_and_the_rates():
    slow, fast = (adding(8192, gpu=name) for name in ("rtx-4090", "H200"))
    assert (slow.speed.gpu, slow.request.options.build.target) == ("RTX 4090", "sm_89")
    assert slow.speed.seconds > 4 * fast.speed.seconds
    assert "Speed, estimated for the RTX 4090" in str(slow) and "<table>" in slow.speed._repr_html_()
    with pytest.raises(ValueError, match=r"no figures for a GPU named 'H300'; choose from T4, A100, .*H200"):
        adding(2, gpu="H300")
    with pytest.raises(ValueError, match="the H200 has the target sm_90a, but this is compiled for sm_80"):
        adding(2, gpu="H200", arch="sm_80")


@pytest.mark.parametrize("grid", [None, (0,)])
def test_no_programs_have_no_time(grid):
    explanation = scale.explain(np.float32, np.float32, 128, 2.0, grid=grid)
    assert explanation.speed is None and "Speed" not in str(explanation)


def test_the_roofline_of_a_matmul():
    speed = multiplying(gpu="A100").speed
    assert (speed.flops, speed.estimate.dram_bytes) == pytest.approx((2 * SIDE**3, 3 * 2 * SIDE**2))
    assert speed.peak_flops == pytest.approx(312e12, rel=0.01)
    assert speed.share_of_peak == speed.share_of_arithmetic and "tl.dot" in speed.lines[0].text


@pytest.mark.parametrize("switch", ["pipeline", "coalesce"])
def test_a_switch_that_is_off_shows_and_is_named(switch):
    usual, without = (multiplying(gpu="A100", disable=each) for each in ("", switch))
    finding = advised(without)[0]
    assert f"leave `{switch}` out" in finding.advice and not advised(usual)
    assert finding.gain == pytest.approx(without.speed.seconds / usual.speed.seconds) and finding.gain > 1.1
    assert f"Estimate: {finding.gain:.2f} times as fast, from " in str(without)


def test_a_choice_that_is_set_aside_names_the_switches():
    explanation = multiplying(gpu="H100", disable="specialize", schedule={"producer": True})
    assert any(each.message.endswith("switched off: `specialize`") for each in explanation.findings)


@minitri.jit
def settle(x_ptr, WIDTH: tl.constexpr):
    at = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    while tl.max(x) > 1:
        x = tl.exp(tl.log(x)) * 0.5
    tl.store(x_ptr + at, x)


def test_a_loop_that_the_data_ends_is_counted_on_a_sample_of_programs():
    x = np.full((4096, 128), 1.5, np.float32)
    brief = settle.explain(x, 128, grid=(64, 64)).speed
    x[2048:] = 1.5 * 2**20  # so half the programs go round 21 times, and the mean is 11
    before = x.copy()
    long = settle.explain(x, 128, grid=(64, 64)).speed
    assert np.array_equal(x, before) and "a few programs were simulated" in long.notes[0]
    assert long.estimate.bounds["special functions"] == pytest.approx(11 * brief.estimate.bounds["special functions"])
    assert spent_on(long, "special functions") > 0


@pytest.mark.parametrize("array", [np.float32, np.full((8, 128), np.inf, np.float32)], ids=["no data", "endless"])
def test_a_loop_that_cannot_be_counted_is_called_a_guess(array):
    assert settle.explain(array, 128, grid=(8,)).speed.notes[0].startswith("A guess")


def test_padding_has_its_cost():
    x = np.full((4096, 128), 3, np.float32)
    whole, padded = (settle.explain(x, width, grid=(4096,)).speed for width in (128, 120))
    line = next(line for line in padded.lines if "tl.exp" in line.text)
    assert line.parts["padding"] == pytest.approx(line.seconds * 8 / 128) and not spent_on(whole, "padding")


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_dot_pays_for_no_padding_that_its_instruction_leaves_out(arch):
    with settings.override(arch=arch):
        speed = multiplying(columns=112).speed
    line = next(line for line in speed.lines if "tl.dot" in line.text)
    assert line.parts["tensor cores"] and not line.parts.get("padding") and spent_on(speed, "padding")


@pytest.mark.skipif(not ptxas.find(), reason="only ptxas knows what is spilled")
def test_a_spill_is_a_finding_with_a_cost():
    explanation = multiplying(gpu="A100", maxnreg=128)
    (finding,) = (each for each in explanation.findings if each.label == "spills")
    assert f"{explanation.resources.spilled} bytes" in finding.message and finding.advice and finding.gain > 1.2
    assert spent_on(explanation.speed, "spills") > 0.1 * explanation.speed.seconds


@minitri.jit
def decode(q_ptr, cache_ptr, table_ptr, out_ptr, length, pages, ROWS: tl.constexpr):
    sequence = tl.program_id(0)
    heads = tl.arange(0, ROWS)[:, None]
    d = tl.arange(0, 128)[None, :]
    at = (sequence * 4 + heads) * 128 + d
    q = tl.load(q_ptr + at, mask=heads < 4)
    total = tl.zeros((ROWS, 128), tl.float32)
    for start in range(0, length, 64):
        tokens = start + tl.arange(0, 64)
        page = tl.load(table_ptr + sequence * pages + tokens // 16)
        k = tl.load(cache_ptr + (page * 16 + tokens % 16)[:, None] * 128 + d)
        total += tl.dot(tl.exp(tl.dot(q, k.T)).to(tl.float16), k)
    tl.store(out_ptr + at, total, mask=heads < 4)


def test_a_decode_kernel_is_told_neither_to_take_64_rows_nor_to_change_its_page_table():
    table = np.arange(1024 * 64, dtype=np.int32)
    arrays = halves(1024, 4, 128), halves(1024 * 1024, 128), table, halves(1024, 4, 128)
    explanation = decode.explain(*arrays, 1024, 64, 16, grid=(1024,), gpu="H100")
    assert {"few-rows", "not-neighbours"} <= {finding.code for finding in explanation.findings}
    assert not advised(explanation) and "leave it, since `ROWS=64` would" in str(explanation)


def test_a_matmul_is_told_to_take_64_rows_and_gains_what_was_said():
    (finding,) = advised(narrow := multiplying(rows=16, gpu="H100"))
    assert finding.advice == "`BM=64`."
    assert finding.gain == pytest.approx(narrow.speed.seconds / multiplying(rows=64, gpu="H100").speed.seconds)


@minitri.jit
def gather(x_ptr, index_ptr, out_ptr, step):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    strided = tl.load(x_ptr + at * step)
    tl.store(out_ptr + at, strided + tl.load(x_ptr + tl.load(index_ptr + at) * step))


def test_a_stride_can_be_changed_and_a_gather_cannot():
    n = 1 << 20
    explanation = gather.explain(floats(8 * n), np.zeros(n, np.int32), floats(n), 8, grid=(n // 1024,))
    strided, gathered = (each for each in explanation.findings if each.code == "not-neighbours")
    assert "stride of 1" in strided.advice and strided.gain > 1.5 and not gathered.advice


def test_rows_that_are_not_aligned_are_worth_padding_in_a_matmul():
    odd = SIDE + 1
    arrays = halves(SIDE, odd), halves(odd, SIDE), halves(SIDE, SIDE)
    explanation = kernels.matmul.explain(*arrays, SIDE, SIDE, odd, SIDE, 1, 128, 128, 64, grid=(256,), gpu="H100")
    assert "pad the rows" in advised(explanation)[0].advice and advised(explanation)[0].gain > 1.2


TILES = [(16, 16, 3), (128, 128, 3), (256, 256, 9), (64, 64, 3)]


def tuned_matmul():
    configs = [minitri.Config({"BM": m, "BN": n, "BK": 64}, num_stages=stages) for m, n, stages in TILES]
    return minitri.autotune(configs, ["M"])(kernels.matmul)


def test_configurations_are_ranked_and_the_first_is_explained():
    tuned = tuned_matmul()
    arrays = (halves(SIDE, SIDE) for _ in range(3))
    explanation = tuned.explain(*arrays, *[SIDE] * 4, 1, grid=lambda c: (SIDE**2 // c["BM"] // c["BN"],), gpu="A100")
    ranked = explanation.ranking.candidates
    assert [each.config.kwargs["BM"] for each in ranked] == [128, 64, 16, 256]
    assert ranked[-1].estimate is None and "out of shared memory" in ranked[-1].failure
    assert explanation.ranking.chosen is ranked[0].config and "BM=128" in explanation.configuration
    assert explanation.speed.seconds == pytest.approx(ranked[0].estimate.seconds)
    assert "1.00  chosen  BM=128" in str(explanation) and not tuned.cache and "prune_configs" not in vars(tuned)


def test_a_recorded_autotuner_launches_the_first_of_its_ranking():
    n = 1 << 18
    configs = [minitri.Config({"BLOCK": 32}, num_warps=1), minitri.Config({"BLOCK": 2048})]
    tuned = minitri.autotune(configs, ["n"])(afresh(scale))
    x = np.arange(n, dtype=np.float32)
    out = floats(n)
    with recording() as explanations:
        tuned[lambda named: (n // named["BLOCK"],)](x, out, n, 2.0)
    assert tuned.best_config is configs[1] is explanations[0].ranking.chosen and np.array_equal(out, 2 * x)


def test_launches_of_other_sizes_are_explained_and_the_largest_are_not_run(capsys):
    outputs = {programs: np.zeros(128 * programs, np.float32) for programs in (2, 3, 64)}
    ones = np.ones((4096, 4096), np.float16)
    product = np.zeros_like(ones)
    with recording(run="small") as explanations, settings.override(assemble=0):
        for programs, out in outputs.items():
            scale[(programs,)](np.ones_like(out), out, len(out), 2.0)
        kernels.matmul[(1024,)](ones, ones, product, *[4096] * 4, 1, 128, 128, 64)
    assert [math.prod(each.grid) for each in explanations] == [2, 64, 1024]
    assert [out[-1] for out in outputs.values()] == [2, 2, 2] and not product.any()
    assert "was not run" in explanations[-1].notes[0] and "`--run all`" in capsys.readouterr().err


@pytest.mark.parametrize(("run", "small_result"), [("none", 0), ("small", 2)])
def test_a_kernel_that_is_not_wanted_is_left_out_by_the_same_rule(run, small_result):
    ones = np.ones((4096, 4096), np.float16)
    product = np.zeros_like(ones)
    out = np.zeros(256, np.float32)
    with recording(lambda name: name == "add", run=run) as explanations, settings.override(assemble=0):
        scale[(2,)](np.ones_like(out), out, len(out), 2.0)
        assert out[0] == small_result
        kernels.matmul[(1024,)](ones, ones, product, *[4096] * 4, 1, 128, 128, 64)
        kernels.add[(1,)](out, out, out.copy(), len(out), 256)
    assert [each.name for each in explanations] == ["add"] and not product.any()


def test_a_block_that_does_several_programs_counts_once():
    explanation = scale.explain(floats(1 << 21), floats(1 << 21), 1 << 21, 2.0, 32, grid=(1 << 16,))
    assert explanation.speed.blocks * explanation.schedule.programs == 1 << 16 > explanation.speed.blocks
    assert not explanation.notes and "persistent" not in explanation.speed.filling()


def test_a_variant_for_the_grids_size_is_not_named_as_if_something_were_off():
    few, many = (
        scale.explain(floats(32 * programs), floats(32 * programs), 32 * programs, 2.0, 32, grid=(programs,))
        for programs in (16, 1 << 16)
    )
    assert few.request.options.disabled != many.request.options.disabled and few.configuration == many.configuration
    names = labels([few.request, many.request], [few.grid, many.grid])
    assert names == ["scale, 16 programs", "scale, 65,536 programs"]


@minitri.jit
def count(x_ptr, bins_ptr):
    tl.atomic_add(bins_ptr + tl.load(x_ptr + tl.program_id(0) * 1024 + tl.arange(0, 1024)), 1, sem="relaxed")


@pytest.mark.parametrize(("bins", "is_noted"), [(1, True), (256, True), (1 << 22, False)])
def test_atomics_that_queue_at_a_few_elements_are_pointed_out(bins, is_noted):
    x = np.arange(1 << 22, dtype=np.int32) % bins
    speed = count.explain(x, np.zeros(bins, np.int32), grid=(x.size // 1024,), gpu="H100").speed
    assert any("may take much longer" in note for note in speed.notes) == is_noted


def test_arrays_of_unknown_size_are_pointed_out():
    sized = scale.explain(floats(1024), floats(1024), 1024, 2.0, 1024, grid=(1,)).speed
    unsized = scale.explain(np.float32, floats(1024), 1024, 2.0, 1024, grid=(1,)).speed
    assert not sized.notes and "no size is known for `x_ptr`," in unsized.notes[0]
