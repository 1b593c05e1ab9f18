"""A schedule can be printed and forced. What is legal is kept, and what is not is set aside with a remark."""

import re

import attrs
import numpy as np
import pytest
from support.arrays import is_hopper, small_integers, unwritten
from support.explained import CASES, LAUNCHES, explained

import minitri
import minitri.language as tl
from bench import kernels
from minitri import LoopSchedule, Schedule
from minitri.errors import OutOfResources

hopper = pytest.mark.skipif(not is_hopper(), reason="needs sm_90a")


def matmul(tile=(64, 64, 64), **options):
    m, n, k = 256, 256, 448
    a, b, c = small_integers(m, k), small_integers(k, n), unwritten(m, n)
    compiled = kernels.matmul[(m * n // (tile[0] * tile[1]),)](a, b, c, m, n, k, n, 1, *tile, **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return compiled


@minitri.jit
def chain(x, rows):
    at = tl.arange(0, 512)
    for row in range(rows):
        tl.store(x + (row + 1) * 512 + at, tl.load(x + row * 512 + at) + 1)


def set_aside(compiled):
    return [remark.facts.get("choice") for remark in compiled.remarks if remark.code == "set-aside"]


@pytest.mark.parametrize(("name", "arch"), CASES)
def test_a_printed_schedule_gives_the_same_code(name, arch):
    free = explained(name, arch)
    schedule = eval(repr(free.schedule), {"Schedule": Schedule, "LoopSchedule": LoopSchedule})
    forced = getattr(kernels, name).explain(*LAUNCHES[name], grid=(4,), arch=arch, schedule=schedule)
    assert forced.schedule == free.schedule and not set_aside(forced)
    assert forced.trace.ptx == free.trace.ptx


@hopper
@pytest.mark.parametrize("depth", [2, 3, 7])
def test_a_ring_has_the_depth_that_is_forced(depth):
    compiled = matmul(schedule=Schedule(ring_depths=depth))
    assert compiled.schedule.ring_depths == (depth,)
    assert compiled.asm["ptx"].count("mbarrier.init") == 2 * depth


@hopper
@pytest.mark.parametrize(
    ("choices", "present", "absent"),
    [
        ({"producer": False}, "cp.async.cg", "mbarrier"),
        ({"warps": 8}, ".reqntid 384", ".reqntid 256"),
        ({"persistent": False}, "mbarrier", "$grid_0"),
        ({"store_bytes": 0}, "st.global", "bulk_group"),
        ({"blocks": 1, "cluster": 2}, "multicast::cluster", ".minnctapersm 2"),
        ({"blocks": 2, "registers": (56, 200)}, "setmaxnreg.inc.sync.aligned.u32 200", ".minnctapersm 3"),
    ],
    ids=str,
)
def test_a_choice_for_the_kernel_takes_effect(choices, present, absent):
    compiled = matmul((128, 64, 64), schedule=choices)
    assert attrs.evolve(compiled.schedule, **choices) == compiled.schedule and not set_aside(compiled)
    assert present in compiled.asm["ptx"] and absent not in compiled.asm["ptx"]


@pytest.mark.parametrize(("depth", "refill", "buffers"), [(2, False, 2), (2, True, 1), (4, False, 4), (4, True, 3)])
def test_a_loop_has_the_depth_that_is_forced(depth, refill, buffers):
    compiled = matmul(arch="sm_80", schedule=Schedule(loops=[LoopSchedule(depth=depth, refill=refill)]))
    assert set(re.findall(r"slots=(\d+)", compiled.asm["ttgir"])) == {str(buffers)}


def test_prefetching_does_not_need_the_other_pipeliner():
    @minitri.jit
    def running_total(x, out, count):
        total = 0
        for at in range(count):
            total += tl.load(x + at)
            tl.store(out + at, total)

    x, out = np.arange(11, dtype=np.int32), np.zeros(11, np.int32)
    assert running_total[(1,)](x, out, 11, disable="pipeline").schedule.loops[0].loads == "registers"
    np.testing.assert_array_equal(out, x.cumsum())


def test_a_conversion_goes_in_hops_if_its_layouts_share_no_registers(tmp_path):
    text = """minitri-ir 2
        progress {stage='laid-out'}
        kernel k(%out: *i64) {target='sm_86', num_warps=4} {
          %i = arange {start=0} : i32[16384] #low
          %wide = cast %i : i64[16384] #low
          %moved = convert %wide : i64[16384] #high
          %at = arange {start=0} : i32[16384] #high
          %outs = broadcast %out : *i64[16384] #high
          %to = offset %outs, %at : *i64[16384] #high
          %all = constant {value=1} : i1[16384] #high
          store %to, %all, %moved
          yield
        }
        #low = <registers [1, 2, 4, 8, 16, 32, 64] lanes [128, 256, 512, 1024, 2048] warps [4096, 8192]>
        #high = <registers [128, 256, 512, 1024, 2048, 4096, 8192] lanes [1, 2, 4, 8, 16] warps [32, 64]>"""
    (tmp_path / "hops.ir").write_text(text)
    out = np.zeros(16384, np.int64)
    minitri.compile(tmp_path / "hops.ir")[(1,)](out)
    np.testing.assert_array_equal(out, np.arange(16384))


def test_a_schedule_that_is_edited_late_is_still_checked(tmp_path):
    x = np.zeros((9, 512), np.int32)
    (tmp_path / "late.ir").write_text(chain.explain(x, 8)["layouts"].ir.replace("'plain'", "'registers'"))
    compiled = minitri.compile(tmp_path / "late.ir")
    compiled[(1,)](x, 8)
    np.testing.assert_array_equal(x, np.arange(9)[:, None].repeat(512, 1))
    assert set_aside(compiled) == ["loads"]


@pytest.mark.needs("CP_ASYNC")
def test_copies_can_be_forced_where_they_would_not_gain():
    @minitri.jit
    def every_other(x, out, rows):
        total = tl.zeros((32,), tl.int32)
        for row in range(rows):
            total += tl.load(x + row * 64 + 2 * tl.arange(0, 32))
        tl.store(out + tl.arange(0, 32), total)

    x, out = np.arange(320, dtype=np.int32).reshape(5, 64), np.zeros(32, np.int32)
    assert "cp.async" in every_other[(1,)](x, out, 5, schedule={"loops": [{"loads": "cp.async"}]}).asm["ptx"]
    np.testing.assert_array_equal(out, x[:, ::2].sum(0))


def test_the_warps_stay_where_inline_ptx_writes_once_for_each_thread():
    @minitri.jit
    def bump(x):
        at = x + tl.arange(0, 128)
        tl.inline_asm_elementwise("atom.global.add.s32 $0, [$1], 1;", "=r,l", [at], tl.int32, False, 1)

    x = np.zeros(128, np.int32)
    assert set_aside(bump[(1,)](x, schedule={"warps": 8})) == ["warps"] and (x == 1).all()


@pytest.mark.simulator
@pytest.mark.parametrize("schedule", [{"ring_depths": 8}, {"blocks": 4, "ring_depths": 4}, {"blocks": 1}], ids=str)
def test_programs_that_wait_for_each_other_stay_resident(schedule):
    @minitri.jit
    def meeting(a, b, c, flag, depth):
        r = tl.arange(0, 64)
        tile, acc = r[:, None] * 64 + r[None, :], tl.zeros((64, 64), tl.float32)
        for k in range(depth):
            acc = tl.dot(tl.load(a + k * 4096 + tile), tl.load(b + k * 4096 + tile), acc)
        tl.store(c + tl.program_id(0) * 4096 + tile, acc)
        tl.atomic_add(flag, 1)
        while tl.atomic_add(flag, 0) < tl.num_programs(0):
            pass

    a, c = np.ones((2, 64, 64), np.float16), np.zeros((4, 64, 64), np.float32)
    with minitri.settings.override(sim_multiprocessors=2):
        meeting[(4,)](a, a, c, np.zeros(1, np.int32), 2, schedule=schedule)
    assert (c == 128).all()


def test_a_parameter_may_be_called_schedule():
    @minitri.jit
    def fill(out, schedule: tl.constexpr, disable):
        tl.store(out, disable + (schedule == "causal"))

    out = np.zeros(1, np.int32)
    fill[(1,)](out, schedule="causal", disable=6)
    assert out[0] == 7


def test_an_autotuner_can_choose_between_schedules():
    times = iter([2.0, 1.0])

    def second_is_faster(run, quantiles):
        return [next(times)] * 3

    @minitri.autotune([minitri.Config({"schedule": {"warps": n}}) for n in (8, 2)], [], do_bench=second_is_faster)
    @minitri.jit
    def fill(out):
        tl.store(out + tl.arange(0, 256), 7)

    out = np.zeros(256, np.int32)
    assert fill[(1,)](out).schedule.warps == 2 and (out == 7).all()


def test_an_illegal_choice_is_set_aside():
    compiled = matmul(arch="sm_80", schedule={"producer": True, "loops": [{"rotate": True}, {"depth": 3}]})
    assert set_aside(compiled) == [None, "producer", "rotate"]
    assert (
        compiled.asm["ptx"].partition("// minitri-ir")[0]
        == matmul(arch="sm_80").asm["ptx"].partition("// minitri-ir")[0]
    )


def test_no_schedule_lets_a_load_pass_a_store():
    for loads in "cp.async", "registers":
        x = np.zeros((9, 512), np.int32)
        compiled = chain[(1,)](x, 8, schedule={"loops": [{"loads": loads}]})
        np.testing.assert_array_equal(x, np.arange(9)[:, None].repeat(512, 1))
        assert set_aside(compiled) == ["loads"]


@pytest.mark.parametrize("schedule", [{"ring_depths": 40}, {"loops": [{"loads": "cp.async", "depth": 40}]}], ids=str)
def test_a_forced_depth_that_does_not_fit_is_refused(schedule):
    with pytest.raises(OutOfResources, match="40 x f16"):
        kernels.matmul.warmup(*LAUNCHES["matmul"], grid=(4,), arch="sm_90a", schedule=schedule)


def test_a_warm_launch_tells_schedules_apart():
    schedule = {"warps": 2}
    for warps in 2, 8, 2, 8:
        schedule["warps"] = warps
        assert matmul((32, 32, 32), schedule=schedule).metadata.threads == 32 * warps
        assert matmul((32, 32, 32), schedule=Schedule(warps=warps)).metadata.threads == 32 * warps


@pytest.mark.parametrize(
    ("schedule", "error", "words"),
    [
        ({"wraps": 4}, ValueError, "there is no `wraps` in Schedule"),
        ({"warps": 3}, ValueError, "`warps` must be a power of two from 1 to 32, not 3"),
        ({"loops": [{"loads": "tma"}]}, ValueError, "`loads` must be 'plain' or"),
        ("warps=4", TypeError, "must be a minitri.Schedule"),
    ],
)
def test_a_malformed_schedule_is_refused(schedule, error, words):
    with pytest.raises(error, match=re.escape(words)):
        matmul(schedule=schedule)


@minitri.jit
def wide_product(a, b, c):
    rows = tl.arange(0, 128)[:, None]
    along = tl.arange(0, 16)
    columns = tl.arange(0, 256)[None, :]
    product = tl.dot(tl.load(a + rows * 16 + along[None, :]), tl.load(b + along[:, None] * 256 + columns))
    tl.store(c + rows * 256 + columns, product)


def test_fewer_warps_are_set_aside_where_the_sums_would_not_fit_in_their_registers():
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in ((128, 16), (16, 256)))
    c = np.zeros((128, 256), np.float32)
    compiled = wide_product[(1,)](a, b, c, num_warps=16, schedule={"warps": 2})
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert compiled.schedule.warps == 8 and any(remark.code == "set-aside" for remark in compiled.remarks)
