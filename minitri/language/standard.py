"""The functions that Triton keeps in `triton.language.standard`."""

from minitri.lang.reductions import argmax, argmin, cumprod, cumsum, max, min, reduce_or, sum, xor_sum
from minitri.lang.shapes import flip, interleave, ravel, zeros, zeros_like
from minitri.lang.sorting import bitonic_merge, sort, topk
from minitri.lang.source import constexpr_function
from minitri.lang.standard import cdiv, sigmoid, softmax, swizzle2d

__all__ = [
    "argmax", "argmin", "bitonic_merge", "cdiv", "cumprod", "cumsum", "flip", "interleave", "max", "min", "ravel",
    "reduce_or", "sigmoid", "softmax", "sort", "sum", "swizzle2d", "topk", "xor_sum", "zeros", "zeros_like",
]  # fmt: skip


@constexpr_function
def _log2(i: int) -> int:
    """The base-2 logarithm, rounded down. It is private in Triton, but libraries import it."""
    return i.bit_length() - 1 if i > 0 else 0


@constexpr_function
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i.bit_count() == 1
