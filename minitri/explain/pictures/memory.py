"""The buffers of shared memory: each one's bytes, and the stretch of the program for which it keeps them."""

from __future__ import annotations

from collections.abc import Iterator

from minitri.analysis.def_use import DefUse, is_innermost
from minitri.analysis.resources import Lifetime, lifetimes
from minitri.explain.outcomes import sharing_of
from minitri.explain.pictures.drawing import Drawing, Picture, hue
from minitri.explain.source import users_frame
from minitri.explain.trace import Trace
from minitri.ir.ops import ALLOCATIONS, LOOPS
from minitri.ir.storage import footprint

_LEFT = 64
_WIDTH = 664
_HEIGHT = 200
_TOP = 22


def draw(trace: Trace) -> Iterator[Picture]:
    kernel = trace.after("allocate")
    if kernel is None or not kernel.launch.shared:
        return
    ops = list(kernel.body.walk())
    total = kernel.launch.shared
    drawing = Drawing()
    said = [remark for remark in trace.remarks if remark.origin == "allocate" and "first" in remark.facts]
    lives = lifetimes(DefUse(kernel))  # a user's allocator need not say which lifetimes it took
    if len(said) == len(lives):
        allocations = zip(kernel.body.find(*ALLOCATIONS), said, strict=True)
        lives = [Lifetime(op, remark.facts["first"], remark.facts["last"]) for op, remark in allocations]
    height = min(_HEIGHT, max(36 * sum(life.slots({}) for life in lives), 80))
    across = _WIDTH / (len(ops) + 1)
    down = height / total
    drawing.box(_LEFT, _TOP, _WIDTH, height, "empty")
    for position, loop in enumerate(ops):
        if loop.name in LOOPS and is_innermost(loop):
            line = f" at line {users_frame(loop.location).line}" if loop.location else ""
            width = len(list(loop.walk())) * across
            drawing.box(_LEFT + position * across, 2, width, 15, "quiet", f"the loop{line}", "loop")
    buffers = []
    legend: dict[str, dict[str, None]] = {}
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
            drawing.box(left, top, width, size / slots * down, hue(number), label, what, op.result.name, tip=tip)
        legend.setdefault(hue(number), {})[f"{what}, {size} B"] = None
        if (offset * down - labelled > 13 or not offset) and (total - offset) * down > 13:
            labelled = offset * down
            drawing.text(_LEFT - 6, _TOP + labelled + 9, str(offset), "end")
        buffers.append({"name": what, "offset": offset, "bytes": size, "first": life.first, "last": life.last})
    drawing.text(_LEFT - 6, _TOP + height + 3, str(total), "end")
    drawing.upright(9, _TOP + height / 2, "offset in bytes")
    drawing.text(_LEFT, _TOP + height + 15, "first op")
    drawing.text(_LEFT + _WIDTH / 2, _TOP + height + 15, "the kernel's ops, in order \N{RIGHTWARDS ARROW}", "middle")
    drawing.text(_LEFT + _WIDTH, _TOP + height + 15, "last op", "end")
    svg = drawing.svg(_LEFT + _WIDTH, _TOP + height + 20, "The buffers of shared memory by offset and lifetime")
    keys = *((style, "; ".join(names)) for style, names in legend.items()), ("empty", "free")
    title = f"{total} bytes of shared memory"
    yield Picture("memory", title, None, sharing_of(said), (svg,), {"buffers": buffers}, keys)
