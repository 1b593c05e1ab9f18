"""Values that are known while compiling.

Inside the front end a constant is a plain Python value, and a run-time value is a `tensor`. The `constexpr` wrapper
exists for the code outside: it marks parameters and globals, and it is what foreign builtins are given.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any


class const:
    """As a parameter's annotation: a pointer that the kernel may not write through."""


class PropagateNan(enum.Enum):
    """Whether `minimum`, `maximum` and `clamp` give a NaN operand back, or drop it."""

    NONE = 0
    ALL = 1


class constexpr_type:
    """The type of a constant, which is the constant itself."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return bool(self.value == other.value) if isinstance(other, constexpr_type) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"constexpr_type[{self.value}]"


class constexpr:
    """A compile-time value. As an annotation, it keeps a parameter or a variable constant."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def logical_and(self, other: Any) -> constexpr:
        return constexpr(self.value and unwrap(other))

    def logical_or(self, other: Any) -> constexpr:
        return constexpr(self.value or unwrap(other))

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __getitem__(self, index: Any) -> Any:
        return self.value[unwrap(index)]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.value(*arguments, **keywords)

    if TYPE_CHECKING:  # the operators are added below

        def __getattr__(self, name: str) -> Any: ...


def _lift(function: Callable[..., Any], reflected: bool = False) -> Callable[..., constexpr]:
    def method(*operands: Any) -> constexpr:
        return constexpr(function(*map(unwrap, reversed(operands) if reflected else operands)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(constexpr, f"__{_name}__", _lift(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _lift(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert"):
    setattr(constexpr, f"__{_name}__", _lift(getattr(operator, _name)))


def like(model: Any, items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of these items, with the fields of `model` if that is a namedtuple."""
    made: tuple[Any, ...] = model._make(items) if hasattr(model, "_fields") else tuple(items)
    return made


def unwrap(value: Any) -> Any:
    """A value as the front end holds it: with no `constexpr` wrappers, and with tuples for lists."""
    if isinstance(value, constexpr):
        value = value.value
    return like(value, map(unwrap, value)) if isinstance(value, tuple | list) else value
