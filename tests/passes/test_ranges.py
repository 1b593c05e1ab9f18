"""What is concluded from an integer's range holds, or the launcher finds that it does not."""

import numpy as np
import pytest
from support.remarks import applied, fell_back

import minitri
import minitri.language as tl


@minitri.jit
def divide(out, by, START: tl.constexpr, STEP: tl.constexpr, BY: tl.constexpr, WIDE: tl.constexpr):
    program = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    index, at = program * STEP + (START + tl.arange(0, 1024)), out + tl.program_id(0) * 3072 + tl.arange(0, 1024)
    remainder = index % (BY or by)
    tl.store(at, index // (BY or by))
    tl.store(at + 1024, tl.where(remainder < 0, remainder + (BY or by), remainder))
    tl.store(at + 2048, tl.where(remainder < 4, remainder, -1))


def run(by, start=0, step=1024, is_constant=True, dtype=np.int32):
    out = np.zeros((3, 3, 1024), dtype)
    compiled = divide[(3,)](out, by, start, step, by * is_constant, dtype is np.int64)
    index = (np.arange(3)[:, None] * step + start + np.arange(1024)).astype(dtype).astype(np.int64)
    remainder = np.fmod(index, by)
    expected = (index - remainder) // by, remainder + by * (remainder < 0), np.where(remainder < 4, remainder, -1)
    np.testing.assert_array_equal(out, np.stack(expected, 1))
    return compiled


@pytest.mark.parametrize("by", [3, 7, 28, 128, 256, 641, 5504, 2**30 + 1, 2**31 - 1])
@pytest.mark.parametrize(("dtype", "step"), [(np.int32, 1024), (np.int32, 2**30 - 512), (np.int64, 2**62 - 512)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_growing_index_is_divided_without_its_sign(by, dtype, step, is_constant):
    said = applied(run(by, 0, step, is_constant, dtype), "ranges")
    assert said.count("no care for signs") == 2
    assert said.count("always false") == 1


def test_an_index_that_overflows_keeps_its_sign():
    assert fell_back(run(24, step=2**30), "ranges")


def test_a_negative_divisor_keeps_its_sign():
    assert fell_back(run(-24, is_constant=False), "ranges")


def test_an_index_that_starts_below_zero_is_left_alone():
    compiled = run(24, start=-8)
    assert not applied(compiled, "ranges")
    assert not fell_back(compiled, "ranges")


@pytest.mark.parametrize("bound", [-1, 0, 1, 126, 127, 128])
@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_a_comparison_is_decided_only_if_every_element_agrees(name, bound):
    @minitri.jit
    def kernel(out, NAME: tl.constexpr, BOUND: tl.constexpr):
        x = tl.arange(0, 256) % 128
        tests = x < BOUND, x <= BOUND, x > BOUND, x >= BOUND, x == BOUND, x != BOUND
        tl.store(out + tl.arange(0, 256), tests[NAME])

    out, expected = np.zeros(256, bool), getattr(np.arange(256) % 128, f"__{name}__")(bound)
    compiled = kernel[(1,)](out, ["lt", "le", "gt", "ge", "eq", "ne"].index(name), bound)
    np.testing.assert_array_equal(out, expected)
    assert ("always" in applied(compiled, "ranges")) == (len(set(expected)) == 1)


@pytest.mark.parametrize("width", [12, 64, 130])
def test_neighbours_share_a_division(width):
    @minitri.jit
    def kernel(x, out, WIDTH: tl.constexpr):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + at, tl.load(x + at // WIDTH * WIDTH + (WIDTH - 1 - at % WIDTH), at % WIDTH > 0, -1))

    x, out, at = np.arange(2300, dtype=np.int16), np.zeros(2048, np.int16), np.arange(2048)
    assert "one division serves" in applied(kernel[(2,)](x, out, width), "share-elements")
    np.testing.assert_array_equal(out, np.where(at % width, at // width * width + width - 1 - at % width, -1))


@pytest.mark.parametrize("n", [1600, 1601])
def test_counts_that_stay_equal_are_kept_once(n):
    @minitri.jit
    def kernel(x, out, n):
        r, mean, count = tl.arange(0, 512), tl.zeros((512,), tl.float32), tl.zeros((512,), tl.float32)
        for start in range(0, n, 512):
            live, more = start + r < n, count + 1
            mean = tl.where(live, mean + (tl.load(x + start + r, live) - mean) / more, mean)
            count = tl.where(live, more, count)
        tl.store(out + r, mean)
        tl.store(out + 512 + r, count)

    x, out = np.full(2048, np.nan, np.float32), np.zeros((2, 512), np.float32)
    x[:n] = np.arange(n)
    assert ("one update" in applied(kernel[(1,)](x, out, n), "share-elements")) == (n == 1600)
    np.testing.assert_allclose(out[0], np.nanmean(x.reshape(4, 512), 0), rtol=1e-6)
    np.testing.assert_array_equal(out[1], np.isfinite(x).reshape(4, 512).sum(0))


@pytest.mark.parametrize("by", [4, 12])
def test_an_index_that_wrapped_before_it_was_widened_has_no_steps(by):
    @minitri.jit
    def kernel(out, seed, BY: tl.constexpr):
        at = tl.arange(0, 1024)
        wide = (seed + at).to(tl.int64) + 2**31
        tl.store(out + at, tl.where(wide // BY > 5, wide // BY, -1))
        tl.store(out + 1024 + at, tl.where(wide % BY > 1, wide % BY, -1))

    out, seed = np.zeros((2, 1024), np.int64), 2**31 - 512
    kernel[(1,)](out, seed, by, num_warps=1)
    quotient, remainder = divmod((seed + np.arange(1024) + 2**31) % 2**32, by)
    np.testing.assert_array_equal(out, [np.where(quotient > 5, quotient, -1), np.where(remainder > 1, remainder, -1)])


@pytest.mark.parametrize("is_chain", [True, False])
def test_a_long_unrolled_loop_leaves_the_launcher_few_checks(is_chain):
    @minitri.jit
    def kernel(out, IS_CHAIN: tl.constexpr):
        at = index = tl.program_id(0) * 128 + tl.arange(0, 128)
        total = tl.zeros((128,), tl.int32)
        for iteration in tl.static_range(1, 301):
            index = index + 128 if IS_CHAIN else at + 128 * iteration
            total += index % 7
        tl.store(out + at, total)

    out = np.zeros(256, np.int32)
    assert 0 < len(kernel[(2,)](out, is_chain).program.requires) <= 16
    np.testing.assert_array_equal(out, sum((np.arange(256) + 128 * iteration) % 7 for iteration in range(1, 301)))


@pytest.mark.parametrize("length", [1, 37, -37, 2**31 - 1, -(2**31), 2**40 + 3])
@pytest.mark.parametrize("start", [0, -50])
def test_a_scalar_remainder_has_its_dividend_s_sign_whatever_the_divisor(length, start):
    @minitri.jit(do_not_specialize=["length"])
    def kernel(out, length, START: tl.constexpr):
        program = tl.program_id(0).to(tl.int64)
        token = (program + START) % length
        tl.store(out + 3 * program, token // 16)
        tl.store(out + 3 * program + 1, token % 16)
        tl.store(out + 3 * program + 2, token < 0)

    out = np.zeros((100, 3), np.int64)
    compiled = kernel[(100,)](out, length, start)
    token = np.fmod(np.arange(100) + start, length)
    np.testing.assert_array_equal(out, np.stack([np.trunc(token / 16), np.fmod(token, 16), token < 0], 1))
    assert applied(compiled, "ranges").count("no care for signs") == (0 if start else 2)
