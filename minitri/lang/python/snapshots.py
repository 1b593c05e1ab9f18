"""Keys for constants: values that are equal only if a kernel cannot tell the constants apart.

Python's own equality will not do. To it 1, 1.0 and True are equal, as are 0.0 and -0.0, and a class may leave fields
out of `==` and `repr`. A snapshot holds objects by reference, so it means something only within one process.
"""

from __future__ import annotations

import struct
import types
from collections.abc import Iterable, MappingView
from typing import Any, cast

import numpy as np

from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics.constants import constexpr
from minitri.lang.semantics.dtypes import dtype
from minitri.lang.semantics.tensor import tensor

_EXACT = frozenset((int, bool, str, bytes, type(None), dtype))  # given its class, such a value is its own key
_CONTAINERS = list, dict, set, frozenset, MappingView


class _Identity:
    """Equal only to another that holds the same object. Holding it keeps its address from being reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def snapshot(value: Any, deep: bool = False) -> Any:
    """The key of a constant as it is now.

    An object that Python compares by identity, such as a function, is keyed by its identity. With `deep` it is keyed by
    its contents, which suits an object that is made anew each time it is asked for.
    """
    if type(value) in _EXACT:
        return type(value), value
    if type(value) is float and value == value:
        return value.hex()
    try:
        return _take(value, deep, {})
    except RecursionError:
        return _Identity(value)


def _take(value: Any, deep: bool, seen: dict[int, tuple[int, Any]]) -> Any:
    kind = type(value)
    if kind in _EXACT:
        return kind, value
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, np.generic) or (deep and kind is np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return kind, *[_take(item, deep, seen) for item in value]
    if id(value) in seen:
        return seen[id(value)][0]
    parts = _parts(value, deep)
    if parts is not None:
        seen[id(value)] = len(seen), value
        return kind, _take(parts, deep, seen)
    try:
        # With the hash in front, `==` is never asked of two torch tensors, which would answer with a third.
        return kind, hash(value), value
    except TypeError:
        return _Identity(value)


def _parts(value: Any, deep: bool) -> tuple[Any, ...] | None:
    """All that an object holds, or None if it is to stand for itself."""
    kind: Any = type(value)
    if isinstance(value, constexpr):
        return (value.value,)
    if isinstance(value, _CONTAINERS):
        items = value.items() if isinstance(value, dict) else cast(Iterable[Any], value)
        return *items, *_fields_of(value)
    if kind is slice:
        return value.start, value.stop, value.step
    if deep and isinstance(value, SourceFunction):
        return (value.fn,)
    if deep and kind is types.FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, *cells
    if deep and kind is types.MethodType:
        return value.__func__, value.__self__
    # A class that is written in C has its own `__new__`, and state that Python cannot list.
    is_transparent = kind.__new__ is object.__new__ or kind is types.SimpleNamespace
    if is_transparent and kind is not tensor and (deep or kind.__eq__ is not object.__eq__):
        return _fields_of(value)
    return None


def _fields_of(value: Any) -> tuple[tuple[str, Any], ...]:
    """The names and values in an object's dictionary and slots, whatever its class says about pickling."""
    state = object.__getstate__(value)
    return tuple(field for part in (state if isinstance(state, tuple) else (state,)) for field in (part or {}).items())
