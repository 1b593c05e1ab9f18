"""Lowering gathers: send gathers and histograms through shared memory.

Registers cannot be indexed at run time, and no thread can reach another warp's. Shared memory allows both.

    %y = gather %x, %i {axis=0}      =>      %s = allocate; shared_store %s, %x
                                             %y = shared_gather %s, %i
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Type, Value, rewrite
from minitri.ir.layout import axis_stride
from minitri.ir.transfers import row_major
from minitri.ir.types import DTYPES, I32


def lower_gathers(context: Context) -> None:
    def expand(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name not in ("gather", "histogram"):
            return None
        context.did(op, f"the {op.name} goes through shared memory", op.name)
        return [_gather(op, builder) if op.name == "gather" else _histogram(op, builder)]

    rewrite(context.kernel.body, expand)


def _stored(builder: Builder, value: Value) -> Value:
    block = value.type
    shared_layout = row_major(block.size, block.element.bytes)
    buffer = builder.value("allocate", type=Buffer(block.element, block.shape, shared_layout=shared_layout))
    builder.op("shared_store", [buffer, value])
    return buffer


def _gather(op: Op, builder: Builder) -> Value:
    source, indices = op.operands
    along = op.attrs["axis"]
    extents = source.type.shape
    shape = indices.type.shape
    flat = builder.constant(0, Type(I32, shape))
    for axis in range(len(shape)):
        if axis == along:  # an index out of range gives some element, and never reads outside the buffer
            position = builder.binary("and", builder.cast(indices, I32), extents[axis] - 1)
        else:
            position = builder.positions(shape, axis)
        flat = builder.binary("add", flat, builder.binary("mul", position, axis_stride(extents, axis)))
    return builder.value("shared_gather", _stored(builder, source), flat, type=op.result.type)


def _histogram(op: Op, builder: Builder) -> Value:
    values, mask = op.operands
    counts = _stored(builder, builder.constant(0, op.result.type))
    # As unsigned numbers, the negative values are out of range too.
    unsigned = builder.cast(values, DTYPES[f"u{max(values.type.element.bits, 32)}"])
    counted = builder.value("and", mask, builder.binary("lt", unsigned, op.result.type.size))
    builder.op("shared_count", [counts, builder.cast(values, I32), counted])
    return builder.value("shared_load", counts, type=op.result.type)
