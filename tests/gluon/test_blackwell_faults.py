"""What is said of a kernel for Blackwell: its layouts, its mistakes, and the findings of `check` and `explain`."""

import linecache

import numpy as np
import pytest
from support.findings import found, passed, where

import minitri
from minitri import settings
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import blackwell, hopper
from minitri.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier
from tests.gluon import test_blackwell
from tests.gluon.test_blackwell import SCALES, started
from tests.gluon.test_hopper import ROWS, SUMS, small, tile

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("_blackwell")]
WHOLE = gl.constexpr(TensorMemoryLayout((128, 32), 1))
PANELS = gl.constexpr(gl.NVMMASharedLayout(64, 16))


def spelt(bases):
    return " ".join(f"r{row}" if row else f"c{column}" if column else "0" for row, column in bases)


# As Triton 3.9 prints them: the registers, the lanes and the warps.
REGISTER_LAYOUTS = [
    (gl.float32, (128, 8), WHOLE, 4, "32x32b", "c1 c2 c4, r1 r2 r4 r8 r16, r32 r64"),
    (gl.float32, (256, 8), WHOLE, 8, "32x32b", "c1 c2 c4, r1 r2 r4 r8 r16, r32 r64 r128"),
    (gl.float32, (64, 8), TensorMemoryLayout((64, 8), 1), 4, "32x32b_splitn", "c1 c4, r1 r2 r4 r8 c2, r16 r32"),
    (gl.float32, (64, 16), TensorMemoryLayout((64, 8), 1), 8, "16x64b", "c2 c4, r8 c1 r1 r2 r4, r16 r32 c8"),
    (gl.float16, (128, 16), WHOLE, 4, "16x128b", "c1 r8 c8 r16, c2 c4 r1 r2 r4, r32 r64"),
    (
        gl.float16,
        (128, 32),
        TensorMemoryLayout((128, 32), 2),
        8,
        "16x256b",
        "c1 c2 r8 c16, c4 c8 r1 r2 r4, r32 r64 r16",
    ),
    (gl.uint8, (128, 8), SCALES, 8, "32x32b", "c1 c2 r32 r64, r1 r2 r4 r8 r16, 0 0 c4"),
]


@pytest.mark.parametrize(("dtype", "shape", "layout", "warps", "variant", "expected"), REGISTER_LAYOUTS)
def test_the_layouts_for_registers_are_tritons(dtype, shape, layout, warps, variant, expected):
    chosen = blackwell.get_tmem_reg_layout(dtype, shape, layout, warps, variant)
    assert ", ".join(map(spelt, (chosen.reg_bases, chosen.lane_bases, chosen.warp_bases))) == expected


@gluon.jit
def narrow(sums):
    sums.load()  # by 4, 8, 16 or 32 warps, not 2


@gluon.jit
def mistaken(CASE: gl.constexpr):
    a = gl.allocate_shared_memory(gl.float16, [128, 32], PANELS)
    b = gl.allocate_shared_memory(gl.float16, [32, 32], PANELS)
    sums = blackwell.allocate_tensor_memory(gl.float32, [128, 32], WHOLE)
    halves = blackwell.allocate_tensor_memory(gl.float16, [128, 32], WHOLE)
    if CASE == 0:
        hopper.warpgroup_mma(a, b, gl.zeros([128, 32], gl.float32, SUMS))  # needs wgmma, which sm_100a lacks
    elif CASE == 1:
        sums.load(ROWS)  # Use its `get_reg_layout()`
    elif CASE == 2:
        blackwell.tcgen05_mma(b, b, sums)  # cannot add [32, 32] times [32, 32] to [128, 32]
    elif CASE == 3:
        blackwell.tcgen05_mma(a, b, halves)  # 8 or more elements in successive columns
    elif CASE == 4:
        blackwell.tcgen05_mma(sums.reinterpret(gl.float16, layout=TensorMemoryLayout((128, 32), 2)), b, sums)  # packed
    elif CASE == 5:
        blackwell.tcgen05_mma(halves.reinterpret(layout=TensorMemoryLayout((64, 32), 1)), b, sums)  # the same lane
    elif CASE == 6:
        blackwell.tcgen05_copy(a.reinterpret(layout=gl.SwizzledSharedLayout(1, 1, 1, [1, 0])), halves)  # no instruction
    elif CASE == 7:
        halves.slice(1, 1)  # whole columns
    elif CASE == 8:
        sums.reinterpret(shape=[128, 64]).load()  # larger than its allocation
    elif CASE == 9:
        sums.reinterpret(layout=TensorMemoryLayout((128, 32), 1, two_ctas=True))  # starts with (1, 0)
    elif CASE == 10:
        gl.base_value(a, b)  # `base_value` is a part of Gluon that minitri lacks
    else:
        gl.warp_specialize([(started, ()), (narrow, (sums,))], [2])


