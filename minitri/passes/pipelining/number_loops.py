"""Loop numbering: give each `for` loop the number by which the schedule knows it.

Loops are counted in the order of the source. A loop keeps its number when it is copied for a producer or rotated, so
that one entry of `Schedule.loops` speaks of it all the way.

    for ... {                for ... {number=0} {
      for ... {       =>       for ... {number=1} {
"""

from __future__ import annotations

import attrs

from minitri.context import Context
from minitri.ir.remarks import Reason


def number_loops(context: Context) -> None:
    loops = context.analyses.find("for")
    schedule = context.kernel.schedule
    if len(schedule.loops) > len(loops):
        why = Reason("set-aside", "the kernel has no such loop")
        context.declined(None, f"the schedule from loop {len(loops)} on is set aside", why)
        context.kernel.schedule = attrs.evolve(schedule, loops=schedule.loops[: len(loops)])
    for number, loop in enumerate(loops):
        loop.attrs["number"] = number
