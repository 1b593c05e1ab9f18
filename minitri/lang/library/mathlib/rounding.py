"""Functions whose results are exact: rounding to integers, remainders, and a float's sign, class and exponent."""

from __future__ import annotations

from minitri.lang.library.mathlib.coefficients import Table
from minitri.lang.library.mathlib.tools import (
    INFINITY,
    NAN,
    SUFFIX,
    Block,
    bits_of,
    decompose,
    divide,
    flip_sign,
    is_ordinary,
    negate,
    number,
    scale,
    unary,
    with_sign_of,
)
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, lazy_where, maximum, minimum, where
from minitri.lang.semantics.dtypes import int32, int64
from minitri.lang.semantics.primitives import instruction
from minitri.lang.semantics.reductions import map_elementwise

# Triton has these instructions read a subnormal fp32 as zero.
FLUSH: Table = {"fp32": ".ftz", "fp64": ""}


@library
def _to_integral(mode: str, x: Block) -> Block:
    return unary("cvt." + mode + FLUSH[x.dtype.name] + SUFFIX[x.dtype.name], x)


@library
def floor(x: Block) -> Block:
    """The greatest integer that is not above x. A subnormal fp32 counts as zero."""
    return _to_integral("rmi", x)


@library
def ceil(x: Block) -> Block:
    """The least integer that is not below x. A subnormal fp32 counts as zero."""
    return _to_integral("rpi", x)


@library
def trunc(x: Block) -> Block:
    """x without its fraction."""
    return _to_integral("rzi", x)


@library
def rint(x: Block) -> Block:
    """The nearest integer, the even one on a tie."""
    return _to_integral("rni", x)


@library
def llrint(x: Block) -> Block:
    """As `rint`, but an int64."""
    return instruction("cvt.rni.s64" + SUFFIX[x.dtype.name], int64, x)


@library
def round_away(x: Block) -> Block:
    """The nearest integer, the one further from zero on a tie."""
    whole = trunc(abs(x))
    return with_sign_of(where(abs(x) - whole >= 0.5, whole + 1, whole), x)


@library
def llround(x: Block) -> Block:
    """As `round`, but an int64."""
    return round_away(x).to(int64)


@library
def isnan(x: Block) -> Block:
    """Whether x is a NaN."""
    return x != x


@library
def isinf(x: Block) -> Block:
    """Whether x is infinite."""
    return abs(x) == INFINITY


@library
def isfinite(x: Block) -> Block:
    """Whether x is neither infinite nor a NaN."""
    return abs(x) < INFINITY


@library
def signbit(x: Block) -> Block:
    """1 if the sign bit is set and otherwise 0, as an int32."""
    return (bits_of(x) < 0).to(int32)


@library
def copysign(x: Block, y: Block) -> Block:
    """The magnitude of x with the sign of y."""
    return flip_sign(x, bits_of(x) ^ bits_of(y))


@library
def fdim(x: Block, y: Block) -> Block:
    """x - y, or zero if that is negative."""
    return where(x <= y, 0.0, x - y)


@library
def nextafter(x: Block, y: Block) -> Block:
    """The float next to x in the direction of y. Floats of one sign are in the order of their bits."""
    stepped = where((x < y) == (x > 0), bits_of(x) + 1, bits_of(x) - 1).to(x.dtype, bitcast=True)
    least = with_sign_of((bits_of(number(x, 0)) + 1).to(x.dtype, bitcast=True), y)
    return where((x != x) | (y != y), x + y, where(x == y, y, where(x == 0, least, stepped)))


@library
def ilogb(x: Block) -> Block:
    """The exponent, as an int32: the least int32 for zero and NaN, and the greatest for an infinity."""
    return where(is_ordinary(x), decompose(x)[1], where(isinf(x), 2**31 - 1, -(2**31)))


@library
def logb(x: Block) -> Block:
    """The exponent, as a float."""
    return where(is_ordinary(x), decompose(x)[1].to(x.dtype), where(x == 0, -INFINITY, abs(x)))


@library
def ldexp(x: Block, exponent: Block) -> Block:
    """x * 2 ** exponent, rounded once."""
    significand, own = decompose(x)
    total = own + minimum(maximum(exponent, -4096), 4096).to(int32)
    total = minimum(maximum(total, -x.dtype.exponent_bias - 60), x.dtype.exponent_bias + 1)
    return where(is_ordinary(x), with_sign_of(scale(significand, total), x), x)


@library
def _long_division(rest: Block, divisor: Block) -> Block:
    """Takes off as many bits of the quotient at a time as a float holds. Every subtraction is exact."""
    significand, lowest = decompose(divisor)
    while rest >= divisor:
        multiple = scale(significand, maximum(decompose(rest)[1] - (rest.dtype.fp_mantissa_width - 2), lowest))
        rest = fma(negate(trunc(divide(rest, multiple))), multiple, rest)
        rest = where(rest < 0, rest + multiple, rest)  # the quotient was rounded up to an integer
    return rest


@library
def _remainder_of_sizes(x: Block, y: Block) -> Block:
    """One step of the long division is enough, unless the quotient has more bits than a float holds."""
    quotient = divide(abs(x), abs(y))
    rest = fma(negate(trunc(quotient)), abs(y), abs(x))
    rest = where(rest < 0, rest + abs(y), rest)
    is_short = (quotient < 2.0 ** (x.dtype.fp_mantissa_width - 2)) & ~isinf(y)
    long = map_elementwise(_long_division, where(isinf(x) | ~(abs(y) > 0), NAN, abs(x)), abs(y))
    return lazy_where(~is_short, long, rest)


@library
def fmod(x: Block, y: Block) -> Block:
    """The exact remainder of x / y, with the sign of x."""
    return with_sign_of(_remainder_of_sizes(x, y), x)


@library
def remainder(x: Block, y: Block) -> Block:
    """x - n * y, where n is the integer nearest to x / y, the even one on a tie."""
    size = abs(y)
    rest = _remainder_of_sizes(x, size + size)
    is_odd = rest >= size
    rest = where(is_odd, rest - size, rest)
    goes_up = (rest + rest > size) | ((rest + rest == size) & is_odd)
    return flip_sign(where(goes_up, rest - size, rest), bits_of(x))
