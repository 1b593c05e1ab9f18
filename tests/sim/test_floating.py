"""Floating-point instructions against exact fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo, float8_e4m3fn, float8_e5m2
from sim.harness import evaluate

TYPES = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "f64": np.float64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
NAN, INF = math.nan, math.inf


def rounded(exact, dtype, mode, saturates=False):
    if exact == 0:
        return 0.0
    info = finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = MODES[mode](exact / step) * step
    if abs(result) <= float(info.max):
        return float(result)
    overflows = not saturates and mode in ("rn", "rp" if exact > 0 else "rm")
    return (1 if exact > 0 else -1) * (INF if overflows else float(info.max))


def samples(dtype, seed):
    """Any finite numbers, and as many near 1, where sums cancel and ties are common."""
    generator, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    anything = np.frombuffer(generator.bytes(150 * size), dtype)
    with np.errstate(invalid="ignore"):
        anything = np.where(np.isfinite(anything) & (anything != 0), anything, dtype(3))
    ordinary = generator.standard_normal(150) * 2.0 ** generator.integers(-3, 3, 150)
    return np.concatenate([anything, ordinary.astype(dtype)])


def fractions(*arrays):
    return zip(*([Fraction(x) for x in array.astype(float).tolist()] for array in arrays))


def same(result, expected):
    result, expected = result.astype(float), np.array(expected, float)
    signs = np.signbit(result) == np.signbit(expected)
    return np.array_equal(result, expected, equal_nan=True) and (signs | np.isnan(expected)).all()


def floats(*values):
    return np.array(values, np.float32)


ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "fma": lambda a, b, c: a * b + c}


@pytest.mark.parametrize(
    ("name", "mode"), [("f16", "rn"), ("bf16", "rn"), *((t, m) for t in ("f32", "f64") for m in MODES)]
)
def test_arithmetic_is_correctly_rounded(name, mode):
    dtype = TYPES[name]
    for opcode, exact in (ARITHMETIC | ({"div": operator.truediv} if name in ("f32", "f64") else {})).items():
        operands = [samples(dtype, seed) for seed in range(3 if opcode == "fma" else 2)]
        text = f"{opcode}.{mode}.{name} %d, %a, %b" + ", %c" * (opcode == "fma")
        expected = [rounded(exact(*row), dtype, mode) for row in fractions(*operands)]
        assert evaluate(text, dtype, *operands).astype(float).tolist() == expected, opcode


def test_fma_rounds_once():
    # The product is a tie between two float32 numbers, and the addend is too small for float64 to keep.
    a, c = floats(1 + 2**-12, 1 + 2**-12), floats(2**-100, -(2**-100))
    assert evaluate("fma.rn.f32 %d, %a, %a, %b", "f4", a, c).tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]
    x = samples(np.float64, 0)[150:]
    lost = [float(value * value - Fraction(float(value * value))) for (value,) in fractions(x)]
    assert evaluate("fma.rn.f64 %d, %a, %a, %b", "f8", x, -(x * x)).tolist() == lost


def test_square_root_in_directed_modes():
    x = np.abs(samples(np.float64, 0))
    low, high = (evaluate(f"sqrt.{mode}.f64 %d, %a", "f8", x) for mode in ("rm", "rp"))
    assert all(a * a <= value <= b * b for a, b, value in fractions(low, high, x))
    assert (high <= np.nextafter(low, INF)).all()


@pytest.mark.parametrize("mode", MODES)
def test_narrowing(mode):
    for source, target in [("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("f64", "f16"), ("f64", "bf16")]:
        x = samples(TYPES[source], 0)
        result = evaluate(f"cvt.{mode}.{target}.{source} %d, %a", TYPES[target], x)
        assert result.astype(float).tolist() == [rounded(value, TYPES[target], mode) for (value,) in fractions(x)]


@pytest.mark.parametrize("mode", MODES)
def test_long_integers_to_floats(mode):
    x = np.array([0, -1, 2**63 - 1, -(2**63), 2**60 + 2**36 + 1, -(2**60) - 2**36, 2**53 + 1, 2**24 + 1])
    for name in ("f32", "f64", "bf16"):
        result = evaluate(f"cvt.{mode}.{name}.s64 %d, %a", TYPES[name], x)
        assert result.astype(float).tolist() == [rounded(Fraction(value), TYPES[name], mode) for value in x.tolist()]


def test_floats_to_integers_saturate():
    x = floats(2.5, -2.5, 3.5, 1e30, -1e30, NAN)
    assert evaluate("cvt.rni.s32.f32 %d, %a", "i4", x).tolist() == [2, -2, 4, 2**31 - 1, -(2**31), 0]
    assert evaluate("cvt.rzi.u8.f32 %d, %a", "u2", x).tolist() == [2, 0, 3, 255, 0, 0]
    assert evaluate("cvt.rmi.s64.f32 %d, %a", "i8", x).tolist() == [2, -3, 3, 2**63 - 1, -(2**63), -(2**63)]
    assert evaluate("cvt.rpi.u64.f32 %d, %a", "u8", x).tolist() == [3, 0, 4, 2**64 - 1, 0, 2**63]
    assert same(evaluate("cvt.rpi.f32.f32 %d, %a", "f4", floats(-0.5, 1.5)), [-0.0, 2])
    assert same(evaluate("cvt.sat.f32.f32 %d, %a", "f4", floats(-2, 0.5, 7, NAN)), [0, 0.5, 1, 0])


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", float8_e4m3fn), ("e5m2", float8_e5m2)])
def test_fp8_pairs(name, dtype):
    high, low = samples(np.float32, 0), samples(np.float32, 1)
    packed = evaluate(f"cvt.rn.satfinite.{name}x2.f32 %d, %a, %b", "u2", high, low)
    expected = [rounded(value, dtype, "rn", saturates=True) for pair in fractions(low, high) for value in pair]
    assert packed.view(dtype).astype(float).tolist() == expected
    halves = evaluate(f"cvt.rn.f16x2.{name}x2 %d, %a", "u4", packed)
    assert halves.view("f2").tolist() == expected
    assert np.array_equal(evaluate(f"cvt.rn.satfinite.{name}x2.f16x2 %d, %a", "u2", halves), packed)
    special = evaluate(f"cvt.rn.satfinite.{name}x2.f32 %d, %a, %b", "u2", floats(NAN), floats(-INF))
    assert same(special.view(dtype), [-float(finfo(dtype).max), NAN])


def test_tf32_ties():
    x = floats(1 + 2**-11, -1 - 2**-11, 1 + 2**-12)
    assert evaluate("cvt.rna.tf32.f32 %d, %a", "f4", x).tolist() == [1 + 2**-10, -1 - 2**-10, 1]
    assert evaluate("cvt.rn.tf32.f32 %d, %a", "f4", x).tolist() == [1, -1, 1]


@pytest.mark.parametrize("name", TYPES)
def test_extremes_and_comparisons_with_nan_and_zeros(name):
    dtype = TYPES[name]
    a, b = np.array([0.0, -0.0, NAN, 1, 1], dtype), np.array([-0.0, 0.0, 2, NAN, 3], dtype)
    assert same(evaluate(f"min.{name} %d, %a, %b", dtype, a, b), [-0.0, -0.0, 2, 1, 1])
    assert same(evaluate(f"max.{name} %d, %a, %b", dtype, a, b), [0, 0, 2, 1, 3])
    if name != "f64":
        assert same(evaluate(f"max.NaN.{name} %d, %a, %b", dtype, a, b), [0, 0, NAN, NAN, 3])
        assert same(evaluate(f"max.xorsign.abs.{name} %d, %a, %b", dtype, a, -b), [0, 0, -2, -1, -3])
        assert same(evaluate(f"min.NaN.xorsign.abs.{name} %d, %a, %b", dtype, -a, -b), [-0.0, -0.0, NAN, NAN, 1])
    for test, expected in {"ne": "00001", "neu": "00111", "geu": "11110", "le": "11001", "nan": "00110"}.items():
        result = evaluate(f"setp.{test}.{name} %p0, %a, %b; selp.b32 %d, 1, 0, %p0", "u4", a, b)
        assert "".join(map(str, result)) == expected


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_pairs_work_on_each_half(name):
    dtype = TYPES[name]
    a, b = samples(dtype, 0), samples(dtype, 1)
    for text in ["add.rn.{} %d, %a, %b", "fma.rn.{} %d, %a, %b, %a", "max.{} %d, %a, %b", "neg.{} %d, %a"]:
        paired = evaluate(text.format(name + "x2"), "u4", a.view("u4"), b.view("u4"))
        assert np.array_equal(paired.view("u2"), evaluate(text.format(name), "u2", a, b))
    text = (
        f"setp.lt.{name}x2 %p0|%p1, %a, %b; selp.b16 %h0, 1, 0, %p0; selp.b16 %h1, 1, 0, %p1; mov.b32 %d, {{%h0, %h1}}"
    )
    assert np.array_equal(evaluate(text, "u4", a.view("u4"), b.view("u4")).view("u2"), a < b)


def test_flushing_and_signs():
    tiny = floats(2**-130, -(2**-130))
    assert same(evaluate("mul.f32 %d, %a, 0f40000000", "f4", tiny), [2**-129, -(2**-129)])
    assert same(evaluate("mul.ftz.f32 %d, %a, 1e30", "f4", tiny), [0.0, -0.0])
    assert same(evaluate("ex2.approx.ftz.f32 %d, %a", "f4", floats(-130, 3, -INF)), [0, 8, 0])
    assert same(evaluate("ex2.approx.f32 %d, %a", "f4", floats(-130)), [2**-130])
    assert same(evaluate("copysign.f32 %d, %a, 2.0", "f4", tiny), [2, -2])
    assert same(evaluate("sub.rm.f32 %d, %a, %a", "f4", tiny), [-0.0, -0.0])
    text = "testp.subnormal.f32 %p0, %a; selp.b32 %d, 1, 0, %p0"
    assert evaluate(text, "u4", floats(2**-130, 0, 1, NAN)).tolist() == [1, 0, 0, 0]


def test_approximations():
    x = floats(0.25, 1, 2.5)
    functions = {"lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "rcp": np.reciprocal, "sqrt": np.sqrt}
    for name, function in (functions | {"rsqrt": lambda value: value**-0.5}).items():
        assert np.allclose(evaluate(f"{name}.approx.f32 %d, %a", "f4", x), function(x), rtol=1e-6)
