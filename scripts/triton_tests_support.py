"""Gives Triton's tests the helpers that they import and that are no part of the language."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
import triton

from minitri import knobs
from minitri.ir.layout import bits_of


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


def assert_expected_inline(actual: str, expected: str) -> None:
    assert actual == expected


def make_cga_layout(blocks: Sequence[int], pieces: Sequence[int], order: Sequence[int]) -> list[list[int]]:
    """Along each axis in turn, the bases that tell the pieces apart, and then zeros for the blocks with copies."""
    steps = ((axis, bit * (bit < pieces[axis])) for axis in order for bit in bits_of(blocks[axis] - 1))
    return [[step * (each == axis) for each in range(len(order))] for axis, step in steps]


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
    for event in "launch_enter", "launch_exit", "kernel_load_start", "kernel_load_end", "kernel_unload":
        chain = getattr(knobs.runtime, f"{event}_hook")
        for hook in list(chain.calls):
            chain.remove(hook)


def install(simulated: bool) -> None:
    if simulated:
        torch.cuda.get_device_capability = lambda device=None: divmod(
            triton.runtime.driver.active.get_current_target().arch, 10
        )
        torch.cuda.get_device_name = lambda device=None: "the simulator"
        torch.cuda.synchronize = lambda device=None: None
    vars(sys.modules["triton._C.libtriton.gluon_ir"]).update(make_cga_layout=make_cga_layout)
    helpers = load_from_wheel("_internal_testing")
    vars(helpers).update(_fresh_knobs_impl=fresh_knobs)
    sys.modules["triton._internal_testing"] = helpers
    vars(triton).update(_internal_testing=helpers)
    if importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = ModuleType("expecttest")
        vars(sys.modules["expecttest"]).update(assert_expected_inline=assert_expected_inline)
