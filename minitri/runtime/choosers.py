"""Decorators that choose some of a launch's keywords: what they share, and the simpler of the two, `heuristics`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

from minitri.runtime.jit import KernelInterface
from minitri.runtime.opaque import opaque
from minitri.runtime.readers import namer

OWN_RUNS: dict[type, object] = {}
"""Each chooser's `run`. A subclass, or a tool that replaces `run`, expects every launch to go through it."""


class Chooser(KernelInterface[Any]):
    """`run` passes the grid down as a keyword, and each level repacks them all. A warm launch goes a shorter way."""

    @opaque
    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        if OWN_RUNS.get(type(self)) is type(self).run and "run" not in self.__dict__:
            return MethodType(self._launch_on, grid)
        return super().__getitem__(grid)

    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, grid=grid, warmup=False, **kwargs)


class Heuristics(Chooser):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[Any], Any]]) -> None:
        self.fn = fn
        self.arg_names = arg_names
        self.values = values
        self._namers: dict[int, Callable[..., dict[str, Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_namers": {}}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self._choose(dict(zip(self.arg_names, args), **kwargs), kwargs)  # noqa: B905 (`strict` would double the cost)
        return self.fn.run(*args, **kwargs)

    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (count := len(args)) not in self._namers:
            self._namers[count] = namer(self.arg_names, count)
        self._choose(self._namers[count](grid, args, kwargs), kwargs)
        return self.fn[grid](*args, **kwargs)

    def _choose(self, named: dict[str, Any], kwargs: dict[str, Any]) -> None:
        for name, rule in self.values.items():
            named[name] = kwargs[name] = rule(named)


OWN_RUNS[Heuristics] = Heuristics.run


def heuristics(values: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], Heuristics]:
    """Compute some parameters from the others: `heuristics({"EVEN": lambda args: args["n"] % 2 == 0})`."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
