"""Exact rounding to every floating-point format, in every mode.

NumPy rounds only to nearest. So results are computed in float64, *rounded to odd* where that is inexact: the last bit
then says that something was lost, and a second rounding to a narrower format gives what one rounding would have.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from minitri.sim.types import BF16, E4M3, E5M2, F16, F32, F64, MICROSCALING, S64, U64, Array, DType


class Format(NamedTuple):
    dtype: DType
    precision: int
    min_exponent: int
    """Of the smallest normal number."""
    largest: float


FORMATS = {
    "f32": Format(F32, 24, -126, (2 - 2.0**-23) * 2.0**127),
    "tf32": Format(F32, 11, -126, (2 - 2.0**-10) * 2.0**127),
    "bf16": Format(BF16, 8, -126, (2 - 2.0**-7) * 2.0**127),
    "f16": Format(F16, 11, -14, 65504.0),
    "e4m3": Format(E4M3, 4, -6, 448.0),
    "e5m2": Format(E5M2, 3, -14, 57344.0),
    "e2m1": Format(MICROSCALING["e2m1"], 2, 0, 6.0),
    "e2m3": Format(MICROSCALING["e2m3"], 4, 0, 7.5),
    "e3m2": Format(MICROSCALING["e3m2"], 3, -2, 28.0),
}
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda value: np.trunc(value + np.copysign(0.5, value)),
}


def narrow(value: Array, name: str, mode: str = "rn", saturate: bool = False) -> Array:
    """Round float64 values, exact or rounded to odd, to the format `name`."""
    dtype, precision, min_exponent, largest = FORMATS[name]
    if mode == "rn" and not saturate and name in ("f32", "f16"):
        return value.astype(dtype)
    exponent = np.maximum(np.frexp(value)[1], min_exponent + 1) - precision
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(value, -exponent)), exponent)
    high = largest if saturate or mode in ("rz", "rm") else np.inf
    low = -largest if saturate or mode in ("rz", "rp") else -np.inf
    rounded = np.where(rounded > largest, high, np.where(rounded < -largest, low, rounded))
    return (rounded if saturate else np.where(np.isinf(value), value, rounded)).astype(F32).astype(dtype)


def nearest_tf32(value: Array) -> Array:
    """As the copy engine rounds float32: on a tie to even, and a NaN keeps its bits."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(value), value, narrow(value.astype(F64), "tf32"))


def two_sum(left: Array, right: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lost."""
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)


def to_odd(value: Array, lost: Array) -> Array:
    """`value + lost` rounded to odd, where `value` is the nearest float64."""
    bits = value.view(S64)
    inexact = np.abs(lost) > 0
    towards_zero = inexact & (np.signbit(lost) != np.signbit(value))
    return ((bits - towards_zero) | inexact).view(F64)  # type: ignore[no-any-return]


def odd_sum(left: Array, right: Array, mode: str = "rn") -> Array:
    if mode == "rm":  # the one mode in which x - x is -0
        return -odd_sum(-left, -right)
    return to_odd(*two_sum(left, right))


def fma_f32(a: Array, b: Array, c: Array) -> Array:
    """Rounding twice is wrong only at a tie, which is rare enough to look for."""
    product = np.multiply(a, b, dtype=F64)
    total = product + c
    result: Array = total.astype(F32)
    # Subnormal results have their ties at higher bits, so take any sum whose low 28 bits are zero.
    suspects = np.flatnonzero((total.view(U64) << np.uint64(36) == 0) & (total != result))
    if len(suspects):
        result[suspects] = odd_sum(product[suspects], c[suspects].astype(F64))
    return result


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fma_f64(a: Array, b: Array, c: Array, mode: str = "rn") -> Array:
    """Dekker's exact product, then a sum of three rounded to odd; fractions where that could overflow or underflow."""
    product = a * b
    finite = np.isfinite(a) & np.isfinite(b)
    plain = np.where(finite & np.isinf(c), c, -(-product - c) if mode == "rm" else product + c)
    hard = finite & np.isfinite(c) & (a != 0) & (b != 0)
    if mode == "rn":
        (a_high, a_low) = _halves(a)
        (b_high, b_low) = _halves(b)
        error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        total, lost = two_sum(c, product)
        result = total + odd_sum(lost, error)
        safe = hard & np.isfinite(result) & (np.abs(product) > 1e-250)
        plain = np.where(safe, result, plain)
        hard = hard & ~safe
    return exactly(lambda x, y, z: x * y + z, (a, b, c), hard, plain, mode)


def exactly(
    function: Callable[..., Fraction], operands: tuple[Array, ...], where: Array, rest: Array, mode: str
) -> Array:
    """float64 results by exact arithmetic in the lanes `where`, and `rest` elsewhere."""
    if not where.any():
        return rest
    rows = list(zip(*(operand[where].tolist() for operand in operands), strict=True))
    results = {row: _round_fraction(function(*map(Fraction, row)), mode) for row in set(rows)}
    rest = rest.copy()
    rest[where] = [results[row] for row in rows]
    return rest


def square_root(value: Fraction) -> Fraction:
    """The root, or a number so near it that both round alike."""
    scaled = int(value * 4**1200)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**1201)


def _round_fraction(exact: Fraction, mode: str) -> float:
    if exact == 0:
        return -0.0 if mode == "rm" else 0.0
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    down = mode == "rm" or (mode == "rz" and exact > 0)
    if mode != "rn" and (nearest > exact if down else nearest < exact):
        return math.nextafter(nearest, -math.inf if down else math.inf)
    return nearest
