"""The buffers of shared and of tensor memory: each one's place, and the stretch of the program for which it has it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from minitri.analysis.def_use import DefUse, is_innermost
from minitri.analysis.resources import Lifetime, lifetimes
from minitri.explain.outcomes import sharing_of
from minitri.explain.pictures.drawing import Drawing, Picture, hue
from minitri.explain.source import users_frame
from minitri.explain.trace import Trace
from minitri.ir import Kernel
from minitri.ir.ops import LOOPS
from minitri.ir.storage import footprint
from minitri.target import COLUMN_BYTES

_LEFT = 64
_WIDTH = 664
_HEIGHT = 200
_TOP = 22


def draw(trace: Trace) -> Iterator[Picture]:
    kernel = trace.after("allocate")
    if kernel is not None and kernel.launch.shared:
        said = [remark for remark in trace.remarks if remark.origin == "allocate" and "first" in remark.facts]
        lives = lifetimes(DefUse(kernel))  # a user's allocator need not say which lifetimes it took
        if len(said) == len(lives):
            pairs = zip(lives, said, strict=True)
            lives = [Lifetime(life.allocation, remark.facts["first"], remark.facts["last"]) for life, remark in pairs]
        memory = _Memory("memory", "shared memory", "bytes", 1, kernel.launch.shared)
        yield _picture(kernel, lives, memory, sharing_of(said))
    if kernel is not None and kernel.launch.columns:
        memory = _Memory("tensor", "tensor memory", "columns", COLUMN_BYTES, kernel.launch.columns)
        caption = "Buffers that are never live together may share their columns. A block takes a power of two of them."
        yield _picture(kernel, lifetimes(DefUse(kernel), "tensor"), memory, caption)


class _Memory(NamedTuple):
    kind: str  # of picture
    name: str
    unit: str
    unit_bytes: int
    total: int  # units


def _picture(kernel: Kernel, lives: list[Lifetime], memory: _Memory, caption: str) -> Picture:
    ops = list(kernel.body.walk())
    total = memory.total
    unit = memory.unit
    drawing = Drawing()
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
        offset = op.attrs["offset"] // memory.unit_bytes
        size = footprint(op) // memory.unit_bytes
        block = op.result.type
        slots = 1 if op.name == "ring" else life.slots({})
        what = "mbarriers" if op.name == "ring" else f"{op.result.name} {block.element.name}{list(block.shape)}".strip()
        left = _LEFT + life.first * across
        width = (life.last - life.first + 1) * across
        for slot in range(slots):
            label = what + (f", slot {slot}" if slots > 1 else "")
            top = _TOP + (offset + slot * size / slots) * down
            tip = f"{label}: {size // slots} {unit} at {offset + slot * size // slots}"
            drawing.box(left, top, width, size / slots * down, hue(number), label, what, op.result.name, tip=tip)
        legend.setdefault(hue(number), {})[f"{what}, {size} {'B' if unit == 'bytes' else unit}"] = None
        if offset * down - labelled > 13 and (total - offset) * down > 19:
            labelled = offset * down
            drawing.text(_LEFT - 6, _TOP + labelled + 9, str(offset), "end")
        buffers.append({"name": what, "offset": offset, unit: size, "first": life.first, "last": life.last})
    drawing.text(_LEFT - 6, _TOP + height + 3, str(total), "end")
    drawing.upright(11, _TOP + height / 2, f"offset in {unit}")
    drawing.text(_LEFT, _TOP + height + 15, "first op")
    drawing.text(_LEFT + _WIDTH / 2, _TOP + height + 15, "the kernel's ops, in order \N{RIGHTWARDS ARROW}", "middle")
    drawing.text(_LEFT + _WIDTH, _TOP + height + 15, "last op", "end")
    svg = drawing.svg(_LEFT + _WIDTH, _TOP + height + 20, f"The buffers of {memory.name} by offset and lifetime")
    keys = *((style, "; ".join(names)) for style, names in legend.items()), ("empty", "free")
    title = f"{total} {unit} of {memory.name}"
    return Picture(memory.kind, title, None, caption, (svg,), {"buffers": buffers}, keys)
