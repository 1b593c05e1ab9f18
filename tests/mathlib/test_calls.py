"""What kernels may pass to the math functions, and the functions that are single instructions."""

import ml_dtypes
import numpy as np
import pytest

import minitri
import minitri.language as tl
from minitri.language.extra import libdevice
from scripts.measure_math import evaluate

X = np.linspace(0.25, 3, 16, dtype=np.float32)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_computed_in_fp32_and_rounded_back(half):
    x = X.astype(half)
    assert evaluate(tl.log, x, dtype=np.float32).tolist() == np.log(x.astype(np.float32)).astype(half).tolist()


def test_an_integer_argument_is_an_error_at_the_call():
    with pytest.raises(minitri.CompilationError, match=r"(?s)function\(.*needs a floating-point argument, not int32"):
        evaluate(tl.exp, np.arange(4, dtype=np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_scalars_and_shapes_that_broadcast(dtype):
    @minitri.jit
    def kernel(out_ptr, x_ptr):
        at = tl.arange(0, 16)
        x = tl.load(x_ptr + at)
        tl.store(
            out_ptr + at, libdevice.pow(x, 0.1) + libdevice.pow(2.0, x) + libdevice.pow(x, 2) + libdevice.pow(x, 3)
        )
        tl.store(out_ptr + 16 + at, libdevice.pow(-x, at - 8))
        tl.store(out_ptr + 32 + at, tl.sum(libdevice.atan2(x[:, None], x[None, :]), 1))
        tl.store(out_ptr + 48 + at, tl.sin(tl.load(x_ptr) * 1e12) + tl.math.sqrt(4.0) + x.exp())

    x, out = X.astype(dtype), np.zeros((4, 16), dtype)
    kernel[(1,)](out, x)
    expected = [
        x**0.1 + 2**x + x**2 + x**3, (-x) ** (np.arange(16) - 8), np.arctan2(x[:, None], x).sum(1),
        np.sin(x[0] * dtype(1e12)) + 2 + np.exp(x),
    ]  # fmt: skip
    np.testing.assert_allclose(out, expected, rtol=8 * np.finfo(dtype).eps)


QUICK = {
    "fast_expf": np.exp, "fast_exp10f": lambda x: 10**x, "fast_logf": np.log, "fast_log2f": np.log2,
    "fast_log10f": np.log10, "fast_sinf": np.sin, "fast_cosf": np.cos, "fast_tanf": np.tan, "fast_tanhf": np.tanh,
    "saturatef": lambda x: np.minimum(x, 1), "rsqrt_rn": lambda x: x**-0.5,
}  # fmt: skip


@pytest.mark.parametrize("name", QUICK)
def test_quick_functions(name):
    tolerance = 1e-3 if name == "fast_tanhf" else 3e-5
    np.testing.assert_allclose(evaluate(getattr(libdevice, name), X), QUICK[name](X), rtol=tolerance, atol=1e-6)


def test_quick_functions_of_two():
    np.testing.assert_allclose(evaluate(libdevice.fast_powf, X, X[::-1]), X ** X[::-1], rtol=1e-5)
    np.testing.assert_allclose(evaluate(libdevice.fast_dividef, X, X[::-1]), X / X[::-1], rtol=1e-6)


@pytest.mark.parametrize(("stem", "function", "arity"), [
    ("add", np.add, 2), ("sub", np.subtract, 2), ("mul", np.multiply, 2), ("div", np.divide, 2), ("sqrt", np.sqrt, 1),
    ("rcp", np.reciprocal, 1), ("fma", lambda x, y, z: x * y + z, 3),
])  # fmt: skip
def test_directed_roundings_bracket_the_result(stem, function, arity):
    arguments = [X, X[::-1] * np.float32(-0.01), X][:arity]
    exact = function(*(argument.astype(np.float64) for argument in arguments))
    down, up, nearest, cut = (evaluate(getattr(libdevice, f"{stem}_r{way}"), *arguments) for way in "dunz")
    assert ((down <= exact) & (exact <= up) & (up <= np.nextafter(down, np.inf))).all()
    assert (nearest == exact.astype(np.float32)).all()
    assert (cut == np.where(exact > 0, down, up)).all()


@pytest.mark.parametrize(("name", "arguments", "expected"), [
    ("clz", [np.int32(5)], 29), ("clz", [np.int64(5)], 61), ("popc", [np.int64(-1)], 64),
    ("brev", [np.int32(2)], 2**30),
    ("ffs", [np.int32(8)], 4), ("ffs", [np.int64(0)], 0), ("mulhi", [np.int32(-2), np.int32(2**30)], -1),
    ("mulhi", [np.uint32(2**31), np.uint32(6)], 3), ("mul24", [np.int32(2**24 + 3), np.int32(-2)], -6),
    ("sad", [np.int32(-2), np.int32(5), np.uint32(1)], 8), ("hadd", [np.int32(2**31 - 1), np.int32(2)], 2**30),
    ("rhadd", [np.int32(2**31 - 1), np.int32(2)], 2**30 + 1),
    ("byte_perm", [np.int32(0x33221100), np.int32(0x77665544), np.int32(0x0741)], 0x00774411),
    ("float2int_rd", [np.float32(-1.5)], -2), ("float2uint_rn", [np.float32(2.5)], 2),
    ("double2ll_ru", [np.float64(1.1)], 2),
    ("int2float_rz", [np.int32(2**24 + 3)], 2**24 + 2), ("ull2double_ru", [np.uint64(2**53 + 1)], 2**53 + 2),
    ("double2float_ru", [np.float64(1 + 2.0**-40)], 1 + 2.0**-23), ("float_as_int", [np.float32(1)], 0x3F800000),
    ("longlong_as_double", [np.int64(2**62)], 2), ("double2hiint", [np.float64(-2)], -(2**30)),
    ("double2loint", [np.float64(1 + 2.0**-52)], 1),
    ("hiloint2double", [np.int32(2**30), np.int32(-1)], 2 + (2**32 - 1) / 2**51),
])  # fmt: skip
def test_bits_and_conversions(name, arguments, expected):
    assert evaluate(getattr(libdevice, name), *(np.array([each]) for each in arguments), dtype=np.float64) == expected
