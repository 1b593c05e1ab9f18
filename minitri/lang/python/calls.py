"""Calls: of @jit functions, which are inlined; of builtins; and of Python's own functions on constants."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.python.context import current
from minitri.lang.python.python_builtins import HOLDERS, items_of
from minitri.lang.python.source import ConstexprFunction, SourceFunction
from minitri.lang.python.statements import inline
from minitri.lang.semantics.constants import constexpr, like, unwrap
from minitri.lang.semantics.context import IMPLEMENTATIONS, Context, is_builtin
from minitri.lang.semantics.conversions import as_tensor, convert, reinterpret
from minitri.lang.semantics.digits import derived
from minitri.lang.semantics.tensor import describe, is_constant


class Semantic:
    """What a builtin written for Triton is passed as `_semantic`. Most only hand it on, and ours ignore it."""

    to_tensor = staticmethod(as_tensor)
    cast = staticmethod(convert)
    bitcast = staticmethod(reinterpret)

    def __init__(self, builder: Context) -> None:
        self.builder = builder

    def call_JitFunction(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """This object also serves as `_generator`."""
        return call(fn, unwrap(args), {name: unwrap(value) for name, value in kwargs.items()})


def _wrap(value: Any) -> Any:
    if isinstance(value, tuple):
        return like(value, map(_wrap, value))
    return constexpr(value) if is_constant(value) else value


def _call_foreign(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    wanted = inspect.signature(function).parameters.keys() & {"_semantic", "_generator", "_builder"}
    extra = dict.fromkeys(wanted, Semantic(current()))
    return function(*map(_wrap, arguments), **{name: _wrap(value) for name, value in keywords.items()}, **extra)


def call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call anything that a kernel can."""
    if isinstance(function, types.MethodType):
        function, arguments = function.__func__, [function.__self__, *arguments]
    result = _call(function, arguments, keywords)
    if not getattr(function, "__dict__", {}).get("is_continuous"):
        return result
    count = len(arguments)

    def again(*operands: Any) -> Any:
        return _call(function, operands[:count], dict(zip(keywords, operands[count:], strict=True)))

    return derived(result, again, (*arguments, *keywords.values()))


def _call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if not callable(function):
        raise CompilationError(f"{describe(function)} cannot be called")
    if isinstance(function, types.FunctionType) and function in IMPLEMENTATIONS:
        return IMPLEMENTATIONS[function](*arguments, **keywords)
    if isinstance(function, SourceFunction) and not isinstance(function, ConstexprFunction):
        return inline(function, arguments, keywords)
    if is_builtin(function):
        run = functools.partial(_call_foreign, function, arguments, keywords)
        return unwrap(current().reads.call_builtin(function, (*arguments, *keywords.values()), run))
    if isinstance(function, type) and issubclass(function, list | tuple):
        if hasattr(function, "_fields"):
            return unwrap(function(*arguments, **keywords))
        return tuple(items_of(arguments[0])) if arguments else ()
    if function in HOLDERS:
        return unwrap(function(*arguments, **keywords))
    if not isinstance(function, ConstexprFunction):
        _require_constants(function, (*arguments, *keywords.values()))
    return unwrap(current().reads.call(function, arguments, keywords))


def _require_constants(function: Any, values: Sequence[Any]) -> None:
    for value in values:
        if not is_constant(value):
            advice = "Use `.to(...)`" if function in (int, float, bool) else "Use a @jit function or one of `tl`"
            raise CompilationError(
                f"{describe(function)} runs while compiling and takes only constants, not {describe(value)}. {advice}."
            )
