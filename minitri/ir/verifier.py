"""Checks that a kernel is well formed, so that a faulty pass is caught where it ran and not three passes later."""

from __future__ import annotations

from collections.abc import Iterator

from minitri.errors import IRError
from minitri.ir.core import Kernel, Op, Region, Value
from minitri.ir.layout import LANE_BITS, bits_of
from minitri.ir.ops import DEFINITIONS
from minitri.ir.types import Buffer, Type


def verify(kernel: Kernel) -> None:
    """Raise `IRError` at the first op that breaks a rule."""
    if fault := first_fault(kernel):
        culprit, message = fault
        raise _error(culprit, message) if isinstance(culprit, Op) else IRError(message)


def first_fault(kernel: Kernel) -> tuple[Op | Region, str] | None:
    return next(_faults(kernel.body, set()), None)


def _faults(region: Region, outer: set[Value]) -> Iterator[tuple[Op | Region, str]]:
    if not region.ops or [op for op in region.ops if op.name == "yield"] != region.ops[-1:]:
        yield region, "a region must end in its one `yield`"
    defined = list(region.arguments)
    outer.update(defined)
    for op in region.ops:
        if missing := [operand for operand in op.operands if operand not in outer]:
            yield op, f"`{op.name}` uses {missing[0]}, which is not defined here"
        for inner in op.regions:
            yield from _faults(inner, outer)
        if fault := _fault(op):
            yield op, f"`{op.name}` {fault}"
        defined += op.results
        outer.update(op.results)
    outer.difference_update(defined)


def _fault(op: Op) -> str | None:
    definition = DEFINITIONS.get(op.name)
    if definition is None:
        return "is not an op"
    fixed = [name for name in definition.operands if not name.startswith("*")]
    if len(op.operands) < len(fixed) or (len(op.operands) > len(fixed) == len(definition.operands)):
        return f"takes the operands ({', '.join(definition.operands)})"
    if missing := [name for name in definition.required if name not in op.attrs]:
        return f"needs the attribute `{missing[0]}`"
    if len(op.regions) != definition.regions:
        return f"takes {definition.regions} regions"
    if any(result.op is not op for result in op.results):
        return "has a result that belongs to another op"
    if not all(_is_sound(result.type) for result in op.results):
        return "needs extents that are powers of two, and a layout that covers each element"
    try:
        agree = definition.rule(op)
    except (ValueError, TypeError, IndexError, AttributeError, AssertionError):  # a rule assumes the op's rough form
        agree = False
    return None if agree else "has types that do not agree"


def _is_sound(block: Type) -> bool:
    if any(extent < 1 or extent & extent - 1 for extent in block.shape):
        return False
    bits = bits_of(block.size - 1)
    if isinstance(block, Buffer):
        return len(block.arrangement.offsets) == len(bits)
    layout = block.layout
    if layout is None:
        return True
    return len(layout.lanes) == LANE_BITS and sorted(filter(None, layout.registers + layout.threads)) == bits


def _error(op: Op, fault: str) -> IRError:
    types = f"{[value.type for value in op.operands]} -> {[value.type for value in op.results]} {op.attrs}"
    return IRError(f"{fault}: {types}", *([op.location.traceback()] if op.location else []))
