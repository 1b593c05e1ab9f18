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


@pytest.mark.parametrize(("depth", "refill", "buffers"), [(2, False, 2), (4, False, 4), (4, True, 3)])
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


def test_an_illegal_choice_is_set_aside():
    compiled = matmul(arch="sm_80", schedule={"producer": True, "loops": [{"rotate": True}, {"depth": 3}]})
    assert set_aside(compiled) == [None, "producer", "rotate"]
    assert (
        compiled.asm["ptx"].partition("// minitri-ir")[0]
        == matmul(arch="sm_80").asm["ptx"].partition("// minitri-ir")[0]
    )


def test_no_schedule_lets_a_load_pass_a_store():
    @minitri.jit
    def chain(x, rows):
        at = tl.arange(0, 512)
        for row in range(rows):
            tl.store(x + (row + 1) * 512 + at, tl.load(x + row * 512 + at) + 1)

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
