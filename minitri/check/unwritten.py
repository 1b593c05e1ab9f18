"""Which bytes nothing has written.

A kernel's stores are seen one by one. The host's are not, so each array that is made with no contents is filled with a
pattern, and whatever differs from the pattern at the next launch has been written since. Only those arrays are ever
suspected: other memory that happens to hold the pattern is not.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from minitri.driver import dlpack
from minitri.driver.device import Bytes
from minitri.sim.journal import Journal
from minitri.sim.types import Array

_PATTERN = np.frombuffer(bytes.fromhex("e9ffb57fd3fff77f"), np.uint8)
"""NaN in every float of 16 bits or more, but none that arithmetic makes."""
_WORD = 4
"""The host may write a byte that equals the pattern's. That it writes this many is too unlikely to matter."""
_TORCH_FUNCTIONS = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


def _pattern(start: int, count: int) -> Bytes:
    return np.tile(_PATTERN, count // len(_PATTERN) + 2)[start % len(_PATTERN) :][:count]


class Unwritten:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._blanks: dict[int, Array] = {}  # by host address: for each byte of an array, whether it is still blank

    def add(self, address: int, nbytes: int, owner: object) -> None:
        """Fill new host memory with the pattern, and watch it for as long as `owner` lives."""
        if nbytes:
            dlpack.view_of(address, (nbytes,), 1, owner)[:] = _pattern(0, nbytes)
            self._blanks[address] = np.ones(nbytes, bool)
            weakref.finalize(owner, self._blanks.pop, address, None).atexit = False

    def add_array(self, array: Array) -> None:
        self.add(array.ctypes.data, array.nbytes, array if array.base is None else array.base)

    def blanks(self, data: Bytes) -> Array | None:
        """For each byte of `data`, whether nothing has written it; None if all are written. Clear those that are."""
        for address, whole in self._blanks.copy().items():
            start = data.ctypes.data - address
            if start >= 0 and start + len(data) <= len(whole):
                blank = whole[start : start + len(data)]
                if not blank.any():
                    continue
                self._journal.keep(whole, start, start + len(data))
                changed = np.pad(blank & (data != _pattern(start, len(data))), (start % _WORD, _WORD))
                words = changed[: len(changed) // _WORD * _WORD].view(f"u{_WORD}") != 0
                blank &= ~words.repeat(_WORD)[start % _WORD :][: len(data)]
                if blank.any():
                    return blank
        return None

    @contextlib.contextmanager
    def watching_numpy(self) -> Iterator[None]:
        def watched(make: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(make)
            def make_and_add(*arguments: Any, **keywords: Any) -> Any:
                array = make(*arguments, **keywords)
                caller = sys._getframe(1).f_globals.get("__name__", "")
                is_plain = type(array) is np.ndarray and not array.dtype.hasobject and array.dtype.kind not in "SUT"
                if is_plain and caller.partition(".")[0] not in ("numpy", "minitri"):  # they fill what they make
                    self.add_array(array)
                return array

            return make_and_add

        originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
        vars(np).update({name: watched(make) for name, make in originals.items()})
        try:
            yield
        finally:
            vars(np).update(originals)

    @contextlib.contextmanager
    def watching_torch(self) -> Iterator[None]:
        """torch takes seconds to import, so this waits for the program to do it."""
        with contextlib.ExitStack() as stack:
            if "torch" in sys.modules:
                stack.enter_context(self._torch_mode(sys.modules["torch"]))
            else:
                finder = _AfterImport("torch", lambda torch: stack.enter_context(self._torch_mode(torch)))
                sys.meta_path.insert(0, finder)
                stack.callback(sys.meta_path.remove, finder)
            yield

    def _torch_mode(self, torch: Any) -> Any:
        def call(_: object, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
            result = function(*arguments, **(keywords or {}))
            is_new = getattr(function, "__name__", "") in _TORCH_FUNCTIONS and (keywords or {}).get("out") is None
            if is_new and type(result) is torch.Tensor and result.is_cpu and result.layout is torch.strided:
                storage = result.untyped_storage()
                self.add(storage.data_ptr(), storage.nbytes(), storage)
            return result

        return type("WatchEmpty", (torch.overrides.TorchFunctionMode,), {"__torch_function__": call})()


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function with a module, as soon as that has been imported."""

    def __init__(self, name: str, then: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._then = then
        self._is_asking = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                self._then(module)

            vars(spec.loader)["exec_module"] = execute_and_tell
        return spec
