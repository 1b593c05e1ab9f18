"""Logarithms, powers, and the inverse hyperbolic functions.

A positive number is m * 2 ** e with m near one, so its logarithm is e * log(2) + log(1 + f), where f = m - 1 is exact.
"""

from __future__ import annotations

from minitri.lang.library.mathlib.coefficients import LN2, LOG, LOG2_E, LOG10_2, LOG10_E, LOG_EXTENDED, TWELFTH, Table
from minitri.lang.library.mathlib.exponential import exp_of_sum
from minitri.lang.library.mathlib.rounding import trunc
from minitri.lang.library.mathlib.tools import (
    INFINITY,
    NAN,
    Block,
    bits_of,
    divide,
    flip_sign,
    head,
    is_ordinary,
    negate,
    normalized,
    number,
    polynomial,
    product,
    reciprocal,
    split_near_one,
    tail,
    unary,
    with_sign_of,
)
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, where
from minitri.lang.semantics.dtypes import float32, uint32


@library
def _reduce(x: Block) -> tuple[Block, Block]:
    """(f, e), both floats."""
    normal, shift = normalized(x)
    significand, exponent = split_near_one(normal)
    return significand - 1, (exponent + shift).to(x.dtype)


@library
def _ratio(f: Block) -> tuple[Block, Block]:
    """q = 2f / (2 + f) in two parts. log(1 + f) = q + q**3 / 12 + ..., which converges faster than a series in f."""
    inverse = reciprocal(f + 2)
    q = product(f + f, inverse)
    return q, fma(negate(q), f, (f - q) * 2) * inverse


@library
def _reduced_log(f: Block) -> tuple[Block, Block]:
    """log(1 + f), as a leading term and the rest."""
    if f.dtype == float32:
        return f, polynomial(f, LOG) * f * f
    else:
        q, q_error = _ratio(f)
        square = q * q
        return q, fma(polynomial(square, LOG) * square, q, q_error)


@library
def _add_exponent(leading: Block, rest: Block, exponent: Block) -> Block:
    if leading.dtype != float32:  # fp32's log(2) happens to be good for 28 bits
        rest = fma(exponent, tail(rest, LN2), rest)
    return fma(exponent, head(rest, LN2), leading + rest)


@library
def _with_special_cases(x: Block, result: Block) -> Block:
    """The logarithm of zero is -inf, of a negative number NaN, and of inf or NaN the same."""
    if x.dtype == float32:
        # The hardware's rough logarithm knows them all.
        normal = normalized(x)[0]
        return where((bits_of(normal) - 1).to(uint32) < 0x7F7FFFFF, result, unary("lg2.approx.ftz", normal))
    else:
        return where(x > 0, where(x < INFINITY, result, x), where(x == 0, number(x, -INFINITY), NAN))


@library
def _in_base(leading: Block, rest: Block, factor: Table) -> Block:
    return fma(leading, head(rest, factor), fma(rest, head(rest, factor), leading * tail(rest, factor)))


@library
def log(x: Block) -> Block:
    """The natural logarithm."""
    f, exponent = _reduce(x)
    leading, rest = _reduced_log(f)
    return _with_special_cases(x, _add_exponent(leading, rest, exponent))


@library
def log_of_quarter(x: Block) -> Block:
    """log(x / 4) of a positive, finite number. Beside `log(x)` it takes two more instructions."""
    f, exponent = _reduce(x)
    leading, rest = _reduced_log(f)
    return _add_exponent(leading, rest, exponent - 2)


@library
def log2(x: Block) -> Block:
    """The logarithm to base 2."""
    f, exponent = _reduce(x)
    leading, rest = _reduced_log(f)
    return _with_special_cases(x, _in_base(leading, rest, LOG2_E) + exponent)


@library
def log10(x: Block) -> Block:
    """The logarithm to base 10."""
    f, exponent = _reduce(x)
    leading, rest = _reduced_log(f)
    fraction = fma(exponent, tail(x, LOG10_2), _in_base(leading, rest, LOG10_E))
    return _with_special_cases(x, fma(exponent, head(x, LOG10_2), fraction))


