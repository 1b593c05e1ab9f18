"""Printing while compiling, and asserting then and at run time."""

from __future__ import annotations

import warnings
from typing import Any

from minitri.errors import CompilationError, CompileTimeAssertionFailure
from minitri.lang.semantics import checks
from minitri.lang.semantics.constants import constexpr
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import as_mask, as_tensor, common_shape, convert
from minitri.lang.semantics.dtypes import int1
from minitri.lang.semantics.tensor import describe, emit_op, is_constant, tensor


def _shown(value: Any) -> Any:
    """A tensor as Triton prints it, for the tools and tests that read the output."""
    if not isinstance(value, tensor):
        return value
    return f"{value.dtype}[{', '.join(str(constexpr(extent)) for extent in value.shape)}]"


@builtin
def static_print(*values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: Any = False) -> None:
    """Print while compiling. A tensor shows as its type."""
    print(*map(_shown, values), sep=sep, end=end, file=file, flush=flush)


@builtin
def static_warn(message: str) -> None:
    """Warn while compiling, at the line of the user's that is being built."""
    place = current().location
    warnings.warn_explicit(message, UserWarning, place.file if place else "<kernel>", place.line if place else 0)


@builtin
def static_assert(cond: Any, msg: Any = "") -> None:
    """Refuse to compile unless a constant condition holds."""
    if not is_constant(cond):
        raise CompilationError(f"the condition of `static_assert` must be a constexpr, not {describe(cond)}")
    if not cond:
        raise CompileTimeAssertionFailure(f"static assertion failed: {msg}" if msg else "static assertion failed")


@builtin
def device_assert(cond: Any, msg: Any = "", mask: Any = None) -> None:
    """Under the `debug` option, stop the kernel if the condition is false where `mask` is true."""
    message = checks.string(msg, "the message of an assertion")
    if current().options.debug:
        holds = convert(cond, int1)
        if mask is not None:
            holds |= ~as_mask(mask, common_shape(holds, mask))
        emit_op("assert", [holds.handle], (), message=message)


@builtin
def expect_zero(x: Any, mask: Any) -> Any:
    """Gives `x`. Under the `debug` option, stops the kernel unless `x` is zero where `mask` is true."""
    value = as_tensor(x)
    checks.require(not value.dtype.is_ptr(), "`expect_zero` needs numbers, not pointers")
    device_assert(value == 0, "`expect_zero` found a value that is not zero", as_mask(mask, common_shape(value, mask)))
    return x
