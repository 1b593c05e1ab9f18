"""The functions that `tl` and `tl.math` name. On fp32 they favour speed, as Triton's do."""

from __future__ import annotations

from minitri.lang.library.mathlib import exponential, logarithm, roots, rounding, statistics, tools, trigonometry
from minitri.lang.library.mathlib.exports import conformed, narrowed, widened
from minitri.lang.python.source import library
from minitri.lang.semantics.conversions import Operand
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.tensor import method, tensor


@method
@continuous
@library
def exp(x: Operand) -> tensor:
    """e ** x. In float32 the error grows with |x|, to about |x| ulps; `libdevice.exp` is more accurate.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        weights = tl.exp(x - tl.max(x))  # fp32[16, 64]
    """
    return narrowed(exponential.quick_exp(widened(x)), x)


@method
@continuous
@library
def exp2(x: Operand) -> tensor:
    """2 ** x. In float32 it is one instruction, and a subnormal result becomes zero.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        weights = tl.exp2(x * 1.44269504)  # fp32[16, 64]
    """
    return narrowed(exponential.exp2(widened(x)), x)


@method
@continuous
@library
def log(x: Operand) -> tensor:
    """The natural logarithm.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        log_total = tl.log(tl.sum(tl.exp(x), axis=1))  # fp32[16]
    """
    return narrowed(logarithm.log(widened(x)), x)


@method
@continuous
@library
def log2(x: Operand) -> tensor:
    """The logarithm to base 2.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        bits = -tl.log2(x)  # fp32[16, 64]
    """
    return narrowed(logarithm.log2(widened(x)), x)


@method
@continuous
@library
def sin(x: Operand) -> tensor:
    """The sine of an angle in radians.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        rotated = x * tl.cos(y) + x * tl.sin(y)  # fp32[16, 64]
    """
    return narrowed(trigonometry.sin(widened(x)), x)


@method
@continuous
@library
def cos(x: Operand) -> tensor:
    """The cosine of an angle in radians.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        window = 0.5 - 0.5 * tl.cos(at * (6.2831853 / 63))  # fp32[64]
    """
    return narrowed(trigonometry.cos(widened(x)), x)


@method
@continuous
@library
def erf(x: Operand) -> tensor:
    """The error function.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        gelu = 0.5 * x * (1 + tl.erf(x * 0.70710678))  # fp32[16, 64]
    """
    return narrowed(statistics.erf(widened(x)), x)


@method
@continuous
@library
def sqrt(x: Operand) -> tensor:
    """The square root. In float32 it is the hardware's approximation; `sqrt_rn` rounds correctly.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        lengths = tl.sqrt(tl.sum(x * x, axis=1))  # fp32[16]
    """
    return narrowed(roots.sqrt(widened(x)), x)


@method
@continuous
@library
def sqrt_rn(x: Operand) -> tensor:
    """The square root, correctly rounded.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        root = tl.sqrt_rn(x)  # fp32[16, 64]
    """
    return narrowed(roots.sqrt_rn(widened(x)), x)


@method
@continuous
@library
def rsqrt(x: Operand) -> tensor:
    """1 / sqrt(x). In float32 it is the hardware's approximation.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        scale = tl.rsqrt(tl.sum(x * x, axis=1) / 64 + 1e-6)  # fp32[16]
    """
    return narrowed(roots.rsqrt(widened(x)), x)


@method
@library
def floor(x: Operand) -> tensor:
    """The greatest whole number that is not above `x`, as a float.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        fraction = x - tl.floor(x)  # fp32[16, 64]
    """
    return narrowed(rounding.floor(widened(x)), x)


@method
@library
def ceil(x: Operand) -> tensor:
    """The least whole number that is not below `x`, as a float.

    Args:
        x: A float, or a block of them. Narrow floats are computed in float32, and rounded back.

    Example::

        count = tl.ceil(x).to(tl.int32)  # int32[16, 64]
    """
    return narrowed(rounding.ceil(widened(x)), x)


@continuous
@library
def div_rn(x: Operand, y: Operand) -> tensor:
    """x / y, correctly rounded.

    Args:
        x: The dividend.
        y: The divisor. The shapes broadcast, and at least one of the two is a float.

    Example::

        ratio = tl.div_rn(x, y)  # fp32[16, 64]
    """
    model = widened(x + y)
    return narrowed(tools.divide(conformed(x, model), conformed(y, model)), x + y)
