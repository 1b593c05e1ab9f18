"""Small functions that are written in the language itself."""

from __future__ import annotations

from typing import Any

from minitri.lang.library.mathlib.functions import exp
from minitri.lang.python.source import library
from minitri.lang.semantics import reductions
from minitri.lang.semantics.arithmetic import fdiv, minimum
from minitri.lang.semantics.debugging import static_warn
from minitri.lang.semantics.tensor import method


@method
@library
def cdiv(x: Any, div: Any) -> Any:
    """x / div, rounded up, for positive integers."""
    return (x + (div - 1)) // div


@method
@library
def sigmoid(x: Any) -> Any:
    """1 / (1 + e ** -x)."""
    return 1 / (1 + exp(-x))


@method
@library
def softmax(x: Any, dim: Any = None, keep_dims: Any = None, ieee_rounding: Any = False) -> Any:
    """e ** x over its sum along an axis, by default the first. The result has the shape of `x`."""
    if keep_dims is not None:
        static_warn("`keep_dims` is ignored: the result of `softmax` always has the shape of its input")
    weights = exp(x - reductions.max(x, dim or 0, keep_dims=True))
    return fdiv(weights, reductions.sum(weights, dim or 0, keep_dims=True), ieee_rounding)


@library
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> Any:
    """Where the cell (i, j) of a row-major grid goes if the grid is walked by columns, `size_g` rows at a time."""
    position = i * size_j + j
    first_row = position // (size_g * size_j) * size_g
    height = minimum(size_i - first_row, size_g)
    within = position % (size_g * size_j)
    return first_row + within % height, within // height
