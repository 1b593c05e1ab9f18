"""Where a dot's operands come from, and whether wgmma can take them as they are."""

from __future__ import annotations

import itertools

from minitri.ir import Op, Value
from minitri.ir.layout import apply, axis_mask, axis_stride, bits_of, inverse_order, permutation, spread
from minitri.ir.ops import CONTROL, DOTS, ELEMENTWISE, REARRANGING


def source_of(operand: Value) -> tuple[Value, list[int]]:
    """The block that an operand is a rearrangement of, and the operand's index bit for each of that block's.

    It may be a slice of a loaded block, and then the bits that the slice leaves out have a zero.
    """
    bits = bits_of(operand.type.size - 1)
    for op in _way_back(operand):
        operand = op.source
        if op.name == "permute":
            bits = [apply(bits, bit) for bit in permutation(operand.type.shape, op.attrs["order"])]
        elif op.name == "part":
            kept = iter(bits)
            bits = [0 if bit & op.attrs["bits"] else next(kept) for bit in bits_of(operand.type.size - 1)]
    return operand, bits


def first_element(operand: Value) -> int:
    """The index, in the block that `source_of` gives, of the operand's first element."""
    index = 0
    for op in _way_back(operand):
        if op.name == "permute":
            index = apply(permutation(op.result.type.shape, inverse_order(op.attrs["order"])), index)
        elif op.name == "part":
            index = spread(index, op.attrs["bits"]) | apply(bits_of(op.attrs["bits"]), op.attrs["index"])
    return index


def _way_back(operand: Value) -> list[Op]:
    ops = []
    while (op := operand.made_by("permute", "reshape", "part")) and (op.name != "part" or "sliced" in op.attrs):
        ops.append(op)
        operand = op.source
    # A slice of what was computed is better taken in registers.
    return ops if operand.made_by("load") else list(itertools.takewhile(lambda op: op.name != "part", ops))


def computed_from(value: Value) -> list[Value]:
    """The blocks that a value is made from, element by element."""
    seen = {value: None}
    pending = [value]
    for each in pending:
        if each.op is not None and (each.op.name in ELEMENTWISE or each.op.name in REARRANGING):
            fresh = [operand for operand in each.op.operands if operand.type.shape and operand not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
    return list(seen)


def is_from_memory(operand: Value) -> bool:
    """Whether an operand can be had in any layout, since no dot's result and no variable goes into it."""
    return all(each.op and each.op.name not in (*CONTROL, *DOTS, "wgmma_wait") for each in computed_from(operand))


def loaded_bits(operand: Value, side: int) -> int:
    """The bits of memory behind each element of A (side 0) or B, if it was loaded across K. Otherwise zero."""
    depth = operand.type.shape[-1 - side]
    is_across = {operand: side == 1}  # whether a block's last axis is the one that is not K
    for value in computed_from(operand):
        op = value.op
        shape = value.type.shape
        if op is None:
            continue
        if op.name == "load" and len(shape) == len(operand.type.shape) and value.type.size <= operand.type.size:
            across, along = (-1, -2) if is_across[value] else (-2, -1)
            if shape[along] == depth and shape[across] > 1 and op.attrs.get("axis") == len(shape) + across:
                return value.type.size * value.type.element.bits // operand.type.size
        turns = op.name == "permute" and op.attrs["order"][-1] != len(shape) - 1
        for source in op.operands:
            is_across.setdefault(source, is_across[value] != turns)
    return 0


def contiguous_axis(operand: Value) -> int | None:
    """The axis along which an operand was loaded, or else the last axis of what was computed."""
    source, bits = source_of(operand)
    load = source.made_by("load")
    shape = operand.type.shape
    along = apply(bits, axis_stride(source.type.shape, load.attrs.get("axis", 0)) if load else 1)
    return next((axis for axis in range(len(shape)) if axis_mask(shape, axis) & along), None)


def needs_registers(operand: Value, side: int) -> bool:
    """Whether A (side 0) or B cannot be copied straight to where wgmma reads it, which transposes only 16-bit types."""
    is_loaded = source_of(operand)[0].made_by("load") is not None
    return not is_loaded or (operand.type.element.bits != 16 and contiguous_axis(operand) == side)
