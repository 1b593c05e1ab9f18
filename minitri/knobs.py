"""Triton's `knobs`. Each can be assigned, and most have an environment variable.

A knob that asks for something that minitri cannot do keeps its default, and refuses any other value.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from minitri import settings
from minitri.driver import ptxas
from minitri.driver.toolkit import find_tool

env = object()
"""Assign this to a knob to have it follow its variable again."""


class HookChain:
    """Functions that are called in turn. Those that end a span go in reverse, so that spans nest."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., object]] = []
        self.reversed = reversed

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
        for call in self.calls[::-1] if self.reversed else self.calls:
            call(*arguments, **keywords)


def is_set(hook: Any) -> bool:
    """A hook may be a chain, or have been replaced by a function or by None."""
    return bool(getattr(hook, "calls", hook is not None))


def call(hook: Any, *arguments: Any) -> None:
    if is_set(hook):
        hook(*arguments)


@attrs.frozen
class Knob:
    default: Any = None
    variable: str = ""  # which it follows until it is assigned
    compute: Callable[[], Any] | None = None  # the default, where that depends on other things
    refusal: str = ""  # why it can have no other value

    def read(self) -> Any:
        text = os.environ.get(self.variable) if self.variable else None
        if not text:
            return self.compute() if self.compute else self.default
        return text.lower() in ("1", "true", "on", "yes", "y") if isinstance(self.default, bool) else text


class Group:
    """Knobs by name. What was assigned to one is an ordinary attribute, and so is quick to read."""

    def __init__(self, **knobs: Knob) -> None:
        vars(self)["knob_descriptors"] = knobs

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("knob_descriptors", ()):
            raise AttributeError(f"there is no knob named {name!r}")
        return self.knob_descriptors[name].read()

    def __setattr__(self, name: str, value: Any) -> None:
        knob = self.knob_descriptors.get(name, Knob())
        if value is env:
            vars(self).pop(name, None)
        elif knob.refusal and value:
            raise NotImplementedError(f"the knob `{name}` is not supported: {knob.refusal}")
        else:
            vars(self)[name] = value
        settings.announce_change()

    def __delattr__(self, name: str) -> None:
        setattr(self, name, env)

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> Group:
        return copy.copy(self)

    def reset(self) -> Group:
        for name in self.knob_descriptors:
            delattr(self, name)
        return self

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


@attrs.frozen
class NvidiaTool:
    path: str
    version: str  # of CUDA, such as "12.9"

    @staticmethod
    @functools.cache
    def from_path(path: str) -> NvidiaTool | None:
        try:
            answer = subprocess.run([path, "--version"], capture_output=True, timeout=10, check=False).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        found = re.search(rb"release (\d+\.\d+)", answer)
        return NvidiaTool(path, found[1].decode()) if found else None


def _tool(name: str, path: object) -> NvidiaTool:
    tool = NvidiaTool.from_path(str(path)) if path else None
    if tool is None:
        raise RuntimeError(f"there is no working {name} in NVIDIA's wheels, in the CUDA toolkit or on the PATH")
    return tool


