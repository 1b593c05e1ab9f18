"""Triton's rules for the type of a Python number, and for the type in which two operands meet."""

from __future__ import annotations

import functools
import math

from minitri.errors import CompilationError
from minitri.lang.semantics.dtypes import bfloat16, dtype, float16, float32, float64, int1, int32, int64, uint32, uint64

_LEAST_NORMAL_FLOAT32 = 2.0**-126
_GREATEST_FLOAT32 = (2 - 2.0**-23) * 2.0**127
_INTEGER_LITERALS = [(t.get_int_min_value(), t.get_int_max_value(), t) for t in (int32, uint32, int64, uint64)]


def literal_type(number: float) -> dtype:
    """The type of a number that stands alone."""
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        is_special = number == 0 or not math.isfinite(number)
        return float32 if is_special or _LEAST_NORMAL_FLOAT32 <= abs(number) <= _GREATEST_FLOAT32 else float64
    for low, high, candidate in _INTEGER_LITERALS:
        if low <= number <= high:
            return candidate
    raise CompilationError(f"an integer of {number.bit_length()} bits does not fit in any integer type")


@functools.cache
def common_type(a: dtype, b: dtype, divides: bool = False) -> dtype:
    """The type in which two tensors are combined. There is no division of halves or fp8, so `divides` widens them."""
    if a.is_ptr() or b.is_ptr():
        raise CompilationError(
            f"invalid operands of types {a} and {b}: a pointer takes only + and - of an integer. "
            "For the number that it points at, use `tl.load(pointer)`."
        )
    if a.is_int() and b.is_int():
        if divides and a.int_signedness != b.int_signedness:
            raise CompilationError(f"{a} and {b} differ in signedness, so /, // and % need a cast of one of them")
        return max(a, b, key=lambda each: (each.int_bitwidth, each.is_int_unsigned()))
    for wide in (float64, float32):
        if wide in (a, b):
            return wide
    if divides:
        return float32
    if a == b:
        return a
    if float16 in (a, b) or (a.is_fp8() and b.is_fp8()):
        return float16
    if bfloat16 in (a, b):
        return float32
    raise CompilationError(f"{a} and {b} have no common type: cast one of them")


def adapts(number: float, other: dtype) -> bool:
    """Whether a Python number can take a tensor's type: it is of no higher kind, and an integer is in range.

    A float does not become an fp8, which would leave too little of it to compare with.
    """
    if isinstance(number, float) and other.is_fp8():
        return False
    return not other.is_ptr() and literal_type(number).kind() <= other.kind() and _is_in_range(number, other)


def _is_in_range(number: float, target: dtype) -> bool:
    return not target.is_int() or target.get_int_min_value() <= number <= target.get_int_max_value()


def weak_type(number: float, other: dtype, divides: bool = False) -> dtype:
    """The type in which a Python number meets a tensor: the tensor's, unless the number is of a higher kind."""
    own = literal_type(number)
    if other.is_ptr() or own.kind() > other.kind():
        result = common_type(own, other, divides)
    else:
        result = common_type(other, other, divides)
    if not _is_in_range(number, result):
        raise CompilationError(
            f"the scalar {number} is out of range for {result}: cast the tensor to a type that holds it"
        )
    return result
