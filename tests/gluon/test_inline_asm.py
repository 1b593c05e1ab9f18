"""`gl.inline_asm`, which sees a thread's registers. Where each element lies is worked out from the layout's bases."""

import functools
import operator
import re

import numpy as np
import pytest

from minitri import knobs
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import blackwell
from tests.gluon.test_clusters import is_refused_in_the_words_of_its_comment
from tests.gluon.test_hopper import small, tile

_MMA = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
# Each with its shape, and the bases of its registers and of its threads as flat indices.
LAYOUTS = {
    "blocked": (
        gl.BlockedLayout([1, 4], [8, 4], [2, 2], [1, 0]),
        (32, 64),
        [1, 2, 32, 1024],
        [4, 8, 64, 128, 256, 16, 512],
    ),
    "copies": (gl.BlockedLayout([1, 4], [8, 4], [2, 2], [1, 0]), (4, 16), [1, 2], [4, 8, 16, 32, 0, 0, 0]),
    "narrow": (gl.BlockedLayout([2, 4], [1, 32], [4, 1], [1, 0]), (2, 2), [1, 2], [0] * 7),
    "repeats": (_MMA, (8, 8), [1, 0], [2, 4, 8, 16, 32, 0, 0]),
    "columns": (gl.BlockedLayout([2, 2], [32, 1], [1, 4], [0, 1]), (64, 8), [8, 1], [16, 32, 64, 128, 256, 2, 4]),
    "sum": (_MMA, (64, 32), [1, 256, 16, 1024], [2, 4, 32, 64, 128, 8, 512]),
    "cluster": (
        gl.BlockedLayout([1, 2], [4, 8], [4, 1], [1, 0], [[0, 1]]),
        (16, 32),
        [1],
        [2, 4, 8, 32, 64, 128, 256, 16],
    ),
    "cluster-copies": (
        gl.BlockedLayout([1, 2], [4, 8], [4, 1], [1, 0], [[0, 0]]),
        (8, 16),
        [1],
        [2, 4, 8, 16, 32, 64, 0, 0],
    ),
}


def places(bases):
    chosen = ([basis for bit, basis in enumerate(bases) if number >> bit & 1] for number in range(1 << len(bases)))
    return np.array([functools.reduce(operator.xor, each, 0) for each in chosen])


def moves_no_data(compiled):
    return not re.search(r"shfl|\.shared|bar(rier)?\.", compiled.asm["ptx"])


