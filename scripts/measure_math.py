"""Measures the math library's errors against mpmath, and rewrites the table in docs/math.md.

    python scripts/measure_math.py [samples]

It runs on the GPU if there is one, and on the simulator otherwise. The tests hold each function to the bounds here.
"""

import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp  # type: ignore[import-untyped]

import minitri
import minitri.language as tl
from minitri.driver.backend import current_device
from minitri.language.extra import libdevice

PAGE = Path(__file__).parent.parent / "docs/math.md"
BLOCK = 128
Array = Any
Range = tuple[float, float]
HUGE = math.inf  # as the end of a range: the type's largest number
EVERYTHING, POSITIVE, UNIT = [(-HUGE, HUGE), (-8, 8), (-1, 1)], [(0, HUGE), (0, 8), (0.7, 1.4)], [(-1, 1)]
EXPONENTS = [(-750, 750), (-105, 90), (-2, 2)]
ANGLES = [(-HUGE, HUGE), (-2e5, 2e5), (-7, 7)]


class Case(NamedTuple):
    name: str
    reference: Callable[..., Any]
    ranges: Sequence[Sequence[Range]]  # for each argument
    bounds: tuple[float, float]  # in ulps, for fp32 and fp64
    note: str = ""
    floor: float = 0  # a smaller result is measured in ulps of this number

    @property
    def function(self) -> Any:
        return getattr(tl if self.name.startswith("tl.") else libdevice, self.name.removeprefix("tl."))


def bounded(function: Callable[..., Any], limit: float) -> Callable[..., Any]:
    """Spares mpmath the arguments at which the result has long since overflowed or settled."""
    return lambda x: function(max(min(x, limit), -limit))


def erfcx(x: Any) -> Any:
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 30 else mp.erfc(x) * mp.exp(x * x)


def erfcinv(y: Any) -> Any:
    if y > 1e-3:
        return mp.erfinv(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)))


def cbrt(x: Any) -> Any:
    return mp.sign(x) * mp.cbrt(abs(x))


def length(*parts: Any) -> Any:
    return mp.norm(parts)


def _bessel(name: str, function: Callable[..., Any], order: int) -> list[Case]:
    return [
        Case(name, lambda x: function(order, x), [[(0, 8), (0, 1)]], (1, 5), "x < 8"),
        Case(name, lambda x: function(order, x), [[(8, 30), (8, 1e15)]], (1, 2), "x > 8, in ulps of 1", 1),
    ]


CASES = [
    Case("tl.exp", mp.exp, [[(-1, 1)]], (3.5, 1), "\\|x\\| < 1"),
    Case("tl.exp", mp.exp, [[(-87, 88)]], (90, 1), "\\|x\\| < 88"),
    Case("exp", mp.exp, [EXPONENTS], (3, 1)),
    Case("exp2", lambda x: 2**x, [[(-126, 130), (-2, 2)]], (2.5, 1.5), "x > -126"),
    Case("exp10", lambda x: 10**x, [[(-330, 330), (-46, 40), (-2, 2)]], (1.5, 1.5)),
    Case("expm1", mp.expm1, [EXPONENTS], (1.5, 1.5)),
    Case("log", mp.log, [POSITIVE], (1, 1)),
    Case("log2", lambda x: mp.log(x, 2), [POSITIVE], (1.5, 1)),
    Case("log10", mp.log10, [POSITIVE], (2, 1.5)),
    Case("log1p", mp.log1p, [[(0, HUGE), (-1, 1), (-1, 8)]], (1.5, 1.5)),
    Case("pow", mp.power, [POSITIVE, [(-2, 2), (-40, 40), (-2000, 2000)]], (2, 2)),
    Case("sqrt", mp.sqrt, [[(2.0**-126, HUGE), (1, 4)]], (2, 0.5), "x > 2**-126"),
    Case("rsqrt", lambda x: 1 / mp.sqrt(x), [[(2.0**-126, HUGE), (1, 4)]], (2.5, 2), "x > 2**-126"),
    Case("tl.sqrt_rn", mp.sqrt, [POSITIVE], (0.5, 0.5)),
    Case("tl.div_rn", lambda x, y: x / y, [EVERYTHING] * 2, (0.5, 0.5)),
    Case("cbrt", cbrt, [EVERYTHING], (1, 1)),
    Case("rcbrt", lambda x: 1 / cbrt(x), [EVERYTHING], (2, 2)),
    Case("hypot", length, [EVERYTHING] * 2, (1.5, 1.5)),
    Case("rhypot", lambda *parts: 1 / length(*parts), [EVERYTHING] * 2, (2.5, 2.5)),
    Case("norm3d", length, [EVERYTHING] * 3, (2, 2)),
    Case("rnorm3d", lambda *parts: 1 / length(*parts), [EVERYTHING] * 3, (3, 3)),
    Case("norm4d", length, [EVERYTHING] * 4, (2, 2)),
    Case("rnorm4d", lambda *parts: 1 / length(*parts), [EVERYTHING] * 4, (3, 3)),
    Case("sin", mp.sin, [ANGLES], (2, 2)),
    Case("cos", mp.cos, [ANGLES], (2, 2)),
    Case("tan", mp.tan, [ANGLES], (4, 3.5)),
    Case("sinpi", mp.sinpi, [ANGLES], (2, 2)),
    Case("cospi", mp.cospi, [ANGLES], (2, 2)),
    Case("asin", mp.asin, [UNIT], (2.5, 2.5)),
    Case("acos", mp.acos, [UNIT], (2, 2)),
    Case("atan", mp.atan, [EVERYTHING], (2, 2)),
    Case("atan2", mp.atan2, [EVERYTHING] * 2, (2, 2)),
    Case("sinh", mp.sinh, [EXPONENTS], (2, 2)),
    Case("cosh", mp.cosh, [EXPONENTS], (2, 2)),
    Case("tanh", bounded(mp.tanh, 99), [EVERYTHING], (3, 1.5)),
    Case("asinh", mp.asinh, [EVERYTHING], (3, 3)),
    Case("acosh", mp.acosh, [[(1, HUGE), (1, 8), (1, 1.01)]], (3, 3)),
    Case("atanh", mp.atanh, [UNIT], (3, 2.5)),
    Case("erf", bounded(mp.erf, 9), [EVERYTHING], (2, 2)),
    Case("erfc", mp.erfc, [[(-6, 28), (-3, 11), (-1, 1)]], (4, 4)),
    Case("erfcx", erfcx, [[(0, HUGE), (-27, 27), (-3, 9)]], (4, 4)),
    Case("erfinv", mp.erfinv, [[(-1, 1), (0.999, 1), (0.9999999, 1)]], (3, 3)),
    Case("erfcinv", erfcinv, [[(0, 2), (0, 0.001)]], (3, 3)),
    Case("normcdf", mp.ncdf, [[(-39, 9), (-14, 5), (-1, 1)]], (5, 5)),
    Case("normcdfinv", lambda p: -mp.sqrt(2) * erfcinv(2 * p), [[(0, 1), (0, 0.001)]], (5, 5)),
    Case("lgamma", mp.loggamma, [[(0, HUGE), (0, 12), (0, 3)]], (4, 4), "x > 0"),
    Case("lgamma", lambda x: mp.loggamma(x).real, [[(-1e4, 0), (-12, 0)]], (4, 4), "x < 0, in ulps of at least 8", 8),
    Case("cyl_bessel_i0", lambda x: mp.besseli(0, x), [[(-720, 720), (-20, 20)]], (1, 4)),
    Case("cyl_bessel_i1", lambda x: mp.besseli(1, x), [[(-720, 720), (-20, 20)]], (1, 4)),
    *_bessel("j0", mp.besselj, 0), *_bessel("j1", mp.besselj, 1),
    *_bessel("y0", mp.bessely, 0), *_bessel("y1", mp.bessely, 1),
]  # fmt: skip


