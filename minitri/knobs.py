"""Triton's `knobs`, as far as they mean something here. Each can be assigned, and most have an environment variable."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from minitri import settings


class HookChain:
    """Functions that are called in turn."""

    def __init__(self) -> None:
        self.calls: list[Callable[..., object]] = []

    def add(self, func: Callable[..., object]) -> None:
        if func not in self.calls:
            self.calls.append(func)
            settings.announce_change()

    def remove(self, func: Callable[..., object]) -> None:
        if func in self.calls:
            self.calls.remove(func)
            settings.announce_change()

    def __bool__(self) -> bool:
        """Inductor prepares a hook's argument in every launch, unless the hook is false."""
        return bool(self.calls)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        for call in self.calls:
            call(*arguments, **keywords)


def is_set(hook: Any) -> bool:
    """A hook may be a chain, or have been replaced by a function or by None."""
    return bool(getattr(hook, "calls", hook is not None))


def call(hook: Any, *arguments: Any) -> None:
    if is_set(hook):
        hook(*arguments)


class Group:
    """Knobs by name: each is its default, and the variable that it is read from until it is assigned."""

    def __init__(self, **knobs: tuple[Any, str]) -> None:
        vars(self)["_knobs"] = knobs

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_knobs", ()):
            raise AttributeError(f"there is no knob named {name!r}")
        default, variable = self._knobs[name]
        text = os.environ.get(variable) if variable else None
        if not text:
            return default
        return text.lower() in ("1", "true", "on", "yes", "y") if isinstance(default, bool) else text

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        settings.announce_change()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undo, at the end of the block, the assignments made in it."""
        before = dict(vars(self))
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)
            settings.announce_change()


runtime = Group(
    debug=(False, "TRITON_DEBUG"),
    interpret=(False, ""),
    launch_enter_hook=(HookChain(), ""),
    launch_exit_hook=(HookChain(), ""),
    kernel_load_start_hook=(HookChain(), ""),
    kernel_load_end_hook=(HookChain(), ""),
    jit_cache_hook=(None, ""),
    jit_post_compile_hook=(None, ""),
)
language = Group(fp32_default=(None, "TRITON_F32_DEFAULT"), default_fp_fusion=(True, "TRITON_DEFAULT_FP_FUSION"))
compilation = Group(allow_non_constexpr_globals=(False, "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"))
autotuning = Group(print=(False, "TRITON_PRINT_AUTOTUNING"), cache=(True, "TRITON_CACHE_AUTOTUNING"))
nvidia = Group(libdevice_path=(None, "TRITON_LIBDEVICE_PATH"), ptxas_options=(None, "PTXAS_OPTIONS"))
# Libraries keep files of their own here. minitri's kernels go under MINITRI_CACHE_DIR.
cache = Group(dir=(os.path.join(os.path.expanduser("~"), ".triton", "cache"), "TRITON_CACHE_DIR"))
