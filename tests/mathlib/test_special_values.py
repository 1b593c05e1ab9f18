"""Zeros, infinities, NaNs, poles and the ends of each domain, and the functions whose results are exact."""

import itertools
import math

import numpy as np
import pytest
from mpmath import mp
from ptxgen.straight_line import OF_NUMPY, assert_same, samples

from minitri.language.extra import libdevice
from scripts.measure_math import evaluate

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]
INF, NAN = math.inf, math.nan

LIKE_NUMPY = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh hypot".split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    "pow": "power",
}
# The value at 0, -0, inf and -inf, and at other places.
LISTED = {
    "erf": ([0.0, -0.0, 1, -1], {1e30: 1, 5.9: 1, -17: -1}),
    "erfc": ([1, 1, 0.0, 2], {30: 0.0, 1e30: 0.0, -1e30: 2}),
    "erfcx": ([1, 1, 0.0, INF], {-30: INF}),
    "erfinv": ([0.0, -0.0, NAN, NAN], {1: INF, -1: -INF, 1.5: NAN}),
    "erfcinv": ([INF, INF, NAN, NAN], {1: 0.0, 2: -INF, -1: NAN, 3: NAN}),
    "normcdf": ([0.5, 0.5, 1, 0.0], {}),
    "normcdfinv": ([-INF, -INF, NAN, NAN], {1: INF, 2: NAN}),
    "lgamma": ([INF, INF, INF, INF], {1: 0.0, 2: 0.0, -1: INF, -7: INF, -1e30: INF}),
    "exp10": ([1, 1, INF, 0.0], {2: 100, 400: INF, -400: 0.0}),
    "sinpi": ([0.0, -0.0, NAN, NAN], {1: 0.0, -3: -0.0, 0.5: 1, 1e30: 0.0}),
    "cospi": ([1, 1, NAN, NAN], {0.5: 0.0, 1: -1, 1e30: 1}),
    "rsqrt": ([INF, -INF, 0.0, NAN], {-1: NAN}),
    "rcbrt": ([INF, -INF, 0.0, -0.0], {-8: -0.5}),
    "logb": ([-INF, -INF, INF, INF], {0.75: -1, 2.0**-140: -140}),
    "j0": ([1, 1, 0.0, 0.0], {}),
    "j1": ([0.0, -0.0, 0.0, -0.0], {}),
    "y0": ([-INF, -INF, 0.0, NAN], {-1: NAN}),
    "y1": ([-INF, -INF, 0.0, NAN], {-1: NAN}),
    "cyl_bessel_i0": ([1, 1, INF, INF], {2000: INF}),
    "cyl_bessel_i1": ([0.0, -0.0, INF, -INF], {-2000: -INF}),
}


def assert_alike(actual, expected, context):
    """Zeros, infinities and NaNs are the same, and other numbers close."""
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_same(actual[~ordinary], expected[~ordinary], [np.asarray(each)[~ordinary] for each in context])
    np.testing.assert_allclose(actual[ordinary], expected[ordinary], rtol=4 * np.finfo(actual.dtype).eps)


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_special_values_are_those_of_c(name, dtype):
    reference, info = getattr(np, LIKE_NUMPY[name]), np.finfo(dtype)
    sizes = [0.0, float(info.tiny), 0.5, 1, 2, 3, 2.5, 2000, 1e30, float(info.max), INF, NAN]
    arguments = np.array(
        list(itertools.product(sizes + [-size for size in sizes], repeat=reference.nin)), dtype
    ).T.copy()
    expected = reference(*arguments.astype(np.float64)).astype(dtype)
    normal = (np.abs(expected) >= info.tiny) | (expected == 0) | np.isnan(expected)
    assert_alike(evaluate(getattr(libdevice, name), *arguments)[normal], expected[normal], arguments[:, normal])


@pytest.mark.parametrize("name", LISTED)
def test_listed_special_values(name, dtype):
    usual, others = LISTED[name]
    arguments = np.array([0.0, -0.0, INF, -INF, NAN, *others], dtype)
    expected = np.array([*usual, NAN, *others.values()], dtype)
    assert_alike(evaluate(getattr(libdevice, name), arguments), expected, [arguments])


def remainder(x, y):
    pairs = zip(x.tolist(), y.tolist())
    return np.array([NAN if math.isinf(a) or b == 0 else math.remainder(a, b) for a, b in pairs], x.dtype)


def ilogb(x):
    special = np.where(np.isinf(x), 2**31 - 1, -(2**31))
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, special).astype(np.int32)


EXACT = {
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "nearbyint": np.rint,
    "round": lambda x: np.copysign(np.trunc(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
    "isnan": np.isnan, "isinf": np.isinf, "finitef": np.isfinite, "isfinited": np.isfinite,
    "signbit": lambda x: np.signbit(x).astype(np.int32), "ilogb": ilogb, "abs": np.abs,
}  # fmt: skip
EXACT_OF_TWO = {
    "copysign": np.copysign, "nextafter": np.nextafter, "fmod": np.fmod, "remainder": remainder,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
}  # fmt: skip


@pytest.mark.parametrize("name", [*EXACT, *EXACT_OF_TWO])
def test_exact_functions(name, dtype):
    arguments = [samples(OF_NUMPY[np.dtype(dtype)], 1024, seed) for seed in range(1 + (name in EXACT_OF_TWO))]
    if name in ("floor", "ceil"):
        arguments[0][np.abs(arguments[0]) < np.finfo(np.float32).tiny] = 0
    expected = (EXACT | EXACT_OF_TWO)[name](*arguments)
    assert_same(evaluate(getattr(libdevice, name), *arguments, dtype=expected.dtype), expected, name)


def test_ldexp(dtype):
    x = samples(OF_NUMPY[np.dtype(dtype)], 2048)
    exponents = np.random.default_rng(0).integers(-2200, 2200, 2048, np.int32) >> np.arange(2048, dtype=np.int32) % 5
    exponents[-2:] = 2**31 - 1, -(2**31)
    assert_same(evaluate(libdevice.ldexp, x, exponents), np.ldexp(x, exponents))


def test_rounding_to_int64(dtype):
    x = np.array([0.5, 1.5, -2.5, 2.0**40, 0.49999997], dtype)
    assert evaluate(libdevice.llrint, x, dtype=np.int64).tolist() == [0, 2, -2, 2**40, 0]
    assert evaluate(libdevice.llround, x, dtype=np.int64).tolist() == [1, 2, -3, 2**40, 0]


def test_angles_closest_to_a_multiple_of_a_quarter_turn(dtype):
    """Here the remainder is 2 ** -29 of a quarter turn in fp32, and 2 ** -61 in fp64."""
    x = np.array([16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797, math.pi / 2], dtype)
    with mp.workprec(100):
        expected = np.array([float(mp.cos(angle)) for angle in x.tolist()], dtype)
    assert_alike(evaluate(libdevice.cos, x), expected, [x])
