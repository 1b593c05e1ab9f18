"""Calls the hooks in `knobs.runtime` with which servers and profilers watch for compiling, as Triton calls them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from minitri import knobs
from minitri.compat.triton import driver
from minitri.compat.triton.binder import key_of_request
from minitri.compat.triton.preloading import full_name, serialize_specialization_data
from minitri.errors import DriverError
from minitri.runtime.compiler import Request, postponing
from minitri.runtime.source import ASTSource, GPUTarget
from minitri.target import TARGETS


def before_compiling(request: Request) -> None:
    if not postponing.get() and _call(knobs.runtime.jit_cache_hook, request):
        raise NotImplementedError("`jit_cache_hook` gave a true value, but in minitri it cannot cancel a launch")


def after_compiling(request: Request) -> None:
    _call(knobs.runtime.jit_post_compile_hook, request)


def _specialization_data(request: Request, source: ASTSource, key: str) -> str | None:
    """None where it cannot be written, which must not stop a hook that has no use for it."""
    options = {**request.options.given, "disable": request.options.disabled}
    target = GPUTarget("cuda", TARGETS[request.options.build.target].capability, 32)
    described = source.signature, source.constants, source.all_attrs()
    try:
        return serialize_specialization_data(full_name(request.function), *described, options, key, target)
    except TypeError:
        return None


def _device() -> int | None:
    try:
        return driver.active.get_current_device()
    except DriverError:  # compiling for a named target needs no device
        return None


def _call(hook: Any, request: Request) -> Any:
    function = request.function
    build = request.options.build
    source = ASTSource.of(function, request.arguments)
    key = key_of_request(request)
    options = {
        "num_warps": build.num_warps, "num_ctas": build.num_ctas, "num_stages": build.num_stages,
        "enable_fp_fusion": build.fp_fusion, "launch_cooperative_grid": build.cooperative,
    }  # fmt: skip
    settings = ", ".join(f"{name}={value}" for name, value in options.items())
    types = ", ".join(f"{name}: {kind}" for name, kind in source.signature.items())
    described = {
        "key": key,
        "signature": source.signature,
        "constants": source.constants,
        "configs": [source.attrs],
        "device": _device(),
        "extern_libs": tuple(dict(request.options.given.get("extern_libs") or ()).items()),
        "specialization_data": _specialization_data(request, source, key),
        "is_warmup": False,
    }
    return hook(
        key=key,
        repr=f"{function.__qualname__}[{settings}]({types})",
        fn=SimpleNamespace(module=function.__module__, name=function.__qualname__, jit_function=function),
        compile=described | options,
        is_manual_warmup=False,
        already_compiled=False,
    )