@library
def log1p(x: Block) -> Block:
    """log(1 + x), accurate near zero."""
    total = x + 1
    significand, exponent = split_near_one(total)
    leading, rest = _reduced_log(where(exponent == 0, x, significand - 1))
    # What rounding took from the sum, times the logarithm's slope there.
    lost = (x - (total - 1)) * unary("rcp.approx.ftz", total)
    result = _add_exponent(leading, rest + where(exponent == 0, 0.0, lost), exponent.to(x.dtype))
    return where(abs(x) < 2.0**-60, x, _with_special_cases(total, result))


@library
def _add_ordered(large: Block, small: Block) -> tuple[Block, Block]:
    """The rounded sum, and its error."""
    total = large + small
    return total, (large - total) + small


@library
def extended_log(x: Block) -> tuple[Block, Block]:
    """log(x) in two parts, with a dozen more bits than one float holds: q + q**3 * (1 / 12 + q**2 * P(q**2))."""
    f, exponent = _reduce(x)
    q, q_error = _ratio(f)
    square = product(q, q)
    cube = product(square, q)
    cube_error = fma(square * 3, q_error, fma(fma(q, q, negate(square)), q, fma(square, q, negate(cube))))
    series = polynomial(square, LOG_EXTENDED)
    factor = fma(square, series, head(x, TWELFTH))
    factor_error = fma(square, series, head(x, TWELFTH) - factor) + tail(x, TWELFTH)
    term = product(cube, factor)
    term_error = fma(cube, factor_error, fma(cube_error, factor, fma(cube, factor, negate(term))))
    fraction, fraction_error = _add_ordered(q, term)
    whole = product(exponent, head(x, LN2))
    whole_error = fma(exponent, tail(x, LN2), fma(exponent, head(x, LN2), negate(whole)))
    total, error = _add_ordered(whole, fraction)
    total, error = _add_ordered(total, error + (whole_error + (fraction_error + (term_error + q_error))))
    return total, error


@library
def power(x: Block, y: Block) -> Block:
    """x ** y, with the special cases of C's `pow`."""
    size = abs(x)
    logarithm, error = extended_log(size)
    logarithm = where(is_ordinary(x), logarithm, where(x == 0, -INFINITY, size))
    rounded = product(y, logarithm)
    result = exp_of_sum(rounded, fma(y, error, fma(y, logarithm, negate(rounded))), number(x, 1))
    is_integer = trunc(y) == y
    is_odd = is_integer & (trunc(y * 0.5) * 2 != y)
    result = where(size == 1, size, result)
    result = where(is_odd, flip_sign(result, bits_of(x)), result)
    result = where((x < 0) & ((size < INFINITY) | (y != y)) & ~is_integer, NAN, result)
    return where(y == 0, 1.0, result)


@library
def _log1p_or_log_of_double(argument: Block, x: Block) -> Block:
    """log(1 + argument), where `argument` tends to 2x and overflows before x does."""
    is_large = x > 2.0**60
    result = log1p(where(is_large, x, argument))
    return where(is_large, result + head(x, LN2), result)


@library
def asinh(x: Block) -> Block:
    """The inverse hyperbolic sine: log(x + sqrt(x**2 + 1)), rearranged so as not to cancel."""
    size = abs(x)
    argument = fma(divide(size, unary("sqrt.rn", fma(x, x, number(x, 1))) + 1), size, size)
    return with_sign_of(_log1p_or_log_of_double(argument, size), x)


@library
def acosh(x: Block) -> Block:
    """The inverse hyperbolic cosine."""
    excess = x - 1
    argument = excess + unary("sqrt.rn", fma(excess, x, excess))
    return where(x < 1, NAN, _log1p_or_log_of_double(argument, x))


@library
def atanh(x: Block) -> Block:
    """The inverse hyperbolic tangent."""
    size = abs(x)
    return with_sign_of(product(log1p(divide(size + size, 1 - size)), number(x, 0.5)), x)
