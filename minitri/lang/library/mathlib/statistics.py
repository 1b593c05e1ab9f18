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
    GAMMA,
    LGAMMA,
    LGAMMA_SMALL,
    PI,
    SQRT2,
    SQRT_HALF,
    STIRLING,
    Table,
)
from minitri.lang.library.mathlib.exponential import exp_of_sum, scaled_exp
from minitri.lang.library.mathlib.logarithm import extended_log, log, log2, log_of_quarter
from minitri.lang.library.mathlib.rounding import trunc
from minitri.lang.library.mathlib.tools import (
    INFINITY,
    NAN,
    Block,
    bits_of,
    divide,
    flip_sign,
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
from minitri.lang.semantics.arithmetic import fma, lazy_where, minimum, where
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
        complement = scaled_exp(polynomial(minimum(size, number(x, 6)) - 1, ERF_TAIL), 0)
    return where(size >= 1, with_sign_of(1 - complement, x), fma(polynomial(x * x, ERF), x, x))


@library
def erfc(x: Block) -> Block:
    """1 - erf(x), accurate for large x."""
    upper = _times_gaussian(_scaled_tail(abs(x)), x, -1.0)
    return where(x < 0, 2 - upper, upper)


@library
def erfcx(x: Block) -> Block:
    """exp(x**2) * erfc(x)."""
    # A NaN takes the division, which keeps it.
    upper = lazy_where(~(abs(x) < 2.0**60), divide(number(x, 1 / math.sqrt(math.pi)), abs(x)), _scaled_tail(abs(x)))
    return lazy_where(x < 0, _times_gaussian(number(x, 2), x, 1.0) - upper, upper)


@library
def normcdf(x: Block) -> Block:
    """The standard normal distribution function."""
    lower = _times_gaussian(_scaled_tail(abs(x) * head(x, SQRT_HALF)) * 0.5, x, -0.5)
    return where(x > 0, 1 - lower, lower)


@library
def _negated_log2(x: Block) -> Block:
    """-log2(x), for a function that changes slowly with it. In fp32 a subnormal number counts as zero."""
    return negate(unary("lg2.approx.ftz", x) if x.dtype == float32 else log2(x))


@library
def _is_in_tail(w: Block, table: Table) -> Block:
    """Whether the root of `w` has reached the table's first piece."""
    return w >= table[w.dtype.name][0][0] ** 2


@library
def erfinv(x: Block) -> Block:
    """The inverse of `erf`."""
    # erfinv(x) / x is a smooth function of w = -log2(1 - x**2), and further out of its root (Giles's method).
    w = _negated_log2(fma(negate(x), x, number(x, 1)))
    outer = where(w == INFINITY, w, piecewise(moderate_root(w), ERFINV_TAIL))
    return product(lazy_where(_is_in_tail(w, ERFINV_TAIL), outer, piecewise(w, ERFINV_CENTRE)), x)


@library
def erfcinv(x: Block) -> Block:
    """The inverse of `erfc`."""
    # It is erfinv(1 - x), with no rounding of 1 - x. The far tail reaches subnormal numbers.
    closeness = fma(negate(x), x, x + x)
    w = _negated_log2(closeness)
    far = piecewise(moderate_root(negate(log2(closeness))), ERFINV_FAR_TAIL)
    far = where(closeness == 0, with_sign_of(number(x, INFINITY), 1 - x), fma(negate(x), far, far))
    near = piecewise(moderate_root(w), ERFINV_TAIL)
    outer = lazy_where(_is_in_tail(w, ERFINV_FAR_TAIL), far, fma(negate(x), near, near))
    centre = piecewise(w, ERFINV_CENTRE)
    return lazy_where(_is_in_tail(w, ERFINV_TAIL), outer, fma(negate(x), centre, centre))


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
    # Between the two, (x - 1) * (x - 2) has the roots, and what is left is a smooth function of log(x).
    excess = size - 1
    middle = product(fma(excess, excess, negate(excess)), polynomial(log_of_quarter(size), LGAMMA))
    positive = lazy_where((size >= 0.5) & (size < 8), middle, where(size < 8, small, large))
    # gamma(x) * gamma(-x) = -pi / (x * sin(pi * x))
    sine = abs(sinpi(size))
    reflected = where(size < 2.0**-60, positive, log(divide(head(x, PI), sine * size)) - positive)
    return lazy_where(x < 0, where(sine > 0, reflected, INFINITY), positive)


@library
def _large_log_gamma(x: Block) -> tuple[Block, Block]:
    """log(gamma(x)) from 8 on, and what rounding took from it."""
    logarithm, error = extended_log(x)
    leading = product(x - 0.5, logarithm - 1)
    series = _stirling_series(x)
    total = leading + series
    return total, fma(x - 0.5, error, fma(x - 0.5, logarithm - 1, negate(leading))) + ((leading - total) + series)


@library
def _small_gamma(x: Block) -> Block:
    """gamma(x) from 1 to 8, by steps down to between 1 and 2. Below 1 it is gamma(x + 1)."""
    result = polynomial(x - trunc(x) - 0.5, GAMMA)
    for step in (1, 2, 3, 4, 5, 6):
        result = product(result, where(x >= step + 1, x - step, 1.0))
    return result


@library
def tgamma(x: Block) -> Block:
    """The gamma function, computed in fp64."""
    wide = x.to(float64)
    size = minimum(abs(wide), number(wide, 1000))
    is_large = abs(x) >= 8
    # gamma(x) * gamma(-x) = -pi / (x * sin(pi * x)). A large number's gamma is left out of the quotient.
    known = where(is_large, 1.0, _small_gamma(size))
    is_reflected = x < -(2.0**-60)
    sine = sinpi(wide)
    reflected = where(sine == 0, NAN, sine) * where(size < 1, known, size * known)
    divisor = lazy_where(is_reflected, reflected, where(size < 1, wide, 1.0))
    quotient = divide(where(is_reflected, head(wide, PI), known), divisor)
    exponent, lost = _large_log_gamma(size)
    large = exp_of_sum(flip_sign(exponent, bits_of(wide)), flip_sign(lost, bits_of(wide)), quotient)
    return where(x == x, lazy_where(is_large, large, quotient).to(x.dtype), x)
