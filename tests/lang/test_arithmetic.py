"""Promotion, Python scalars, division, casts and the elementwise functions."""

import ml_dtypes
import numpy as np
import pytest
from lang.building import assert_same, build, compute, count, kernel_of, sample
from support.arrays import each_target

from minitri.errors import CompilationError

i8, i16, i32, i64, u8, u32, u64 = np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint32, np.uint64
f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
e4m3, e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (f64, f32, f64), (f32, i64, f32), (f16, bf16, f16), (f16, i64, f16), (bf16, bf16, bf16), (bf16, i8, f32),
        (e4m3, e4m3, e4m3), (e4m3, e5m2, f16), (i8, i8, i8), (i8, u8, u8), (i64, u32, i64), (i32, u64, u64),
        (np.bool_, i16, i16),
    ],
)  # fmt: skip
def test_promotion(left, right, result):
    x, y = sample(8, left, 0, 4), sample(8, right, 0, 4, seed=1)
    assert_same(compute("x + y", x=x, y=y), (x.astype(f64) + y.astype(f64)).astype(result))


def test_bools_add_as_xor_and_narrow_integers_wrap():
    x, y = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    assert_same(compute("x + y, x * y, ~x, x < y, z + z", x=x, y=y, z=i8(100)), [x ^ y, x & y, ~x, x < y, i8(-56)])


def test_a_literal_is_weak_until_it_is_assigned():
    x = sample(8, f16)
    results = compute(
        "c = 2.5\nk: tl.constexpr = 2.5\nx * 2.5, x * k, x * c, tl.maximum(x, 0.0), tl.where(x > 0, x, 0)", x=x
    )
    assert_same(results, [x * 2.5, x * 2.5, x.astype(f32) * 2.5, np.maximum(x, 0), np.maximum(x, 0)])


def test_a_literal_is_weak_in_a_comparison():
    assert_same(compute("h == 0.1, d == 0.1, 0.1 < d", h=f16(0.1), d=f64(0.1)), [True, True, False])


def test_a_literal_that_the_type_cannot_hold_keeps_its_own():
    results = compute("x < 300, x == 356, tl.maximum(x, 300), tl.clamp(x, -1, 300), e > 0.3", x=i8(100), e=e5m2(0.3125))
    assert_same(results, [True, False, i32(300), i32(100), True])


@pytest.mark.parametrize("dtype", [f16, bf16, i8, u8])
def test_extremes_and_fma_keep_a_narrow_type(dtype):
    x, y = sample(64, dtype, 0, 9), sample(64, dtype, 0, 9, seed=1)
    results = compute("tl.maximum(x, y), tl.minimum(3, x), max(x, 4), tl.clamp(x, 2, 5), tl.fma(x, 2, y)", x=x, y=y)
    a, b = f64(x), f64(y)
    expected = np.maximum(a, b), np.minimum(3, a), np.maximum(a, 4), np.clip(a, 2, 5), 2 * a + b
    assert_same(results, [each.astype(dtype) for each in expected])


@each_target
@pytest.mark.parametrize("dtype", [e4m3, e5m2, f16, bf16, f32, f64])
def test_negation_flips_the_sign_bit(dtype, arch):
    x = np.tile(np.array([0.0, -0.0, 1.5, -448], dtype), 64)
    bits = f"u{x.itemsize}"
    negated = np.ones_like(x)
    from_zero = np.ones_like(x)
    body = "i = tl.arange(0, 256)\nx = tl.load(p + i)\ntl.store(q + i, -x)\ntl.store(r + i, 0 - x)"
    kernel_of("p, q, r", body)[(1,)](x, negated, from_zero, arch=arch)
    assert_same(negated.view(bits), x.view(bits) ^ np.array(-0.0, dtype).view(bits))
    assert_same(from_zero.view(bits)[:2], np.zeros(2, bits))


def test_the_type_of_a_number_that_stands_alone():
    results = compute("True, 2**31 - 1, 2**31, 2**32, -2**31 - 1, 2**63, 1.5, 1e-40, 1e39, float('inf')")
    expected = [True, i32(2**31 - 1), u32(2**31), i64(2**32), i64(-(2**31) - 1), u64(2**63)]
    assert_same(results, [*expected, f32(1.5), f64(1e-40), f64(1e39), f32("inf")])


def test_division_truncates_at_run_time_and_floors_on_constants():
    results = compute("seven = -7\n-7 // 2, -7 % 2, seven // 2, seven % 2, x // 2, x % 2, x % -2, x / 2", x=i32(-7))
    assert_same(results, [*map(i32, (-4, 1, -3, -1, -3, -1, -1)), f32(-3.5)])


