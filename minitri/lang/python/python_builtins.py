"""The Python builtins that a kernel may use, and the attributes that it may read."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.python import advice, ranges
from minitri.lang.python.context import MAX_EXPANSIONS, current
from minitri.lang.python.reads import MISSING
from minitri.lang.semantics import arithmetic, checks, printing
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import as_tensor
from minitri.lang.semantics.digits import continuous
from minitri.lang.semantics.tensor import describe, is_constant, tensor, type_of


def items_of(value: Any) -> Any:
    """The items of anything that can be iterated over while compiling, as a sequence."""
    if isinstance(value, ranges.range | ranges.static_range):
        bounds = [checks.integer(each, "each bound of this range") for each in (value.start, value.end, value.step)]
        checks.require(bounds[2], "the step of a range must not be zero")
        items = range(*bounds)
        checks.require(not items[MAX_EXPANSIONS:], f"at most {MAX_EXPANSIONS} iterations can be unrolled: use `range`")
        return items
    if not isinstance(value, tuple | str | dict):
        raise CompilationError(f"{describe(value)} cannot be iterated over or unpacked: that takes a tuple or a range")
    return current().reads.apply(tuple, value) if isinstance(value, dict) else tuple(value)


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`. Constants also have what Triton's wrappers of them have, and numbers what tensors have."""
    if (found := current().reads.attribute(owner, name)) is not MISSING:
        return unwrap(found)
    if name == "type":
        return type_of(owner)
    if (name == "value" and is_constant(owner)) or (name == "values" and isinstance(owner, tuple)):
        return owner
    if isinstance(owner, int | float) and hasattr(tensor, name):  # an integer argument is a constant when it is 1
        return getattr(as_tensor(owner), name)
    instead = advice.for_missing_attribute(owner, name)
    raise CompilationError(f"{describe(owner)} has no attribute `{name}`" + (f". {instead}" if instead else ""))


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return builtin(function)


def _extreme(name: str, of_tensors: Callable[..., tensor]) -> Callable[..., Any]:
    def function(*values: Any, **keywords: Any) -> Any:
        values = tuple(items_of(values[0])) if len(values) == 1 else values
        if is_constant(values):
            return current().reads.call(getattr(builtins, name), (values,), keywords)
        return functools.reduce(functools.partial(of_tensors, **keywords), values)

    return continuous(_named(name, function))


def _over_items(name: str) -> Callable[..., Any]:
    def function(*values: Any, **keywords: Any) -> Any:
        result = getattr(builtins, name)(*map(items_of, values), **keywords)
        return result if isinstance(result, bool) else tuple(result)

    return _named(name, function)


def _abs(value: Any) -> Any:
    return current().reads.apply(abs, value) if is_constant(value) else arithmetic.abs(value)


def _len(value: Any) -> Any:
    if isinstance(value, tensor) and value.dtype.is_ptr() and not value.shape:
        raise CompilationError(f"a pointer has no `len`. {checks.ONLY_AN_ADDRESS}")
    checks.require(not isinstance(value, tensor), "a tensor has no `len`: use its `shape` or `numel`")
    return len(value) if isinstance(value, tuple) else current().reads.apply(len, value)


def _isinstance(value: Any, kinds: Any) -> bool:
    # In a kernel a list is a tuple. As in Triton, a constant is an instance of its own type and not of `constexpr`.
    return isinstance(value, tuple(tuple if kind is list else kind for kind in checks.sequence(kinds)))


def _getattr(owner: Any, name: Any, *default: Any) -> Any:
    if not default:
        return attribute(owner, name)
    (fallback,) = default
    found = current().reads.attribute(owner, name)
    return fallback if found is MISSING else unwrap(found)


def _hasattr(owner: Any, name: Any) -> bool:
    return current().reads.attribute(owner, name) is not MISSING


def _breakpoint() -> None:
    """The debugger takes this call for itself, but compiles a kernel too if asked for its PTX or its registers."""
    if not current().options.allow_breakpoints:
        raise CompilationError(
            "a compiled kernel cannot stop at `breakpoint()`: run the program with `minitri debug`, or set "
            "TRITON_INTERPRET=1"
        )


BUILTINS: dict[str, Any] = {
    "range": ranges.range,
    "print": printing.print,
    "min": _extreme("min", arithmetic.minimum),
    "max": _extreme("max", arithmetic.maximum),
    "abs": continuous(_named("abs", _abs)),
    **{each.__name__[1:]: _named(each.__name__[1:], each) for each in (_len, _isinstance, _getattr, _hasattr)},
    "breakpoint": _named("breakpoint", _breakpoint),
    **{name: _over_items(name) for name in ("zip", "enumerate", "reversed", "all", "any")},
    **{kind.__name__: kind for kind in (int, float, bool, str, list, tuple)},
}
# The classes whose instances may hold tensors. Any other Python function is for constants only.
HOLDERS = (ranges.range, ranges.static_range, ranges.condition, constexpr, slice)
