"""Warns of a number that is written in a kernel and is too large for the type that it is given.

It is no error, since Triton accepts it and kernels count on that: `-1e9` is often written for a float16's `-inf`.
"""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from typing import Any

from minitri.lang.semantics.context import current
from minitri.lang.semantics.dtypes import dtype

# The greatest finite value of each type that is narrower than a Python float.
_GREATEST = {
    "fp8e4b15": 1.75, "fp8e4nv": 448.0, "fp8e5": 57344.0, "fp16": 65504.0,
    "bf16": (2 - 2.0**-7) * 2.0**127, "fp32": (2 - 2.0**-23) * 2.0**127,
}  # fmt: skip
# By file, the warnings that Python has shown, so that an unrolled loop does not repeat them.
_GIVEN: defaultdict[str, dict[Any, Any]] = defaultdict(dict)


def warn_if_too_large(number: float, target: dtype) -> None:
    """For a float's type, `number` may be an int. An int that is given an integer's type wraps, and is meant to."""
    if abs(number) > _GREATEST.get(target.name, math.inf):
        _check_float(number, target)
    elif isinstance(number, float) and target.is_int() and not target.is_bool() and math.isfinite(number):
        low = target.get_int_min_value()
        high = target.get_int_max_value()
        if not low <= int(number) <= high:
            _warn(f"{number:g} is out of range for tl.{target}, which holds {low} to {high}. Write an integer in range")


def _check_float(number: float, target: dtype) -> None:
    greatest = _GREATEST[target.name]
    half_a_step = 2.0 ** (math.floor(math.log2(greatest)) - target.fp_mantissa_width - 1)
    if math.isinf(number) or abs(number) < greatest + half_a_step:  # up to there it is only rounded
        return
    infinity = math.copysign(math.inf, number)
    wider = "float64" if abs(number) > _GREATEST["fp32"] else "float32"
    problem = f"{number:g} is too large for tl.{target.codegen_name()}, which holds up to {greatest:g}"
    remedy = f"Cast the data with `.to(tl.{wider})` first"
    if target.is_fp8():
        _warn(f"{problem}, and becomes {math.copysign(greatest, number):g}. {remedy}")
    else:
        _warn(f'{problem}, and becomes {infinity}. {remedy}, or write `float("{infinity}")` if that is meant')


def _warn(message: str) -> None:
    context = current()
    if not context.in_library and (place := context.location):
        warnings.warn_explicit(f"{message}.", UserWarning, place.file, place.line, registry=_GIVEN[place.file])