@pytest.mark.parametrize("dtype", [e4m3, f16, bf16, f32])
def test_float_division_gives_fp32(dtype):
    x = np.array([7.5, -7.5, 1, 0], dtype)
    results = compute("x / 2, x / y, tl.fdiv(x, y), x % 2, x % y", x=x, y=dtype(2))
    assert_same(results, [f32(x) / 2] * 3 + [np.fmod(f32(x), 2)] * 2)


def test_fdiv_with_an_integer_and_each_rounding():
    x, n = np.random.default_rng(0).uniform(1, 9, 256).astype(f32), sample(256, i32, 1, 99)
    text = "tl.fdiv(x, n, ieee_rounding=True), tl.fdiv(n, x, True), tl.fdiv(x, 4), tl.fdiv(x, n, approx=True)"
    *exact, rough = compute(text, x=x, n=n)
    assert_same(exact, [x / f32(n), f32(n) / x, x / 4])
    np.testing.assert_array_max_ulp(rough, x / f32(n), 2)


@pytest.mark.parametrize(("option", "opcode"), [("", "full"), ("ieee_rounding=True", "rn"), ("approx=True", "approx")])
def test_fdiv_chooses_its_instruction(option, opcode):
    kernel = kernel_of("p", f"tl.store(p, tl.fdiv(tl.load(p), tl.load(p + 1), {option}))")
    assert f"div.{opcode}.f32" in kernel[(1,)](f32([1, 2])).asm["ptx"]


