"""Type legalisation: make blocks of any size, and slices of them, into tiles whose extents are powers of two.

A layout deals out the bits of an element's index, so it cannot describe 96 elements. Such an axis is split into pieces,
and the last may be padded (`schedule/cuts.py`). Each op is then repeated for each tile. Padding may hold anything: an
access masks it off, a reduction passes over it, and a dot zeroes it along K.

    %x = load %p, %m : f32[40]          %x0 = load %p0, %m0 : f32[32]
    %s = reduce %x               =>     %x1 = load %p1, (and %m1, (lt arange, 8)) : f32[16]
                                        %s = add (reduce %x0), (reduce (select (lt arange, 8), %x1, -0.0))
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitri.analysis.operands import first_element, source_of
from minitri.context import Context
from minitri.ir import Builder, Op, Region, Type, Value
from minitri.ir.layout import Shape, axis_bits, is_legal, span
from minitri.ir.ops import ACCESSES, CONTROL
from minitri.ir.types import I32, U32
from minitri.passes.shapes import combining
from minitri.passes.shapes.formulas import rearrange_formulas
from minitri.passes.shapes.rearranging import Coordinates, Source, gathered, rearranged, sources_of
from minitri.passes.shapes.tiles import (
    Index,
    Tiles,
    is_used,
    keeps_axes,
    moved,
    origin_of,
    padded_axes,
    padded_with,
    shape_of,
)
from minitri.schedule.cuts import Cuts, Piece, Place

_ONE = Piece(0, 1, 1)


def legalize(context: Context) -> None:
    analyses = context.analyses
    shapes = {result.type.shape for op in analyses.ops for result in op.results}
    if all(map(is_legal, shapes)) and not analyses.find("slice", "concat"):
        return
    rearrange_formulas(context)
    _Legaliser(context).visit(context.kernel.body)


class _Legaliser:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.cuts = Cuts(context)
        self.builder = Builder()
        self.tiles: dict[Value, Tiles] = {}
        self.loaded_with_zeros: dict[Value, Place] = {}  # the tiles whose padding is known to hold them
        self.numbers = itertools.count()  # of the accesses that are split
        self.reported: set[int] = set()  # the extents that have had their remark
        self.rules: dict[str, Callable[[Op], Sequence[Tiles]]] = {
            **dict.fromkeys(("slice", "concat", "reshape"), self._rearrange),
            "reduce": lambda op: combining.reduce(self.builder, op, self._operands(op)),
            "scan": lambda op: combining.scan(self.builder, op, self._operands(op)),
            "broadcast": self._broadcast,
            "permute": self._permute,
            "gather": self._gather,
            "histogram": self._histogram,
            "dot": self._dot,
        }

    def _of(self, value: Value) -> Tiles:
        return self.tiles.get(value) or dict.fromkeys(self.cuts.places(value.type.shape), value)

    def _operands(self, op: Op) -> list[Tiles]:
        return list(map(self._of, op.operands))

    def _places(self, value: Value) -> list[Place]:
        return self.cuts.places(value.type.shape)

    def visit(self, region: Region) -> None:
        ops = region.ops
        region.arguments = self._cut_variables(region.arguments)
        region.ops = []
        for op in ops:
            for inner in op.regions:
                self.visit(inner)
            self.builder.ops = region.ops
            self.builder.location = op.location
            self._report_cuts(op)
            has_legal_types = all(is_legal(value.type.shape) for value in op.operands + op.results)
            if op.name in (*CONTROL, "yield") or (has_legal_types and op.name not in ("slice", "concat")):
                op.operands = [tile for tiles in self._operands(op) for tile in tiles.values()]
                op.results = self._cut_variables(op.results)
                region.ops.append(op)
                continue
            for result, tiles in zip(op.results, self.rules.get(op.name, self._tile_by_tile)(op), strict=True):
                self.tiles[result] = tiles
                for tile in tiles.values():
                    tile.name = tile.name or result.name

    def _cut_variables(self, values: list[Value]) -> list[Value]:
        """What a loop or a branch passes on becomes one variable for each tile."""
        for value in values:
            if not is_legal(value.type.shape):
                types = {place: Type(value.type.element, shape_of(place)) for place in self._places(value)}
                self.tiles[value] = {place: Value(block, value.name, value.op) for place, block in types.items()}
        return [tile for value in values for tile in self._of(value).values()]

    def _report_cuts(self, op: Op) -> None:
        for extent in (extent for result in op.results for extent in result.type.shape):
            if extent.bit_count() > 1 and extent not in self.reported:
                self.reported.add(extent)
                pieces = [piece.extent for piece in self.cuts(extent)]
                steps = [f"padded to {sum(pieces)}"] * (sum(pieces) > extent)
                steps += [f"split into {' + '.join(map(str, pieces))}"] * (len(pieces) > 1)
                message = f"an extent of {extent} is {' and '.join(steps)}"
                self.context.did(op, message, "cut", extent=extent, pieces=pieces)

    # Ops that take each element by itself

    def _tile_by_tile(self, op: Op) -> list[Tiles]:
        builder = self.builder
        shape = (op.operands or op.results)[0].type.shape
        results: list[Tiles] = [{} for _ in op.results]
        places = self.cuts.places(shape)
        shared = op.attrs | ({"tile_of": next(self.numbers)} if op.name in ACCESSES and len(places) > 1 else {})
        for place in places:
            operands = [tiles[place] for tiles in self._operands(op)]
            if op.name in ("assert", "assume"):
                operands = [padded_with(builder, operands[0], place, padded_axes(place), True)]
            elif op.name in ACCESSES and padded_axes(place):
                operands[1] = builder.value("and", operands[1], is_used(builder, place, padded_axes(place)))
            types = [Type(result.type.element, shape_of(place)) for result in op.results]
            regions = [region.clone({}) for region in op.regions]
            copy = builder.op(op.name, operands, types, regions, **shared | _attributes(op, place, shape))
            for tiles, tile in zip(results, copy.results, strict=True):
                tiles[place] = tile
            if op.name == "load" and _is_loaded_with_zeros(op.result):
                self.loaded_with_zeros[copy.result] = place
        return results

    # Shapes

    def _from_one_tile(self, op: Op, source_place: Callable[[Place], Place]) -> list[Tiles]:
        tiles = {}
        for place in self._places(op.result):
            block = Type(op.result.type.element, shape_of(place))
            tiles[place] = self.builder.value(op.name, self._of(op.source)[source_place(place)], type=block, **op.attrs)
        return [tiles]

    def _broadcast(self, op: Op) -> list[Tiles]:
        small = op.source.type.shape
        return self._from_one_tile(op, lambda place: tuple(place[at] if n > 1 else _ONE for at, n in enumerate(small)))

    def _permute(self, op: Op) -> list[Tiles]:
        order = op.attrs["order"]
        return self._from_one_tile(op, lambda place: tuple(place[order.index(axis)] for axis in sorted(order)))

    def _rearrange(self, op: Op) -> list[Tiles]:
        places = self._places(op.result)
        if op.name == "reshape" and keeps_axes(op):
            return self._from_one_tile(op, dict(zip(places, self._places(op.source), strict=True)).__getitem__)
        first = len(self.builder.ops)
        sources = sources_of(op, self._operands(op))
        tiles = {place: rearranged(self.builder, sources, place) for place in places}
        # What a `part` or an `assemble` costs is known only once there are layouts.
        built = {each.name for each in self.builder.ops[first:]}
        if "gather" in built:
            self.context.did(op, f"the {op.name} is not aligned, so it goes through shared memory", "by-shared-memory")
        elif built.isdisjoint(("part", "assemble")):
            self.context.did(op, f"the {op.name} costs nothing", "free")
        return [tiles]

    def _gather(self, op: Op) -> list[Tiles]:
        builder = self.builder
        axis = op.attrs["axis"]
        tiles = {}
        for place, indices in self._of(op.indices).items():
            # An index that is out of range gives some element, but never padding.
            clamped = builder.binary("min", builder.cast(indices, U32), op.source.type.shape[axis] - 1)
            position = Index(builder, builder.cast(clamped, I32))

            def locate(coordinates: Coordinates, position: Index = position) -> Coordinates:
                return [*coordinates[:axis], position, *coordinates[axis + 1 :]]

            sources = [
                Source(tile, own, locate)
                for own, tile in self._of(op.source).items()
                if all(_overlap(*pair) for pair in zip(moved(own, axis, place[axis]), place, strict=True))
            ]
            tiles[place] = gathered(builder, sources, place)
        return [tiles]

    # Across elements

    def _histogram(self, op: Op) -> list[Tiles]:
        builder = self.builder
        values, masks = self._operands(op)
        counts: Tiles = {}
        for place, tile in values.items():
            mask = padded_with(builder, masks[place], place, padded_axes(place), False)
            wide = tile if tile.type.element.bits >= 32 else builder.cast(tile, I32)
            for bins in self._places(op.result):
                shifted = builder.binary("sub", wide, bins[0].start)
                own = builder.value("histogram", shifted, mask, type=Type(I32, shape_of(bins)))
                counts[bins] = builder.value("add", counts[bins], own) if bins in counts else own
        return [counts]

    def _dot(self, op: Op) -> list[Tiles]:
        depth = op.a.type.shape[-1]
        last = len(op.a.type.shape) - 1
        a = self._with_zeros_along(op.a, last)
        b = self._with_zeros_along(op.b, last - 1)
        sums = dict(self._of(op.accumulator))
        for place in sums:
            *_, rows, columns = place
            for step in self.cuts(depth):
                attributes = dict(op.attrs)
                if any(piece.used < piece.extent for piece in (rows, columns, step)):
                    attributes["used"] = rows.used, columns.used, step.used
                if "imprecise" in attributes:
                    attributes["imprecise"] = _imprecise(attributes["imprecise"], depth, step)
                operands = a[moved(place, last, step)], b[moved(place, last - 1, step)], sums[place]
                sums[place] = self.builder.value("dot", *operands, type=sums[place].type, **attributes)
        return [sums]

    def _with_zeros_along(self, operand: Value, axis: int) -> Tiles:
        """Both operands need them, since anything else may be an infinity, and zero times that is a NaN."""
        tiles = self._of(operand)
        if _is_loaded_with_zeros(operand):
            return tiles
        return {place: self._with_zeros(tile, place, axis) for place, tile in tiles.items()}

    def _with_zeros(self, tile: Value, place: Place, axis: int) -> Value:
        """A narrowing cast packs its results as a dot takes them. A `select` after it would take them apart again."""
        if self._ends_in_zeros(tile, place, axis):
            return tile
        cast = tile.made_by("cast")
        if cast is None or cast.source.type.element.bits <= tile.type.element.bits or axis not in padded_axes(place):
            return padded_with(self.builder, tile, place, [axis], 0)
        return self.builder.clone(cast, {cast.source: padded_with(self.builder, cast.source, place, [axis], 0)}).result

    def _ends_in_zeros(self, tile: Value, place: Place, axis: int) -> bool:
        """Whether a tile is a slice of a loaded one, and its padding along an axis lies within the load's."""
        source, bits = source_of(tile)
        if source not in self.loaded_with_zeros:
            return False
        along = tuple(1 << bits.index(bit) for bit in axis_bits(tile.type.shape, axis))
        # The other axes only set more bits of the index, which leads no element out of the padding.
        padding = first_element(tile) | np.array(span(along))[place[axis].used :]
        coordinates = np.transpose(np.unravel_index(padding, source.type.shape))
        return bool((coordinates >= [piece.used for piece in self.loaded_with_zeros[source]]).any(axis=1).all())


