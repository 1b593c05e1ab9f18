"""A Gluon kernel's own synchronisation is checked, and each fault is reported at its line."""

import numpy as np
import pytest
from support.findings import found, passed, ramp, where

from minitri import knobs
from minitri.errors import InterpreterError
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import hopper
from minitri.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from minitri.experimental.gluon.nvidia.hopper import TensorDescriptor

pytestmark = pytest.mark.simulator
ROWS = gl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0]))
LINE = gl.constexpr(gl.BlockedLayout([4], [32], [4], [0]))


@gluon.jit
def double(source, target, FAULT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float32, [16, 32], source.layout)
    doubled = gl.allocate_shared_memory(gl.float32, [16, 32], source.layout)
    landed = mbarrier.allocate_mbarrier()
    if FAULT != "no init":
        mbarrier.init(landed, 2 if FAULT == "count" else 1)
    for step in range(source.shape[0] // 16):
        extra: gl.constexpr = 16 if FAULT == "more bytes" else -1024 if FAULT == "fewer bytes" else 0
        mbarrier.expect(landed, source.block_type.nbytes + extra)  # expect
        tma.async_load(source, [16 * step, 0], landed, tile)  # copy in
        if FAULT != "no wait":
            mbarrier.wait(landed, 0 if FAULT == "stale phase" else (step + (FAULT == "early phase")) & 1)  # wait
        x = tile.load(ROWS)  # load
        if FAULT != "no store wait":
            tma.store_wait(0)
        doubled.store(2 * x)  # store
        if FAULT != "no fence":
            hopper.fence_async_shared()
        tma.async_store(target, [16 * step, 0], doubled)  # copy out
    tma.store_wait(0)


@gluon.jit
def stage(x_ptr, out_ptr, FAULT: gl.constexpr):
    at = gl.arange(0, 512, LINE)
    staged = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_copy.async_load(staged, x_ptr + at + 4 * (FAULT == "overrun"))  # copy
    if FAULT != "no commit":
        async_copy.commit_group()
    async_copy.wait_group(1 if FAULT == "outstanding" else 0)
    gl.store(out_ptr + at, staged.load(LINE))  # load


@gluon.jit
def square(out_ptr, FAULT: gl.constexpr):
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    ones = gl.full([64, 64], 1, gl.float16, sums)
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(128, 16), ones)  # fill
    if FAULT != "no fence":
        hopper.fence_async_shared()
    acc = hopper.warpgroup_mma(tile, tile, gl.zeros([64, 64], gl.float32, sums), is_async=True)  # dot
    if FAULT == "overwritten":
        tile.store(ones + ones)  # refill
    gl.store(out_ptr, gl.sum(gl.sum(hopper.warpgroup_mma_wait(0, (acc,)), 0), 0))


@gluon.jit
def produce(x_ptr, slot, ready, FAULT: gl.constexpr):
    slot.store(gl.load(x_ptr + gl.arange(0, 512, LINE)))  # write
    if FAULT != "no arrival":
        mbarrier.arrive(ready)


@gluon.jit
def consume(out_ptr, n, slot, ready, FAULT: gl.constexpr):
    if FAULT != "no wait":
        mbarrier.wait(ready, 0)  # wait
    at = gl.arange(0, 512, LINE)
    far = n * 65536 if FAULT == "overflow" else 0  # product
    x = slot.load(LINE)  # read
    if FAULT == "nan":
        x = gl.log(-x)  # log
    gl.store(out_ptr + at + far, x)  # out
    if FAULT == "global race":
        gl.store(out_ptr + at, gl.load(out_ptr + 511 - at))  # again


@gluon.jit
def hand_over(x_ptr, out_ptr, FAULT: gl.constexpr, n):
    slot = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    gl.warp_specialize([(produce, (x_ptr, slot, ready, FAULT)), (consume, (out_ptr, n, slot, ready, FAULT))], [4])


def launch(kernel, fault):
    x = ramp(48, 32) if kernel is double else ramp(512)
    out = np.zeros_like(x)
    if kernel is double:
        layout = gl.NVMMASharedLayout(128, 32)
        kernel[(1,)](*(TensorDescriptor.from_tensor(each, [16, 32], layout) for each in (x, out)), fault)
    elif kernel is square:
        kernel[(1,)](out, fault)
    else:
        kernel[(1,)](x, out, fault, *[65536] * (kernel is hand_over))
    return x, out


