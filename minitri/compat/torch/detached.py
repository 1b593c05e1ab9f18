"""A kernel's function as it comes back from one of Inductor's worker processes.

Inductor compiles in a worker, strips the function of its code and globals, and pickles the result. The function's
module exists only in the worker, so it cannot go by name. What arrives is enough to launch with. The module's text is
run only if a launch needs the front end again, as when an argument that was 1 has another value.
"""

from __future__ import annotations

import functools
import linecache
from typing import Any

from minitri.runtime import store
from minitri.runtime.jit import JITFunction, innermost

_KEPT = (
    "__name__", "__qualname__", "__module__", "__doc__", "module", "file", "starting_line_number", "indentation",
    "arg_names", "params", "constexpr_names", "debug", "noinline",
)  # fmt: skip


class DetachedFunction(JITFunction[Any]):
    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        vars(self).update(state, fn=None, __globals__=None, launch_metadata=None, _repr=None, compiled={})

    @classmethod
    def state_of(cls, function: JITFunction[Any]) -> dict[str, Any]:
        state = {name: getattr(function, name) for name in _KEPT}
        text = "".join(linecache.getlines(function.file))  # Inductor's cache folder may be gone when it is needed
        return state | {"_src": function.src, "_module_text": text}

    @property
    def cache_key(self) -> str:
        return store.key_of(self.__name__, self._state["_module_text"])

    @functools.cached_property
    def whole(self) -> JITFunction[Any]:
        text = self._state["_module_text"]
        linecache.cache[self.file] = len(text), None, text.splitlines(keepends=True), self.file
        namespace = {"__name__": self.__module__, "__file__": self.file}
        exec(compile(text, self.file, "exec", dont_inherit=True), namespace)
        return innermost(namespace[self.__name__])

    def __reduce__(self) -> tuple[Any, ...]:
        return DetachedFunction, (self._state,)