@pytest.mark.parametrize(
    ("text", "cause"), [("tl.fdiv(n, 2)", "at least one float"), ("tl.fdiv(n, 2.0, True, True)", "not both")]
)
def test_mistakes_with_fdiv(text, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(text, n=i32(1))


def test_a_right_shift_follows_the_left_operand():
    results = compute("x >> 1, x >> y, x.to(tl.uint32) >> 1, 256 >> y, y << 31", x=i32(-8), y=u32(1))
    assert_same(results, [i32(-4), u32(2**32 - 4), u32(2**31 - 4), u32(128), u32(2**31)])


def test_nan_in_extremes_and_comparisons():
    x, y = f32([np.nan, 1, 5, -5]), f32([2, np.nan, 3, 3])
    keep = "propagate_nan=tl.PropagateNan.ALL"
    results = compute(
        f"tl.maximum(x, y), tl.minimum(x, y, {keep}), tl.clamp(x, -2, 2), tl.clamp(x, -2, 2, {keep}), x != y, x <= y",
        x=x, y=y,
    )  # fmt: skip
    assert_same(results, [np.fmax(x, y), np.minimum(x, y), f32([-2, 1, 2, -2]), np.clip(x, -2, 2), x != y, x <= y])


def test_casts():
    x = f32([1.9, -1.9, 1000, 1 + 2**-10 - 2**-20])
    results = compute(
        "x.to(tl.int32), x.to(tl.int1), x.to(tl.float16), x.to(tl.float16, 'rtz'), tl.cast(x, tl.float8e4nv), "
        "x.cast(tl.uint32, bitcast=True), tl.cast(3, tl.bfloat16)",
        x=x,
    )
    toward_zero = f16([1.8994140625, -1.8994140625, 1000, 1])
    assert_same(
        results, [i32(x), x != 0, f16(x), toward_zero, np.clip(x, -448, 448).astype(e4m3), x.view(u32), bf16(3)]
    )


def test_e4b15_is_the_top_of_a_small_fp16():
    x = f16([0.5, -1.75, 100, 2**-14])
    assert_same(compute("x.to(tl.float8e4b15).to(tl.float32)", x=x), f32([0.5, -1.75, 1.75, 2**-14]))


def test_abs_fma_and_umulhi():
    x, w = sample(8), u32([0, 1, 2**31, 2**32 - 1])
    results = compute(
        "tl.abs(x), tl.abs(x.to(tl.int8)), tl.abs(y), tl.fma(x, x, 1), tl.umulhi(w, w), tl.umulhi(w.to(tl.int32), 4)",
        x=x, w=w, y=e5m2(-3),
    )  # fmt: skip
    assert_same(results, [abs(x), i8(abs(x)), e5m2(3), x * x + 1, u32(u64(w) * w >> 32), i32(w >> 30)])


def test_named_operators_and_python_builtins():
    x = sample(8, i32)
    results = compute(
        "tl.add(x, 1), tl.sub(1, x), tl.mul(x, x), min(x, 3, 2), max(x, 0), abs(x), -x, +x, not x, tl.cdiv(n, 4), "
        "(x > 0).logical_and(x < 9), (x > 9).logical_or(x < 0), 0 < n < 20",
        x=x, n=i32(9),
    )  # fmt: skip
    expected = [x + 1, 1 - x, x * x, np.minimum(x, 2), np.maximum(x, 0), abs(x), -x, x, x == 0, i32(3)]
    assert_same(results, [*expected, (x > 0) & (x < 9), (x > 9) | (x < 0), True])


def test_sigmoid_softmax_and_math_methods():
    x = sample((4, 8), high=3, low=-3)
    sigmoid, down, across, root = compute("x.sigmoid(), tl.softmax(x), tl.softmax(x, 1), x.exp().sqrt()", x=x)
    np.testing.assert_allclose(sigmoid, 1 / (1 + np.exp(-x)), rtol=1e-5)
    np.testing.assert_allclose(down, np.exp(x) / np.exp(x).sum(0), rtol=1e-5)
    np.testing.assert_allclose(across, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(root, np.exp(x / 2), rtol=1e-5)


@pytest.mark.parametrize("keep_dims", [False, True])
def test_softmax_ignores_keep_dims_with_a_warning(keep_dims):
    x = sample((8, 8), high=3, low=-3)
    with pytest.warns(UserWarning, match="`keep_dims` is ignored") as caught:
        result = compute(f"tl.softmax(x, 1, keep_dims={keep_dims}, ieee_rounding=True)", x=x)
    assert caught[0].filename.startswith("<cell")
    np.testing.assert_allclose(result, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_swizzle2d():
    rows, columns = np.indices((4, 4), i32)
    i, j = compute("tl.swizzle2d(i, j, 4, 4, 2)", i=rows, j=columns)
    order = np.zeros((4, 4), int)
    order[i, j] = 4 * rows + columns
    assert order.tolist() == [[0, 2, 4, 6], [1, 3, 5, 7], [8, 10, 12, 14], [9, 11, 13, 15]]


def test_operators_can_be_called_by_name():
    x = sample(16, i8)
    assert_same(compute("x.__add__(1), x.__rsub__(2), x.__neg__(), (x > 0).__not__()", x=x), [x + 1, 2 - x, -x, x <= 0])


def test_inline_asm():
    x = sample(512, i32)
    text = """
        a = tl.inline_asm_elementwise("mad.lo.s32 $0, $1, $2, 1;", "=r,r,r", [x, 3], tl.int32, True, 1)
        b, c = tl.inline_asm_elementwise("neg.s32 $0, $2; not.b32 $1, $2;", "=r, =r, r", [x], (tl.int32,) * 2, True, 1)
        d = tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [x.to(tl.int8)], dtype=tl.int8, is_pure=False, pack=4)
        a, b, c, d
    """.rstrip()
    assert_same(compute(text, x=x), [3 * x + 1, -x, ~x, ~i8(x)])


@pytest.mark.parametrize("shape", [(4,), (64,), (8, 2), (16, 16), (64, 128)])
@pytest.mark.parametrize("block", ["x", "y.T", "(tl.cumsum(x, 0) * 0 + x).to(tl.int8)"])
def test_inline_asm_packs_neighbours_whatever_the_layout(shape, block):
    x = sample(shape, i8)
    asm = "'prmt.b32 $0, $5, 0, 0x0123; mov.b32 $1, $9; mov.b32 $2, $6; mov.b32 $3, $7; add.s32 $4, $8, $10;'"
    text = f"""
        x = {block if len(shape) > 1 else "x"}
        constraints = "=r," * 5 + "r," * 5 + "n,n,n,n"
        tl.inline_asm_elementwise({asm}, constraints, [x, x.to(tl.int32), 5], (tl.int8, tl.int32), True, 4)
    """.rstrip()
    packs = x.reshape(-1, 4)
    rotated = np.roll(packs, 1, 1) + i32([0, 0, 0, 5])
    assert_same(compute(text, x=x, y=x.T), [packs[:, ::-1].reshape(shape), rotated.reshape(shape)])


def test_inline_asm_packs_neighbours_of_a_product():
    a, b = sample((64, 16), np.float16, -3, 3), sample((16, 32), np.float16, -3, 3, seed=1)
    text = "tl.inline_asm_elementwise('prmt.b32 $0, $1, 0, 0x0123;', '=r,r', [tl.dot(a, b).to(tl.int8)], tl.int8, 1, 4)"
    assert_same(compute(text, a=a, b=b), i8(a @ b).reshape(-1, 4)[:, ::-1].reshape(64, 32))


def test_overflow_is_checked_only_under_debug():
    kernel = kernel_of("p, n", "tl.store(p, n * n + tl.add(n, n, sanitize_overflow=False))\nassert n > 0, 'positive'")
    options = [{}, {"debug": True}, {"debug": True, "sanitize_overflow": False}]
    assert [count(build(kernel, "*i32 i32", each), "assert") for each in options] == [0, 3, 1]


def test_the_library_may_wrap_under_debug():
    kernel = kernel_of("p, n", "tl.store(p, tl.sin(tl.randn(n, n)))")
    assert count(build(kernel, "*fp32 i32", {"debug": True}), "assert") == 0
