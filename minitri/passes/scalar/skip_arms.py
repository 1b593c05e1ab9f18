"""Branching round a costly arm: compute one side of a `select` only if some element of the warp needs it.

A function such as tanh has a polynomial for small numbers, and a formula with special functions for the rest. A
`select` pays for both, though the numbers are often all small. A branch for each element would cost as much as it
saves, so one test serves for all that a warp holds.

    %large = instruction %x {ptx='rcp...'}          %some = warp_reaches %x
    %small = mul %x, %x                       =>    %y = if %some {divergent=True}
    %y = select (ge %x, 0.6), %large, %small            select (ge %x, 0.6), (instruction %x), (mul %x, %x)
                                                    else: mul %x, %x

Each element gets the same bits either way.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.def_use import DefUse
from minitri.context import Context
from minitri.ir import Builder, Op, Region, Type, Value, rewrite
from minitri.ir.ops import ELEMENTWISE, MULTIPLYING, is_pure
from minitri.ir.types import BOOL, F32
from minitri.schedule import policy

_SPECIAL_FUNCTIONS = "ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos"
_MOVABLE = ELEMENTWISE - {"asm", "map"}


def skip_arms(context: Context) -> None:
    analyses = context.analyses
    # Beside dots a branch stops ptxas from running arithmetic under them.
    if not analyses.names.isdisjoint(MULTIPLYING) or "instruction" not in analyses.names:
        return
    def_use = analyses.def_use
    arms: dict[Op, tuple[list[Op], list[Op]]] = {}
    moved: set[Op] = set()
    for select in reversed(analyses.find("select")):
        if select in moved or not _tests_a_bound(select) or not _is_reached_by_whole_warps(def_use, select):
            continue
        both = _only_for(def_use, select)
        cheap = _needed_for(def_use, select.if_false, both)
        if _special_functions(both) >= policy.SKIPPED_SPECIAL_FUNCTIONS and not _special_functions(cheap):
            arms[select] = both, cheap
            moved.update(both)

    def arm(builder: Builder, ops: list[Op], result: Value) -> Region:
        with builder.region() as region:
            builder.finish(*builder.replay(ops, {}, [result]))
        return region

    def branch(select: Op, builder: Builder) -> Sequence[Value] | None:
        if select not in arms:
            return None
        both, cheap = arms[select]
        test = select.condition.op
        assert test is not None
        some = builder.value("warp_reaches", test.lhs, type=Type(BOOL), bound=test.rhs.constant)
        regions = [arm(builder, [*both, select], select.result), arm(builder, cheap, select.if_false)]
        context.did(select, "the costly side of the choice runs only in the warps that need it")
        return builder.op("if", [some], [select.result.type], regions, divergent=True).results

    if arms:
        rewrite(context.kernel.body, branch)


def _tests_a_bound(select: Op) -> bool:
    test = select.condition.made_by("ge", "gt")
    layout = select.result.type.layout
    has_several = layout is not None and len(layout.held) >= policy.FEWEST_TO_SKIP
    return has_several and test is not None and test.lhs.type.element is F32 and test.rhs.constant is not None


def _is_reached_by_whole_warps(def_use: DefUse, op: Op) -> bool:
    return not any("divergent" in outer.attrs for outer in def_use.ancestors(op))


def _only_for(def_use: DefUse, select: Op) -> list[Op]:
    """The ops that nothing but the `select` needs, in order. The block that it tests is needed before the branch."""
    test = select.condition.op
    assert test is not None
    region = def_use.region[select]
    found = {select}
    pending = list(select.operands)
    while pending:
        op = pending.pop().op
        if op is None or op in found or op.name not in _MOVABLE or def_use.region[op] is not region or not is_pure(op):
            continue
        if op.result is not test.lhs and found.issuperset(def_use.users[op.result]):
            found.add(op)
            pending += op.operands
    return sorted(found - {select}, key=def_use.position.__getitem__)


def _needed_for(def_use: DefUse, value: Value, ops: list[Op]) -> list[Op]:
    wanted = set(def_use.slice([value], until=lambda each: each.op not in ops))
    return [op for op in ops if op.result in wanted]


def _special_functions(ops: list[Op]) -> int:
    return sum(op.name == "instruction" and op.attrs["ptx"].startswith(_SPECIAL_FUNCTIONS) for op in ops)
