"""Have two warpgroups take turns at the tensor cores.

Two warpgroups that run the same loop tend to keep in step: both wait for their dots, and then both want the
arithmetic units. If each may start its dots only after the other has started its own, one does its arithmetic while
the other's dots run.

    %s = wgmma ...                   turn {action='take'}
    %o = wgmma ...            =>     %s = wgmma ...; %o = wgmma ...
    wgmma_wait %s                    turn {action='give'}
                                     wgmma_wait %s
"""

from __future__ import annotations

from minitri.ir import Builder
from minitri.passes.analysis.structure import is_innermost
from minitri.passes.context import Context

_BETWEEN_DOTS = frozenset(("wgmma", "ring_take", "slot", "view", "constant", "proxy_fence"))


def take_turns(context: Context) -> None:
    for roles in context.kernel.body.find("specialize") if context.warps == 8 else ():
        loops = [
            loop
            for loop in roles.body.find("for")
            if is_innermost(loop)
            and sum(op.name == "wgmma" for op in loop.body.ops) > 1
            and any(op.name == "instruction" for op in loop.body.ops)
            and not loop.body.find("shared_store", "barrier", "if")
        ]
        for loop in loops:
            builder, has_turn = Builder(location=loop.location), False
            for op in loop.body.ops:
                if has_turn != (op.name == "wgmma" or (has_turn and op.name in _BETWEEN_DOTS)):
                    has_turn = not has_turn
                    builder.op("turn", action="take" if has_turn else "give")
                builder.ops.append(op)
            loop.body.ops = builder.ops
            context.did(loop, "the two warpgroups take turns to start their dots")
        if loops:
            roles.body.ops.insert(0, Builder(location=roles.location).op("turn", action="start"))
