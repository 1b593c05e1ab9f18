"""Shared memory allocation: give each buffer its place.

A block has at most 163 KB on an A100 and 227 KB on an H100, and the less it takes the more blocks fit on a
multiprocessor. Buffers that are never live together share their bytes: a matmul's result may leave through the memory
that its operands came in by. Only now are all the buffers known, so this is also when the rings get their final depth.
`schedule/memory.py` works the places out.

    %s = allocate; ...; shared_load %s             %s = allocate {offset=0}
    %t = allocate; ...; shared_load %t      =>     %t = allocate {offset=0}
"""

from __future__ import annotations

from minitri.analysis.resources import describe_buffers
from minitri.context import Context
from minitri.schedule.memory import MemoryPlan


def allocate(context: Context, plan: MemoryPlan) -> None:
    for ring, depth in plan.depths.items():
        ring.attrs["slots"] = depth
    for life in plan.lives:
        op = life.allocation
        offset = plan.offsets[op]
        size = life.bytes(plan.depths)
        op.attrs["offset"] = offset
        what = "barriers" if op.name == "ring" else describe_buffers(life.slots(plan.depths), op.result.type, op)
        context.did(
            op, f"{size} bytes at {offset}: {what}", offset=offset, bytes=size, first=life.first, last=life.last
        )
    context.kernel.plan_launch(shared=plan.total)
