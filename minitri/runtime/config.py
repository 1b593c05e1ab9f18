"""One of the ways to launch a kernel among which the autotuner chooses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

_OPTIONS = "num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override"


@dataclasses.dataclass(repr=False)
class Config:
    """Values for some of a kernel's parameters and options. `pre_hook` is given all arguments before each launch."""

    kwargs: dict[str, Any]
    num_warps: int | None = 4
    num_stages: int | None = 3
    num_ctas: int | None = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], object] | None = None
    ir_override: str | None = None

    def all_kwargs(self) -> dict[str, Any]:
        keywords = {
            **self.kwargs,
            "num_warps": self.num_warps,
            "num_ctas": self.num_ctas,
            "num_stages": self.num_stages,
        }
        if self.maxnreg is None is self.ir_override and self.num_warps and self.num_ctas and self.num_stages:
            return keywords  # the usual case, in the fewest steps
        return self.kwargs | {name: value for name in _OPTIONS if (value := getattr(self, name)) is not None}

    def __hash__(self) -> int:
        hashable = ((name, x) for name, x in self.kwargs.items() if name != "schedule")  # that may be a dictionary
        return hash((frozenset(hashable), self.num_warps, self.num_stages))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        return f"Config({self})"
