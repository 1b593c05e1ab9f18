"""Pictures of a kernel, each drawn from the data that the compiler itself works with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minitri.driver.device import Grid
from minitri.explain.pictures import banks, layouts, memory, sectors, timeline
from minitri.explain.pictures.drawing import Picture
from minitri.explain.trace import Trace

__all__ = ["Picture", "draw_all"]


def draw_all(trace: Trace, numbers: Sequence[Any], grid: Grid | None) -> list[Picture]:
    """As many as the passes that succeeded allow. `numbers` are the launch's values, if there was one."""
    pictures = list(sectors.draw(trace, numbers, grid))
    if trace.after("layouts") and (kernel := trace.steps[-1].kernel):
        pictures += layouts.draw(kernel)
    if trace.finished:
        pictures += [*banks.draw(trace.finished), *memory.draw(trace), *timeline.draw(trace)]
    return pictures
