"""Reductions and scans of blocks that are cut into tiles: each tile by itself, and then the tiles' results.

Padding must not count. Where the function has a neutral element, the padding is filled with it. Any other function is
wrapped in one that also takes a flag with each element, and passes over those whose flag is false.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from minitri.ir import Builder, Op, Region, Type, Value
from minitri.ir.types import BOOL, DType
from minitri.passes.shapes.rearranging import rearranged, sliced
from minitri.passes.shapes.tiles import Tiles, is_used, moved, padded_axes, padded_with, shape_of
from minitri.schedule.cuts import Piece, Place


def reduce(builder: Builder, op: Op, operands: Sequence[Tiles]) -> list[Tiles]:
    axes = op.attrs["axes"]
    totals: dict[Place, list[Value]] = {}
    for place in operands[0]:
        kept = tuple(piece for axis, piece in enumerate(place) if axis not in axes)
        own = _on_tile(builder, op, [tiles[place] for tiles in operands], place, axes, kept)
        totals[kept] = _combine(builder, op, totals[kept], own) if kept in totals else own
    return _by_result(totals)


def scan(builder: Builder, op: Op, operands: Sequence[Tiles]) -> list[Tiles]:
    axis = op.attrs["axis"]
    reverse = op.attrs["reverse"]
    scanned: dict[Place, list[Value]] = {}
    latest: dict[Place, Place] = {}  # for each line of tiles along the axis, the one that was scanned last
    for place in reversed(operands[0]) if reverse else operands[0]:
        # Padding comes last, so only a scan that starts from the end meets it before other elements.
        own = _on_tile(builder, op, [tiles[place] for tiles in operands], place, [axis] if reverse else [], place)
        edge = moved(place, axis, Piece(0, 1, 1))
        if before := latest.get(edge):
            starts = [0] * len(place)
            starts[axis] = before[axis].start + (0 if reverse else before[axis].used - 1)
            ends = [rearranged(builder, sliced({before: x}, starts, [1] * len(place)), edge) for x in scanned[before]]
            own = _combine(builder, op, [builder.broadcast(end, shape_of(place)) for end in ends], own)
        scanned[place] = own
        latest[edge] = place
    return _by_result({place: scanned[place] for place in operands[0]})


def _by_result(by_place: dict[Place, list[Value]]) -> list[Tiles]:
    return [dict(zip(by_place, tiles, strict=True)) for tiles in zip(*by_place.values(), strict=True)]


def _on_tile(
    builder: Builder, op: Op, tiles: list[Value], place: Place, axes: Sequence[int], result: Place
) -> list[Value]:
    """The op itself, with the padding of `axes` left out."""
    padded = [axis for axis in padded_axes(place) if axis in axes]
    neutral = _neutral_element(op)
    region = op.body.clone({})
    if neutral is not None:
        tiles = [padded_with(builder, tiles[0], place, padded, neutral)]
    elif padded:
        tiles = [*tiles, is_used(builder, place, padded)]
        region = _with_flags(builder, op)
    types = [Type(tile.type.element, shape_of(result)) for tile in tiles]
    return builder.op(op.name, tiles, types, [region], **op.attrs).results[: len(op.results)]


def _combine(builder: Builder, op: Op, earlier: list[Value], later: list[Value]) -> list[Value]:
    """The op's function, element by element."""
    if only := _only_op(op):
        return [builder.value(only.name, *earlier, *later, **only.attrs)]
    return builder.op("map", earlier + later, [each.type for each in later], [op.body.clone({})]).results


def _only_op(op: Op) -> Op | None:
    """The op that is the whole of the function, if it is just one of its two arguments."""
    *ops, end = op.body.ops
    is_plain = len(ops) == 1 and ops[0].operands == op.body.arguments and ops[0].results == end.operands
    return ops[0] if is_plain and ops[0].name in ("add", "mul", "min", "max", "and", "or", "xor") else None


def _neutral_element(op: Op) -> float | None:
    only = _only_op(op)
    element = op.blocks[0].type.element
    if only is None or not isinstance(element, DType):
        return None
    if element.is_integer:
        least, greatest = element.limits
        return {"mul": 1, "and": -1, "min": greatest, "max": least}.get(only.name, 0)
    if only.name in ("add", "mul"):
        return -0.0 if only.name == "add" else 1.0  # -0.0 + 0.0 is not -0.0
    if not only.attrs.get("propagate_nan"):  # the greatest of NaNs alone is NaN, and not an infinity
        return math.nan
    return None if element.bits == 8 else math.inf if only.name == "min" else -math.inf


def _with_flags(builder: Builder, op: Op) -> Region:
    scalars = [Type(block.type.element) for block in op.blocks] + [Type(BOOL)]
    with builder.region(*scalars, *scalars) as region:
        *left, has_left = region.arguments[: len(scalars)]
        *right, has_right = region.arguments[len(scalars) :]
        mapping = dict(zip(op.body.arguments, left + right, strict=True))
        combined = builder.replay(op.body.ops[:-1], mapping, op.body.yielded)
        chosen = [
            builder.value("select", has_left, builder.value("select", has_right, both, first), second)
            for both, first, second in zip(combined, left, right, strict=True)
        ]
        builder.finish(*chosen, builder.value("or", has_left, has_right))
    return region
