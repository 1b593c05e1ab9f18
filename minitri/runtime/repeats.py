"""Spares a launch the check of its arrays, if it repeats one that passed it.

Finding where a tensor's memory lies takes three calls into torch, and a compiled model's kernels have many tensors
each. But the model's allocator gives the same addresses at every step. An address may by then belong to another array,
so a verdict holds again only if the kernel is sure to reach the same bytes as before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minitri import ir
from minitri.analysis.oblivious import is_oblivious
from minitri.driver.device import Grid
from minitri.driver.launcher import Launcher, picker, taken_apart

_REMEMBERED = 1024  # one kernel may serve every layer of a model, several times over


def remembering(launcher: Launcher, tile_ir: str) -> Launcher:
    """The launcher's caller must give it plain Python integers. Saved PTX has no IR, and so is always checked."""
    _, unchecked = taken_apart(launcher)
    if unchecked is launcher or not tile_ir:
        return launcher
    kernel = ir.parse(tile_ir)
    if not is_oblivious(kernel):
        return launcher
    integers = picker([at for at, parameter in enumerate(kernel.parameters) if not parameter.type.element.is_float])
    passed: set[tuple[Grid, Sequence[Any]]] = set()

    def launch(grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]) -> str | None:
        key = grid, integers(values)
        if key in passed:
            return unchecked(grid, stream, values, arrays)
        if len(passed) >= _REMEMBERED:
            passed.clear()
        broken = launcher(grid, stream, values, arrays)
        if not broken:
            passed.add(key)
        return broken

    return launch
