"""The circular functions and their inverses.

An angle is first written as n quarter turns and a remainder r of at most an eighth of a turn.
"""

from __future__ import annotations

from minitri.lang.library.mathlib.coefficients import ASIN, ATAN, COS, HALF_PI, PI, SIN, TAN, TWO_OVER_PI_WORDS, Table
from minitri.lang.library.mathlib.rounding import rint
from minitri.lang.library.mathlib.tools import (
    INTEGER,
    Block,
    bits_of,
    divide,
    flip_sign,
    head,
    moderate_root,
    nearest_integer,
    negate,
    number,
    odd_polynomial,
    polynomial,
    reciprocal,
    tail,
    with_sign_of,
)
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, minimum, umulhi, where
from minitri.lang.semantics.dtypes import float64, int32, int64, uint64
from minitri.lang.semantics.reductions import map_elementwise
from minitri.lang.semantics.shapes import full

# Up to here, pi / 2 in three floats is exact enough.
_MODERATE: Table = {"fp32": 2.0**17, "fp64": 2.0**31}
# The steps of a binary search among the words of 2 / pi.
_STRIDES: Table = {"fp32": (2, 1), "fp64": (8, 4, 2, 1)}


@library
def reduce_moderate(x: Block) -> tuple[Block, Block]:
    """(r, n) by Cody and Waite's method: subtract n * pi / 2, a part at a time."""
    multiple, count = nearest_integer(x, number(x, 1 / HALF_PI["fp64"][0]))
    for part in HALF_PI[x.dtype.name]:
        x = fma(multiple, number(x, -part), x)
    return x, count


@library
def _digits_of_two_over_pi(x: Block, position: Block) -> list[Block]:
    """Three 64-bit words of 2 / pi, from a bit position on. Registers cannot be indexed, so this selects."""
    words = [full(x.shape, word, uint64) for word in TWO_OVER_PI_WORDS[x.dtype.name]]
    for stride in _STRIDES[x.dtype.name]:
        skips = position & 64 * stride != 0
        words = [where(skips, words[index + stride], words[index]) for index in range(stride + 3)]
    shift = (position & 63).to(uint64)
    return [words[index] << shift | words[index + 1] >> 1 >> 63 - shift for index in range(3)]


@library
def _reduce_large(x: Block) -> tuple[Block, Block]:
    """(r, n) by Payne and Hanek's method: x * 2 / pi modulo 4, in integers, from just the digits that matter."""
    significand = (bits_of(x) & (1 << x.dtype.fp_mantissa_width) - 1 | 1 << x.dtype.fp_mantissa_width).to(uint64)
    exponent = (bits_of(x) >> x.dtype.fp_mantissa_width).to(int32) - (x.dtype.exponent_bias + x.dtype.fp_mantissa_width)
    # The table starts with 32 zeros. Earlier digits than these would add whole turns.
    first, second, third = _digits_of_two_over_pi(x, exponent + 30)
    high = significand * first + umulhi(significand, second)
    low = significand * second
    if x.dtype == float64:
        carried = umulhi(significand, third)
        low += carried
        high += (low < carried).to(uint64)
    # Two bits count quarter turns. The rest, read as a signed number, is the distance to the nearest.
    count = (high + (1 << 61) >> 62).to(int32)
    high = high << 2 | low >> 62
    low = low << 2
    sign = (high.to(int64) >> 63).to(uint64)
    high = high ^ sign
    low = low ^ sign
    leading = (high >> 11 << 11).to(float64)
    rest = (high & 0x7FF).to(float64) + low.to(float64) * 2.0**-64
    angle = fma(leading, head(rest, HALF_PI), fma(leading, tail(rest, HALF_PI), rest * head(rest, HALF_PI)))
    return flip_sign(angle * 2.0**-64, sign.to(int64)).to(x.dtype), count


@library
def _correct_if_large(x: Block, r: Block, count: Block) -> tuple[Block, Block]:
    if x > _MODERATE[x.dtype.name]:
        r, count = _reduce_large(x)
        r += x - x  # an infinite angle has no remainder
    return r, count


@library
def reduce_angle(x: Block) -> tuple[Block, Block]:
    """(r, n) for any x that is not negative. Large ones are rare and slow, so this is worth a real branch."""
    r, count = reduce_moderate(x)
    r, count = map_elementwise(_correct_if_large, x, r, count)
    return r, count


@library
def sine_of(r: Block, count: Block) -> Block:
    """sin(r + count * pi / 2)."""
    square = r * r
    cosine = fma(polynomial(square, COS), square, number(r, 1))
    half_turns = count.to(INTEGER[r.dtype.name]) << r.dtype.primitive_bitwidth - 2
    return flip_sign(where(count & 1 != 0, cosine, odd_polynomial(r, SIN)), half_turns)