def _attributes(op: Op, place: Place, whole: Shape) -> dict[str, Any]:
    """Those of an op that depend on which tile it has."""
    origin = origin_of(place)
    if op.name == "arange":
        return {"start": I32.wrap(op.attrs["start"] + origin[0])}
    if op.name == "print":
        return {"origin": origin, "whole": whole}
    if op.name == "hint" and "divisibility" in op.attrs:
        # A run that began in an earlier piece has counted up by some multiple of this one's extent.
        pairs = zip(op.attrs["divisibility"], place, strict=False)
        return {"divisibility": tuple(min(n & -n, piece.extent) if piece.start else n for n, piece in pairs)}
    return {"origin": origin} if op.name in ACCESSES else {}


def _overlap(a: Piece, b: Piece) -> bool:
    return a.start < b.start + b.used and b.start < a.start + a.used


def _is_loaded_with_zeros(value: Value) -> bool:
    """A dot can take such a tile straight from the buffer that it is copied to."""
    while (op := value.made_by("permute", "cast", "reshape")) and (op.name != "reshape" or keeps_axes(op)):
        value = op.source
    load = value.made_by("load")
    return load is not None and (load.other.repeated or load.other).constant == 0


def _imprecise(products: int, depth: int, step: Piece) -> int:
    """The attribute means three things, as it is less than, equal to or greater than the dot's K."""
    if products > depth:
        return max(products, step.extent + 1)
    return step.extent if products >= step.used else products
