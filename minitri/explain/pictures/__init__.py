"""Pictures of a kernel, each drawn from the data that the compiler itself works with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minitri.explain.pictures import banks, layouts, memory, programs, sectors, timeline
from minitri.explain.pictures.drawing import Picture

if TYPE_CHECKING:
    from minitri.explain.explanation import Explanation

__all__ = ["Picture", "draw_all"]


def draw_all(explanation: Explanation) -> list[Picture]:
    """As many as the passes that succeeded, and what is known of the launch, allow."""
    trace = explanation.trace
    pictures = list(sectors.draw(trace, explanation.numbers, explanation.grid))
    if trace.after("layouts") and (kernel := trace.steps[-1].kernel):
        pictures += layouts.draw(kernel, trace)
    if trace.finished:
        pictures += [*banks.draw(trace.finished), *memory.draw(trace), *timeline.draw(trace)]
    if trace.finished and explanation.footprints:
        pictures += programs.draw(trace.finished, explanation.footprints, explanation.arrays)
    return pictures
