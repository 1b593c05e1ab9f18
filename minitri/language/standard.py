"""The functions that Triton keeps in `triton.language.standard`."""

from minitri.lang.library.sorting import bitonic_merge, sort, topk
from minitri.lang.library.standard import cdiv, sigmoid, softmax, swizzle2d
from minitri.lang.python.source import constexpr_function
from minitri.lang.semantics import arithmetic, dtypes, reductions
from minitri.lang.semantics.indexing import roll, shift
from minitri.lang.semantics.reductions import argmax, argmin, cumprod, cumsum, max, min, reduce_or, sum, xor_sum
from minitri.lang.semantics.shapes import flip, interleave, ravel, squeeze, unsqueeze, zeros, zeros_like
from minitri.lang.semantics.tensor import tensor

__all__ = [
    "argmax", "argmin", "bitonic_merge", "cdiv", "cumprod", "cumsum", "flip", "interleave", "max", "min", "ravel",
    "reduce_or", "roll", "shift", "sigmoid", "softmax", "sort", "squeeze", "sum", "swizzle2d", "topk", "unsqueeze",
    "xor_sum", "zeros", "zeros_like",
]  # fmt: skip


# The rest is private in Triton, but libraries import it.
_get_int_dtype = dtypes.get_int_dtype
_sum_combine = arithmetic.add
_prod_combine = arithmetic.mul
_xor_combine = tensor.__xor__
_or_combine = tensor.__or__
_elementwise_max = arithmetic.maximum
_elementwise_min = arithmetic.minimum
_argmax_combine_tie_break_left = _argmax_combine_tie_break_fast = reductions.greater_pair
_argmin_combine_tie_break_left = _argmin_combine_tie_break_fast = reductions.lesser_pair


@constexpr_function
def _log2(i: int) -> int:
    """The base-2 logarithm, rounded down."""
    return i.bit_length() - 1 if i > 0 else 0


@constexpr_function
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i.bit_count() == 1
