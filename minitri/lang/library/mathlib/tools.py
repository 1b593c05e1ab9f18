"""What the math functions are made of: constants of the right type, polynomials, and access to a float's bits."""

from __future__ import annotations

from typing import Any

from minitri.lang.library.mathlib.coefficients import SQRT_HALF, Table
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, lazy_where, maximum, minimum, where
from minitri.lang.semantics.dtypes import float64, int32, int64
from minitri.lang.semantics.primitives import instruction
from minitri.lang.semantics.shapes import full

Block = Any  # a tensor, or a Python number where a function says so

INFINITY = float("inf")
NAN = float("nan")
INTEGER: Table = {"fp32": int32, "fp64": int64}
SUFFIX: Table = {"fp32": ".f32", "fp64": ".f64"}
SMALLEST_NORMAL: Table = {"fp32": 2.0**-126, "fp64": 2.0**-1022}
# The last place of this number is worth one, so adding it rounds to an integer, which then sits in the low bits.
ROUNDER: Table = {"fp32": 1.5 * 2.0**23, "fp64": 1.5 * 2.0**52}


@library
def number(x: Block, value: float) -> Block:
    """A constant with the type and the shape of `x`."""
    return full(x.shape, value, x.dtype)


@library
def lookup(x: Block, table: Table) -> Block:
    return number(x, table[x.dtype.name])


@library
def head(x: Block, table: Table) -> Block:
    """The float nearest to a constant."""
    return number(x, table[x.dtype.name][0])


@library
def tail(x: Block, table: Table) -> Block:
    """What `head` leaves of a constant."""
    return number(x, table[x.dtype.name][1])


@library
def unary(opcode: str, x: Block) -> Block:
    """An instruction whose result has the type of its operand."""
    return instruction(opcode + SUFFIX[x.dtype.name], x.dtype, x)


@library
def binary(opcode: str, x: Block, y: Block) -> Block:
    return instruction(opcode + SUFFIX[x.dtype.name], x.dtype, x, y)


@library
def negate(x: Block) -> Block:
    """`-x` as a `neg`, which ptxas folds into the instruction that uses it."""
    return unary("neg", x)


@library
def product(x: Block, y: Block) -> Block:
    """A rounded product that is never fused with a sum, for when its rounding error is accounted for."""
    return binary("mul.rn", x, y)


@library
def divide(x: Block, y: Block) -> Block:
    return binary("div.rn", x, y)


@library
def reciprocal(x: Block) -> Block:
    """1 / x to about an ulp, with none of a true division's care for zero, subnormal and infinite numbers."""
    estimate = unary("rcp.approx.ftz", x)
    if x.dtype == float64:  # where the estimate has only 20 bits
        error = fma(negate(x), estimate, number(x, 1))
        estimate = fma(fma(error, error, error), estimate, estimate)
    return estimate


@library
def moderate_quotient(x: Block, y: Block) -> Block:
    """x / y, almost always correctly rounded, for numbers far from the ends of the range. It has no branches."""
    inverse = reciprocal(y)
    estimate = product(x, inverse)
    return fma(fma(negate(estimate), y, x), inverse, estimate)


@library
def moderate_root(x: Block) -> Block:
    """sqrt(x), almost always correctly rounded, for an x that is finite and not subnormal."""
    if x.dtype == float64:
        return unary("sqrt.rn", x)
    inverse = unary("rsqrt.approx.ftz", x)
    estimate = product(x, inverse)
    return where(x == 0, x, fma(fma(negate(estimate), estimate, x), inverse * 0.5, estimate))


@library
def horner(x: Block, coefficients: tuple[float, ...]) -> Block:
    total = number(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, full(x.shape, coefficient, x.dtype))
    return total


@library
def polynomial(x: Block, table: Table) -> Block:
    return horner(x, table[x.dtype.name])