@library
def sin(x: Block) -> Block:
    """The sine, of an angle of any size."""
    r, count = reduce_angle(abs(x))
    return flip_sign(sine_of(r, count), bits_of(x))


@library
def cos(x: Block) -> Block:
    """The cosine, of an angle of any size."""
    r, count = reduce_angle(abs(x))
    return sine_of(r, count + 1)


@library
def tan(x: Block) -> Block:
    """The tangent, of an angle of any size."""
    r, count = reduce_angle(abs(x))
    square = r * r
    series = polynomial(square, TAN) * square
    tangent = fma(series, r, r)
    # A quarter turn on it is -1 / tangent. One step of Newton's method also recovers what the sum rounded away.
    inverse = reciprocal(negate(tangent))
    residual = fma(inverse, fma(series, r, r - tangent), fma(inverse, tangent, number(x, 1)))
    return flip_sign(where(count & 1 != 0, fma(residual, inverse, inverse), tangent), bits_of(x))


@library
def _reduce_half_turns(x: Block) -> tuple[Block, Block]:
    """(r, n) for the angle pi * |x|. The subtraction is exact, whatever the size."""
    size = where(abs(x) > 2.0**60, x - x, abs(x))
    quarters = rint(size + size)
    rest = fma(quarters, number(x, -0.5), size)
    return fma(rest, head(x, PI), rest * tail(x, PI)), quarters.to(int64).to(int32)


@library
def _unsigned_zero(x: Block) -> Block:
    return where(x == 0, 0.0, x)


@library
def sinpi(x: Block) -> Block:
    """sin(pi * x)."""
    r, count = _reduce_half_turns(x)
    return flip_sign(_unsigned_zero(sine_of(r, count)), bits_of(x))


@library
def cospi(x: Block) -> Block:
    """cos(pi * x)."""
    r, count = _reduce_half_turns(x)
    return _unsigned_zero(sine_of(r, count + 1))


@library
def _from_quarter_turns(turns: int, leading: Block, rest: Block) -> Block:
    """turns * pi / 2 - leading - rest."""
    return (turns * HALF_PI[rest.dtype.name][0] - leading) + (turns * HALF_PI[rest.dtype.name][1] - rest)


@library
def _arcsine_parts(x: Block) -> tuple[Block, Block, Block]:
    """Whether |x| is large, and as two terms either asin(x) or, if so, acos(|x|) = 2 * asin(sqrt((1 - |x|) / 2))."""
    is_large = abs(x) > 0.59
    square = where(is_large, fma(abs(x), number(x, -0.5), number(x, 0.5)), x * x)
    leading = where(is_large, moderate_root(square) * 2, x)
    return is_large, leading, polynomial(square, ASIN) * square * leading


@library
def asin(x: Block) -> Block:
    """The inverse sine."""
    is_large, leading, rest = _arcsine_parts(abs(x))
    return with_sign_of(where(is_large, _from_quarter_turns(1, leading, rest), leading + rest), x)


@library
def acos(x: Block) -> Block:
    """The inverse cosine."""
    is_large, leading, rest = _arcsine_parts(x)
    outer = where(x > 0, leading + rest, _from_quarter_turns(2, leading, rest))
    return where(is_large, outer, _from_quarter_turns(1, leading, rest))


@library
def _arctangent_rest(ratio: Block) -> Block:
    """atan(ratio) - ratio, up to a ratio of one."""
    square = ratio * ratio
    return polynomial(square, ATAN) * square * ratio


@library
def atan(x: Block) -> Block:
    """The inverse tangent."""
    size = abs(x)
    ratio = where(size > 1, reciprocal(minimum(size, number(x, 2.0**100))), size)
    rest = _arctangent_rest(ratio)
    return with_sign_of(where(size > 1, _from_quarter_turns(1, ratio, rest), ratio + rest), x)


@library
def atan2(y: Block, x: Block) -> Block:
    """The angle of the point (x, y), between -pi and pi."""
    height = abs(y)
    width = abs(x)
    is_steep = height > width
    ratio = divide(where(is_steep, width, height), where(is_steep, height, width))
    ratio = where(height == width, where(height == 0, height, 1.0), ratio)
    rest = _arctangent_rest(ratio)
    right = where(is_steep, _from_quarter_turns(1, ratio, rest), ratio + rest)
    left = where(is_steep, _from_quarter_turns(1, negate(ratio), negate(rest)), _from_quarter_turns(2, ratio, rest))
    return with_sign_of(where(bits_of(x) < 0, left, right), y)
