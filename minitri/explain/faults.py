"""The findings that are about a launch going wrong, and not about its speed."""

from __future__ import annotations

import math

from minitri.errors import Location
from minitri.explain.footprints import Footprints, Overrun
from minitri.explain.source import users_frame
from minitri.explain.summary import Finding, extents
from minitri.explain.trace import FRONT_END, Trace
from minitri.ir.ops import ACCESSES

_CHECK = "run the script with `minitri check`, which names the program and the element."


def faults_of(trace: Trace, error: Exception | None, footprints: Footprints | None) -> list[Finding]:
    faults = list(map(_overrun, footprints.overruns.values())) if footprints else []
    if error is None:
        return faults
    first, *rest = str(error).strip().splitlines() or [""]
    message = f"the launch failed with {type(error).__name__}: {first}"
    location = _place_of(error, trace)
    advice = _CHECK if location and not faults else ""
    return [Finding("fault", False, location, "failed", message, tuple(map(str.strip, rest)), advice), *faults]


def _place_of(error: Exception, trace: Trace) -> Location | None:
    """The simulator's errors name a line of source. Of that line's ops, an access is the likeliest to be at fault."""
    line = getattr(error, "source_line", None)
    kernel = trace.after(FRONT_END)
    ops = [*kernel.body.find(*ACCESSES), *kernel.body.walk()] if kernel and line else []
    here = [op.location for op in ops if op.location and line in (op.location.line, users_frame(op.location).line)]
    return max(here, key=lambda location: location.file == getattr(error, "source_file", None), default=None)


def _overrun(overrun: Overrun) -> Finding:
    array = overrun.array
    size = f"{math.prod(array.shape)} elements" + (f" ({extents(array.shape)})" if len(array.shape) > 1 else "")
    message = (
        f"program {overrun.program} {'writes' if overrun.writes else 'reads'} `{overrun.name}` out of bounds, "
        f"at offset {overrun.offset}. The array has {size}"
    )
    advice = "mask the access, or check the grid and the strides."
    return Finding("fault", False, overrun.location, "out of bounds", message, advice=advice)
