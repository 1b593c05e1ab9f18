"""Checks of builtins' arguments. Each gives the value back in its usual form, or says what is wrong with it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

from minitri.errors import CompilationError
from minitri.ir.layout import Shape, is_legal, round_up
from minitri.lang.semantics.dtypes import TRITON_MAX_TENSOR_NUMEL, dtype
from minitri.lang.semantics.tensor import describe, tensor

_KEEP_CONSTANT = ". A parameter or a variable stays constant only if it is annotated `tl.constexpr`"
ONLY_AN_ADDRESS = (
    "A pointer is only an address, and does not know its array: pass the array's sizes and strides as arguments."
)


def require(condition: object, message: str) -> None:
    if not condition:
        raise CompilationError(message)


def if_empty(items: Any) -> str:
    """What to add to an error about a tuple. An empty one is most often the `shape` of a pointer argument."""
    return (
        f". The `shape` of a scalar or of one pointer is empty. {ONLY_AN_ADDRESS}"
        if isinstance(items, tuple) and not items
        else ""
    )


def integer(value: Any, what: str) -> int:
    if not isinstance(value, int | numbers.Integral):
        advice = _KEEP_CONSTANT if isinstance(value, tensor) else if_empty(value)
        raise CompilationError(f"{what} must be a constexpr integer, not {describe(value)}{advice}")
    return int(value)


def flag(value: Any, what: str) -> bool:
    if value is not None and not isinstance(value, int):
        raise CompilationError(f"{what} must be a constexpr bool, not {describe(value)}")
    return bool(value)


def string(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise CompilationError(f"{what} must be a string, not {describe(value)}")
    return value


def choice(value: Any, what: str, choices: Collection[str], default: str = "") -> str:
    if value is None or (isinstance(value, str) and not value):
        return default
    if not isinstance(value, str) or value not in choices:
        raise CompilationError(f"{what} must be one of {', '.join(map(repr, choices))}, not {describe(value)}")
    return value


def scalar_type(value: Any) -> dtype:
    if not isinstance(value, dtype):
        raise CompilationError(f"expected a dtype such as tl.float32, not {describe(value)}")
    return value.scalar


def sequence(value: Any) -> tuple[Any, ...]:
    """A tuple, where a lone item may stand for one."""
    return value if isinstance(value, tuple) else (value,)


def axis(value: Any, rank: int) -> int:
    """An axis, which may count from the end."""
    index = integer(value, "an axis")
    if not -rank <= index < rank:
        raise CompilationError(f"axis {index} is out of range for a tensor of rank {rank}")
    return index % rank


def shape(value: Any) -> Shape:
    extents = tuple(integer(extent, "each extent of a shape") for extent in sequence(value))
    require(min(extents, default=1) > 0, f"each extent of a block must be positive, and the shape is {list(extents)}")
    if math.prod(map(round_up, extents)) > TRITON_MAX_TENSOR_NUMEL:
        rounded = "" if is_legal(extents) else ", once each extent is rounded up to a power of two"
        raise CompilationError(
            f"a block of shape {list(extents)} exceeds the maximum numel of {TRITON_MAX_TENSOR_NUMEL} elements{rounded}"
        )
    return extents