@minitri.jit
def apply(out_ptr: Any, pointers: Any, function: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, function(*[tl.load(pointer + at) for pointer in pointers]))


def evaluate(function: Any, *arguments: Array, dtype: Any = None) -> Array:
    """The function of each element, computed by a kernel."""
    size = len(arguments[0])
    padded = tuple(np.resize(argument, -(-size // BLOCK) * BLOCK) for argument in arguments)
    result = np.zeros(len(padded[0]), dtype or arguments[0].dtype)
    apply[(len(result) // BLOCK,)](result, padded, function, BLOCK)
    return result[:size]


def draw(ranges: Sequence[Range], dtype: Any, count: int, random: np.random.Generator) -> Array:
    """From each range, some numbers spread evenly by value and some by bit pattern, which covers every size."""
    integer, largest, found = np.dtype(f"i{np.dtype(dtype).itemsize}"), float(np.finfo(dtype).max), []
    for low, high in ranges:
        ends = np.clip([low, high], -largest, largest).astype(dtype)
        first, last = np.abs(ends).view(integer) * np.sign(ends).astype(integer)
        patterns = random.integers(first, last, count, integer)
        by_pattern = np.abs(patterns).view(dtype) * np.sign(patterns).astype(dtype)
        by_value = by_pattern if high == HUGE else random.uniform(low, high, count).astype(dtype)
        found.append(np.where(random.random(count) < 0.15, by_pattern, by_value))
    values = random.choice(np.concatenate(found), count, replace=False)
    return np.where(values == 0, dtype(sum(ranges[-1]) / 2 or 0.5), values)


def error_in_ulps(actual: float, exact: Any, dtype: Any, floor: float) -> float:
    info = np.finfo(dtype)
    if math.isnan(actual):
        return math.inf
    if abs(exact) > float(info.max) and math.isinf(actual) and (actual > 0) == (exact > 0):
        return 0
    exponent = max(mp.frexp(max(abs(exact), floor))[1] - 1, info.minexp) if exact or floor else info.minexp
    return float(mp.ldexp(abs(actual - exact), int(info.nmant - exponent)))


def measure(case: Case, dtype: Any, count: int) -> tuple[float, tuple[float, ...]]:
    """The largest error among `count` samples, and the arguments that gave it."""
    random = np.random.default_rng(0)
    arguments = [draw(ranges, dtype, count, random) for ranges in case.ranges]
    results = evaluate(case.function, *arguments).tolist()
    with mp.workprec(100):
        return max(
            (error_in_ulps(result, case.reference(*map(mp.mpf, given)), dtype, case.floor), given)
            for result, given in zip(results, zip(*(each.tolist() for each in arguments), strict=True), strict=True)
        )


def main(count: int = 4096) -> None:
    device = current_device()
    where = "the simulator" if device.is_simulated else f"an {device.properties.name}"
    lines = [
        f"Measured on {where}, with {count:,} samples for each figure, by `python scripts/measure_math.py {count}`.",
        "", "| Function | Arguments | fp32 | bound | fp64 | bound |", "|---|---|--:|--:|--:|--:|",
    ]  # fmt: skip
    for case in CASES:
        errors = [measure(case, dtype, count)[0] for dtype in (np.float32, np.float64)]
        cells = [f"{error:.2f} | {bound:g}" for error, bound in zip(errors, case.bounds, strict=True)]
        lines.append(f"| `{case.name}` | {case.note or 'all'} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    table = "<!-- measured -->\n" + "\n".join(lines) + "\n<!-- end -->"
    PAGE.write_text(re.sub(r"<!-- measured -->.*<!-- end -->", lambda _: table, PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
