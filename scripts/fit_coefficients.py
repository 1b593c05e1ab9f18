"""Fits the math library's polynomials, and writes them to minitri/lang/library/mathlib/coefficients.py.

    python scripts/fit_coefficients.py

Each fit is weighted least squares on Chebyshev nodes, at the lowest degree that meets its tolerance. Lawson's
iteration then moves the weight to where the error is largest, which brings the fit close to minimax. The
coefficients are rounded one at a time, and those still free make up for each rounding.
"""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mpmath import mp  # type: ignore[import-untyped]

OUTPUT = Path(__file__).parent.parent / "minitri/lang/library/mathlib/coefficients.py"
PRECISIONS = {"fp32": 24, "fp64": 53}
NODES = 80
mp.prec = 240

Real = Any  # mpmath has no type annotations
Function = Callable[[Real], Real]
Polynomial = tuple[float, ...]


class Fit(NamedTuple):
    """A polynomial in (x - origin) that is to stand for `function` between `low` and `high`."""

    function: Function
    low: Real
    high: Real
    # What an error of 1 in the polynomial does to the final result, relatively. The default is 1 / function.
    weight: Function | None = None
    origin: Real = 0
    tolerance: float = 0.25  # in units of 2 ** -precision
    is_root: bool = False  # whether the function is zero at the origin


def rounded(value: Real, precision: int) -> Real:
    with mp.workprec(precision):
        return +value


def least_squares(points: list[Real], values: list[Real], weights: list[Real], terms: int, bits: int) -> list[Real]:
    """The best coefficients of `bits` bits, lowest power first."""
    powers = [[weight * point**power for point, weight in zip(points, weights, strict=True)] for power in range(terms)]
    columns = [*reversed(powers), [value * weight for value, weight in zip(values, weights, strict=True)]]
    # Gram-Schmidt. With the highest power first, substitution finds the constant term first.
    triangle = []
    for index in range(terms):
        norm = mp.fdot(columns[index], columns[index])
        row = [mp.fdot(columns[index], later) / norm for later in columns[index + 1 :]]
        for offset, share in enumerate(row, index + 1):
            columns[offset] = [a - share * b for a, b in zip(columns[offset], columns[index], strict=True)]
        triangle.append(row)
    found: list[Real] = []
    for row in reversed(triangle):
        found.append(rounded(row[-1] - mp.fdot(row[:-1], found[::-1]), bits))
    return found


def solve(name: str, fit: Fit, bits: int) -> Polynomial:
    middle, radius = mp.mpf(fit.low + fit.high) / 2, mp.mpf(fit.high - fit.low) / 2
    places = [middle + radius * mp.cospi((node + 0.5) / mp.mpf(NODES)) for node in range(NODES)]
    points = [place - fit.origin for place in places]
    values = [fit.function(x) / (t if fit.is_root else 1) for x, t in zip(places, points, strict=True)]
    weights = [abs(fit.weight(x) if fit.weight else 1 / value) for x, value in zip(places, values, strict=True)]

    @functools.cache
    def attempt(terms: int, precision: int, rounds: int = 1) -> tuple[Real, list[Real]]:
        emphasis, tries = weights, []
        for _ in range(rounds):
            found = least_squares(points, values, emphasis, terms, precision)
            rows = zip(points, values, weights, strict=True)
            errors = [abs(mp.polyval(found[::-1], t) - value) * weight * 2**bits for t, value, weight in rows]
            tries.append((max(errors), found))
            emphasis = [share * mp.sqrt(error) for share, error in zip(emphasis, errors, strict=True)]
        return min(tries)

    rounds = 12 if bits < 53 else 1  # one more term matters less where there are many
    terms = 2
    while (excess := attempt(terms, mp.prec, rounds)[0] / fit.tolerance) > 1:
        terms += max(1, int(mp.log(excess, 2)) // 12)
    error, found = attempt(terms, bits, rounds)
    print(f"{name}: {terms} terms, error {float(error):.2f} * 2 ** -{bits}")
    return (0.0,) * fit.is_root + tuple(map(float, found))


def odd(function: Function, limit: Real, tolerance: float = 0.25) -> Fit:
    """P, where function(x) = x + x * z * P(z) and z = x * x."""
    return Fit(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, limit**2,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)), tolerance=tolerance,
    )  # fmt: skip


def erfcx(x: Real) -> Real:
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w: Real) -> Real:
    """erfinv(x) / x, where w = -log2(1 - x * x)."""
    x = mp.sqrt(-mp.expm1(-w * mp.ln2))
    log_of_complement = -w * mp.ln2 - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_of_complement, mp.sqrt(w) * 0.75) / x


