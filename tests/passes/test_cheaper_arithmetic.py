"""Arithmetic that is left out or done in fewer bits gives what the whole of it would."""

import operator

import numpy as np
import pytest
from support.arrays import normal, unwritten
from support.remarks import applied

import minitri
import minitri.language as tl

pytestmark = pytest.mark.usefixtures("warps_as_given")
ORDERS = operator.lt, operator.le, operator.gt, operator.ge


@minitri.jit
def store_orders(at, a, b):
    tl.store(
        at, (a < b).to(tl.int32) + 2 * (a <= b).to(tl.int32) + 4 * (a > b).to(tl.int32) + 8 * (a >= b).to(tl.int32)
    )


def orders(a, b):
    return sum(order(a, b).astype(np.int32) << at for at, order in enumerate(ORDERS))


@minitri.jit
def range_against_a_bound(out, START: tl.constexpr, BOUND: tl.constexpr, TYPE: tl.constexpr):
    at = tl.arange(0, 1024)
    store_orders(out + at, at.to(TYPE) + START, BOUND)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("start", [0, -700, 2**30 - 600, 2**31 - 600])
@pytest.mark.parametrize("distance", [-1, 0, 123, 124, 127, 128, 384, 511, 512])
def test_a_range_is_compared_register_by_register(dtype, start, distance):
    out = np.zeros(1024, np.int32)
    range_against_a_bound[(1,)](out, start, start + distance, getattr(tl, dtype), num_warps=1)
    np.testing.assert_array_equal(out, orders((np.arange(1024) + start).astype(dtype), start + distance))


@minitri.jit
def padded_row(x, out, WIDTH: tl.constexpr):
    at = tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at, at < WIDTH, 7.0) + 1, at < WIDTH + 4)


@pytest.mark.parametrize(("width", "loads", "stores"), [(384, 3, 4), (252, 2, 2), (128, 1, 2)])
def test_a_vector_that_no_thread_wants_is_not_written(width, loads, stores):
    x = np.arange(width, dtype=np.float32)
    out = np.zeros(512, np.float32)
    ptx = padded_row[(1,)](x, out, width, num_warps=1).asm["ptx"]
    np.testing.assert_array_equal(out, np.r_[x + 1, [8] * 4, [0] * (508 - width)])
    assert (ptx.count("ld.global"), ptx.count("st.global")) == (loads, stores)


@minitri.jit
def wide_index(out, bound, STEP: tl.constexpr, LESS: tl.constexpr):
    at = tl.arange(0, 128)
    index = (tl.program_id(1) - LESS).to(tl.int64) * STEP + at
    store_orders(out + tl.program_id(1) * 128 + at, index, bound.to(tl.int64))


@pytest.mark.parametrize("bound", [-(2**31), -130, 200, 2**31 - 1])
@pytest.mark.parametrize(
    ("step", "less", "is_narrow"), [(128, 0, True), (128, 2, True), (2**31, 0, False), (2**32, 2, False)]
)
def test_a_wide_index_is_compared_in_32_bits_only_if_it_fits(bound, step, less, is_narrow):
    out = np.zeros((4, 128), np.int32)
    compiled = wide_index[1, 4](out, bound, step, less)
    np.testing.assert_array_equal(out, orders((np.arange(4)[:, None] - less) * step + np.arange(128), bound))
    assert ("setp.lt.s64" not in compiled.asm["ptx"]) == is_narrow


@minitri.jit
def plus_exp(x, out, ADDED: tl.constexpr):
    at = tl.arange(0, 512)
    tl.store(out + at, ADDED + tl.exp(tl.load(x + at)))


@pytest.mark.parametrize(("added", "flushes"), [(1.0, True), (-(2.0**-100), True), (2.0**-120, False)])
def test_a_subnormal_power_is_flushed_only_where_the_sum_would_lose_it(added, flushes):
    x = np.linspace(-110, -87.5, 512, dtype=np.float32)
    out = np.zeros_like(x)
    compiled = plus_exp[(1,)](x, out, added)
    np.testing.assert_allclose(out, (added + np.exp(x.astype(np.float64))).astype(np.float32), rtol=2e-7)
    assert ("ex2.approx.ftz" in compiled.asm["ptx"]) == flushes


@minitri.jit
def tanh(x, out):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.extra.libdevice.tanh(tl.load(x + at)))


def test_a_warp_skips_the_side_that_none_of_its_elements_takes():
    """The first program has only small numbers, and each other has one that is not."""
    strays = [0.6, -0.6, 30.0, -np.inf, np.nan, -0.0, 1e-40]
    x = np.random.default_rng(0).uniform(-0.59, 0.59, (len(strays) + 1, 1024)).astype(np.float32)
    x[np.arange(1, len(x)), 131 * np.arange(1, len(x))] = strays
    out, plain = np.zeros_like(x), np.zeros_like(x)
    assert applied(tanh[(len(x),)](x, out), "skip-arms")
    tanh[(len(x),)](x, plain, disable="skip-arms")
    np.testing.assert_allclose(out, np.tanh(x.astype(np.float64)).astype(np.float32), rtol=3e-7)
    np.testing.assert_array_equal(out.view(np.int32), plain.view(np.int32))
    assert np.signbit(out[6, 131 * 6])


@minitri.jit
def counted(out, START: tl.constexpr, STOP: tl.constexpr, STEP: tl.constexpr):
    first, second = 1, 2
    for at in range(START, STOP, STEP):
        first, second = second + at, first
    tl.store(out, first)
    tl.store(out + 1, second)


