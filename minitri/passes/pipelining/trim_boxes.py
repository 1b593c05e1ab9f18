"""Trimming boxes: do not copy the end of a tile if no dot reads it.

A tile of 192 columns is padded to 256 in shared memory, and TMA brings it as four boxes of 64. The last lies outside
the tensor, yet the engine takes its time to fill it with zeros, which no wgmma reads. So it is left out, and the slot's
barrier expects that much less.

    %slot = producer_acquire %ring {bytes=49152}             %slot = producer_acquire %ring {bytes=40960}
    tma_load %b, ...                                  =>     tma_load %b, ... {bytes=24576}
    wgmma %a, %b, %sum {used=(128, 192, 64)}                 wgmma %a, %b, %sum {used=(128, 192, 64)}
"""

from __future__ import annotations

import math
from collections import defaultdict

from minitri.context import Context
from minitri.ir import Buffer, Op, Value
from minitri.ir.fragments import wgmma_reads
from minitri.ir.layout import axis_stride
from minitri.ir.ops import VIEWS
from minitri.ir.storage import allocation_of, allocations_used


def trim_boxes(context: Context) -> None:
    if not any("used" in dot.attrs for dot in context.analyses.find("wgmma")):
        return
    users: defaultdict[Op, list[Op]] = defaultdict(list)
    for op in context.analyses.ops:
        for allocation in allocations_used(op) if op.name not in (*VIEWS, "wgmma_wait") else ():
            users[allocation].append(op)
    for allocation, ops in users.items():
        loads = [op for op in ops if op.name == "tma_load"]
        dots = [op for op in ops if op.name == "wgmma"]
        if loads and dots and len(loads) + len(dots) == len(ops):
            operands = ((dot, side) for dot in dots for side in (0, 1))
            _trim(context, loads, max(_reach(dot, side, allocation) for dot, side in operands))


def _trim(context: Context, loads: list[Op], reach: float) -> None:
    """The loads all fill one allocation, of which the dots read the first `reach` bytes."""
    acquires = set(map(_acquire_for, loads))  # a multicast load and its plain twin share one
    if None in acquires or any("bytes" in load.attrs for load in loads):
        return
    maps = (context.kernel.launch.tensor_maps[load.attrs["map"]] for load in loads)
    box = max(math.prod(tensor.box) * tensor.element for tensor in maps)
    tile = loads[0].buffer.type
    whole = tile.size * tile.element.bytes
    kept = box * math.ceil(min(reach, whole) / box)
    if kept >= whole:
        return
    for load in loads:
        load.attrs["bytes"] = kept
    for acquire in filter(None, acquires):
        acquire.attrs["bytes"] -= whole - kept
    context.did(loads[0], f"TMA leaves out {whole - kept} bytes of padding that no dot reads", bytes=whole - kept)


def _acquire_for(load: Op) -> Op | None:
    """The op that announces the bytes of a load into a whole slot."""
    slot = load.buffer.made_by("slot")
    return slot.slot.made_by("producer_acquire") if slot else None


def _reach(dot: Op, side: int, allocation: Op) -> float:
    """How many bytes from the start of a slot the dot may read through one operand."""
    operand = dot.b if side else dot.a
    if not isinstance(operand.type, Buffer) or allocation_of(operand) is not allocation:
        return 0
    layout = operand.type.shared_layout
    if layout.origin or layout.padding or _is_displaced(operand):
        return math.inf
    # Without the swizzle, which stays within a box, an offset is a sum with one term for each axis.
    offset = layout.unswizzled().offset
    strides = (axis_stride(operand.type.shape, axis) for axis in (0, 1))
    pairs = zip(wgmma_reads(dot, side), strides, strict=True)
    return 1 + sum(max(offset(index * stride) for index in range(extent)) for extent, stride in pairs)


def _is_displaced(buffer: Value) -> bool:
    while view := buffer.made_by("view"):
        if view.attrs.get("skip") or len(view.operands) > 1:
            return True
        buffer = view.buffer
    return not buffer.made_by("slot")