@gluon.constexpr_function
def dump(outputs, inputs):
    (pointer,), registers = inputs
    lines = [".reg .u32 t, b; .reg .u64 a;", "mov.u32 t, %tid.x;", "mov.u32 b, %ctaid.x;", "mad.lo.u32 t, b, 128, t;"]
    lines += [f"mad.wide.u32 a, t, {4 * len(registers)}, {pointer};"]
    return "\n".join(lines + [f"st.global.b32 [a+{4 * at}], {each};" for at, each in enumerate(registers)])


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("is_loaded", [True, False])
def test_each_thread_gets_its_registers_in_the_order_of_the_layout(name, is_loaded):
    @gluon.jit
    def kernel(x_ptr, out_ptr, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr, is_loaded: gl.constexpr):
        at = tile(0, M, N, layout)
        gl.inline_asm(dump, ("l", "r"), [out_ptr, gl.load(x_ptr + at) if is_loaded else 3 * at])

    layout, shape, registers, threads = LAYOUTS[name]
    x = 3 * np.arange(np.prod(shape), dtype=np.int32)
    expected = x[places(threads)[:, None] ^ places(registers)]
    out = np.zeros_like(expected)
    compiled = kernel[(1,)](x, out, layout, *shape, is_loaded, num_ctas=len(expected) // 128)
    np.testing.assert_array_equal(out, expected)
    assert moves_no_data(compiled)


@gluon.constexpr_function
def reverse_and_add(outputs, inputs):
    registers, (bias,) = inputs
    return "\n".join(f"add.s32 {to}, {each}, {bias};" for to, each in zip(outputs[0], registers[::-1], strict=True))


def reversed_in_threads(name):
    @gluon.jit
    def kernel(x_ptr, out_ptr, bias, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
        x = gl.load(tile(x_ptr, M, N, layout))
        y = gl.inline_asm(reverse_and_add, ("=&r", "r", "r"), [x, bias], x.type, is_pure=True)
        gl.store(tile(out_ptr, M, N, layout), y + 100 * x)

    layout, shape, registers, threads = LAYOUTS[name]
    x = np.arange(np.prod(shape), dtype=np.int32)
    out = np.zeros_like(x)
    compiled = kernel[(1,)](x, out, 7, layout, *shape, num_ctas=1 << len(threads) - 7)
    np.testing.assert_array_equal(out, 100 * x + (x ^ sum(registers)) + 7)
    return compiled


@pytest.mark.parametrize("name", LAYOUTS)
def test_results_lie_in_the_layout_too(name):
    assert moves_no_data(reversed_in_threads(name))


@pytest.mark.parametrize("name", ["blocked", "copies", "repeats", "sum"])
def test_the_debugger_gives_the_same(name):
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        reversed_in_threads(name)


def test_text_with_an_effect_runs_in_every_thread_though_its_result_is_a_scalar():
    @gluon.jit
    def kernel(count_ptr, out_ptr):
        gl.store(out_ptr, gl.inline_asm("red.global.add.s32 [$1], 1; mov.s32 $0, 5;", "=r,l", [count_ptr], gl.int32))

    count = np.zeros(1, np.int32)
    out = np.zeros(1, np.int32)
    assert moves_no_data(kernel[(1,)](count, out))
    assert (count[0], out[0]) == (128, 5)


def test_operands_and_results_may_have_different_layouts_and_types():
    @gluon.jit
    def kernel(x_ptr, sums_ptr, flags_ptr, twice_ptr, n):
        rows: gl.constexpr = gl.BlockedLayout([1, 2], [32, 1], [4, 1], [1, 0])
        column: gl.constexpr = gl.SliceLayout(1, rows)
        floats: gl.constexpr = gl.distributed_type(gl.float32, [128], column)
        types: gl.constexpr = (floats, floats.with_element_ty(gl.int1), gl.int32)
        text: gl.constexpr = """.reg .f16 h; add.f16 h, $3, $4; cvt.f32.f16 $0, h;
            setp.lt.f16 $1, $3, $4; add.s32 $2, $2, $5;"""
        sums, flags, twice = gl.inline_asm(text, "=f,=b,=r,h,h,2", [gl.load(tile(x_ptr, 128, 2, rows)), n], types)
        gl.store(sums_ptr + gl.arange(0, 128, column), sums)
        gl.store(flags_ptr + gl.arange(0, 128, column), flags)
        gl.store(twice_ptr, twice)

    x = small(128, 2)
    sums = np.zeros(128, np.float32)
    flags = np.zeros(128, bool)
    twice = np.zeros(1, np.int32)
    assert moves_no_data(kernel[(1,)](x, sums, flags, twice, 21))
    np.testing.assert_array_equal(sums, x.sum(1))
    np.testing.assert_array_equal(flags, x[:, 0] < x[:, 1])
    assert twice[0] == 42


@pytest.mark.usefixtures("_either_way")
def test_scalars_alone_need_no_layout():
    @gluon.jit
    def kernel(out_ptr, n):
        gl.store(out_ptr, gl.inline_asm("shl.b32 $0, $1, $2;", "=r,r,n", [n, 3], gl.int32, is_pure=True))

    out = np.zeros(1, np.int32)
    kernel[(1,)](out, 5)
    assert out[0] == 40


def test_a_partition_has_its_own_threads():
    @gluon.jit
    def work(x_ptr, warps: gl.constexpr):
        at = x_ptr + gl.arange(0, 256, gl.BlockedLayout([2], [32], [warps], [0]))
        x = gl.load(at)
        gl.store(at, gl.inline_asm(reverse_and_add, ("=&r", "r", "r"), [x, warps], x.type, is_pure=True))

    @gluon.jit
    def kernel(x_ptr):
        gl.warp_specialize([(work, (x_ptr, 4)), (work, (x_ptr + 256, 2))], [2])

    x = small(2, 256, dtype=np.int32)
    expected = [x[0, np.arange(256) ^ 1] + 4, x[1, np.arange(256) ^ 129] + 2]
    kernel[(1,)](x)
    np.testing.assert_array_equal(x, expected)


def test_a_buffer_is_the_address_of_its_first_element_and_keeps_its_bytes():
    @gluon.jit
    def kernel(x_ptr, out_ptr, n):
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
        plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
        at = gl.arange(0, 128, layout)
        x = gl.load(x_ptr + at)
        ring = gl.allocate_shared_memory(gl.int32, [3, 256], plain)
        for slot in range(n):
            half = ring.index(slot).slice(128, 128)
            half.store(x)
            before = half.load(layout)
            gl.barrier()
            text: gl.constexpr = ".reg .u32 a; mad.lo.u32 a, $1, 4, $0; st.shared.b32 [a], $2;"
            gl.inline_asm(text, "r,r,r", [half, 127 - at, x + slot])
            gl.barrier()
            gl.store(out_ptr + 128 * slot + at, half.load(layout) - before)
        address = gl.inline_asm("mov.u32 $0, $1;", "=r,r", [ring.index(0)], gl.int32)
        later = gl.allocate_shared_memory(gl.int32, [128], plain, x)
        gl.barrier()
        gl.inline_asm("st.shared.b32 [$0], 99;", "r", [address + 4 * at])
        gl.barrier()
        gl.store(out_ptr + 128 * n + at, later.load(layout))

    x = small(128, dtype=np.int32)
    out = np.zeros((4, 128), np.int32)
    kernel[(1,)](x, out, 3)
    np.testing.assert_array_equal(out, [*(x[::-1] + slot - x for slot in range(3)), x])


@pytest.mark.simulator
@pytest.mark.usefixtures("_blackwell")
def test_tensor_memory_has_an_address_too():
    @gluon.jit
    def kernel(x_ptr, out_ptr, slot):
        ring = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 32], blackwell.TensorMemoryLayout((128, 32), 1))
        buffer = ring.index(slot)
        layout: gl.constexpr = buffer.get_reg_layout()
        buffer.store(gl.load(tile(x_ptr, 128, 32, layout)))
        row = gl.arange(0, 128, gl.SliceLayout(1, layout))
        text: gl.constexpr = """.reg .u32 a; add.u32 a, $1, $2;
            tcgen05.ld.sync.aligned.32x32b.x1.b32 {$0}, [a]; tcgen05.wait::ld.sync.aligned;"""
        lanes = (row & ~31) << 16
        column = gl.inline_asm(text, "=r,r,r", [buffer.slice(16, 16), lanes], row.type.with_element_ty(gl.float32))
        gl.store(out_ptr + row, column)

    x = small(128, 32, dtype=np.float32)
    out = np.zeros(128, np.float32)
    kernel[(1,)](x, out, 1)
    np.testing.assert_array_equal(out, x[:, 16])


