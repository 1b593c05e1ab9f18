"""Sorting, by bitonic networks.

A network's comparisons do not depend on the data, which suits threads in lockstep. Each step pairs the elements
whose indices differ in one bit, so it is a `part` of the block by that bit, an exchange, and an `assemble`.
"""

from __future__ import annotations

import math
from typing import Any

from minitri.lang.semantics import checks
from minitri.lang.semantics.arithmetic import maximum, where
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor, reshaped
from minitri.lang.semantics.reductions import widen_to_32_bits
from minitri.lang.semantics.shapes import arange, assemble, part, ravel
from minitri.lang.semantics.tensor import method, tensor


def _halves(flat: tensor, bit: int) -> tuple[tensor, tensor]:
    return part(flat, bit, 0, (flat.numel // 2,)), part(flat, bit, 1, (flat.numel // 2,))


def _merge(flat: tensor, stride: int, length: int, descending: bool | None) -> tensor:
    """Sort runs of `length` elements, `stride` apart, that each rise and then fall.

    With no direction, neighbouring runs go opposite ways, and so make such a run of twice the length.
    """
    if length == 1:
        return flat
    # In either half the bit that tells neighbouring runs apart has moved down one place.
    falls = (arange(0, flat.numel // 2) & stride * length // 2) != 0 if descending is None else None
    for level in reversed(range(length.bit_length() - 1)):
        low, high = _halves(flat, stride << level)
        swap = low < high if descending else low > high
        swap = swap if falls is None else swap ^ falls
        flat = assemble(where(swap, high, low), where(swap, low, high), stride << level, flat.shape)
    return flat


def _along(x: Any, dim: Any) -> tuple[tensor, int, int]:
    """A block, the axis meant, and the distance between neighbours along it."""
    block = as_tensor(x)
    axis = checks.axis(-1 if dim is None else dim, len(block.shape))
    return block, axis, math.prod(block.shape[axis + 1 :])


def _sort_runs(flat: tensor, stride: int, length: int, descending: bool | None) -> tensor:
    for level in range(1, length.bit_length()):
        flat = _merge(flat, stride, 1 << level, descending if 1 << level == length else None)
    return flat


@method
@builtin
def sort(x: Any, dim: Any = None, descending: Any = False) -> tensor:
    """Sort along an axis, by default the last. With a NaN present the order is not defined."""
    block, axis, stride = _along(x, dim)
    flat = _sort_runs(ravel(block), stride, block.shape[axis], checks.flag(descending, "`descending`"))
    return reshaped(flat, block.shape)


@builtin
def bitonic_merge(x: Any, dim: Any = None, descending: Any = False) -> tensor:
    """Sort along an axis on which the elements already rise and then fall, or fall and then rise."""
    block, axis, stride = _along(x, dim)
    flat = _merge(ravel(block), stride, block.shape[axis], checks.flag(descending, "`descending`"))
    return reshaped(flat, block.shape)


@builtin
def topk(x: Any, k: Any, dim: Any = None) -> tensor:
    """The `k` greatest elements along an axis, greatest first. If any are dropped, the type widens as in `max`."""
    block, axis, stride = _along(x, dim)
    k = checks.integer(k, "`k`")
    length = block.shape[axis]
    checks.require(1 <= k <= length, f"`k` must lie between 1 and the axis's extent, {length}, and it is {k}")
    shape = checks.shape((*block.shape[:axis], k, *block.shape[axis + 1 :]))
    flat = _sort_runs(ravel(block), stride, k, True if k == length else None)
    while length > k:
        # The greater of each pair, from a rising run and a falling one, are the top k of both.
        flat = maximum(*_halves(widen_to_32_bits(flat), stride * k))
        length = length // 2
        flat = _merge(flat, stride, k, True if k == length else None)
    return reshaped(flat, shape)
