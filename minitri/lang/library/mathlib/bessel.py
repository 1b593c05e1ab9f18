"""Bessel functions. They are rare in kernels, so they are computed in fp64 alone."""

from __future__ import annotations

import math

from minitri.lang.library.mathlib import coefficients
from minitri.lang.library.mathlib.exponential import exp_of_sum
from minitri.lang.library.mathlib.logarithm import log
from minitri.lang.library.mathlib.tools import (
    INFINITY,
    NAN,
    Block,
    bits_of,
    divide,
    flip_sign,
    number,
    piecewise,
    polynomial,
    unary,
)
from minitri.lang.library.mathlib.trigonometry import reduce_angle, reduce_moderate, sine_of
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, lazy_where, minimum, where
from minitri.lang.semantics.dtypes import float64, int32
from minitri.lang.semantics.reductions import map_elementwise

# Each by order.
_I_SMALL = (coefficients.I0_SMALL, coefficients.I1_SMALL)
_I_LARGE = (coefficients.I0_LARGE, coefficients.I1_LARGE)
_J_SMALL = (coefficients.J0_SMALL, coefficients.J1_SMALL)
_J = (coefficients.J0, coefficients.J1)
_Y_SMALL = (coefficients.Y0_SMALL, coefficients.Y1_SMALL)
_Y = (coefficients.Y0, coefficients.Y1)
_AMPLITUDE = (coefficients.AMPLITUDE0, coefficients.AMPLITUDE1)
_PHASE = (coefficients.PHASE0, coefficients.PHASE1)


@library
def _series(x: Block, table: coefficients.Table, order: int) -> Block:
    """x ** order * P(x**2)."""
    return polynomial(x * x, table) * x if order == 1 else polynomial(x * x, table)


@library
def _wave(x: Block, order: int, quarter_turns: int) -> Block:
    """Far from zero, J and Y are waves a quarter turn apart, whose amplitude and phase vary slowly."""
    inverse = divide(number(x, 1), x)
    r, count = reduce_angle(x)
    r, more = reduce_moderate(fma(polynomial(inverse * inverse, _PHASE[order]), inverse, r - math.pi / 4))
    amplitude = divide(polynomial(inverse * inverse, _AMPLITUDE[order]), unary("sqrt.rn", x))
    return where(x == INFINITY, 0.0, amplitude * sine_of(r, count + more + (quarter_turns - order)))


@library
def first_kind(x: Block, order: int) -> Block:
    size = abs(x).to(float64)
    result = _series(size, _J_SMALL[order], order).to(x.dtype)
    result = lazy_where((abs(x) >= 1.5) & (abs(x) < 8), piecewise(size, _J[order]).to(x.dtype), result)
    result = lazy_where(abs(x) >= 8, _wave(size, order, 1).to(x.dtype), result)
    return flip_sign(result, bits_of(x)) if order == 1 else result


@library
def second_kind(x: Block, order: int) -> Block:
    wide = x.to(float64)
    singular = log(wide) * _series(wide, _J_SMALL[order], order) * (2 / math.pi)
    small = singular + _series(wide, _Y_SMALL[order], order)
    if order == 1:
        small -= divide(number(wide, 2 / math.pi), wide)
    result = where(x == 0, number(x, -INFINITY), NAN)
    result = lazy_where((x > 0) & (x < 0.5), small.to(x.dtype), result)
    result = lazy_where((x >= 0.5) & (x < 8), piecewise(wide, _Y[order]).to(x.dtype), result)
    return lazy_where(x >= 8, _wave(abs(wide), order, 0).to(x.dtype), result)


@library
def modified(x: Block, order: int) -> Block:
    """A power series, and further out exp(x) / sqrt(x) times a function of 1 / x."""
    size = abs(x).to(float64)
    bounded = minimum(size, number(size, 1000))
    factor = divide(piecewise(divide(number(size, 1), bounded), _I_LARGE[order]), unary("sqrt.rn", bounded))
    large = exp_of_sum(size, number(size, 0), factor)
    result = lazy_where(abs(x) >= 4, large.to(x.dtype), _series(size, _I_SMALL[order], order).to(x.dtype))
    return flip_sign(result, bits_of(x)) if order == 1 else result


@library
def _climb(current: Block, following: Block, x: Block, order: Block) -> Block:
    """From orders 0 and 1 of a scalar to any other, by the recurrence that J and Y share."""
    for step in range(order):
        higher = fma(divide((2 * step + 2).to(float64), x), following, -current)  # type: ignore[attr-defined]
        current = following
        following = where(abs(following) == INFINITY, following, higher)
    return current


@library
def _first_kind_of_scalar(j0: Block, j1: Block, x: Block, order: Block) -> Block:
    """Climbing is stable only up to the order x. Above that, each J's ratio to the one before is found going down."""
    stable = minimum(x, order.to(float64)).to(int32)
    result = _climb(j0, j1, x, stable)
    ratio = number(x, 0)
    if stable < order:
        margin = 24 + 2 * unary("sqrt.rn", order.to(float64)).to(int32)  # in which a wrong first ratio dies away
        for step in range(order + margin, stable, -1):
            ratio = divide(x, fma(-x, ratio, (2 * step).to(float64)))  # type: ignore[attr-defined]
            result = where(step <= order, result * ratio, result)
    return result


@library
def first_kind_of_order(x: Block, order: Block) -> Block:
    size = abs(x).to(float64)
    result = map_elementwise(_first_kind_of_scalar, first_kind(size, 0), first_kind(size, 1), size, order).to(x.dtype)
    return where(order < 0, NAN, where(order & 1 != 0, flip_sign(result, bits_of(x)), result))


@library
def second_kind_of_order(x: Block, order: Block) -> Block:
    wide = x.to(float64)
    result = map_elementwise(_climb, second_kind(wide, 0), second_kind(wide, 1), wide, order)
    return where(order < 0, NAN, result.to(x.dtype))
