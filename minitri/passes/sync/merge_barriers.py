"""Merging reduction barriers: let independent reductions share one.

Each reduction across warps writes its partial results, meets the other warps, and reads theirs. Putting off the
reading until something needs it lets the next reduction do its writing first, and one barrier then serves both.

    shared_store %s, %sums               shared_store %s, %sums
    %a = shared_load %s                  shared_store %t, %squares
    shared_store %t, %squares     =>     %a = shared_load %s
    %b = shared_load %t                  %b = shared_load %t
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Op, Region, Value
from minitri.ir.ops import CONTROL, is_pure
from minitri.schedule import policy


def merge_barriers(context: Context) -> None:
    body = context.kernel.body
    users = context.analyses.users
    for region in (body, *(region for op in body.walk() for region in op.regions)):
        if sum(_is_small_exchange(op, users) for op in region.ops) > 1:
            _merge(context, region, users)


def _is_small_exchange(op: Op, users: dict[Value, list[Op]]) -> bool:
    """Whether the op reads a small buffer that one store filled and nothing else touches."""
    if op.name != "shared_load" or not op.buffer.made_by("allocate") or len(users[op.buffer]) != 2:
        return False
    return op.result.type.size * op.result.type.element.bytes <= policy.SMALL_BUFFER


def _merge(context: Context, region: Region, users: dict[Value, list[Op]]) -> None:
    ops: list[Op] = []
    postponed: list[Op] = []
    awaited: dict[Value, int] = {}  # what the postponed ops give, with the size of each
    for op in region.ops:
        sizes = [awaited[value] for value in op.inputs() if value in awaited]
        # Arithmetic on the few results waits with them. Anything larger would only keep registers busy.
        follows = bool(sizes) and is_pure(op) and all(result.type.size <= max(sizes) for result in op.results)
        if follows or _is_small_exchange(op, users):
            if op.name == "shared_load" and postponed:
                context.did(op, "shares its barrier with the exchange before it")
            postponed.append(op)
            awaited.update((result, result.type.size) for result in op.results)
            continue
        # A load that came ahead of the barrier would hold its registers longer, and so cost occupancy.
        if sizes or op.name in ("load", "yield") or op.name in CONTROL:
            ops += postponed
            postponed = []
            awaited = {}
        ops.append(op)
    region.ops = ops
