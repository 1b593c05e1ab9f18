"""Small functions that are written in the language itself."""

from __future__ import annotations

from typing import Any

from minitri.lang.library.mathlib.functions import exp
from minitri.lang.python.source import library
from minitri.lang.semantics import reductions
from minitri.lang.semantics.arithmetic import fdiv, minimum
from minitri.lang.semantics.conversions import Operand
from minitri.lang.semantics.debugging import static_warn
from minitri.lang.semantics.tensor import method, tensor


@method
@library
def cdiv(x: Any, div: Any) -> Any:
    """x / div, rounded up, for positive integers. Of two constants it is a constant.

    Args:
        x: The dividend, such as a number of elements.
        div: The divisor, such as the size of a block.

    Example::

        blocks = tl.cdiv(n, 64)  # int32
    """
    return (x + (div - 1)) // div


@method
@library
def sigmoid(x: Operand) -> tensor:
    """The logistic function, 1 / (1 + e ** -x).

    Args:
        x: A float, or a block of them.

    Example::

        silu = x * tl.sigmoid(x)  # fp32[16, 64]
    """
    return 1 / (1 + exp(-x))


@method
@library
def softmax(x: Operand, dim: int | None = None, keep_dims: bool | None = None, ieee_rounding: bool = False) -> tensor:
    """e ** x over its sum along an axis. The result has the shape of `x`.

    Args:
        x: A block of floats.
        dim: The axis, by default the first.
        keep_dims: Ignored, with a warning.
        ieee_rounding: Round the division correctly.

    Example::

        weights = tl.softmax(x, dim=1)  # fp32[16, 64]
    """
    if keep_dims is not None:
        static_warn("`keep_dims` is ignored: the result of `softmax` always has the shape of its input")
    weights = exp(x - reductions.max(x, dim or 0, keep_dims=True))
    return fdiv(weights, reductions.sum(weights, dim or 0, keep_dims=True), ieee_rounding)


@library
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Where a cell of a row-major grid goes if the grid is walked by columns, a few rows at a time.

    Programs that run together then share more of what they load.

    Args:
        i: The cell's row.
        j: The cell's column.
        size_i: The number of rows in the grid.
        size_j: The number of columns.
        size_g: The number of rows in a group.

    Example::

        row, column = tl.swizzle2d(tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 8)
    """
    position = i * size_j + j
    first_row = position // (size_g * size_j) * size_g
    height = minimum(size_i - first_row, size_g)
    within = position % (size_g * size_j)
    return first_row + within % height, within // height
