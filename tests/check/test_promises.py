"""Assertions, assumptions and promises about elements are verified."""

import numpy as np
import pytest
from support.findings import found, passed, ramp, where

import minitri
import minitri.language as tl

pytestmark = pytest.mark.simulator
I32 = np.int32
SCALE = tl.constexpr(2)


@minitri.jit
def asserting(x_ptr, n):
    at = tl.arange(0, 40)
    x = tl.load(x_ptr + tl.program_id(0) * 40 + at)
    tl.device_assert(x < n, "too large")  # assertion
    tl.store(x_ptr + tl.program_id(0) * 40 + at, x * 2**30 * SCALE + 1)


@pytest.mark.parametrize("debug", [False, True])
def test_a_failed_assertion(debug):
    finding = found(lambda: asserting[(2,)](ramp(80, dtype=I32), 76, debug=debug))
    assert (finding.kind, *where(finding.step)) == ("assert", "assertion", (1, 0, 0), (35,), "")
    assert "too large" in finding.reason


def test_integers_still_wrap_and_the_program_keeps_its_own_kernel():
    x = ramp(40, dtype=I32)
    kernels = []
    assert not passed(lambda: kernels.append(asserting[(1,)](x, 41)))
    assert x[:2].tolist() == [1 - 2**31, 1] and "__assertfail" not in kernels[0].asm["ptx"]
    assert not passed(lambda: asserting[(1,)](ramp(40, dtype=I32), 3), ignore=["assert"])


def test_a_kernel_stays_the_same_after_its_global_changes(monkeypatch):
    x = ramp(40, dtype=I32)
    compiled = asserting.warmup(x, 41, grid=(1,))
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(0))
    passed(lambda: compiled[(1,)](x, 41))
    assert x[0] == 1 - 2**31


def test_a_false_assumption():
    @minitri.jit
    def kernel(out_ptr, n):
        tl.assume(n >= 0)  # assumption
        tl.store(out_ptr, n // 4)

    out = np.zeros(1, I32)
    finding = found(lambda: kernel[(1,)](out, -7))
    assert (finding.kind, where(finding.step)[0], out[0]) == ("promise", "assumption", 0)
    assert not passed(lambda: kernel[(1,)](out, 7))
    assert not passed(lambda: kernel[(1,)](out, -7), ignore=["promise"])


@minitri.jit
def look_up(table_ptr, index_ptr, out_ptr, n, PROMISE: tl.constexpr):
    at = tl.arange(0, 24)
    index = PROMISE(tl.load(index_ptr + at), 4)  # promise
    tl.store(out_ptr + at, tl.load(table_ptr + index), mask=at < n)  # store


@pytest.mark.parametrize(
    ("promise", "index", "words"),
    [
        (tl.max_contiguous, np.arange(24), "2 more than it would be"),
        (tl.max_constancy, np.arange(24) // 4, "2 more than the first of its group"),
        (tl.multiple_of, np.arange(24) * 4, "starts 2 past a multiple of 4"),
    ],
)
def test_a_false_promise_is_a_fault_if_a_store_depends_on_it(promise, index, words):
    index = index.astype(I32)

    def launch(n=24):
        look_up[(1,)](ramp(128), index, ramp(24), n, promise)

    assert not passed(launch)
    index[18] += 2
    finding = found(launch)
    assert (finding.kind, *where(finding.step)[:3]) == ("promise", "promise", (0, 0, 0), (18,))
    assert words in finding.reason and where(finding.other)[::2] == ("store", (18,))
    (warning,) = passed(lambda: launch(18))
    assert warning.reason == finding.reason


def test_a_false_promise_that_steers_a_loop():
    @minitri.jit
    def kernel(out_ptr, n):
        n = tl.multiple_of(n, 8)  # promise
        while n > 0:  # loop
            n -= 8
            tl.store(out_ptr, 1.0)

    finding = found(lambda: kernel[(1,)](ramp(1), 12))
    assert (where(finding.step)[0], where(finding.other)[0]) == ("promise", "loop")


def test_a_promise_about_a_tile_of_pointers_is_about_where_its_rows_start():
    @minitri.jit
    def kernel(x_ptr, stride):
        tile = x_ptr + tl.arange(0, 4)[:, None] * stride + tl.arange(0, 8)
        tl.store(tl.multiple_of(tile, (16, 16)), 1.0)

    assert not passed(lambda: kernel[(1,)](minitri.zeros(64), 12))
    finding = found(lambda: kernel[(1,)](minitri.zeros(64), 9))
    assert "starts 4 bytes past a multiple of 16" in str(finding) and "element [1, 0]" in str(finding)


@pytest.mark.parametrize("stores_all", [False, True])
def test_a_matmul_that_wraps_its_last_rows_round(stores_all):
    @minitri.jit
    def kernel(a_ptr, b_ptr, c_ptr, M, K, stored):
        m = tl.arange(0, 32)
        k = tl.arange(0, 16)
        rows = tl.max_contiguous(tl.multiple_of(tl.where(m < M, m, 0), 32), 32)
        total = tl.zeros((32, 16), tl.float32)
        for done in range(0, K, 16):
            a = tl.load(a_ptr + rows[:, None] * K + done + k)
            total = tl.dot(a, tl.load(b_ptr + (done + k)[:, None] * 16 + k), total)
        tl.store(c_ptr + m[:, None] * 16 + k, total, mask=m[:, None] < stored)

    def launch():
        kernel[(1,)](
            np.ones((21, 32), np.float16), np.ones((32, 16), np.float16), ramp(32, 16), 21, 32, 21 + stores_all
        )

    if stores_all:
        assert found(launch).other.element == (21, 0)
    else:
        assert [warning.step.element for warning in passed(launch)] == [(21,)]


def test_a_block_too_large_to_verify_gets_a_warning():
    @minitri.jit
    def kernel(x_ptr):
        tl.store(x_ptr + tl.max_contiguous(tl.arange(0, 32768), 4), 1)

    x = np.zeros(32768, np.int8)
    (warning,) = passed(lambda: kernel[(1,)](x, arch="sm_86", num_warps=32))
    assert "too large for the checker" in warning.reason and x.all()
