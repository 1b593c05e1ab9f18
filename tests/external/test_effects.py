"""A function that is not pure keeps its place among the kernel's accesses, and sees the launch that was asked for."""

import numpy as np
import pytest
from support.libraries import NVCC_PTX, call, write

import minitri
import minitri.language as tl

LIBRARIES = {"library": NVCC_PTX}
N = np.arange(256, dtype=np.int32)


@pytest.mark.parametrize("result", [tl.int32, tl.void])
def test_a_load_sees_what_a_function_wrote_in_other_threads(result):
    @minitri.jit
    def kernel(x_ptr, out_ptr, RESULT: tl.constexpr):
        at = tl.arange(0, 256)
        before = tl.load(x_ptr + 255 - at)
        call("put", RESULT, False, x_ptr + at, at * 1000)
        tl.store(out_ptr + at, before + tl.load(x_ptr + 255 - at))

    x = N.copy()
    out = np.zeros_like(N)
    kernel[(1,)](x, out, result, extern_libs=LIBRARIES)
    np.testing.assert_array_equal(x, N * 1000)
    np.testing.assert_array_equal(out, N[::-1] * 1001)


def test_a_function_sees_what_other_threads_stored():
    @minitri.jit
    def kernel(x_ptr, steps):
        at = tl.arange(0, 256)
        x = at
        for _ in range(steps):
            tl.store(x_ptr + at, x)
            x = call("get", tl.int32, False, x_ptr + (at + 33) % 256) + 1
        tl.store(x_ptr + at, x)

    x = np.zeros_like(N)
    kernel[(1,)](x, 3, extern_libs=LIBRARIES)
    np.testing.assert_array_equal(x, np.roll(N, -99) + 3)


def test_loads_are_not_started_ahead_of_a_function_that_writes_them():
    @minitri.jit
    def kernel(x_ptr, steps):
        at = tl.arange(0, 256)
        for step in tl.range(steps, num_stages=3):
            x = tl.load(x_ptr + step * 256 + 255 - at)
            call("put", tl.int32, False, x_ptr + (step + 1) * 256 + at, x + 1)

    x = np.zeros((10, 256), np.int32)
    x[0] = N
    kernel[(1,)](x, 9, extern_libs=LIBRARIES)
    np.testing.assert_array_equal(x[9], N[::-1] + 9)


@pytest.mark.parametrize("num_warps", [1, 4])
def test_a_call_with_no_result_is_made_for_each_element_of_a_tile(num_warps):
    @minitri.jit
    def kernel(x_ptr, out_ptr):
        rows = tl.arange(0, 16)[:, None]
        columns = tl.arange(0, 16)[None, :]
        x = tl.load(x_ptr + rows * 16 + columns)
        call("put", tl.void, False, out_ptr + columns * 16 + rows, x + tl.sum(x, 1)[:, None])

    x = N.reshape(16, 16)
    out = np.zeros_like(x)
    kernel[(1,)](x, out, extern_libs=LIBRARIES, num_warps=num_warps)
    np.testing.assert_array_equal(out, (x + x.sum(1, keepdims=True)).T)


FLAGS = """
.visible .func post(.reg .b64 flag) {
    .reg .b32 t; .reg .pred first;
    mov.u32 t, %tid.x; setp.eq.u32 first, t, 0;
    @first st.release.gpu.b32 [flag], 1;
}
.visible .func await(.reg .b64 flag) {
    .reg .b32 t; .reg .pred p;
    mov.u32 t, %tid.x; setp.ne.u32 p, t, 0;
    @p ret;
again:
    ld.acquire.gpu.b32 t, [flag]; setp.eq.u32 p, t, 0;
    @p bra again;
}"""


def test_one_threads_flag_orders_the_whole_programs_accesses_to_other_arrays(tmp_path):
    @minitri.jit
    def relay(x_ptr, flags_ptr):
        program = tl.program_id(0)
        at = x_ptr + program * 256 + tl.arange(0, 256)
        call("await", tl.void, False, flags_ptr + program)
        tl.store(at + 256, tl.load(at) + 1)
        call("post", tl.void, False, flags_ptr + program + 1)

    x = np.tile(N, (5, 1))
    relay[(4,)](x, np.int32([1, 0, 0, 0, 0]), extern_libs={"flags": write(tmp_path, FLAGS)})
    np.testing.assert_array_equal(x, N + np.arange(5)[:, None])


def test_a_scalar_result_has_one_value():
    @minitri.jit
    def kernel(out_ptr):
        tl.store(out_ptr + tl.arange(0, 256), call("thread", tl.int32, False) + tl.arange(0, 256))

    out = np.zeros_like(N)
    kernel[(1,)](out, extern_libs=LIBRARIES)
    np.testing.assert_array_equal(out, N)


@minitri.jit
def matmul(a_ptr, b_ptr, c_ptr, k, CALLS: tl.constexpr, PURE: tl.constexpr):
    rows = tl.arange(0, 128)
    inner = tl.arange(0, 64)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 64):
        a = tl.load(a_ptr + rows[:, None] * k + start + inner[None, :])
        total += tl.dot(a, tl.load(b_ptr + (start + inner[:, None]) * 128 + rows[None, :]))
    if CALLS:
        total += call("threads", tl.int32, PURE)
    tl.store(c_ptr + rows[:, None] * 128 + rows[None, :], total)


@pytest.mark.simulator
@pytest.mark.parametrize("is_pure", [False, True])
def test_a_function_sees_no_added_warps(is_pure):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 128, 256)).astype(np.float16)
    b = b.reshape(256, 128)
    c = np.zeros((128, 128), np.float32)
    plain = matmul.warmup(a, b, c, 256, False, is_pure, grid=(1,), arch="sm_90a")
    calling = matmul[(1,)](a, b, c, 256, True, is_pure, arch="sm_90a", extern_libs=LIBRARIES)
    assert plain.metadata.threads > 128
    np.testing.assert_array_equal(c, np.float32(a) @ np.float32(b) + 128)
    assert (calling.program.resident, calling.program.cluster) == (0, 1)
    assert ("waits=True" in calling.asm["ttgir"]) == (not is_pure)


def test_only_a_pure_call_is_dropped_or_merged():
    @minitri.jit
    def kernel(out_ptr, PURE: tl.constexpr):
        call("ticket", tl.int32, PURE, tl.arange(0, 128))
        first = call("ticket", tl.int32, PURE, tl.arange(0, 128))
        second = call("ticket", tl.int32, PURE, tl.arange(0, 128))
        tl.store(out_ptr, tl.max(tl.maximum(first, second)) + 1)

    out = np.zeros(1, np.int32)
    for is_pure, calls in ((True, 128), (False, 3 * 128)):
        kernel[(1,)](out, is_pure, extern_libs=LIBRARIES)
        assert out[0] == calls
