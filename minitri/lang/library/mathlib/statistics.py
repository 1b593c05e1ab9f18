"""The error function, its relatives and inverses, and the gamma function and its logarithm."""

from __future__ import annotations

import math

from minitri.lang.library.mathlib.coefficients import (
    ERF,
    ERF_TAIL,
    ERFCX,
    ERFINV_CENTRE,
    ERFINV_FAR_TAIL,
    ERFINV_TAIL,
    LGAMMA,
    LGAMMA_SMALL,
    PI,
    SQRT2,
    SQRT_HALF,
    STIRLING,
)
from minitri.lang.library.mathlib.exponential import exp_of_sum
from minitri.lang.library.mathlib.logarithm import extended_log, log
from minitri.lang.library.mathlib.tools import (
    INFINITY,
    NAN,
    Block,
    divide,
    head,
    moderate_quotient,
    moderate_root,
    negate,
    number,
    piecewise,
    polynomial,
    product,
    reciprocal,
    tail,
    unary,
    with_sign_of,
)
from minitri.lang.library.mathlib.trigonometry import sinpi
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, minimum, where
from minitri.lang.semantics.dtypes import float32, float64

_STIRLING_CONSTANT = (math.log(2 * math.pi) - 1) / 2


@library
def _scaled_tail(x: Block) -> Block:
    """erfcx between 0 and 2 ** 60. (1 + 2x) * erfcx(x) stays near one, and is 1 + P((x - 3) / (x + 3))."""
    bounded = minimum(x, number(x, 2.0**60))
    inverse = reciprocal(bounded + 3)
    q = product(bounded - 3, inverse)
    q = fma(fma(negate(q), bounded, fma(q + 1, number(x, -3), bounded)), inverse, q)
    return moderate_quotient(fma(polynomial(q, ERFCX), number(x, 0.5), number(x, 0.5)), bounded + 0.5)


@library
def _times_gaussian(factor: Block, x: Block, weight: float) -> Block:
    """factor * exp(weight * x**2), where the weight is a power of two. The square's rounding error is kept."""
    square = product(x * weight, x)
    return exp_of_sum(square, fma(x * weight, x, negate(square)), factor)


@library
def erf(x: Block) -> Block:
    """The error function: x + x * P(x**2) near zero, and further out 1 - erfc(x)."""
    size = abs(x)
    if x.dtype == float32:
        # log2(erfc) is close to a parabola. Its polynomial falls without end, so that large numbers need no care.
        complement = unary("ex2.approx.ftz", polynomial(size, ERF_TAIL))
    else:
        complement = _times_gaussian(_scaled_tail(size), x, -1.0)
    return where(size >= 1, with_sign_of(1 - complement, x), fma(polynomial(x * x, ERF), x, x))


@library
def erfc(x: Block) -> Block:
    """1 - erf(x), accurate for large x."""
    upper = _times_gaussian(_scaled_tail(abs(x)), x, -1.0)
    return where(x < 0, 2 - upper, upper)


@library
def erfcx(x: Block) -> Block:
    """exp(x**2) * erfc(x)."""
    upper = where(abs(x) < 2.0**60, _scaled_tail(abs(x)), divide(number(x, 1 / math.sqrt(math.pi)), abs(x)))
    return where(x < 0, _times_gaussian(number(x, 2), x, 1.0) - upper, upper)


@library
def normcdf(x: Block) -> Block:
    """The standard normal distribution function."""
    lower = _times_gaussian(_scaled_tail(abs(x) * head(x, SQRT_HALF)) * 0.5, x, -0.5)
    return where(x > 0, 1 - lower, lower)


@library
def _erfinv_ratio(w: Block) -> Block:
    """erfinv(x) / x is a smooth function of w = -log(1 - x**2), and further out of its root (Giles's method)."""
    return where(w < 6.25, piecewise(w, ERFINV_CENTRE), piecewise(moderate_root(w), ERFINV_TAIL))