@pytest.mark.parametrize("case", range(12))
def test_a_mistake_is_refused_at_its_line_in_the_words_of_the_comment_there(case):
    with pytest.raises(minitri.CompilationError) as refusal:
        mistaken[(1,)](case)
    location = refusal.value.location
    words = linecache.getline(location.file, location.line).partition("  # ")[2].strip()
    assert words and words in refusal.value.error_message


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100", "sm_120a"])
def test_other_targets_are_told_what_they_lack(arch):
    with settings.override(arch=arch), pytest.raises(minitri.CompilationError, match=f"memory, which {arch} lacks"):
        mistaken[(1,)](0)


@gluon.jit
def square(x_ptr, out_ptr, FAULT: gl.constexpr):
    x = gl.load(tile(x_ptr, 64, 64, ROWS))
    operand = gl.allocate_shared_memory(gl.float16, [64, 64], PANELS, x)
    sums = blackwell.allocate_tensor_memory(gl.float32, [64, 64], TensorMemoryLayout((64, 64), 1))
    done = started()
    if FAULT != "no fence":
        blackwell.fence_async_shared()
    blackwell.tcgen05_mma(operand, operand, sums, use_acc=FAULT == "no start")  # dot
    if FAULT != "no commit":
        blackwell.tcgen05_commit(done)
    if FAULT == "overwritten":
        operand.store(x + x)  # refill
    if FAULT != "no wait":
        mbarrier.wait(done, 0)  # wait
    total = sums.load()  # load
    gl.store(tile(out_ptr, 64, 64, sums.get_reg_layout()), total)  # out


def launch(fault):
    return square[(1,)](small(64, 64), np.zeros((64, 64), np.float32), fault)


@pytest.mark.parametrize("fault", ["", "no fence"])
def test_the_kernel_is_sound_with_one_fence_whether_or_not_the_author_writes_it(fault):
    assert not passed(lambda: launch(fault))
    assert launch(fault).asm["ptx"].count("fence.proxy.async") == 1


@pytest.mark.parametrize(
    ("fault", "kind", "line", "other_line", "words"),
    [
        ("no wait", "async", "load", "dot", "without waiting for a tcgen05.commit"),
        ("no commit", "deadlock", "wait", None, "has had 0 of its 1 arrivals"),
        ("overwritten", "async", "refill", "dot", "does not wait for the read"),
        ("no start", "poison", "out", None, "poison"),
    ],
)
def test_check_finds_the_fault_at_its_line(fault, kind, line, other_line, words):
    finding = found(lambda: launch(fault))
    assert (finding.kind, where(finding.step)[0], finding.other and where(finding.other)[0]) == (kind, line, other_line)
    assert words in finding.reason


def test_a_scaled_dot_can_be_checked():
    assert not passed(lambda: test_blackwell.test_scaled_dots(("e2m1", "e4m3"), 32, 32, 128))


def test_explain_names_the_instructions():
    explanation = square.explain(small(64, 64), np.zeros((64, 64), np.float32), "", grid=(1,))
    messages = [finding.message for finding in explanation.findings]
    assert "f16[64, 64] @ f16[64, 64] runs on tcgen05.mma" in messages
    assert "tensor memory is read by 1 x tcgen05.ld.16x32bx2.x32" in messages


def test_explain_names_the_shorter_loads_of_a_kernel_with_few_registers():
    explanation = square.explain(small(64, 64), np.zeros((64, 64), np.float32), "", grid=(1,), maxnreg=40)
    (message,) = (finding.message for finding in explanation.findings if "tensor memory is read" in finding.message)
    count, opcode = message.removeprefix("tensor memory is read by ").split(" x tcgen05.ld")
    assert int(count) > 1 and explanation.ptx.count(f"tcgen05.ld.sync.aligned{opcode}.") == int(count)
