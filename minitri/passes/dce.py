"""Remove what cannot affect memory.

Start from the ops that have effects, mark all that they depend on, and drop the rest. Assuming things dead until
shown to be live also removes a variable that a loop updates and nothing reads.

    for ... do(%i, %t, %p, %acc) {              for ... do(%i, %t, %acc) {
      %q = offset %p, 64                 =>       ...
      yield %q, %sum                              yield %sum
"""

from __future__ import annotations

from minitri.ir import Kernel, Op, Region, Value
from minitri.ir.core import flows
from minitri.ir.ops import CONTROL, has_effect
from minitri.passes.analysis.structure import Structure, controls
from minitri.passes.context import Context


def remove_dead_code(context: Context) -> None:
    sweep(context.kernel)


def sweep(kernel: Kernel) -> None:
    structure = Structure(kernel)
    live: set[Op | Value] = set()
    # A `while` that yields nothing may still be waiting for another program, but then its loads are volatile.
    pending: list[Op | Value] = [op for op in structure.position if op.name != "yield" and has_effect(op)]
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Value):
            pending += structure.assigned.get(item, ())
            if definer := item.op or structure.owner.get(item):
                pending.append(definer)
            continue
        if item.name in CONTROL:
            pending += controls(item)
        else:
            pending += item.operands
            for region in item.regions:
                pending += region.yielded
        if parent := structure.parent[item]:
            pending.append(parent)
    _remove(kernel.body, live)


def _remove(region: Region, live: set[Op | Value]) -> None:
    region.ops = [op for op in region.ops if op in live or op.name == "yield"]
    for op in region.ops:
        if op.name in CONTROL:
            for writers, readers in reversed(list(flows(op))):
                if live.isdisjoint(readers):
                    for writer, position in writers:
                        del writer.operands[position]
                    for values in (op.results, *(inner.arguments for inner in op.regions)):
                        values[:] = [value for value in values if value not in readers]
        for inner in op.regions:
            _remove(inner, live)