@library
def erfinv(x: Block) -> Block:
    """The inverse of `erf`."""
    w = negate(log(fma(negate(x), x, number(x, 1))))
    return product(where(w == INFINITY, w, _erfinv_ratio(w)), x)


@library
def erfcinv(x: Block) -> Block:
    """The inverse of `erfc`."""
    w = negate(log(fma(negate(x), x, x + x)))
    root = moderate_root(w)
    ratio = where(root < ERFINV_FAR_TAIL[x.dtype.name][0][0], _erfinv_ratio(w), piecewise(root, ERFINV_FAR_TAIL))
    return where(w == INFINITY, with_sign_of(w, 1 - x), fma(negate(x), ratio, ratio))


@library
def normcdfinv(x: Block) -> Block:
    """The inverse of `normcdf`."""
    scaled = negate(erfcinv(x + x))
    return where(abs(scaled) == INFINITY, scaled, fma(scaled, head(x, SQRT2), scaled * tail(x, SQRT2)))


@library
def _stirling_series(x: Block) -> Block:
    """log(gamma(x)) - (x - 1 / 2) * (log(x) - 1), from 8 on."""
    inverse = reciprocal(minimum(x, number(x, 2.0**60)))
    return fma(polynomial(inverse * inverse, STIRLING), inverse, number(x, _STIRLING_CONSTANT))


@library
def lgamma(x: Block) -> Block:
    """log |gamma(x)|. Near its roots between -11 and -2 the error is small only in absolute terms."""
    size = abs(x)
    logarithm = log(size)
    small = fma(polynomial(size, LGAMMA_SMALL), size, negate(logarithm))
    large = fma(size - 0.5, logarithm - 1, _stirling_series(size))
    positive = where(size < 0.5, small, where(size < 8, piecewise(size, LGAMMA), large))
    # gamma(x) * gamma(-x) = -pi / (x * sin(pi * x))
    sine = abs(sinpi(size))
    reflected = where(size < 2.0**-60, positive, log(divide(head(x, PI), sine * size)) - positive)
    return where(x < 0, where(sine > 0, reflected, INFINITY), positive)


@library
def _gamma_in_parts(x: Block) -> tuple[Block, Block, Block]:
    """(a, b, c) such that gamma(x) = c * exp(a + b), for a positive x. `b` is what rounding took from `a`."""
    logarithm, error = extended_log(x)
    leading = product(x - 0.5, logarithm - 1)
    series = _stirling_series(x)
    large = leading + series
    lost = fma(x - 0.5, error, fma(x - 0.5, logarithm - 1, negate(leading))) + ((leading - large) + series)
    # Below 8, step down to where the logarithm is small, and so is exact enough as it is.
    near = x
    factor = number(x, 1)
    for _ in (7, 6, 5, 4, 3, 2):
        near, factor = where(near >= 2, near - 1, near), where(near >= 2, factor * (near - 1), factor)
    small = where(x < 0.5, polynomial(x, LGAMMA_SMALL) * x, piecewise(near, LGAMMA))
    factor = where(x < 0.5, divide(number(x, 1), x), factor)
    return where(x < 8, small, large), where(x < 8, 0.0, lost), where(x < 8, factor, 1.0)


@library
def tgamma(x: Block) -> Block:
    """The gamma function, computed in fp64."""
    wide = x.to(float64)
    size = minimum(abs(wide), number(wide, 1000))
    sine = sinpi(wide)
    exponent, lost, factor = _gamma_in_parts(size)
    reflected = divide(head(wide, PI), sine * size * factor)
    sign = where(x < 0, number(wide, -1), 1.0)
    result = exp_of_sum(sign * exponent, sign * lost, where(x < 0, reflected, factor))
    result = where(size < 2.0**-60, divide(number(wide, 1), wide), where((x < 0) & ~(abs(sine) > 0), NAN, result))
    return where(x == x, result.to(x.dtype), x)
