"""`tgamma`, the Bessel functions of any order, and `rcp64h`, against mpmath."""

import math

import numpy as np
import pytest
from mpmath import mp
from ptxgen.straight_line import assert_same

from minitri.language.extra import libdevice
from scripts.measure_math import Case, error_in_ulps, evaluate, measure

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
INF, NAN = math.inf, math.nan


@both_types
def test_gamma(dtype):
    case = Case("tgamma", mp.gamma, [[(-185, 175), (-42, 37), (-9, 9), (0, 1)]], (1, 8))
    error, arguments = measure(case, dtype, 1024)
    assert error <= case.bounds[dtype is np.float64], arguments


@both_types
def test_gamma_at_poles_and_small_integers(dtype):
    expected = {0.0: INF, INF: INF, -INF: NAN, NAN: NAN, -1: NAN, -200: NAN, 2000: INF, -2000.5: -0.0, -2001.5: 0.0}
    expected |= {n: math.factorial(n - 1) for n in range(1, 8)}
    x = np.array([-0.0, *expected], dtype)
    assert_same(evaluate(libdevice.tgamma, x), np.array([-INF, *expected.values()], dtype), [x])


@both_types
@pytest.mark.parametrize(("name", "reference"), [("jn", mp.besselj), ("yn", mp.bessely)])
def test_bessel_functions_of_any_order(name, reference, dtype):
    random = np.random.default_rng(0)
    n = random.integers(0, 40, 128, np.int32)
    x = np.where(np.arange(128) % 2, random.uniform(0.5, 60, 128), n + random.uniform(0.5, 1.5, 128)).astype(dtype)
    x[::3] *= -1 if name == "jn" else 1
    results = evaluate(getattr(libdevice, name), n, x, dtype=dtype).tolist()
    with mp.workprec(100):
        for result, order, at in zip(results, n.tolist(), x.tolist(), strict=True):
            error = error_in_ulps(result, reference(order, at), dtype, floor=abs(at) > order)
            assert error <= (1 if dtype is np.float32 else 8 + order), (order, at)


@both_types
def test_bessel_functions_at_the_ends(dtype):
    n, x = np.int32([0, 3, 3, 3, -1, 400, 3]), np.array([0, 0, INF, NAN, 1, 1, -INF], dtype)
    np.testing.assert_array_equal(evaluate(libdevice.jn, n, x, dtype=dtype), [1, 0, 0, NAN, NAN, 0, 0])
    np.testing.assert_array_equal(evaluate(libdevice.yn, n, x, dtype=dtype), [-INF, -INF, 0, NAN, NAN, -INF, NAN])


def test_the_estimate_of_a_reciprocal():
    x = np.linspace(0.3, 900, 64)
    np.testing.assert_allclose(evaluate(libdevice.rcp64h, x), 1 / x, rtol=2.0**-19)
