"""Square and cube roots, and the lengths of vectors."""

from __future__ import annotations

from minitri.lang.library.mathlib.tools import (
    INFINITY,
    Block,
    decompose,
    divide,
    is_ordinary,
    negate,
    number,
    power_of_two,
    product,
    reciprocal,
    unary,
    with_sign_of,
)
from minitri.lang.python.source import library
from minitri.lang.semantics.arithmetic import fma, maximum, minimum, where
from minitri.lang.semantics.dtypes import float32, float64


@library
def sqrt(x: Block) -> Block:
    """The square root. In fp32 it is approximate, and a subnormal number counts as zero."""
    return unary("sqrt.approx.ftz" if x.dtype == float32 else "sqrt.rn", x)


@library
def sqrt_rn(x: Block) -> Block:
    """The square root, correctly rounded."""
    return unary("sqrt.rn", x)


@library
def rsqrt(x: Block) -> Block:
    """1 / sqrt(x), approximately. A subnormal fp32 counts as zero."""
    return unary("rsqrt.approx.ftz" if x.dtype == float32 else "rsqrt.approx", x)


@library
def rsqrt_rn(x: Block) -> Block:
    """1 / sqrt(x), rounded from a wider result."""
    return divide(number(x.to(float64), 1), sqrt_rn(x.to(float64))).to(x.dtype)


@library
def _closer_to_cube_root(root: Block, cube: Block) -> Block:
    square = product(root, root)
    excess = fma(fma(root, root, negate(square)), root, fma(square, root, negate(cube)))
    return fma(excess, reciprocal(square * -3), root)


@library
def cbrt(x: Block) -> Block:
    """The cube root: the hardware's estimate of 2 ** (log2(x) / 3), improved by Newton's method."""
    significand, exponent = decompose(x)
    third = (exponent + 1200) // 3 - 400  # rounded down
    reduced = significand * power_of_two(x, exponent - 3 * third)
    root = unary("ex2.approx.ftz", unary("lg2.approx.ftz", reduced.to(float32)) * (1 / 3)).to(x.dtype)
    root = _closer_to_cube_root(root, reduced)
    if x.dtype == float64:
        root = _closer_to_cube_root(root, reduced)
    return where(is_ordinary(x), with_sign_of(root * power_of_two(x, third), x), x)


@library
def rcbrt(x: Block) -> Block:
    """1 / cbrt(x)."""
    return divide(number(x, 1), cbrt(x))


@library
def _length(parts: tuple[Block, ...], inverted: bool) -> Block:
    """The root of the sum of squares, or its reciprocal. Scaling keeps the squares in range."""
    largest = abs(parts[0])
    for part in parts[1:]:
        largest = maximum(largest, abs(part))
    exponent = minimum(maximum(decompose(largest)[1], 1 - largest.dtype.exponent_bias), largest.dtype.exponent_bias - 1)
    shrink = power_of_two(largest, -exponent)
    total = number(largest, 0)
    for part in parts:
        total = fma(part * shrink, part * shrink, total)
    # One infinite part settles the length, even if another is a NaN.
    root = where(largest == INFINITY, largest, sqrt_rn(total))
    if inverted:
        return product(divide(number(root, 1), root), shrink)
    else:
        return product(root, power_of_two(largest, exponent))


@library
def length_of_two(x: Block, y: Block, inverted: bool) -> Block:
    return _length((x, y), inverted)


@library
def length_of_three(x: Block, y: Block, z: Block, inverted: bool) -> Block:
    return _length((x, y, z), inverted)


@library
def length_of_four(x: Block, y: Block, z: Block, w: Block, inverted: bool) -> Block:
    return _length((x, y, z, w), inverted)
