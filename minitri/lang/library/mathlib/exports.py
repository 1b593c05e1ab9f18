"""Turns the library's functions into the ones that kernels call.

Inside the library, operands are fp32 or fp64 blocks of one shape. A kernel may also pass Python numbers, shapes
that broadcast, and narrower floats, which are computed in fp32 and rounded back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minitri.lang.library.mathlib.tools import Block, number
from minitri.lang.python.source import library
from minitri.lang.semantics.conversions import Operand, to_tensor
from minitri.lang.semantics.debugging import static_assert
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.dtypes import float32
from minitri.lang.semantics.primitives import instruction
from minitri.lang.semantics.shapes import broadcast_to
from minitri.lang.semantics.tensor import tensor

Export = Callable[..., tensor]

# The first module's functions have steps, and the second's are instructions for one type.
_NOT_CONTINUOUS = "minitri.lang.library.mathlib.rounding", "minitri.lang.library.mathlib.intrinsics"
# The arguments in examples: floats, and then integers.
_EXAMPLES = ("x", "y", "1.0", "2.0"), ("at", "n", "3")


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
def narrowed(result: tensor, argument: Block) -> tensor:
    """Undoes `widened`, for a result that is a float."""
    model = argument
    return result.to(model.dtype) if result.dtype.is_floating() else result


def export(name: str, function: Export, *constants: Any, arity: int = 1, summary: str = "") -> Export:
    """`function` as kernels see it. It is given `arity` floats, and then the constants."""

    def of_one(x: Operand) -> tensor:
        return narrowed(function(widened(x), *constants), x)

    def of_two(x: Operand, y: Operand) -> tensor:
        model = widened(x + y)
        return narrowed(function(conformed(x, model), conformed(y, model), *constants), x + y)

    def of_three(x: Operand, y: Operand, z: Operand) -> tensor:
        model = widened(x + y + z)
        return narrowed(function(conformed(x, model), conformed(y, model), conformed(z, model), *constants), x + y + z)

    def of_four(x: Operand, y: Operand, z: Operand, w: Operand) -> tensor:
        model = widened(x + y + z + w)
        result = function(
            conformed(x, model), conformed(y, model), conformed(z, model), conformed(w, model), *constants
        )
        return narrowed(result, x + y + z + w)

    by_arity: tuple[Export, ...] = of_one, of_two, of_three, of_four
    exported = document(_named(library(by_arity[arity - 1]), name, summary or function.__doc__ or ""))
    # Cache keys know the library's functions by qualified name, and `tl.exp` is not `libdevice.exp`.
    exported.__qualname__ = f"{function.__name__}.{name}"
    return exported if function.__module__ in _NOT_CONTINUOUS else continuous(exported)


def export_conversion(name: str, ptx: str, source: Any, result: Any) -> Export:
    """One instruction, which takes the type `source`. The empty instruction keeps the bits as they are."""

    def convert(x: Operand) -> tensor:
        value = to_tensor(x)
        return instruction(ptx, result, value.to(source)) if ptx else value.to(source).to(result, bitcast=True)

    summary = f"Converts {source} to {result} with `{ptx}`." if ptx else f"Reads the bits of {source} as {result}."
    return document(_named(library(convert), name, summary), source.is_int())


def document(function: Export, of_integers: bool = False) -> Export:
    """Add the parameters and an example to the docstring of a function of libdevice."""
    code = vars(function)["fn"].__code__
    lines = []
    arguments = []
    for position, name in enumerate(code.co_varnames[: code.co_argcount]):
        is_integer = of_integers or name in ("n", "exponent")
        lines.append(f"    {name}: {'An integer' if is_integer else 'A float'}, or a block of them.")
        arguments.append(_EXAMPLES[is_integer][position])
    example = f"    result = tl.extra.libdevice.{function.__name__}({', '.join(arguments)})"
    function.__doc__ = "\n".join([function.__doc__ or "", "", "Args:", *lines, "", "Example::", "", example])
    return function


def _named(function: Export, name: str, summary: str) -> Export:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function
