"""Ping-pong: have two warpgroups take turns at whichever unit they contend for.

Two warpgroups that run the same loop tend to keep in step: both wait for their dots, and then both want the unit
that computes exponentials. A turn that only one can hold puts them half an iteration apart, so both units stay busy.

    %p = instruction %x {ptx='ex2...'}             ping_pong {action='take'}
    %h = cast %p                            =>     %p = instruction %x {ptx='ex2...'}; %h = cast %p
                                                   ping_pong {action='give'}

That is how a rotated loop takes turns. In any other, a turn covers the start of each run of dots.
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Builder, Op
from minitri.ir.ops import DOTS, VIEWS

# What may stand between two dots of one run: it takes no time, or the next dot needs it.
_BETWEEN_DOTS = VIEWS | {"wgmma", "consumer_wait", "constant", "proxy_fence"}
_AFTER_A_DOT = "wgmma_wait", "proxy_fence", "schedule_fence", "consumer_release"


def ping_pong(context: Context, turns: dict[Op, Op | None]) -> None:
    for loop, first in turns.items():
        if first is None:
            _at_the_dots(loop)
            context.did(loop, "the two warpgroups take turns to start their dots", "at-dots")
        else:
            _at_the_special_functions(loop, context.analyses.def_use.lifted(first, loop.body))
            context.did(loop, "the two warpgroups take turns at their special functions", "at-special-functions")
    for roles in context.analyses.find("roles") if turns else ():
        roles.body.ops.insert(0, Builder(location=roles.location).op("ping_pong", action="start"))


def _at_the_dots(loop: Op) -> None:
    builder = Builder(location=loop.location)
    has_turn = False
    is_overlapping = False  # whether a special function has been started since the last dot or wait
    for op in loop.body.ops:
        needs_turn = op.name == "wgmma" or (has_turn and op.name in _BETWEEN_DOTS)
        if needs_turn != has_turn:
            builder.op("ping_pong", action="take" if needs_turn else "give")
        has_turn = needs_turn
        if op.name == "wgmma_wait" and is_overlapping:  # or ptxas would lift the wait above the arithmetic
            builder.op("schedule_fence")
        is_overlapping = op.name not in ("wgmma", "wgmma_wait") and (is_overlapping or op.name == "instruction")
        builder.ops.append(op)
    loop.body.ops = builder.ops


def _at_the_special_functions(loop: Op, first: Op) -> None:
    """The waits for dots come before the turn, so that no warpgroup holds it idle."""
    *ops, end = loop.body.ops
    before = ops[: ops.index(first)]
    during = ops[ops.index(first) :]
    uses_buffers = any(op.name in DOTS or op.name in ("consumer_wait", "shared_load") for op in during)
    waits = [] if uses_buffers else [op for op in during if op.name in _AFTER_A_DOT]
    builder = Builder(before, loop.location)
    builder.op("schedule_fence")
    builder.ops += waits
    builder.op("ping_pong", action="take")
    builder.op("schedule_fence")
    builder.ops += [op for op in during if op not in waits]
    builder.op("schedule_fence")
    builder.op("ping_pong", action="give")
    loop.body.ops = [*builder.ops, end]
