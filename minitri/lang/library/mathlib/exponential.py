"""Exponentials and the hyperbolic functions."""

from __future__ import annotations

from minitri.lang.library.mathlib.coefficients import EXP, LN2, LN10, LOG2_E, SINH, TANH, Table
from minitri.lang.library.mathlib.tools import (
    Block,
    binary,
    bits_of,
    clip,
    head,
    lookup,
    nearest_integer,
    negate,
    number,
    odd_polynomial,
    polynomial,
    power_of_two,
    product,
    reciprocal,
    scale,
    tail,
    unary,
    with_sign_of,
)
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, where
from minitri.lang.semantics.dtypes import float32

# Beyond this, every exponential has long since overflowed or become zero.
_LIMIT: Table = {"fp32": 120.0, "fp64": 800.0}


@library
def _limited(x: Block) -> Block:
    return where(abs(x) > _LIMIT[x.dtype.name], with_sign_of(lookup(x, _LIMIT), x), x)


@library
def _reduce(x: Block) -> tuple[Block, Block]:
    """(r, n) such that x = n * log(2) + r, with the least r."""
    multiple, count = nearest_integer(x, head(x, LOG2_E))
    return fma(negate(multiple), tail(x, LN2), fma(negate(multiple), head(x, LN2), x)), count


@library
def _reduced_expm1(r: Block) -> Block:
    """exp(r) - 1 = r + r**2 * P(r)."""
    return fma(polynomial(r, EXP) * r, r, r)


@library
def scaled_exp(x: Block, shift: int) -> Block:
    """exp(x) * 2 ** shift, which may be finite where exp(x) is not."""
    r, count = _reduce(_limited(x))
    return scale(_reduced_expm1(r) + 1, count + shift)


@library
def exp_of_sum(x: Block, correction: Block, factor: Block) -> Block:
    """factor * exp(x + correction). An error in x is a relative error in the result, so callers keep it apart."""
    r, count = _reduce(_limited(x))
    r += where(abs(x) > _LIMIT[x.dtype.name], 0.0, correction)
    return scale(fma(_reduced_expm1(r), factor, factor), count)


@library
def _exp_of_multiple(x: Block, constant: Table) -> Block:
    rounded = product(x, head(x, constant))
    return exp_of_sum(rounded, fma(x, tail(x, constant), fma(x, head(x, constant), negate(rounded))), number(x, 1))


@library
def quick_exp(x: Block) -> Block:
    """`tl.exp`. In fp32 the product's rounding adds an error of about |x| ulps."""
    if x.dtype == float32:
        return unary("ex2.approx", x * head(x, LOG2_E))
    else:
        return scaled_exp(x, 0)


@library
def exp(x: Block) -> Block:
    """e ** x."""
    if x.dtype == float32:
        # The hardware takes the fraction of x * log2(e), and what is left of it when the exponent is out of range.
        # The added constant rounds to an integer, and leaves that in the low bits with fp32's bias.
        shifted = clip(x * head(x, LOG2_E), -126, 127) + (1.5 * 2**23 + 127)
        fraction = fma(x, tail(x, LOG2_E), fma(x, head(x, LOG2_E), (1.5 * 2**23 + 127) - shifted))
        return product(unary("ex2.approx.ftz", fraction), (bits_of(shifted) << 23).to(float32, bitcast=True))
    else:
        return scaled_exp(x, 0)


@library
def exp2(x: Block) -> Block:
    """2 ** x. In fp32 a subnormal result becomes zero."""
    if x.dtype == float32:
        return unary("ex2.approx.ftz", x)
    else:
        return _exp_of_multiple(x, LN2)


@library
def exp10(x: Block) -> Block:
    """10 ** x."""
    return _exp_of_multiple(x, LN10)


@library
def expm1(x: Block) -> Block:
    """e ** x - 1, accurate near zero."""
    r, count = _reduce(_limited(where(x < -50, -50.0, x)))
    # Computing half the result, and capping its scale, keeps 2 ** n finite.
    highest = count > x.dtype.exponent_bias + 1
    half_scale = power_of_two(x, where(highest, x.dtype.exponent_bias, count - 1))
    is_small = (x > -0.35) & (x < 0.41)
    reduced = _reduced_expm1(where(is_small, x, r))
    large = fma(reduced, half_scale, half_scale - 0.5) * where(highest, number(x, 4), 2.0)
    return where(is_small, where(x == 0, x, reduced), large)


@library
def sinh(x: Block) -> Block:
    """The hyperbolic sine."""
    size = abs(x)
    return with_sign_of(where(size < 1, odd_polynomial(size, SINH), _half_sum(size, -0.125)), x)


@library
def cosh(x: Block) -> Block:
    """The hyperbolic cosine."""
    return _half_sum(abs(x), 0.125)


@library
def _half_sum(x: Block, weight: float) -> Block:
    """exp(x) / 2 + 4 * weight * exp(-x), for an x that is not negative."""
    quarter = scaled_exp(x, -2)
    return fma(reciprocal(binary("min", quarter, number(x, 2.0**60))), number(x, weight), quarter + quarter)


@library
def tanh(x: Block) -> Block:
    """The hyperbolic tangent: 1 - 2 / (exp(2x) + 1), except near zero, where that would cancel."""
    size = abs(x)
    if x.dtype == float32:
        growth = unary("ex2.approx.ftz", size * (2 * LOG2_E["fp64"][0]))
    else:
        growth = scaled_exp(binary("min", size + size, number(x, 50)), 0)
    large = fma(reciprocal(growth + 1), number(x, -2), number(x, 1))
    square = x * x
    # The added zero makes that factor +0 where x is -0, which keeps its sign.
    small = fma(fma(polynomial(square, TANH), square, number(x, 0)), x, x)
    return where(size >= 0.6, with_sign_of(large, x), small)
