"""Gives Triton's tests the helpers that they import and that are no part of the language."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton

from minitri import knobs, settings


def load_from_wheel(name: str) -> ModuleType:
    """Run one file of the installed Triton. Its own `import triton` gives minitri."""
    package = importlib.machinery.PathFinder.find_spec("triton")
    if package is None or package.origin is None:
        raise ImportError("Triton's tests import helpers from Triton's wheel: pip install triton==3.6.0")
    spec = importlib.util.spec_from_file_location(f"triton.{name}", Path(package.origin).with_name(f"{name}.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class CublasLt:
    """The tests of warp specialization take their expected product from Triton's binding of cuBLAS."""

    def __init__(self, workspace: torch.Tensor) -> None:
        pass

    def matmul(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        if a.element_size() > 1:
            out.copy_(a.float() @ b.float().T)
            return
        # The binding sums fp8 products in the tensor cores' short accumulator, and the tests allow no other rounding.
        one = torch.ones((), device=a.device)
        out.copy_(torch._scaled_mm(a, b.T, one, one, out_dtype=out.dtype, use_fast_accum=True))


def assert_expected_inline(actual: str, expected: str) -> None:
    assert actual == expected


def fresh_knobs(skipped_attr: Any = None) -> tuple[Callable[[], ModuleType], Callable[[], None]]:
    """Triton's fixture asks for a function that gives the knobs and one that resets them, which `fresh_state` does."""
    return lambda: knobs, lambda: None


@contextlib.contextmanager
def fresh_state() -> Iterator[None]:
    """Seed a test, and undo what it does to the knobs and the environment, since one that fails does not tidy up."""
    torch.manual_seed(0)
    groups = [each for each in vars(knobs).values() if isinstance(each, knobs.Group)]
    with contextlib.ExitStack() as stack:
        for group in groups:
            stack.enter_context(group.scope())
        stack.enter_context(mock.patch.dict(os.environ))
        yield
    for event in "launch_enter", "launch_exit", "kernel_load_start", "kernel_load_end":
        chain = getattr(knobs.runtime, f"{event}_hook")
        for hook in list(chain.calls):
            chain.remove(hook)


def install(simulated: bool) -> None:
    if simulated:
        torch.cuda.get_device_capability = triton.runtime.driver.active.get_device_capability
        torch.cuda.get_device_name = lambda device=None: "the simulator"
    vars(knobs).setdefault("refresh_knobs", settings.announce_change)
    knobs.nvidia.ptxas = SimpleNamespace(version="12.8")  # The tests ask only whether it is new enough for TMA.
    jit = importlib.import_module("triton.runtime.jit")
    vars(jit).setdefault("type_canonicalisation_dict", load_from_wheel("_utils").type_canonicalisation_dict)
    helpers = load_from_wheel("_internal_testing")
    vars(helpers).update(_fresh_knobs_impl=fresh_knobs)
    sys.modules["triton._internal_testing"] = helpers
    vars(triton).update(_internal_testing=helpers)
    vars(sys.modules["triton._C.libtriton"]).update(nvidia=SimpleNamespace(cublas=SimpleNamespace(CublasLt=CublasLt)))
    if importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = ModuleType("expecttest")
        vars(sys.modules["expecttest"]).update(assert_expected_inline=assert_expected_inline)