def stirling_remainder(x: Real) -> Real:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def lgamma_without_roots(t: Real) -> Real:
    """lgamma(x) / ((x - 1) * (x - 2)), where t = log(x / 4)."""
    x = 4 * mp.exp(t)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def hankel(order: int, z: Real) -> Real:
    """J + iY at x = 1 / sqrt(z), without its decay as 1 / sqrt(x) and its steady rotation."""
    x = 1 / mp.sqrt(z)
    return mp.hankel1(order, x) * mp.sqrt(x) * mp.expj((2 * order + 1) * mp.pi / 4 - x)


def polynomials(bits: int) -> Iterator[tuple[str, Fit]]:
    """The docstring of the function that uses each says what it stands for."""
    quarter_turn = mp.pi / 4 * 1.01  # the reduced argument overshoots a little

    def log_of_ratio(q: Real) -> Real:
        return 2 * mp.atanh(q / 2)

    def small_erf(z: Real) -> Real:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    def mapped_erfcx(q: Real) -> Real:
        x = 3 * (1 + q) / (1 - q)
        return erfcx(x) * (1 + 2 * x)

    yield "EXP", Fit(lambda r: (mp.expm1(r) - r) / r**2, -0.35, 0.41, lambda r: r * r / mp.expm1(r))
    yield "SINH", odd(mp.sinh, 1)
    yield "TANH", odd(mp.tanh, 0.6, 0.9 if bits < 53 else 0.25)
    if bits < 53:
        yield "LOG", Fit(lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.415, lambda f: f * f / mp.log1p(f))
        yield "ERF_TAIL", Fit(lambda x: mp.log(mp.erfc(x), 2), 1, 4, lambda x: mp.erfc(x) * mp.ln2, tolerance=0.5)
    else:
        yield "LOG", odd(log_of_ratio, 0.344, 0.1)
        yield "ERF_TAIL", Fit(lambda x: mp.log(mp.erfc(x)), 1, 6, mp.erfc, origin=1)
    cubic = odd(log_of_ratio, 0.344).function
    yield "LOG_EXTENDED", Fit(lambda z: (cubic(z) - mp.mpf(1) / 12) / z, 0, 0.119, lambda z: z * z, 0, 2.0**-11)
    yield "SIN", odd(mp.sin, quarter_turn)
    yield "COS", Fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, quarter_turn**2, lambda z: z / mp.cos(mp.sqrt(z)))
    yield "TAN", odd(mp.tan, quarter_turn, 0.4)
    yield "ASIN", odd(mp.asin, 0.6)
    yield "ATAN", odd(mp.atan, 1, 0.4)
    yield "ERF", Fit(lambda z: small_erf(z) - 1, 0, 1, lambda z: 1 / small_erf(z), tolerance=0.7 if bits < 53 else 0.2)
    yield "ERFCX", Fit(lambda q: mapped_erfcx(q) - 1, -1, 1, lambda q: 1 / mapped_erfcx(q))
    yield "LGAMMA_SMALL", Fit(lambda x: mp.loggamma(1 + x) / x, 0, 0.5, lambda x: x / mp.loggamma(x))
    yield "LGAMMA", Fit(lgamma_without_roots, mp.log(0.125), mp.ln2)
    yield "STIRLING", Fit(lambda z: stirling_remainder(z**-0.5) * z**-0.5, 0, 1 / 64, lambda z: mp.sqrt(z) / 8)
    if bits < 53:
        return  # gamma and the Bessel functions are computed in fp64 alone
    yield "GAMMA", Fit(lambda t: mp.gamma(1.5 + t), -0.5, 0.5)
    for order in (0, 1):
        yield from bessel_polynomials(order)


