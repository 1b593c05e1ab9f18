"""Branching round a costly arm: compute one side of a `select` only if some element of the warp needs it.

A function such as tanh has a polynomial for small numbers, and a formula with special functions for the rest. A
`select` pays for both, though the numbers are often all small. A branch for each element would cost as much as it
saves, so one test serves for all that a warp holds.

    %large = instruction %x {ptx='rcp...'}          %some = warp_reaches %x
    %small = mul %x, %x                       =>    %y = if %some {divergent=True}
    %y = select (ge %x, 0.6), %large, %small            select (ge %x, 0.6), (instruction %x), (mul %x, %x)
                                                    else: mul %x, %x

That is done where the costly side has special functions, and the other has none. The math library also marks as `lazy`
each choice whose first side is often not wanted, such as that of `lgamma` for negative numbers. A thread then computes
that side only if one of its own elements wants it, and a warp skips it if none of its threads does.

Each element gets the same bits either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from minitri.analysis.cache import Analyses
from minitri.analysis.def_use import DefUse
from minitri.context import Context
from minitri.ir import Builder, Op, Region, Type, Value, rewrite
from minitri.ir.ops import ELEMENTWISE, MAY_HAVE_EFFECTS, MULTIPLYING, is_pure
from minitri.ir.types import BOOL, F32
from minitri.schedule import policy

_SPECIAL_FUNCTIONS = "ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos"
_MOVABLE = ELEMENTWISE - {"asm", "map"}


def skip_arms(context: Context) -> None:
    # Beside dots a branch stops ptxas from running arithmetic under them.
    if not context.analyses.names.isdisjoint(MULTIPLYING):
        return
    while arms := _outermost_lazy_arms(context.analyses):
        _branch_by_thread(context, arms)
        context.refresh()
    if "instruction" in context.analyses.names:
        _branch_by_warp(context)


def _outermost_lazy_arms(analyses: Analyses) -> dict[Op, list[Op]]:
    """A lazy choice within the arm of another waits until that arm is a region."""
    arms: dict[Op, list[Op]] = {}
    moved: set[Op] = set()
    for select in reversed(analyses.find("select")):
        layout = select.result.type.layout
        if "lazy" not in select.attrs or select in moved or layout is None:
            continue
        arm = _only_for(analyses.def_use, select, (select.condition, select.if_false), _may_run_apart)
        if sum(op.name != "constant" for op in arm) * len(layout.held) >= policy.FEWEST_LAZY_OPS:
            arms[select] = arm
            moved.update(arm)
    return arms


def _branch_by_thread(context: Context, arms: dict[Op, list[Op]]) -> None:
    moved = {op for arm in arms.values() for op in arm}

    def branch(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op not in arms:
            return op.results if op in moved else None
        some = builder.value("any_held", op.condition, type=Type(BOOL))
        with builder.region() as wanted:
            builder.ops += arms[op]
            builder.finish(builder.value("select", *op.operands))
        with builder.region() as skipped:
            builder.finish(op.if_false)
        context.did(op, "the costly side of the choice runs only in the threads that need it")
        return builder.op("if", [some], [op.result.type], [wanted, skipped], divergent=True).results

    rewrite(context.kernel.body, branch)


def _branch_by_warp(context: Context) -> None:
    analyses = context.analyses
    def_use = analyses.def_use
    arms: dict[Op, tuple[list[Op], list[Op]]] = {}
    moved: set[Op] = set()
    for select in reversed(analyses.find("select")):
        if select in moved or not _tests_a_bound(select) or not _is_reached_by_whole_warps(def_use, select):
            continue
        test = select.condition.op
        assert test is not None
        both = _only_for(def_use, select, (test.lhs,), _may_be_repeated)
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


def _may_be_repeated(op: Op) -> bool:
    return op.name in _MOVABLE and is_pure(op)


def _may_run_apart(op: Op) -> bool:
    """Whether some threads of a warp may run it without the others. Inline PTX might be a shuffle."""
    is_by_element = op.name in _MOVABLE or op.name in ("constant", "map")
    return is_by_element and MAY_HAVE_EFFECTS.isdisjoint(inner.name for inner in op.walk() if inner.name != "yield")


def _only_for(def_use: DefUse, select: Op, kept: Sequence[Value], may_move: Callable[[Op], bool]) -> list[Op]:
    """The ops that nothing but the `select` needs, in order. The values `kept` are needed outside the branch."""
    region = def_use.region[select]
    found = {select}
    pending = list(select.operands)
    while pending:
        op = pending.pop().op
        if op is None or op in found or not may_move(op) or def_use.region[op] is not region:
            continue
        if all(result not in kept and found.issuperset(def_use.users[result]) for result in op.results):
            found.add(op)
            pending += op.operands
    return sorted(found - {select}, key=def_use.position.__getitem__)


def _needed_for(def_use: DefUse, value: Value, ops: list[Op]) -> list[Op]:
    wanted = set(def_use.slice([value], until=lambda each: each.op not in ops))
    return [op for op in ops if op.result in wanted]


def _special_functions(ops: list[Op]) -> int:
    return sum(op.name == "instruction" and op.attrs["ptx"].startswith(_SPECIAL_FUNCTIONS) for op in ops)
