"""Have two warpgroups take turns at whichever unit they contend for.

Two warpgroups that run the same loop tend to keep in step: both wait for their dots, and then both want the unit
that computes exponentials. A token that only one can hold puts them half a trip apart, so both units stay busy.

    %p = instruction %x {ptx='ex2...'}             turn {action='take'}
    %h = cast %p                            =>     %p = instruction %x {ptx='ex2...'}; %h = cast %p
                                                   turn {action='give'}

In a loop that was not rotated, the token covers the start of each run of dots. A rotated loop already keeps the tensor
cores fed, so it takes turns only if its exponentials take about as long as its dots, and then as shown.
"""

from __future__ import annotations

from minitri.ir import Builder, Op
from minitri.passes.analysis.structure import is_innermost
from minitri.passes.context import Context

_BETWEEN_DOTS = frozenset(("wgmma", "ring_take", "slot", "view", "constant", "proxy_fence"))
# What a multiprocessor does in a cycle: special functions, and bytes of K multiplied into an element of a result.
_SPECIAL_RATE, _DOT_RATE = 16, 4096


def take_turns(context: Context) -> None:
    for roles in context.kernel.body.find("specialize") if context.warps == 8 else ():
        for loop in filter(is_innermost, roles.body.find("for")):
            dots, specials = loop.body.find("wgmma"), loop.body.find("instruction")
            if len(dots) < 2 or not specials or loop.body.find("shared_store", "barrier", "if"):
                continue
            if not loop.attrs.get("rotated"):
                _at_the_dots(loop)
                context.did(loop, "the two warpgroups take turns to start their dots")
            elif 4 * sum(op.result.type.size for op in specials) / _SPECIAL_RATE >= 3 * sum(map(_cycles, dots)):
                _at_the_special_functions(loop, max(specials, key=lambda op: op.result.type.size))
                context.did(loop, "the two warpgroups take turns at their special functions")
        if roles.body.find("turn"):
            roles.body.ops.insert(0, Builder(location=roles.location).op("turn", action="start"))


def _cycles(dot: Op) -> float:
    a = dot.operands[0].type
    return dot.result.type.size * a.shape[-1] * a.element.bytes / _DOT_RATE


def _at_the_dots(loop: Op) -> None:
    builder, has_turn, overlapped = Builder(location=loop.location), False, False
    for op in loop.body.ops:
        if has_turn != (op.name == "wgmma" or (has_turn and op.name in _BETWEEN_DOTS)):
            has_turn = not has_turn
            builder.op("turn", action="take" if has_turn else "give")
        if op.name == "wgmma_wait" and overlapped:  # or ptxas would lift the wait above the arithmetic
            builder.op("schedule_fence")
        overlapped = op.name not in ("wgmma", "wgmma_wait") and (overlapped or op.name == "instruction")
        builder.ops.append(op)
    loop.body.ops = builder.ops


def _at_the_special_functions(loop: Op, first: Op) -> None:
    """The waits for dots come before the turn, so that nothing holds the token idle."""
    *ops, end = loop.body.ops
    before, during = ops[: ops.index(first)], ops[ops.index(first) :]
    waits = [op for op in during if op.name in ("wgmma_wait", "proxy_fence", "schedule_fence", "ring_release")]
    if any(op.name in ("wgmma", "mma", "ring_take", "shared_load") for op in during):
        waits = []
    builder = Builder(before, loop.location)
    builder.op("schedule_fence")
    builder.ops += waits
    builder.op("turn", action="take")
    builder.op("schedule_fence")
    builder.ops += [op for op in during if op not in waits]
    builder.op("schedule_fence")
    builder.op("turn", action="give")
    loop.body.ops = [*builder.ops, end]
