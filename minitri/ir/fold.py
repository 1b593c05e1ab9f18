"""The one constant folder: what an integer op gives if its operands are known, or if only the second is.

`simplify` uses it on whole blocks. `ptxgen` uses it on a thread's own elements, more of which are constants.
Floats are never folded, since Python would not round them as the GPU does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from minitri.ir.types import BOOL, DType


def truncating_divide(a: int, b: int) -> int:
    """C's division, which rounds towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def shift_amount(amount: int) -> int:
    """PTX reads the amount as a u32, and any shift by the type's width or more leaves nothing."""
    return min(amount % 2**32, 64)


_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ARITHMETIC: dict[str, Callable[..., int | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: truncating_divide(a, b) if b else None,
    "rem": lambda a, b: a - b * truncating_divide(a, b) if b else None,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << shift_amount(b),
    "shr": lambda a, b: a >> shift_amount(b),
    "min": min,
    "max": max,
    "abs": abs,
}
FOLDED = frozenset((*_COMPARISONS, *_ARITHMETIC))
NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "offset": 0, "mul": 1, "div": 1, "and": -1}
ABSORBING = {"mul": 0, "and": 0, "or": -1}


def fold(name: str, dtype: DType, *numbers: int) -> int | None:
    """The result for operands of an integer type. None if it is undefined, or the op is not one that is folded."""
    if name in _COMPARISONS:
        return int(_COMPARISONS[name](*numbers))
    if name not in _ARITHMETIC or (name == "shl" and dtype is BOOL):  # a bool is shifted as a byte
        return None
    exact = _ARITHMETIC[name](*numbers)
    return None if exact is None else dtype.wrap(exact)


def is_neutral(name: str, dtype: DType, number: int) -> bool:
    """Whether `x name number` is x."""
    return name in NEUTRAL and number == dtype.wrap(NEUTRAL[name])


def is_absorbing(name: str, dtype: DType, number: int) -> bool:
    """Whether `x name number` is that number."""
    return name in ABSORBING and number == dtype.wrap(ABSORBING[name])