class _Nvidia(Group):
    """The tools are those that minitri itself runs. One ptxas serves every GPU, so its two knobs are one setting."""

    @property
    def ptxas(self) -> NvidiaTool:
        found = ptxas.find()
        return _tool("ptxas", found and found.path)

    ptxas_blackwell = ptxas

    @property
    def nvdisasm(self) -> NvidiaTool:
        return _tool("nvdisasm", find_tool("nvdisasm"))

    @property
    def cuobjdump(self) -> NvidiaTool:
        return _tool("cuobjdump", find_tool("cuobjdump"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("nvdisasm", "cuobjdump"):
            raise NotImplementedError(f"the knob `{name}` cannot be assigned: put the program first on the PATH")
        if name not in ("ptxas", "ptxas_blackwell"):
            super().__setattr__(name, value)
            return
        os.environ[settings.ptxas.variable] = "" if value in (env, None) else os.fspath(value)
        settings.announce_change()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with super().scope(), settings.override(ptxas=settings.ptxas()):
            yield


class _Cache(Group):
    def get_triton_dir(self, dirname: str) -> str:
        return os.path.join(self.home_dir, ".triton", dirname)


def refresh_knobs() -> None:
    """Have the next launch read the variables again, which a warm one does not."""
    settings.announce_change()


_USE_EXPLAIN = "`minitri explain` shows each stage"
_OWN_CACHE = "minitri keeps kernels in a cache of its own, under MINITRI_CACHE_DIR"

runtime = Group(
    debug=Knob(False, "TRITON_DEBUG"),
    interpret=Knob(False, "TRITON_INTERPRET"),
    override_arch=Knob(None, "TRITON_OVERRIDE_ARCH"),
    launch_enter_hook=Knob(HookChain()),
    launch_exit_hook=Knob(HookChain(reversed=True)),
    kernel_load_start_hook=Knob(HookChain()),
    kernel_load_end_hook=Knob(HookChain(reversed=True)),
    kernel_unload_hook=Knob(HookChain()),
    jit_cache_hook=Knob(),
    jit_post_compile_hook=Knob(),
    add_stages_inspection_hook=Knob(refusal="minitri does not have Triton's stages. `minitri.insert_pass` adds a pass"),
)
language = Group(
    fp32_default=Knob(None, "TRITON_F32_DEFAULT"),
    default_fp_fusion=Knob(True, "TRITON_DEFAULT_FP_FUSION"),
    force_disable_fp_fusion=Knob(False, "TRITON_FORCE_DISABLE_FP_FUSION"),
)
compilation = Group(
    allow_non_constexpr_globals=Knob(False, "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"),
    always_compile=Knob(False, "TRITON_ALWAYS_COMPILE"),
    dump_ir=Knob(False, refusal=_USE_EXPLAIN),
    override=Knob(False, refusal="minitri does not read Triton's IR"),
    listener=Knob(refusal="minitri does not have Triton's stages. `jit_post_compile_hook` sees each kernel"),
    instrumentation_mode=Knob("", refusal="run the kernel in the simulator, which has checkers of its own"),
    # These change only what Triton prints, stores or instruments, so any value will do.
    disable_line_info=Knob(False, "TRITON_DISABLE_LINE_INFO"),
    fpsan_homomorphic_casts=Knob(False),
    front_end_debugging=Knob(False, "TRITON_FRONT_END_DEBUGGING"),
    store_binary_only=Knob(False, "TRITON_STORE_BINARY_ONLY"),
)
autotuning = Group(
    print=Knob(False, "TRITON_PRINT_AUTOTUNING"),
    cache=Knob(True, "TRITON_CACHE_AUTOTUNING"),
    listener=Knob(),
)
nvidia = _Nvidia(
    libdevice_path=Knob(None, "TRITON_LIBDEVICE_PATH"),
    ptxas_options=Knob(None, "PTXAS_OPTIONS"),
    disable_ptxas_opt=Knob(False, refusal="give `ptxas_options` the value `--opt-level 0`"),
    dump_nvptx=Knob(False, refusal=_USE_EXPLAIN),
    dump_ptxas_log=Knob(False, refusal="a compiled kernel has it as `assembly.log`"),
)
# Libraries keep files of their own in these folders.
cache: _Cache = _Cache(
    home_dir=Knob(None, "TRITON_HOME", lambda: os.path.expanduser("~/")),
    dir=Knob(None, "TRITON_CACHE_DIR", lambda: cache.get_triton_dir("cache")),
    dump_dir=Knob(None, "TRITON_DUMP_DIR", lambda: cache.get_triton_dir("dump")),
    override_dir=Knob(None, "TRITON_OVERRIDE_DIR", lambda: cache.get_triton_dir("override")),
    manager_class=Knob(refusal=_OWN_CACHE),
    remote_manager_class=Knob(refusal=_OWN_CACHE),
)
# Libraries set these whatever the GPU. As in Triton, they do nothing on NVIDIA's.
amd = Group(use_async_copy=Knob(), use_buffer_atomics=Knob(True), use_buffer_ops=Knob(True))
