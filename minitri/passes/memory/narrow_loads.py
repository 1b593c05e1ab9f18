"""Narrowing redundant loads: load each distinct element of a dot's tile once.

Kernels for packed weights index with `k // 8` and `k // group`, and so load a full tile in which each word appears
eight times, and each scale in every row. Staged like that, the copies would take most of an iteration's instructions
and of shared memory. A load of the distinct elements, and a broadcast, give the same block.

    %w = load %p, %mask, %zero : i32[32, 128]       =>       %d = load (part %p), ... : i32[4, 128]
                                                             %w = broadcast (%d as [4, 1, 128]) as [32, 128]

So is a scale that a whole tile shares. Any other load keeps its shape, and a thread skips its own repeats
(`same`, in `coalesce.py`).
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.def_use import loops_of_dots
from minitri.analysis.dependence import is_plain_load
from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.layout import as_axes, shape_without


def narrow_loads(context: Context) -> None:
    body = context.kernel.body
    loops = loops_of_dots(body)
    tiles = [op for loop in loops for op in loop.body.walk() if is_plain_load(op) and op.result.type.shape]
    if not tiles:
        return
    facts = context.analyses.axis_info
    users = context.analyses.users
    # A dot's own operand is copied straight to where the tensor cores read it, so it has to be whole.
    repeats = {
        op: facts[op.result].equal_bits
        for op in tiles
        if not any(x.name in ("dot", "permute") for x in users[op.result])
        and (len(op.result.type.shape) > 1 or facts[op.result].equal_bits == op.result.type.size - 1)
    }

    def shrink(load: Op, builder: Builder) -> Sequence[Value] | None:
        if not (same := repeats.get(load)):
            return None
        whole = load.result.type.shape
        shape = shape_without(whole, same)
        parts = [builder.value("part", x, type=Type(x.type.element, shape), bits=same, index=0) for x in load.operands]
        block = builder.value("load", *parts, type=parts[2].type, **load.attrs)
        block.name = load.result.name
        axes = as_axes(load.result.type.size, same)
        context.did(load, f"each element is loaded once, not {1 << same.bit_count()} times")
        block = builder.reshape(block, tuple(1 if is_same else extent for is_same, extent in axes))
        return [builder.reshape(builder.broadcast(block, tuple(extent for _, extent in axes)), whole)]

    rewrite(body, shrink)
