"""Sinking layout conversions: make one only on the iterations that need it.

A block changes layout where it is made, so that an inner loop does not repeat the work. But a matmul whose two loops
were flattened by hand makes its row numbers on every iteration, and stores a tile only now and then. The conversion's
barriers would then stand between all its dots.

    for ... {                             for ... {
      %y = convert %x                       if %is_last {
      if %is_last {               =>          %y = convert %x
        store %p, %y                          store %p, %y
"""

from __future__ import annotations

from minitri.analysis.def_use import DefUse
from minitri.context import Context
from minitri.ir import Op, Region
from minitri.ir.ops import is_formula


def sink_conversions(context: Context) -> None:
    def_use = context.analyses.def_use
    places: dict[Op, Region] = {}
    for conversion in filter(def_use.loops, context.analyses.find("convert")):
        ops, arms = _needed_by(def_use, conversion)
        if len(arms) == 1 and (arm := arms[0]) is not None:
            places.update(dict.fromkeys(ops, arm))
            context.did(conversion, "the block changes layout only in the branch that needs it")
    for op in sorted(places, key=def_use.position.__getitem__, reverse=True):
        def_use.region[op].ops.remove(op)
        places[op].ops.insert(0, op)


def _needed_by(def_use: DefUse, conversion: Op) -> tuple[list[Op], list[Region | None]]:
    """The conversion with the formulas that follow from it; and the arms that use them, with None for any other use."""
    region = def_use.region[conversion]
    ops = [conversion]
    arms: list[Region | None] = []
    for op in ops:
        for user in (user for result in op.results for user in def_use.users[result]):
            if def_use.region[user] is not region or not is_formula(user):
                arm = _arm_of(def_use, user, region)
                arms += [] if any(arm is each for each in arms) else [arm]
            elif user not in ops:
                ops.append(user)
        if None in arms:
            break
    return ops, arms


def _arm_of(def_use: DefUse, op: Op, region: Region) -> Region | None:
    """The arm of a branch of `region` in which an op lies. A conversion's barriers are for all the threads."""
    branch = def_use.lifted(op, region)
    if branch is op or branch.name != "if" or "divergent" in branch.attrs:
        return None
    return next(def_use.region[each] for each in (op, *def_use.ancestors(op)) if def_use.parent[each] is branch)
