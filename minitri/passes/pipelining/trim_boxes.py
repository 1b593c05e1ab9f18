"""Trimming boxes: do not copy the padding at the end of a tile's rows, if no dot reads it.

A tile of 96 columns is padded to 128 in shared memory, and TMA brings it as two boxes of 64. Half of the second lies
outside the tensor. The engine fills that with zeros, far more slowly than it copies, and no wgmma reads them. So the
last box gets a narrower tensor map, any further boxes are left out, and the slot's barrier expects that much less.

    %slot = producer_acquire %ring {bytes=32768}             %slot = producer_acquire %ring {bytes=28672}
    tma_load %b, ...                                  =>     tma_load %b, ... {width=96, last_map=2}
    wgmma %a, %b, %sum {used=(128, 96, 64)}                  wgmma %a, %b, %sum {used=(128, 96, 64)}

A box that is narrower than its swizzle keeps the swizzle's pitch in shared memory, so the layout stays as it was.
"""

from __future__ import annotations

from collections import defaultdict

import attrs

from minitri.analysis.boxes import ALIGNMENT
from minitri.context import Context
from minitri.ir import Buffer, Op, Value
from minitri.ir.fragments import wgmma_reads
from minitri.ir.layout import axis_bits
from minitri.ir.ops import VIEWS
from minitri.ir.storage import allocation_of, allocations_used
from minitri.passes.pipelining.tma import number_of_map


def trim_boxes(context: Context) -> None:
    if not any("used" in dot.attrs for dot in context.analyses.find("wgmma")):
        return
    users: defaultdict[Op, list[Op]] = defaultdict(list)
    for op in context.analyses.ops:
        for allocation in allocations_used(op) if op.name not in (*VIEWS, "wgmma_wait") else ():
            users[allocation].append(op)
    for ops in users.values():
        loads = [op for op in ops if op.name == "tma_load"]
        dots = [op for op in ops if op.name == "wgmma"]
        if loads and dots and len(loads) + len(dots) == len(ops) and _can_trim(context, loads):
            _trim(context, loads, max(_width_read(dot, side, loads[0]) for dot in dots for side in (0, 1)))


def _acquire_for(load: Op) -> Op | None:
    """The op that announces the bytes of a load into a whole slot."""
    slot = load.buffer.made_by("slot")
    return slot.slot.made_by("producer_acquire") if slot else None


def _can_trim(context: Context, loads: list[Op]) -> bool:
    def is_plain(load: Op) -> bool:
        is_swizzled = context.kernel.launch.tensor_maps[load.attrs["map"]].swizzle
        return bool(is_swizzled and _acquire_for(load)) and "width" not in load.attrs

    return all(map(is_plain, loads)) and len({load.attrs["axes"] for load in loads}) == 1


def _trim(context: Context, loads: list[Op], read: int) -> None:
    """The loads all fill one allocation, and the dots read so many elements from the start of each row."""
    tile = loads[0].buffer.type
    whole = tile.shape[loads[0].attrs["axes"][0]]
    width = read + -read % (ALIGNMENT // tile.element.bytes)
    if width >= whole:
        return
    for load in loads:
        tensor = context.kernel.launch.tensor_maps[load.attrs["map"]]
        load.attrs["width"] = width
        if rest := width % tensor.box[0]:
            load.attrs["last_map"] = number_of_map(context, attrs.evolve(tensor, box=(rest, *tensor.box[1:])))
    spared = (whole - width) * (tile.size // whole) * tile.element.bytes
    for acquire in filter(None, set(map(_acquire_for, loads))):  # a multicast load and its plain twin share one
        acquire.attrs["bytes"] -= spared
    context.did(loads[0], f"TMA leaves out {spared} bytes of padding that no dot reads", bytes=spared)


def _width_read(dot: Op, side: int, load: Op) -> int:
    """How far along the rows of the load's tile the dot may read through one operand."""
    operand = dot.b if side else dot.a
    if not isinstance(operand.type, Buffer) or allocation_of(operand) is not allocation_of(load.buffer):
        return 0
    row = _steps(load.buffer, load.attrs["axes"][0])
    for axis, extent in enumerate(wgmma_reads(dot, side)):
        if _steps(operand, axis) == row and not _is_displaced(operand):
            return extent
    return 1 << len(row)


def _steps(buffer: Value, axis: int) -> list[int]:
    """How each bit of an index along an axis moves the offset. A transposed view has the same, on its other axis."""
    assert isinstance(buffer.type, Buffer)
    return [buffer.type.shared_layout.offset(bit) for bit in axis_bits(buffer.type.shape, axis)]


def _is_displaced(buffer: Value) -> bool:
    """Whether a view starts anywhere but at the start of its slot."""
    assert isinstance(buffer.type, Buffer)
    view = buffer.made_by("view")
    if view is None:
        return not buffer.made_by("slot")
    is_moved = buffer.type.shared_layout.origin or view.attrs.get("skip") or len(view.operands) > 1
    return bool(is_moved) or _is_displaced(view.buffer)
