"""Which allocation a buffer belongs to, and how much room that takes."""

from __future__ import annotations

from minitri.ir import Buffer, Op, Value


def allocation_of(buffer: Value) -> Op:
    while derived := buffer.made_by("slot", "view"):
        buffer = derived.operands[0]
    assert buffer.op is not None
    return buffer.op


def slot_of(buffer: Value) -> Value | None:
    """The number of the slot that a buffer is, if it is one."""
    while view := buffer.made_by("view"):
        buffer = view.operands[0]
    slot = buffer.made_by("slot")
    return slot.operands[1] if slot else None


def allocations_used(op: Op) -> list[Op]:
    return [allocation_of(operand) for operand in op.operands if isinstance(operand.type, Buffer)]


def footprint(allocation: Op) -> int:
    """In bytes. A ring is two 8-byte barriers for each slot."""
    buffer, slots = allocation.result.type, int(allocation.attrs.get("slots", 1))
    assert isinstance(buffer, Buffer)
    return (
        buffer.slot_bytes * slots if "slots" in allocation.attrs and allocation.name != "ring" else buffer.bytes * slots
    )
