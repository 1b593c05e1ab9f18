"""The buffers of shared memory: each one's bytes, and the stretch of the program for which it keeps them."""

from __future__ import annotations

from collections.abc import Iterator

from minitri.analysis.def_use import is_innermost
from minitri.analysis.resources import Lifetime
from minitri.explain.pictures.drawing import Drawing, Picture, hue
from minitri.explain.source import users_frame
from minitri.explain.trace import Trace
from minitri.ir.ops import ALLOCATIONS, LOOPS
from minitri.ir.storage import footprint

_LEFT = 56
_WIDTH = 672
_HEIGHT = 200
_TOP = 22


def draw(trace: Trace) -> Iterator[Picture]:
    kernel = trace.after("allocate")
    if kernel is None or not kernel.launch.shared:
        return
    ops = list(kernel.body.walk())
    total = kernel.launch.shared
    drawing = Drawing()
    said = [remark.facts for remark in trace.remarks if remark.origin == "allocate" and remark.applied]
    allocations = zip(kernel.body.find(*ALLOCATIONS), said, strict=True)
    lives = [Lifetime(op, facts["first"], facts["last"]) for op, facts in allocations]
    height = min(_HEIGHT, 36 * sum(life.slots({}) for life in lives))
    across = _WIDTH / (len(ops) + 1)
    down = height / total
    drawing.box(_LEFT, _TOP, _WIDTH, height, "empty")
    for position, loop in enumerate(ops):
        if loop.name in LOOPS and is_innermost(loop):
            line = f" at line {users_frame(loop.location).line}" if loop.location else ""
            width = len(list(loop.walk())) * across
            drawing.box(_LEFT + position * across, 2, width, 15, "quiet", "loop", f"the loop{line}")
    buffers = []
    labelled = -100.0
    for number, life in enumerate(sorted(lives, key=lambda life: life.allocation.attrs["offset"])):
        op = life.allocation
        offset = op.attrs["offset"]
        size = footprint(op)
        block = op.result.type
        slots = 1 if op.name == "ring" else life.slots({})
        what = "mbarriers" if op.name == "ring" else f"{op.result.name} {block.element.name}{list(block.shape)}".strip()
        left = _LEFT + life.first * across
        width = (life.last - life.first + 1) * across
        for slot in range(slots):
            label = what + (f", slot {slot}" if slots > 1 else "")
            top = _TOP + (offset + slot * size / slots) * down
            tip = f"{label}: {size // slots} bytes at {offset + slot * size // slots}"
            drawing.box(left, top, width, size / slots * down, hue(number), label, tip)
        if (offset * down - labelled > 13 or not offset) and (total - offset) * down > 13:
            labelled = offset * down
            drawing.text(_LEFT - 6, _TOP + labelled + 9, str(offset), "end")
        buffers.append({"name": what, "offset": offset, "bytes": size, "first": life.first, "last": life.last})
    drawing.text(_LEFT - 6, _TOP + height + 3, str(total), "end")
    drawing.text(_LEFT, _TOP + height + 15, "the kernel's first op")
    drawing.text(_LEFT + _WIDTH, _TOP + height + 15, "its last", "end")
    saved = sum(footprint(life.allocation) for life in lives) - total
    caption = f"Sharing bytes between buffers saves {saved}." if saved > 0 else "Each buffer has bytes of its own."
    svg = drawing.svg(_LEFT + _WIDTH, _TOP + height + 20, "The buffers of shared memory by offset and lifetime")
    yield Picture("memory", f"{total} bytes of shared memory", None, caption, svg, {"buffers": buffers})
