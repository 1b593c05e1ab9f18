"""Whether the tensor cores can fetch a dot's scales from shared memory by themselves, with `tcgen05.cp`.

They can if each 128 rows of four scales lie in 512 bytes, in the order in which tensor memory has them. Libraries store
their scales so, and a kernel then undoes that order with `reshape` and `permute`. Scales that are stored in rows can be
put in that order as they are loaded, by cp.async though not by TMA.
"""

from __future__ import annotations

import attrs

from minitri.analysis.def_use import DefUse
from minitri.ir import Buffer, Op, Value
from minitri.ir.layout import Shape, axis_bits, inverse_order
from minitri.ir.storage import allocation_of, allocations_used, ring_of, slot_of
from minitri.ir.tensor_layouts import for_scales, tensor_copy
from minitri.ir.transfers import in_order, run_in_buffer

_SHORTEST_COPY = 4  # bytes


@attrs.frozen
class Refill:
    """A cp.async that is to fill its slots in the order that the tensor cores read."""

    copy: Op
    buffer: Buffer
    vector: int


@attrs.frozen
class ScaleCopy:
    """Scales that go from a slot of a ring to tensor memory, which has room for those of every slot."""

    ops: list[Op]  # the load, and what rearranges it on its way to the dot
    source: Buffer  # the slot, as the dot sees it
    ring: Op
    slot: Value
    refill: Refill | None

    @property
    def load(self) -> Op:
        return self.ops[0]


def scale_copy(def_use: DefUse, scales: Value) -> ScaleCopy | None:
    moves: list[Op] = []
    value = scales
    while move := value.made_by("reshape", "permute", "convert"):
        moves.insert(0, move)
        value = move.source
    load = value.made_by("shared_load")
    if load is None:
        return None
    ring = ring_of(allocation_of(load.buffer))
    slot = slot_of(load.buffer)
    if ring is None or slot is None:
        return None
    turns = [move for move in moves if move.name == "permute"]
    assert isinstance(load.buffer.type, Buffer)
    refill = _refill(def_use, load, turns, scales.type.shape)
    layout = (refill.buffer if refill else load.buffer.type).shared_layout
    for turn in turns:
        layout = layout.permuted(turn.source.type.shape, turn.attrs["order"])
    source = Buffer(scales.type.element, scales.type.shape, shared_layout=layout)
    return ScaleCopy([load, *moves], source, ring, slot, refill) if tensor_copy(source, for_scales(source)) else None


def _refill(def_use: DefUse, load: Op, turns: list[Op], shape: Shape) -> Refill | None:
    """None unless one cp.async fills the buffer, only this load reads it, and whole words can go to their places."""
    allocation = allocation_of(load.buffer)
    users = [op for op in def_use.position if op.name != "slot" and allocation in allocations_used(op)]
    if [op.name for op in users] != ["cp_async", "shared_load"]:
        return None
    # Sixteen bytes have a word for each of four rows that are 32 apart.
    rows, along = (axis_bits(shape, axis) for axis in (0, 1))
    layout = in_order([*along[:2], *rows[5:7], *rows[:5], *along[2:], *rows[7:]], 1)
    for turn in reversed(turns):
        layout = layout.permuted(turn.result.type.shape, inverse_order(turn.attrs["order"]))
    copy = users[0]
    buffer = Buffer(load.buffer.type.element, load.buffer.type.shape, shared_layout=layout)
    vector = min(copy.attrs["vector"], run_in_buffer(layout, 1, axis_bits(buffer.shape, copy.attrs["axis"])))
    return Refill(copy, buffer, vector) if vector >= _SHORTEST_COPY else None