@library
def odd_polynomial(x: Block, table: Table) -> Block:
    """x + x**3 * P(x**2). The first term is exact, so the error of the rest counts for little."""
    square = x * x
    return fma(polynomial(square, table) * square, x, x)


@library
def _piece(x: Block, origin: tuple[float, float], coefficients: tuple[float, ...]) -> Block:
    # Where the origin is a root, its second part keeps the result's relative error small.
    distance = x - origin[0]
    if origin[1] != 0:
        distance -= origin[1]
    return horner(distance, coefficients)


@library
def piecewise(x: Block, table: Table) -> Block:
    """The polynomial of the last piece whose lower edge `x` has reached, or else of the first."""
    result = _piece(x, *table[x.dtype.name][0][1:])
    for low, origin, coefficients in table[x.dtype.name][1:]:
        result = lazy_where(x >= low, _piece(x, origin, coefficients), result)
    return result


@library
def bits_of(x: Block) -> Block:
    return x.to(INTEGER[x.dtype.name], bitcast=True)


@library
def flip_sign(x: Block, bits: Block) -> Block:
    """`x`, negated where the top bit of `bits` is set."""
    return (bits_of(x) ^ (bits & bits.dtype.get_int_min_value())).to(x.dtype, bitcast=True)


@library
def with_sign_of(magnitude: Block, x: Block) -> Block:
    """For a `magnitude` that is not negative."""
    return flip_sign(magnitude, bits_of(x))


@library
def clip(x: Block, low: float, high: float) -> Block:
    """A NaN becomes `low`."""
    return minimum(maximum(x, number(x, low)), number(x, high))


@library
def nearest_integer(x: Block, factor: Block) -> tuple[Block, Block]:
    """x * factor rounded to an integer of moderate size: as a float, and as an int32."""
    shifted = fma(x, factor, lookup(x, ROUNDER))
    low_bits = bits_of(shifted).to(int32)
    return shifted - ROUNDER[x.dtype.name], low_bits if x.dtype == float64 else low_bits - 0x4B400000


@library
def power_of_two(x: Block, exponent: Block) -> Block:
    """2 ** exponent in the type of `x`, where that is a normal number."""
    biased = (exponent + x.dtype.exponent_bias).to(INTEGER[x.dtype.name])
    return (biased << x.dtype.fp_mantissa_width).to(x.dtype, bitcast=True)


@library
def scale(x: Block, exponent: Block) -> Block:
    """x * 2 ** exponent for an `x` near one. Taking two steps lets the result overflow or be subnormal."""
    half = exponent >> 1
    return product(x * power_of_two(x, half), power_of_two(x, exponent - half))


@library
def normalized(x: Block) -> tuple[Block, Block]:
    """A positive `x` as a normal number and an int32 exponent."""
    is_subnormal = x < lookup(x, SMALLEST_NORMAL)
    return where(is_subnormal, x * 2.0**60, x), where(is_subnormal, -60, 0)


@library
def split_from(x: Block, low: Block) -> tuple[Block, Block]:
    """(m, e) such that a positive normal x is m * 2 ** e, and low <= m < 2 * low."""
    exponent = bits_of(x) - bits_of(low) >> x.dtype.fp_mantissa_width
    return (bits_of(x) - (exponent << x.dtype.fp_mantissa_width)).to(x.dtype, bitcast=True), exponent.to(int32)


@library
def split_near_one(x: Block) -> tuple[Block, Block]:
    significand, exponent = split_from(x, head(x, SQRT_HALF))
    return significand, exponent


@library
def decompose(x: Block) -> tuple[Block, Block]:
    """(m, e) such that a finite x that is not zero has the magnitude m * 2 ** e, and 1 <= m < 2."""
    normal, shift = normalized(abs(x))
    significand, exponent = split_from(normal, number(x, 1))
    return significand, exponent + shift


@library
def is_ordinary(x: Block) -> Block:
    """Neither zero, infinite nor NaN."""
    return (abs(x) > 0) & (abs(x) < INFINITY)
