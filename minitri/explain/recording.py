"""Explains the kernels that a program launches, as it runs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from minitri.explain.explanation import Explanation, explain_call
from minitri.runtime.autotuner import DOES_NOT_FIT, trying
from minitri.runtime.compiler import Postponed
from minitri.runtime.jit import JITFunction


@contextlib.contextmanager
def recording(wanted: Callable[[str], bool] = lambda name: True) -> Iterator[list[Explanation]]:
    """Gives a list, which gains an explanation at the first launch of each compiled kernel whose name is wanted.

    A launch that fails is explained too, in place of an earlier one of that kernel that did not.
    The configurations that an autotuner only tries are not.
    """
    explanations: list[Explanation] = []
    positions: dict[str, int] = {}
    lock = threading.Lock()
    original = JITFunction.run

    def run(self: JITFunction[Any], *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Any:
        if not wanted(self.__name__) or self.module == "minitri.arrays.kernels":  # those are not the program's own
            return original(self, *args, grid=grid, warmup=warmup, **kwargs)
        try:
            compiled = original(self, *args, grid=grid, warmup=warmup, **kwargs)
        except Exception as error:
            # The autotuner expects some trials to fail. And bad arguments leave nothing to explain.
            with contextlib.suppress(Exception):
                if not (trying.get() and isinstance(error, (*DOES_NOT_FIT, Postponed))):
                    note(self.specialise(*args, **kwargs)[0].key, lambda: explain_call(self, args, kwargs, grid), error)
            raise
        if not trying.get():
            note(compiled.hash, lambda: explain_call(self, args, kwargs, grid))
        return compiled

    def note(key: str, explain: Callable[[], Explanation], error: Exception | None = None) -> None:
        with lock:
            known = explanations[positions[key]] if key in positions else None
            if known and (error is None or known.error or known.launch_error):
                return
            explanation = explain()
            explanation.launch_error = None if explanation.error else error
            at = positions.setdefault(key, len(explanations))
            explanations[at : at + 1] = [explanation]

    JITFunction.run = run  # type: ignore[method-assign]  # a launch takes the slow way when `run` is replaced
    try:
        yield explanations
    finally:
        JITFunction.run = original  # type: ignore[method-assign]