def bessel_polynomials(order: int) -> Iterator[tuple[str, Fit]]:
    def regular_part_of_y(z: Real) -> Real:
        x = mp.sqrt(z)
        return (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order

    yield f"I{order}_SMALL", Fit(lambda z: mp.besseli(order, mp.sqrt(z)) / mp.sqrt(z) ** order, 0, 16)
    yield f"J{order}_SMALL", Fit(lambda z: mp.besselj(order, mp.sqrt(z)) / mp.sqrt(z) ** order, 0, 2.25)
    yield f"Y{order}_SMALL", Fit(regular_part_of_y, 0, 0.25, lambda z: 1)
    yield f"AMPLITUDE{order}", Fit(lambda z: abs(hankel(order, z)), 0, 1 / 64, tolerance=1)
    yield f"PHASE{order}", Fit(lambda z: mp.arg(hankel(order, z)) / mp.sqrt(z), 0, 1 / 64, mp.sqrt, tolerance=1)


def pieces(function: Function, edges: list[float], roots: tuple[float, ...] = ()) -> list[Fit]:
    """A fit between each two edges: about the root there, given roughly, or else about the middle."""
    fits = []
    for low, high in zip(edges, edges[1:], strict=False):
        inside = [mp.findroot(function, root) for root in roots if low < root < high]
        origin = inside[0] if inside else rounded(mp.mpf(low + high) / 2, 8)
        fits.append(Fit(function, low, high, origin=origin, is_root=bool(inside)))
    return fits


def piecewise(bits: int) -> Iterator[tuple[str, list[Fit]]]:
    near, far = ([3, 4.875], [4.875, 7.75, 12.3]) if bits < 53 else ([3, 4.75, 7.25], [7.25, 15.5, 32.8])
    yield "ERFINV_CENTRE", pieces(erfinv_ratio, [0, 9])
    yield "ERFINV_TAIL", pieces(lambda root: erfinv_ratio(root**2), near)
    yield "ERFINV_FAR_TAIL", pieces(lambda root: erfinv_ratio(root**2), far)
    if bits < 53:
        return
    for order in (0, 1):
        scaled = functools.partial(lambda n, t: mp.besseli(n, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t), order)
        yield f"I{order}_LARGE", pieces(scaled, [0, 0.0625, 0.125, 0.25])
    yield "J0", pieces(functools.partial(mp.besselj, 0), [1.5, 4, 7, 8], (2.4, 5.5))
    yield "J1", pieces(functools.partial(mp.besselj, 1), [1.5, 2.5, 5.4, 8], (3.8, 7.0))
    yield "Y0", pieces(functools.partial(mp.bessely, 0), [0.5, 1.3, 2.6, 5.5, 8], (0.9, 4.0, 7.1))
    yield "Y1", pieces(functools.partial(mp.bessely, 1), [0.5, 1.3, 3.2, 4, 7, 8], (2.2, 5.4))


def in_parts(value: Real, bits: int, count: int = 2) -> Polynomial:
    """Floats whose sum is the value, each holding what those before it could not."""
    parts: list[Real] = []
    for _ in range(count):
        parts.append(rounded(value - mp.fsum(parts), bits))
    return tuple(map(float, parts))


def tables(bits: int) -> Iterator[tuple[str, Any]]:
    constants = {
        "LN2": mp.ln2, "LN10": mp.ln10, "LOG2_E": 1 / mp.ln2, "LOG10_E": 1 / mp.ln10, "LOG10_2": mp.log10(2),
        "PI": mp.pi, "TWELFTH": mp.mpf(1) / 12, "SQRT_HALF": mp.sqrt(0.5), "SQRT2": mp.sqrt(2),
    }  # fmt: skip
    for name, value in constants.items():
        yield name, in_parts(value, bits)
    yield "HALF_PI", in_parts(mp.pi / 2, bits, 3)
    words = 7 if bits < 53 else 19
    with mp.workprec(64 * words + 64):
        digits = int(mp.ldexp(2 / mp.pi, 64 * words - 32))
    yield "TWO_OVER_PI_WORDS", tuple(digits >> 64 * word & 2**64 - 1 for word in reversed(range(words)))
    for name, fit in polynomials(bits):
        yield name, solve(name, fit, bits)
    for name, fits in piecewise(bits):
        yield name, tuple((float(fit.low), in_parts(fit.origin, bits), solve(name, fit, bits)) for fit in fits)


def spelled(value: Any, bits: int) -> str:
    """As `repr`, but with no more digits than the precision needs."""
    if isinstance(value, tuple):
        return f"({', '.join(spelled(item, bits) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, int):
        return f"0x{value:016X}"
    return repr(float(f"{value:.{math.ceil(bits * math.log10(2)) + 1}g}"))


HEADER = '''"""Written by scripts/fit_coefficients.py: change that, not this.

Each table has an entry for each precision that uses it. A constant is a sum of parts, the largest first. A
polynomial starts with its constant term. A piecewise function lists (lower edge, origin in parts, polynomial).
"""

from typing import Any

Table = dict[str, Any]

# fmt: off
'''


def main() -> None:
    entries: dict[str, list[str]] = {}
    for precision, bits in PRECISIONS.items():
        for name, value in tables(bits):
            text = f'"{precision}": {spelled(value, bits)},'
            lines = textwrap.wrap(text, 120, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)
            entries.setdefault(name, []).extend(lines)
    OUTPUT.write_text(
        HEADER + "".join("\n".join([f"{name}: Table = {{", *lines, "}\n"]) for name, lines in entries.items())
    )


if __name__ == "__main__":
    main()
