"""How far a loop's loads run ahead of its arithmetic, and which warps do which.

The number of buffers and the order of a trip's steps are the IR's. The durations are not: every trip is drawn one unit
long, and every load a unit and a half.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from minitri.explain.pictures.drawing import Drawing, Picture, counted, hue
from minitri.explain.trace import Trace
from minitri.ir import Kernel, Op, Region
from minitri.passes.analysis.buffers import allocation_of
from minitri.passes.analysis.structure import is_innermost

_LEFT, _WIDTH, _ROW = 132, 596, 24
_ISSUE = 0.25
_STEPS = {
    "ring_reserve": "await free slot", "box_load": "TMA", "copy": "cp.async", "ring_publish": "publish",
    "ring_take": "await tile", "copy_wait": "await tile", "wgmma": "start wgmma", "wgmma_wait": "await wgmma",
    "mma": "dot", "ring_release": "free slot", "barrier": "barrier", "shared_load": "read tile", "load": "load",
    "store": "store",
}  # fmt: skip


def steps_of(region: Region) -> list[str]:
    """One trip in program order. Index arithmetic is left out, and a run of like steps counts as one."""
    steps = []
    for op in region.walk():
        is_arithmetic = op.name not in ("slot", "view") and any(
            result.type.element.is_float and result.type.shape for result in op.results
        )
        steps += [_STEPS[op.name]] if op.name in _STEPS else ["arithmetic"] if is_arithmetic and not op.regions else []
    return [step for step, _ in itertools.groupby(steps)]


def _direct(loop: Op, name: str) -> list[Op]:
    return [op for op in loop.body.ops if op.name == name]


def draw(trace: Trace) -> Iterator[Picture]:
    kernel, seen = trace.finished, set()
    assert kernel is not None
    for loop in kernel.body.find("for"):
        waits = _direct(loop, "ring_take") or _direct(loop, "copy_wait")
        slots = max(
            (allocation_of(wait.operands[0]).attrs.get("slots", 1) for wait in waits if wait.operands), default=1
        )
        if slots > 1 and (key := (loop.location, *steps_of(loop.body))) not in seen:
            seen.add(key)
            yield _picture(kernel, loop, slots)


def _picture(kernel: Kernel, loop: Op, slots: int) -> Picture:
    warps, roles = kernel.attrs["num_warps"], {}
    for producer in (op.regions[0] for op in kernel.body.find("specialize")):
        feeding = (other for other in producer.find("for") if other.location == loop.location and is_innermost(other))
        roles["producer"] = steps_of(next((other.body for other in feeding), producer))
    is_specialised = bool(roles)
    workers = "consumers" if is_specialised else "all warps"
    roles[workers] = steps_of(loop.body)

    # A slot is filled again as soon as the trip that read it is over.
    trips, latency = slots + 3, min(1.5, slots - 1.25)
    first = _ISSUE + latency
    unit, drawing = _WIDTH / (first + trips), Drawing()

    def bar(row: float, start: float, stop: float, style: str, label: str, tip: str = "") -> None:
        drawing.box(_LEFT + start * unit, row * _ROW, (stop - start) * unit - 1, _ROW - 5, style, label, tip)

    loaders = f"producer, {kernel.attrs.get('threads', 0) // 32 - warps} warps" if is_specialised else "loads started"
    users = f"consumers, {warps} warps" if is_specialised else f"all {counted(warps, 'warp')}"
    names = [loaders, *(f"buffer {slot}" for slot in range(slots)), users]
    for row, name in enumerate(names):
        drawing.text(_LEFT - 8, row * _ROW + 13, name, "end strong" if row in (0, slots + 1) else "end")
    for trip in range(trips):
        is_early = trip < loop.attrs.get("early", slots)
        issued, used = trip * _ISSUE if is_early else first + trip - slots + 1, first + trip
        landed, row = min(issued + _ISSUE + latency, used), 1 + trip % slots
        bar(0, issued, issued + _ISSUE, hue(trip), str(trip), f"the loads of trip {trip} start")
        bar(row, issued, landed, f"{hue(trip)} faint", f"tile {trip} on its way")
        if landed < used:
            bar(row, landed, used, "empty", "ready")
        bar(row, used, used + 1, hue(trip), "in use")
        bar(slots + 1, used, used + 1, hue(trip), f"trip {trip}")
    y = (slots + 2) * _ROW + 8
    drawing.text(_LEFT + _WIDTH, y, "time \N{RIGHTWARDS ARROW}", "end")
    for role, steps in roles.items():
        x, y = float(_LEFT), y + _ROW - 4
        drawing.text(_LEFT - 8, y + 3, f"{role}: one trip", "end")
        for step in steps:
            width = len(step) * 6.2 + 10
            x, y = (_LEFT, y + _ROW - 2) if x + width > _LEFT + _WIDTH else (x, y)
            drawing.box(x, y - 10, width, _ROW - 6, "empty" if step.startswith(("await", "barrier")) else "quiet", step)
            x += width + 4
        y += 4
    title = f"{'A producer and consumers' if is_specialised else 'A pipeline'}, with {counted(slots, 'buffer')}"
    svg = drawing.svg(_LEFT + _WIDTH, y + 10, "The loads and the trips of a loop over time")
    caption = "The buffers and the order of the steps come from the IR. The durations are not to scale."
    return Picture("timeline", title, loop.location, caption, svg, {"buffers": slots, "roles": roles})
