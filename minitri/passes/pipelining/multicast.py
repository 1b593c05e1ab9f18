"""Multicast: let two blocks share the tiles that they both load.

Rows that do not start on a cache line take the L2 cache two requests each, and then it, not the tensor cores, sets a
matmul's pace. Neighbouring programs mostly need the same tile of one operand. Run as a cluster of two, each block can
load half of it and have the copy engine deliver that half to both.

    tma_load %b, %n0, %k0        =>      if %n0 == (the %n0 of program id ^ 1):
                                             tma_load %b, %n0, %k0 {multicast=True}
                                         else:
                                             tma_load %b, %n0, %k0

Nothing is assumed of how programs map to tiles: each producer works out its neighbour's corner too, and compares. The
two blocks go round their rings together, so a slot is empty only when the consumers of both have released it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import attrs

from minitri.context import Context
from minitri.ir import Builder, Op, Region, Value, rewrite
from minitri.ir.expressions import PROGRAMS
from minitri.ir.ops import is_formula
from minitri.schedule.persistence import loop_over_programs

_CLUSTER = 2
_FEWEST_ROWS = 8  # in a box, for its swizzle to start afresh


def multicast(context: Context, loads: list[Op]) -> None:
    if not loads:
        return
    (roles,) = context.analyses.find("roles")
    _pair_up(context, loop_over_programs(roles.regions[0]).body, loads)
    context.kernel.plan_launch(cluster=_CLUSTER)
    context.require(context.running, ("rem", PROGRAMS, _CLUSTER), 0, 0)
    context.did(roles, "pairs of blocks multicast the tiles that they share")


def _pair_up(context: Context, body: Region, loads: list[Op]) -> None:
    top = Builder()
    program = body.arguments[0]
    neighbours: dict[Value, Value] = {program: top.binary("xor", program, 1)}

    def pair(op: Op, builder: Builder) -> Sequence[Value] | None:
        if is_formula(op) and not neighbours.keys().isdisjoint(op.operands):
            builder.clone(op, neighbours)
        if op not in loads or not _split_in_two(context, op):
            return None
        equal = [builder.value("eq", own, neighbours[own]) for own in op.coordinates if own in neighbours]
        with builder.region() as together:
            builder.clone(op, {}).attrs["multicast"] = True
            builder.finish()
        with builder.region() as apart:
            builder.clone(op, {})
            builder.finish()
        if equal:
            builder.op("if", [functools.reduce(functools.partial(builder.value, "and"), equal)], [], [together, apart])
        else:
            builder.ops += together.ops[:-1]
        return []

    rewrite(body, pair)
    body.ops[:0] = top.ops


def _split_in_two(context: Context, load: Op) -> bool:
    """See that the tile is made of two boxes or more, if it can be."""
    maps = context.kernel.launch.tensor_maps
    tensor = maps[load.attrs["map"]]
    inner, *others = tensor.box
    if math.prod(tensor.box) < load.buffer.type.size:
        return True
    if len(load.attrs["axes"]) < 2 or others[0] < 2 * _FEWEST_ROWS:
        return False
    halved = attrs.evolve(tensor, box=(inner, others[0] // 2, *others[1:]))
    context.kernel.plan_launch(tensor_maps=tuple(halved if each is tensor else each for each in maps))
    return True