@pytest.mark.parametrize("bounds", [(5, 6, 1), (5, 9, 4), (5, 10, 4), (0, -1, -1), (5, 5, 1), (5, 4, 1), (3, -2, -4)])
def test_a_loop_of_one_iteration_is_its_body(bounds):
    out = np.zeros(2, np.int32)
    compiled = counted[(1,)](out, *bounds)
    first, second = 1, 2
    for at in range(*bounds):
        first, second = second + at, first
    assert out.tolist() == [first, second]
    assert len(range(*bounds)) != 1 or " for " not in compiled.asm["ttir"]


@minitri.jit
def cubed(x, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(x + at)
    square = tl.dot(a, a, input_precision="tf32x3")
    tl.store(out + at, tl.dot(square, square, input_precision="tf32x3"))


def test_an_operand_changes_layout_before_it_is_cut_into_parts():
    x = np.random.default_rng(0).uniform(0, 1, (16, 16)).astype(np.float32)
    out, plain = np.zeros_like(x), np.zeros_like(x)
    merged = cubed[(1,)](x, out, num_warps=1, arch="sm_80")
    apart = cubed[(1,)](x, plain, num_warps=1, arch="sm_80", disable="merge-conversions")
    np.testing.assert_allclose(out, np.linalg.matrix_power(x.astype(np.float64), 4), rtol=1e-5)
    np.testing.assert_array_equal(out, plain)
    assert 0 < merged.asm["ptx"].count("shfl") < apart.asm["ptx"].count("shfl")


@minitri.jit
def welford(x, out, START: tl.constexpr, STOP: tl.constexpr, STEP: tl.constexpr, WEIGHT: tl.constexpr):
    at = tl.arange(0, 128)
    row = x + at
    mean = tl.zeros([128], tl.float32)
    squares = tl.zeros([128], tl.float32)
    weight = tl.zeros([128], tl.float32)
    for i in range(START, STOP, STEP):
        value = tl.load(row)
        row += 128
        if i == START:
            mean = value
            weight = tl.full([128], WEIGHT, tl.float32)
        else:
            weight += WEIGHT
            delta = value - mean
            mean += delta * WEIGHT / weight
            squares += delta * (value - mean)
    tl.store(out + at, mean)
    tl.store(out + 128 + at, squares)


def moments(bounds, weight=1.0):
    x = normal(len(range(*bounds)), 128)
    out = unwritten(2, 128)
    compiled = welford[(1,)](x, out, *bounds, weight)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(out, [exact.mean(0), exact.var(0) * len(x)], rtol=1e-5, atol=1e-6)
    return compiled


@pytest.mark.parametrize("bounds", [(0, 392, 8), (3, 5, 1), (3, 12, 4), (9, -9, -4), (2**31 - 9, 2**31 - 1, 5)])
def test_the_first_iteration_is_peeled_and_the_others_go_on_from_it(bounds):
    compiled = moments(bounds)
    assert applied(compiled, "peel") and " if " not in compiled.asm["ttir"]


@pytest.mark.parametrize(("weight", "is_a_count"), [(1.0, True), (-3.0, True), (2.0**-130, False), (2.0**122, False)])
def test_a_division_takes_no_care_of_extreme_divisors_only_if_they_are_counts(weight, is_a_count):
    compiled = welford.warmup(np.float32, np.float32, 0, 40, 1, weight, grid=(1,))
    assert ("div.full" not in compiled.asm["ptx"]) == is_a_count
    if abs(weight) >= 1:
        moments((0, 40, 1), weight)


@minitri.jit
def rolled(indices, out, LOW: tl.constexpr, HIGH: tl.constexpr, WHEN: tl.constexpr, is_checked):
    at = tl.arange(0, 128)
    index = tl.load(indices + at)
    if WHEN == "before" or (WHEN == "perhaps" and is_checked > 2):
        tl.device_assert((LOW <= index) & (index < HIGH))
    tl.store(out + at, index // 7 * 2 + index % 7)
    if WHEN == "after":
        tl.device_assert((LOW <= index) & (index < HIGH))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("low", "high", "when", "is_used"),
    [
        (0, 56, "before", True),
        (5, 2**31 - 1, "before", True),
        (-1, 56, "before", False),
        (0, 56, "after", False),
        (0, 56, "perhaps", False),
    ],
)
def test_an_assertion_bounds_an_index_only_where_it_has_passed(dtype, low, high, when, is_used):
    indices = np.linspace(low, high - 1, 128).astype(dtype) - (99 if when == "perhaps" else 0)
    out = np.zeros(128, dtype)
    compiled = rolled[(1,)](indices, out, low, high, when, 0, debug=True)
    remainders = np.fmod(indices, 7)
    np.testing.assert_array_equal(out, (indices - remainders) // 7 * 2 + remainders)
    assert bool(applied(compiled, "asserted")) == is_used


@minitri.jit
def wide_quotient(out, STEP: tl.constexpr):
    at = tl.arange(0, 128)
    index = at.to(tl.int64) * STEP + tl.program_id(1)
    tl.store(out + at, index // 7 + index % (at + 1))


@pytest.mark.parametrize(("step", "is_narrow"), [(2**24, True), (2**24 + 2**18, False)])
def test_a_wide_index_is_divided_in_32_bits_only_if_it_fits(step, is_narrow):
    out = np.zeros(128, np.int64)
    compiled = wide_quotient[(1,)](out, step)
    at = np.arange(128)
    np.testing.assert_array_equal(out, at * step // 7 + at * step % (at + 1))
    assert ("narrow" in compiled.asm["ttgir"].partition("= div")[2]) == is_narrow
