"""Which ops and values can affect memory.

Start from the ops that have effects, and mark all that they depend on. Assuming things dead until they are shown to be
live also finds a variable that a loop updates and nothing reads.
"""

from __future__ import annotations

from minitri.analysis.def_use import DefUse, controls
from minitri.ir import Op, Stage, Value
from minitri.ir.core import flows
from minitri.ir.ops import CONTROL, has_effect


def find_dead(def_use: DefUse) -> set[Op | Value]:
    """The ops that can go, and the variables of loops and branches that can."""
    live = _find_live(def_use)
    dead: set[Op | Value] = {op for op in def_use.position if op not in live and op.name != "yield"}
    for op in def_use.position:
        if op.name in CONTROL:
            dead.update(value for _, readers in flows(op) if live.isdisjoint(readers) for value in readers)
    return dead


def _find_live(def_use: DefUse) -> set[Op | Value]:
    # A `while` that yields nothing may be waiting for another program. In later stages its loads are then volatile.
    may_poll = def_use.kernel.stage is Stage.SOURCE
    ops = [op for op in def_use.position if op.name != "yield" and has_effect(op) or (may_poll and op.name == "while")]
    live: set[Op | Value] = set(ops)
    while ops:
        op = ops.pop()
        if op.name in CONTROL:
            values = list(controls(op))
        else:
            values = op.operands + [value for region in op.regions for value in region.yielded]
        definers = [def_use.parent[op]]
        for value in values:
            if value not in live:
                live.add(value)
                values += def_use.assigned.get(value, ())
                definers.append(value.op or def_use.owner.get(value))
        for definer in definers:
            if definer is not None and definer not in live:
                live.add(definer)
                ops.append(definer)
    return live
