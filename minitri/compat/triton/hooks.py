"""Calls the hooks in `knobs.runtime` with which servers and profilers watch for compiling, as Triton calls them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from minitri import knobs
from minitri.runtime.compiler import Request, postponing
from minitri.runtime.source import ASTSource


def before_compiling(request: Request) -> None:
    if not postponing.get() and _call(knobs.runtime.jit_cache_hook, request):
        raise NotImplementedError("`jit_cache_hook` gave a true value, but in minitri it cannot cancel a launch")


def after_compiling(request: Request) -> None:
    _call(knobs.runtime.jit_post_compile_hook, request)


def _call(hook: Any, request: Request) -> Any:
    function = request.function
    build = request.options.build
    source = ASTSource.of(function, request.arguments)
    options = {
        "num_warps": build.num_warps, "num_ctas": 1, "num_stages": build.num_stages,
        "enable_fp_fusion": build.fp_fusion, "launch_cooperative_grid": build.cooperative,
    }  # fmt: skip
    settings = ", ".join(f"{name}={value}" for name, value in options.items())
    types = ", ".join(f"{name}: {kind}" for name, kind in source.signature.items())
    described = {"signature": source.signature, "constants": source.constants, "configs": [source.attrs], **options}
    return hook(
        key=request.key,
        repr=f"{function.__qualname__}[{settings}]({types})",
        fn=SimpleNamespace(module=function.__module__, name=function.__qualname__, jit_function=function),
        compile={"key": request.key, **described},
        is_manual_warmup=False,
        already_compiled=False,
    )
