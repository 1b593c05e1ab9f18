"""`JITFunction.device_caches`: a function's compiled kernels, in the shape in which Triton keeps them.

It is a view, so launches pay nothing for it. A minitri kernel belongs to no device, so each device shows them all.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any

from minitri.compat.triton import binder, driver
from minitri.compat.triton.backend import make_backend
from minitri.runtime.jit import JITFunction
from minitri.runtime.kernel import CompiledKernel

_keys: weakref.WeakKeyDictionary[CompiledKernel, str] = weakref.WeakKeyDictionary()


def _key_of(kernel: CompiledKernel) -> str:
    if kernel not in _keys:
        _keys[kernel] = binder.key_of_request(kernel.request)
    return _keys[kernel]


class KernelCache(MutableMapping[str, CompiledKernel]):
    """The kernels by the keys of `compute_cache_key`. A launch compiles again one that was deleted here."""

    def __init__(self, function: JITFunction[Any]) -> None:
        self._function = function
        self._further_keys: dict[str, CompiledKernel] = {}  # a kernel serves every divisor that it has no use for

    def _kernels(self) -> list[CompiledKernel]:
        return [kernel for family in list(self._function.compiled.values()) for kernel in family]

    def _table(self) -> dict[str, CompiledKernel]:
        kernels = self._kernels()
        self._further_keys = {key: kernel for key, kernel in self._further_keys.items() if kernel in kernels}
        return {_key_of(kernel): kernel for kernel in kernels} | self._further_keys

    def __getitem__(self, key: str) -> CompiledKernel:
        return self._table()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def __len__(self) -> int:
        return len(self._table())

    def __setitem__(self, key: str, kernel: CompiledKernel) -> None:
        if kernel not in self._kernels():
            name = self._function.__name__
            raise NotImplementedError(f"the `device_caches` of {name} can hold only kernels compiled from {name}")
        self._further_keys[key] = kernel

    def __delitem__(self, key: str) -> None:
        gone = self[key]
        kept = {name: [each for each in family if each is not gone] for name, family in self._function.compiled.items()}
        self._function.forget_kernels()
        self._function.compiled.update(kept)

    def clear(self) -> None:
        self._function.forget_kernels()


def create_binder(self: JITFunction[Any]) -> tuple[Any, ...]:
    """A method of `JITFunction`: one device's kernels, a table of keys, its target, the back end and the binder."""
    target = driver.active.get_current_target()
    return KernelCache(self), {}, target, make_backend(target), functools.partial(binder.bind, self)


class DeviceCaches(MutableMapping[Any, tuple[Any, ...]]):
    """What `create_binder` gives, for each device that was asked about, or else for the current one."""

    def __init__(self, function: JITFunction[Any]) -> None:
        self._function = function
        self._entries: dict[Any, tuple[Any, ...]] = {}

    def __getitem__(self, device: Any) -> tuple[Any, ...]:
        if device not in self._entries:
            self._entries[device] = create_binder(self._function)
        return self._entries[device]

    def __iter__(self) -> Iterator[Any]:
        if not self._entries and any(self._function.compiled.values()):
            return iter([driver.active.get_current_device()])
        return iter(list(self._entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, device: object) -> bool:
        return device in iter(self)

    def __setitem__(self, device: Any, entry: tuple[Any, ...]) -> None:
        raise NotImplementedError("an entry of `device_caches` cannot be replaced, since launches do not read it")

    def __delitem__(self, device: Any) -> None:
        self._entries.pop(device, None)
        self._function.forget_kernels()

    def clear(self) -> None:
        self._entries.clear()
        self._function.forget_kernels()
