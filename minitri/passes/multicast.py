"""Let two blocks share the tiles that they both load.

Rows that do not start on a cache line take the L2 cache two requests each, and then it, not the tensor cores, sets a
matmul's pace. Neighbouring programs mostly need the same tile of one operand. Run as a cluster of two, each block can
load half of it and have the copy engine deliver that half to both.

    box_load %b, %n0, %k0        =>      if %n0 == (the %n0 of program id ^ 1):
                                             box_load %b, %n0, %k0 {multicast=True}
                                         else:
                                             box_load %b, %n0, %k0

Nothing is assumed of how programs map to tiles: each producer works out its neighbour's corner too, and compares. The
two blocks go round their rings together, so a slot is empty only when the consumers of both have released it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from minitri.ir import Builder, Op, Region, Value, rewrite
from minitri.ir.launch import PROGRAMS, evaluate
from minitri.ir.ops import is_formula
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context
from minitri.passes.dce import sweep

CLUSTER = 2
_WELL_ALIGNED = 64  # bytes: with such a pitch, multicast gains nothing and keeping in step costs a little


def share_tiles(context: Context) -> None:
    kernel = context.kernel
    if "resident" not in kernel.attrs:
        return
    (roles,) = kernel.body.find("specialize")
    producer, structure = roles.regions[0], Structure(kernel)
    loads = [load for load in producer.find("box_load") if len(structure.loops(load)) > 1]
    if not any(_has_misaligned_rows(context, load) for load in loads):
        return
    (programs,) = (op for op in producer.ops if op.name == "for")
    corners = structure.slice(coordinate for load in loads for coordinate in load.operands[3:])
    counters = {*programs.body.arguments, *(loop.body.arguments[1] for loop in programs.body.find("for"))}
    if producer.find("copy", "if", "while", "barrier") or kernel.attrs["blocks"] > 1:
        context.declined(roles, "tiles are not multicast: the blocks of a pair might not keep in step")
    elif not all(is_formula(x.op) if x.op else x in {*counters, *kernel.parameters} for x in corners):
        context.declined(roles, "tiles are not multicast: a tile's corner is not a formula of the program id")
    else:
        _pair_up(context, programs.body, loads)
        kernel.attrs["cluster"] = CLUSTER
        context.require(context.running, ("rem", PROGRAMS, CLUSTER), 0, 0)
        context.did(roles, "pairs of blocks multicast the tiles that they share")
        sweep(kernel)


def _has_misaligned_rows(context: Context, load: Op) -> bool:
    """Going by a launch in which every argument is as small as its divisor allows."""
    strides = context.kernel.attrs["tensor_maps"][load.attrs["map"]]["strides"][: len(load.attrs["axes"]) - 1]
    divisors = context.kernel.attrs["divisors"]
    wide = [_WELL_ALIGNED if divisor == 16 else divisor for divisor in divisors]  # 16 stands for 16 or more
    return any(evaluate(stride, wide, (1, 1, 1))[0] % _WELL_ALIGNED for stride in strides)


def _pair_up(context: Context, body: Region, loads: list[Op]) -> None:
    top, program = Builder(), body.arguments[0]
    twins: dict[Value, Value] = {program: top.binary("xor", program, 1)}

    def pair(op: Op, builder: Builder) -> Sequence[Value] | None:
        if is_formula(op) and not twins.keys().isdisjoint(op.operands):
            builder.clone(op, twins)
        if op not in loads or not _split_in_two(context, op):
            return None
        equal = [builder.value("eq", own, twins[own]) for own in op.operands[3:] if own in twins]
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
    maps = context.kernel.attrs["tensor_maps"]
    tensor = maps[load.attrs["map"]]
    inner, *others = tensor["box"]
    if math.prod(tensor["box"]) < load.operands[0].type.size:
        return True
    if len(load.attrs["axes"]) < 2 or others[0] < 16:
        return False
    halved = {**tensor, "box": (inner, others[0] // 2, *others[1:])}
    context.kernel.attrs["tensor_maps"] = tuple(halved if each is tensor else each for each in maps)
    return True
