"""The names that kernels use as annotations, in a form that type checkers take to allow anything.

They mean what Python's types cannot say: `N: tl.constexpr` is a constant of any type, and `n: tl.int64` is a tensor.
A checker gives the type `Any` to what a module's `__getattr__` supplies, and lets that be an annotation, be called and
be passed as a value. No class, alias or variable is allowed all three by both mypy and pyright.
"""

from typing import Any

from minitri.lang.semantics import constants, dtypes


def __getattr__(name: str) -> Any:
    return getattr(constants if name in ("const", "constexpr") else dtypes, name)