@pytest.mark.parametrize("kernel", [double, stage, square, hand_over], ids=lambda kernel: kernel.__name__)
def test_the_kernels_are_sound_without_a_fault(kernel):
    assert not passed(lambda: launch(kernel, ""))
    x, out = launch(kernel, "")
    expected = np.eye(1, 512)[0] * 64**3 if kernel is square else x * (2 if kernel is double else 1)
    np.testing.assert_array_equal(out, expected)


FAULTS = [
    (double, "no init", "barrier", "expect", None, "is not initialised"),
    (double, "count", "deadlock", "wait", None, "has had 1 of its 2 arrivals"),
    (double, "more bytes", "deadlock", "wait", "expect", "expects 16 more bytes than have been copied"),
    (double, "fewer bytes", "deadlock", "wait", "expect", "has had 1024 more bytes copied than it expects"),
    (double, "no wait", "async", "load", "copy in", "does not wait for the write"),
    (double, "stale phase", "deadlock", "wait", None, "nothing has arrived in the mbarrier's phase 2"),
    (double, "early phase", "deadlock", "wait", None, "nothing has arrived in the mbarrier's phase 1"),
    (double, "no store wait", "async", "store", "copy out", "does not wait for the read"),
    (double, "no fence", "proxy", "copy out", "store", "no fence"),
    (stage, "overrun", "bounds", "copy", None, "`x_ptr + 512` is outside"),
    (stage, "no commit", "async", "load", "copy", "does not wait for the write"),
    (stage, "outstanding", "async", "load", "copy", "does not wait for the write"),
    (square, "no fence", "proxy", "dot", "fill", "no fence"),
    (square, "overwritten", "async", "refill", "dot", "does not wait for the read of a wgmma"),
    (hand_over, "no arrival", "deadlock", "wait", None, "has had 0 of its 1 arrivals"),
    (hand_over, "no wait", "race", "read", "write", "no barrier between"),
    (hand_over, "overflow", "overflow", "product", "out", "does not fit in int32"),
    (hand_over, "nan", "nan", "log", "out", "a NaN first arises"),
    (hand_over, "global race", "race", "again", "out", "There must be a barrier between them"),
]
_NAMES = [f"{kernel.__name__}-{fault}" for kernel, fault, *_ in FAULTS]


@pytest.mark.parametrize(("kernel", "fault", "kind", "line", "other_line", "words"), FAULTS, ids=_NAMES)
def test_check_finds_the_fault_at_its_line(kernel, fault, kind, line, other_line, words):
    finding = found(lambda: launch(kernel, fault))
    assert (finding.kind, where(finding.step)[0], finding.other and where(finding.other)[0]) == (kind, line, other_line)
    assert words in finding.reason


def test_a_plain_launch_gets_the_fence_that_is_missing():
    x = ramp(48, 32)
    out = np.zeros_like(x)
    source, target = (TensorDescriptor.from_tensor(each, [16, 32], gl.NVMMASharedLayout(128, 32)) for each in (x, out))
    doubling = double[(1,)](source, target, "no fence")
    np.testing.assert_array_equal(out, 2 * x)
    total = np.zeros(1, np.float32)
    squaring = square[(1,)](total, "no fence")
    assert total[0] == 64**3
    for compiled, added in (doubling, 1), (squaring, 1), (double[(1,)](source, target, ""), 0):
        assert sum("a proxy fence after" in str(remark) for remark in compiled.remarks) == added


def test_boxes_of_two_programs_race():
    whole = TensorDescriptor.from_tensor(ramp(48, 32), [16, 32], gl.NVMMASharedLayout(128, 32))
    finding = found(lambda: double[(2,)](whole, whole, ""))
    assert finding.kind == "race" and {where(finding.step)[0], where(finding.other)[0]} == {"copy in", "copy out"}
    assert "store" in finding.reason and "load" in finding.reason


@pytest.mark.parametrize(
    ("kernel", "fault", "line", "words"),
    [
        (double, "no init", "expect", "is not initialised"),
        (double, "more bytes", "wait", "expects 16 more bytes"),
        (double, "early phase", "wait", "nothing has arrived"),
        (hand_over, "no arrival", "wait", "0 of its 1 arrivals"),
    ],
)
def test_the_debugger_stops_at_a_wait_that_never_ends(kernel, fault, line, words):
    with knobs.runtime.scope(), pytest.raises(InterpreterError, match=f"(?s)# {line}.*{words}"):
        knobs.runtime.interpret = True
        launch(kernel, fault)
