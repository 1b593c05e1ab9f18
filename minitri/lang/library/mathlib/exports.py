"""Turns the library's functions into the ones that kernels call.

Inside the library, operands are fp32 or fp64 blocks of one shape. A kernel may also pass Python numbers, shapes
that broadcast, and narrower floats, which are computed in fp32 and rounded back.
"""

from __future__ import annotations

from typing import Any

from minitri.lang.library.mathlib.tools import Block, number
from minitri.lang.python.source import SourceFunction, library
from minitri.lang.semantics.debugging import static_assert
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.dtypes import float32
from minitri.lang.semantics.primitives import instruction
from minitri.lang.semantics.shapes import broadcast_to

# The first module's functions have steps, and the second's are instructions for one type.
_NOT_CONTINUOUS = "minitri.lang.library.mathlib.rounding", "minitri.lang.library.mathlib.intrinsics"


@library
def widened(x: Block) -> Block:
    value = x  # which makes a tensor of a Python number
    static_assert(value.dtype.is_floating(), f"this function needs a floating-point argument, not {value.dtype}")
    return value if value.dtype.primitive_bitwidth > 32 else value.to(float32)


@library
def conformed(x: Block, model: Block) -> Block:
    """A tensor or a Python number, with the type and the shape of `model`."""
    return broadcast_to(x.to(model.dtype), model.shape) if hasattr(x, "dtype") else number(model, x)


@library
def narrowed(result: Block, argument: Block) -> Block:
    """Undoes `widened`, for a result that is a float."""
    model = argument
    return result.to(model.dtype) if result.dtype.is_floating() else result


def export(name: str, function: SourceFunction, *constants: Any, arity: int = 1, summary: str = "") -> SourceFunction:
    """`function` as kernels see it. It is given `arity` floats, and then the constants."""

    def of_one(x: Block) -> Block:
        return narrowed(function(widened(x), *constants), x)

    def of_two(x: Block, y: Block) -> Block:
        model = widened(x + y)
        return narrowed(function(conformed(x, model), conformed(y, model), *constants), x + y)

    def of_three(x: Block, y: Block, z: Block) -> Block:
        model = widened(x + y + z)
        return narrowed(function(conformed(x, model), conformed(y, model), conformed(z, model), *constants), x + y + z)

    def of_four(x: Block, y: Block, z: Block, w: Block) -> Block:
        model = widened(x + y + z + w)
        result = function(
            conformed(x, model), conformed(y, model), conformed(z, model), conformed(w, model), *constants
        )
        return narrowed(result, x + y + z + w)

    exported = _named(library((of_one, of_two, of_three, of_four)[arity - 1]), name, summary or function.__doc__ or "")
    # Cache keys know the library's functions by qualified name, and `tl.exp` is not `libdevice.exp`.
    exported.__qualname__ = f"{function.__name__}.{name}"
    return exported if function.fn.__module__ in _NOT_CONTINUOUS else continuous(exported)


def export_conversion(name: str, ptx: str, source: Any, result: Any) -> SourceFunction:
    """One instruction, which takes the type `source`. The empty instruction keeps the bits as they are."""

    def convert(x: Block) -> Block:
        value = x
        return instruction(ptx, result, value.to(source)) if ptx else value.to(source).to(result, bitcast=True)

    return _named(library(convert), name, f"Converts {source} to {result} with `{ptx or 'mov'}`.")


def _named(function: SourceFunction, name: str, summary: str) -> SourceFunction:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function
