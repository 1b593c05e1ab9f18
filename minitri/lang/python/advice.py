"""What to write instead of a name that the language lacks, such as `tl.tanh` or `x.astype`."""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

from minitri.lang.semantics import checks
from minitri.lang.semantics.tensor import tensor

MODULES: dict[str, types.ModuleType] = {}
"""The language's modules, by the names that kernels have for them. `minitri.language` fills this in."""

# What people bring from NumPy and torch, as a function or as a method.
_HABITS = {
    name: instead
    for names, instead in {
        "astype type_as": "x.to(dtype)",
        "float": "x.to(tl.float32)",
        "half": "x.to(tl.float16)",
        "double": "x.to(tl.float64)",
        "int": "x.to(tl.int32)",
        "long": "x.to(tl.int64)",
        "ndim dim": "len(x.shape)",
        "size": "x.shape` or `x.numel",
        "matmul mm bmm": "tl.dot(a, b)",
        "transpose t": "tl.trans(x)",
        "flatten": "tl.ravel(x)",
        "concat concatenate": "tl.cat(a, b, dim=0)",
        "stack": "tl.join(a, b)",
        "expand": "tl.broadcast_to(x, shape)",
        "clip": "tl.clamp(x, low, high)",
        "masked_fill": "tl.where(mask, value, x)",
        "take_along_axis": "tl.gather(x, index, axis)",
        "ones": "tl.full(shape, 1, dtype)",
        "ones_like": "tl.full(x.shape, 1, x.dtype)",
        "full_like": "tl.full(x.shape, value, x.dtype)",
        "empty": "tl.zeros(shape, dtype)",
        "mean": "tl.sum(x, axis) / count",
        "amax": "tl.max(x, axis)",
        "amin": "tl.min(x, axis)",
        "any": "tl.max(mask, axis) != 0",
        "all": "tl.min(mask, axis) != 0",
        "relu": "tl.maximum(x, 0)",
        "silu": "x * tl.sigmoid(x)",
        "square": "x * x",
        "power": "tl.extra.libdevice.pow(x, y)",
        "logical_and": "a & b",
        "logical_or": "a | b",
        "logical_not": "~mask",
        "inf": 'float("inf")',
        "nan": 'float("nan")',
        "pi": "math.pi",
        "bool": "tl.int1",
        "print": "print(x)",
    }.items()
    for name in names.split()
}
# What people ask of a pointer argument, as if it were still the array that the launch was given.
_OF_ARRAYS = frozenset(("size", "stride", "strides", "ndim", "dim", "nbytes", "device", "is_contiguous", "data_ptr"))


def elsewhere(name: str) -> str:
    """A sentence that says how the language has this thing, or nothing."""
    for path, module in MODULES.items():
        if name in vars(module) and not name.startswith("_"):
            return f"Use `{path}.{name}`."
    return f"Write `{_HABITS[name]}`." if name in _HABITS else ""


def _nearest(name: str, known: Iterable[str]) -> str:
    import difflib  # here, so that only a mistake pays for it

    close = difflib.get_close_matches(name, [each for each in known if not each.startswith("_")], 1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else ""


def for_missing_attribute(owner: Any, name: str) -> str:
    """A sentence to follow the news that `owner.name` does not exist, or nothing."""
    if isinstance(owner, tensor) and owner.dtype.is_ptr() and name in _OF_ARRAYS:
        return checks.ONLY_AN_ADDRESS
    is_of_the_language = isinstance(owner, tensor) or any(owner is module for module in MODULES.values())
    return (elsewhere(name) if is_of_the_language else "") or _nearest(name, dir(owner))


def refuse_attribute(module: str, name: str) -> Any:
    """The `__getattr__` of a module of the language, for code that Python runs. Python itself suggests spellings."""
    raise AttributeError(f"module {module!r} has no attribute {name!r}. {elsewhere(name)}".removesuffix(". "))
