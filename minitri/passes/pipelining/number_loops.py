"""Loop numbering: give each `for` loop the number by which the schedule knows it.

Loops are counted in the order of the source. A loop keeps its number when it is copied for a producer or rotated, so
that one entry of `Schedule.loops` speaks of it all the way.
"""

from __future__ import annotations

from minitri.context import Context
from minitri.errors import CompilationError


def number_loops(context: Context) -> None:
    loops = context.analyses.find("for")
    scheduled = len(context.kernel.schedule.loops)
    if scheduled > len(loops):
        raise CompilationError(f"the schedule has {scheduled} loops, but `{context.kernel.name}` has {len(loops)}")
    for number, loop in enumerate(loops):
        loop.attrs["number"] = number
