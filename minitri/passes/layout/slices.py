"""Layouts for slices. Taking one is free if the index bits that it fixes are in registers.

Bits that are in lanes take a shuffle, and bits that are in warps a conversion through shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.access_cost import SECTOR, element_bytes
from minitri.ir import Builder, Op, Type, Value
from minitri.ir.layout import Layout, apply, bits_in_memory_order, bits_of, dealt, log2, squeeze, stays_in_warp


def with_slices_in_registers(layout: Layout, load: Op, users: Sequence[Op]) -> Layout:
    """A load's best layout, with the bits that its slices fix dealt out last. A warp still reads whole sectors."""
    fixed = {bit for op in users if op.name == "part" and "sliced" in op.attrs for bit in bits_of(op.attrs["bits"])}
    if not fixed:
        return layout
    shape = load.result.type.shape
    axis = load.attrs.get("axis", len(shape) - 1)
    order = bits_in_memory_order(shape, axis)
    in_sector = log2(SECTOR // element_bytes(load))
    order[in_sector:] = sorted(order[in_sector:], key=fixed.__contains__)
    return dealt(order, min(layout.run(shape, axis), load.attrs.get("vector", 1)), 1 << len(layout.warps))


def narrowed_within_warps(builder: Builder, part: Op, source: Value) -> Value:
    """Fix first the bits that no warp needs another's help for, and leave `part` the rest. Gives its new source.

    A part across warps has each thread fetch all the alternatives, which for a small slice would be the whole block.
    """
    layout = source.type.layout
    assert layout is not None
    bits = part.attrs["bits"]
    across = sum(layout.warps) & bits
    within = bits - across
    if not across or not within:
        return source
    chosen = apply(bits_of(bits), part.attrs["index"])
    everything = source.type.size - 1
    part.attrs.update(bits=squeeze(across, within), index=squeeze(chosen, everything - across))
    smaller = Type(source.type.element, (source.type.size >> within.bit_count(),), layout.without(within))
    return builder.value("part", source, type=smaller, bits=within, index=squeeze(chosen, everything - within))


def cost_of_slice(op: Op, held: Sequence[Layout | None], needed: Sequence[Layout | None]) -> tuple[str, str]:
    """The message and the code of a remark, given the layouts that the operands have and those that they need."""
    action = "taking the slice" if op.name == "part" else "putting the parts together"
    changes = [(before, after) for before, after in zip(held, needed, strict=True) if before and after]
    if not all(stays_in_warp(*change) for change in changes):
        return f"{action} goes through shared memory, since other warps hold the elements", "slice-by-shared-memory"
    reads_lanes = op.name == "part" and any(sum(after.lanes) & op.attrs["bits"] for _, after in changes)
    if reads_lanes or any(before != after for before, after in changes):
        return f"{action} takes shuffles, since other lanes hold the elements", "slice-by-shuffles"
    return f"{action} costs nothing", "slice-free"
