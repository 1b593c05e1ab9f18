"""Which ops and values can affect memory.

Start from the ops that have effects, and mark all that they depend on. Assuming things dead until they are shown to be
live also finds a variable that a loop updates and nothing reads.
"""

from __future__ import annotations

from minitri.analysis.def_use import DefUse, controls
from minitri.ir import Op, Stage, Value
from minitri.ir.core import flows
from minitri.ir.ops import CONTROL, MAY_HAVE_EFFECTS, has_effect


def find_dead(def_use: DefUse) -> set[Op | Value]:
    """The ops that can go, and the variables of loops and branches that can."""
    live = _find_live(def_use)
    dead: set[Op | Value] = {op for op in def_use.position.keys() - live if op.name != "yield"}
    for op in def_use.position if def_use.assigned.keys() - live else ():
        if op.name in CONTROL:
            dead.update(value for _, readers in flows(op) if live.isdisjoint(readers) for value in readers)
    return dead


def _find_live(def_use: DefUse) -> set[Op | Value]:
    # A `while` that yields nothing may be waiting for another program. In later stages its loads are then volatile.
    roots = MAY_HAVE_EFFECTS - {"yield"} | ({"while"} if def_use.kernel.stage < Stage.TILE else set())
    pending: list[Op] = [op for op in def_use.position if op.name in roots and (op.name == "while" or has_effect(op))]
    live: set[Op | Value] = set()
    assigned = def_use.assigned
    while pending:
        op = pending.pop()
        if op in live:
            continue
        live.add(op)
        if parent := def_use.parent[op]:
            pending.append(parent)
        values = _needed_by(op) if op.regions else list(op.operands)
        for value in values:
            if definer := value.op or def_use.owner.get(value):
                pending.append(definer)
            if value in assigned and value not in live:
                live.add(value)
                values += assigned[value]
    return live


def _needed_by(op: Op) -> list[Value]:
    """A loop or a branch needs only its test. Each of its variables is live or dead by itself."""
    if op.name in CONTROL:
        return list(controls(op))
    return op.operands + [value for region in op.regions for value in region.yielded]
