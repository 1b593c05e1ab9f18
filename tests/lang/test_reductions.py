"""Reductions, scans, histograms, sorting and `map_elementwise`."""

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, compute, sample

import minitri
import minitri.language as tl

i32, f32 = np.int32, np.float32


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_reductions_along_each_axis(axis):
    x = sample((4, 8, 32), i32)
    results = compute(
        f"tl.sum(x, {axis}), x.max({axis}), tl.min(x, {axis}, keep_dims=True), tl.xor_sum(x, {axis}), "
        f"tl.reduce_or(x & 65, {axis}), tl.argmax(x, {axis}), x.argmin({axis})",
        x=x,
    )
    expected = [x.sum(axis, i32), x.max(axis), x.min(axis, keepdims=True), np.bitwise_xor.reduce(x, axis)]
    assert_same(results, [*expected, np.bitwise_or.reduce(x & 65, axis), i32(x.argmax(axis)), i32(x.argmin(axis))])


@pytest.mark.parametrize(
    ("dtype", "summed", "running", "extreme", "with_index"),
    [
        (np.bool_, np.uint32, np.uint32, i32, np.bool_),
        (np.int8, i32, i32, i32, np.int8),
        (np.uint16, np.uint32, np.uint32, i32, np.uint16),
        (np.int64, np.int64, np.int64, np.int64, np.int64),
        (np.float16, np.float16, np.float16, f32, np.float16),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, f32, f32, f32),
    ],
)
def test_result_types(dtype, summed, running, extreme, with_index):
    x = sample(32, dtype, 0, 4)
    results = compute("tl.sum(x), tl.cumsum(x), tl.max(x), *tl.max(x, 0, True), tl.sum(x, dtype=tl.float64)", x=x)
    exact = x.astype(np.float64)
    expected = [summed(exact.sum()), exact.cumsum().astype(running), extreme(exact.max()), with_index(exact.max())]
    assert_same(results, [*expected, i32(exact.argmax()), exact.sum()])


def test_max_and_min_drop_nans():
    assert_same(compute("tl.max(x), tl.min(x)", x=f32([np.nan, 1, 3, np.nan])), [f32(3), f32(1)])


@pytest.mark.parametrize("axis", [0, 1])
def test_scans(axis):
    x = sample((8, 64), i32, -2, 3) | 1
    results = compute(f"tl.cumsum(x, {axis}), x.cumsum({axis}, reverse=True), tl.cumprod(x, {axis})", x=x)
    backwards = np.flip(np.flip(x, axis).cumsum(axis, i32), axis)
    assert_same(results, [x.cumsum(axis, i32), backwards, x.cumprod(axis, i32)])


@minitri.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_whose_function_does_not_commute(reverse):
    a, b = sample(256, i32, -1, 2), sample(256, i32, seed=1)
    expected, state = np.zeros_like(b), 0
    for position in range(256)[:: -1 if reverse else 1]:
        expected[position] = state = state * a[position] + b[position]
    assert_same(compute(f"tl.associative_scan((a, b), 0, compose, {reverse})[1]", a=a, b=b, compose=compose), expected)


@minitri.jit
def widest(low, high, other_low, other_high):
    if other_low < low:
        low = other_low
    return low, tl.maximum(high, other_high)


def test_a_reduction_of_a_tuple_with_a_branch():
    x = sample((4, 64))
    results = compute("tl.reduce((x, x.to(tl.int64)), 1, widest, keep_dims=True)", x=x, widest=widest)
    assert_same(results, [x.min(1, keepdims=True), x.max(1, keepdims=True).astype(np.int64)])


@minitri.jit
def collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@minitri.jit
def divide_pairs(a0, a1, b0, b1):
    return a0 // b0, a1 // b1, a0 % b0, a1 % b1


def test_map_elementwise():
    x = i32([1, 2, 3, 4, 5, 6, 7, 27])
    assert_same(compute("tl.map_elementwise(f, x)", x=x, f=collatz_steps), i32([0, 1, 7, 2, 5, 8, 16, 111]))
    assert_same(compute("tl.map_elementwise(f, x, 3, pack=2)", x=x, f=divide_pairs), [x // 3, x % 3])


@pytest.mark.parametrize(("size", "bins"), [(8, 4), (512, 64), (64, 512)])
def test_histogram(size, bins):
    x = sample(size, i32, -2, bins + 2)
    kept = x[(x >= 0) & (x < bins)]
    results = compute(f"tl.histogram(x, {bins}), x.histogram({bins}, mask=x % 2 == 0)", x=x)
    assert_same(results, [i32(np.bincount(each, minlength=bins)) for each in (kept, kept[kept % 2 == 0])])


@pytest.mark.parametrize(
    ("shape", "dtype", "dim"),
    [((1,), f32, None), ((2,), i32, None), ((256,), f32, None), ((8, 32), np.float16, 1), ((16, 4), np.int64, 0)],
)
def test_sort(shape, dtype, dim):
    x = sample(shape, dtype)
    axis = -1 if dim is None else dim
    results = compute(f"tl.sort(x, {dim}), tl.sort(x, dim={dim}, descending=True)", x=x)
    assert_same(results, [np.sort(x, axis), -np.sort(-x, axis)])


@pytest.mark.parametrize("k", [1, 4, 32])
def test_topk(k):
    x = sample((4, 32))
    assert_same(compute(f"tl.topk(x, {k})", x=x), -np.sort(-x)[:, :k])


def test_bitonic_merge():
    x = np.r_[np.sort(sample(20)), -np.sort(sample(12, seed=1)) - 100]
    assert_same(compute("tl.bitonic_merge(x), tl.bitonic_merge(x, descending=True)", x=x), [np.sort(x), -np.sort(-x)])


def test_the_combiners_that_libraries_take_from_triton():
    x = sample(16, np.int32, 1, 4)
    text = """
        scans = [tl.associative_scan(x, 0, getattr(tl.standard, name)) for name in NAMES]
        greatest = tl.reduce((x, tl.arange(0, 16)), 0, tl.standard._argmax_combine_tie_break_left)
        least = tl.reduce((x, tl.arange(0, 16)), 0, tl.standard._argmin_combine_tie_break_fast)
        *scans, greatest[1], least[1]
    """.rstrip()
    functions = {
        "_sum_combine": np.add, "_prod_combine": np.multiply, "_xor_combine": np.bitwise_xor,
        "_or_combine": np.bitwise_or, "_elementwise_max": np.maximum, "_elementwise_min": np.minimum,
    }  # fmt: skip
    expected = [*(function.accumulate(x) for function in functions.values()), x.argmax(), x.argmin()]
    assert_same(compute(text, x=x, NAMES=tl.constexpr(tuple(functions))), [np.int32(each) for each in expected])