@gluon.constexpr_function
def no_text(outputs, inputs):
    return 3


SWIZZLED = gl.constexpr(gl.DistributedLinearLayout([], [[1], [2], [4], [8], [16]], [[33], [0]], [], [64]))


@gluon.jit
def mistaken(CASE: gl.constexpr):
    x = gl.arange(0, 256, gl.BlockedLayout([2], [32], [4], [0]))
    buffer = gl.allocate_shared_memory(gl.int32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    narrow: gl.constexpr = gl.distributed_type(gl.int32, [32], gl.BlockedLayout([1], [32], [1], [0]))
    if CASE == 0:
        gl.inline_asm("", "r", [x])  # and then 2 inputs
    elif CASE == 1:
        gl.inline_asm("", ("r", "r"), [x])  # one for each result and argument: 1
    elif CASE == 2:
        gl.inline_asm("", "r", [gl.arange(0, 128)])  # an explicit layout
    elif CASE == 3:
        gl.inline_asm("", "r", [buffer], is_pure=True)  # cannot be pure
    elif CASE == 4:
        gl.inline_asm(no_text, ("r",), [x])  # what `asm` gives
    elif CASE == 5:
        gl.inline_asm("mov.b32 $0, $2;", ("r",), [x])  # uses $2
    elif CASE == 6:
        gl.inline_asm("", "=r", [], narrow)  # warp
    elif CASE == 7:
        gl.inline_asm("", "r", [gl.arange(0, 64, SWIZZLED)])  # the swizzled layout
    else:
        gl.inline_asm("", "=r", [], 3)  # type


@pytest.mark.parametrize("case", range(9))
def test_a_mistake_is_refused_at_its_line(case):
    assert is_refused_in_the_words_of_its_comment(lambda: mistaken[(1,)](case))
