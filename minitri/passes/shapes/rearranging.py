"""Slices, concatenations, reshapes and gathers of blocks that are cut into tiles.

Each says, for the coordinates of an element of its result, which element of an operand that is. So one method serves
them all. It works out that map for a tile, with NumPy, and looks for the cheapest ops that have the same map:

    the map leaves every element where it is        the operand's own tile
    it drops, fixes or inverts bits of the index    `part` and `assemble`, which mostly rename registers
    it is anything else                             `gather`, through shared memory
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from minitri.ir import Builder, Op, Type, Value
from minitri.ir.layout import Shape, as_axes, axis_stride, bits_of, shape_without, span, squeeze
from minitri.passes.shapes.tiles import Index, Tiles, line, shape_of
from minitri.schedule import policy
from minitri.schedule.cuts import Place

Coordinates = Sequence[Any]  # an array or an `Index` for each axis
Numbers = NDArray[np.int64]
_ANY = -1  # in place of a source's number, for an element whose value does not matter


@attrs.frozen
class Source:
    """A tile of an operand, and the map from the result's coordinates to that operand's."""

    tile: Value
    place: Place
    locate: Callable[[Coordinates], Coordinates]

    def find(self, coordinates: Coordinates) -> tuple[Any, Any]:
        """Whether each element comes from this tile, and its index there."""
        within = [at + -piece.start for at, piece in zip(self.locate(coordinates), self.place, strict=True)]
        inside = ((at >= 0) & (at < piece.used) for at, piece in zip(within, self.place, strict=True))
        return functools.reduce(operator.and_, inside), _flat(within, self.tile.type.shape)


def _flat(coordinates: Coordinates, shape: Shape) -> Any:
    return functools.reduce(operator.add, (at * axis_stride(shape, axis) for axis, at in enumerate(coordinates)))


def sliced(tiles: Tiles, starts: Sequence[int], strides: Sequence[int]) -> list[Source]:
    def locate(coordinates: Coordinates) -> Coordinates:
        return [at * stride + start for at, start, stride in zip(coordinates, starts, strides, strict=True)]

    return [Source(tile, place, locate) for place, tile in tiles.items()]


def sources_of(op: Op, operands: Sequence[Tiles]) -> list[Source]:
    """For a `slice`, a `concat` or a `reshape`."""
    shape = op.result.type.shape
    if op.name == "slice":
        return sliced(operands[0], op.attrs["starts"], op.attrs["strides"])
    if op.name == "concat":
        sources = []
        starts = [0] * len(shape)
        for part, tiles in zip(op.parts, operands, strict=True):
            sources += sliced(tiles, tuple(starts), (1,) * len(shape))
            starts[op.attrs["axis"]] -= part.type.shape[op.attrs["axis"]]
        return sources
    before = op.source.type.shape

    def locate(coordinates: Coordinates) -> Coordinates:
        index = _flat(coordinates, shape)
        return [index // axis_stride(before, axis) % extent for axis, extent in enumerate(before)]

    return [Source(tile, place, locate) for place, tile in operands[0].items()]


def rearranged(builder: Builder, sources: Sequence[Source], place: Place) -> Value:
    """The tile of the result at `place`."""
    shape = shape_of(place)
    lines = np.indices(shape, sparse=True)
    is_used = functools.reduce(operator.and_, (at < piece.used for at, piece in zip(lines, place, strict=True)))
    coordinates = [at + piece.start for at, piece in zip(lines, place, strict=True)]
    numbers = np.full(shape, _ANY)
    indices = np.zeros(shape, np.int64)
    needed = list[Source]()
    for source in sources:
        inside, index = source.find(coordinates)
        if (inside := inside & is_used).any():
            numbers[inside] = len(needed)
            indices = np.where(inside, index, indices)
            needed.append(source)

    whole = _with_its_neighbours(builder, needed[0], coordinates) if len(needed) == 1 and not is_used.all() else None
    whole = whole or _from_parts(builder, [source.tile for source in needed], numbers, indices)
    if whole is not None:
        return whole
    alone = [
        _from_parts(builder, [source.tile], np.where(numbers == number, 0, _ANY), indices) if len(needed) > 1 else None
        for number, source in enumerate(needed)
    ]
    return gathered(builder, needed, place, alone)


def _with_its_neighbours(builder: Builder, source: Source, coordinates: Coordinates) -> Value | None:
    """One part of a tile, with whatever follows it there as its padding. A dot can read that where it lies."""
    whole = tuple(attrs.evolve(piece, used=piece.extent) for piece in source.place)
    inside, index = attrs.evolve(source, place=whole).find(coordinates)
    return _from_parts(builder, [source.tile], np.zeros_like(index), index, most=1) if inside.all() else None


def gathered(builder: Builder, sources: Sequence[Source], place: Place, ready: Sequence[Value | None] = ()) -> Value:
    """Each element from whichever source has it. A source that is `ready` has its elements in their places already."""
    shape = shape_of(place)
    coordinates = [Index(builder, line(builder, shape, axis, piece.start)) for axis, piece in enumerate(place)]
    merged = None
    for source, tile in zip(sources, ready or [None] * len(sources), strict=True):
        inside, index = source.find(coordinates)
        tile = tile or _uniform(builder, source.tile, shape) or _gather(builder, source.tile, index.value)
        merged = tile if merged is None else builder.value("select", inside.value, tile, merged)
    assert merged is not None
    return merged


def _gather(builder: Builder, tile: Value, index: Value) -> Value:
    elements = builder.reshape(tile, (tile.type.size,))
    flat = builder.reshape(index, (index.type.size,))
    found = builder.value("gather", elements, flat, type=flat.type.of(tile.type.element), axis=0)
    return builder.reshape(found, index.type.shape)


def _uniform(builder: Builder, tile: Value, shape: Shape) -> Value | None:
    """A tile whose elements are all equal, in another shape."""
    if tile.constant is not None:
        return builder.constant(tile.constant, Type(tile.type.element, shape))
    return tile.repeated and builder.broadcast(tile.repeated, shape)


# Maps that work on the bits of the index


@attrs.frozen
class _Part:
    """Its element i is the tile's element `first ^ apply(bases, i)`. Each basis is one bit, or zero."""

    tile: Value
    first: int
    bases: tuple[int, ...]

    def build(self, builder: Builder, shape: Shape) -> Value:
        if uniform := _uniform(builder, self.tile, shape):
            return uniform
        kept = sum(self.bases)
        repeated = sum(1 << position for position, basis in enumerate(self.bases) if not basis)
        block = Type(self.tile.type.element, shape_without(shape, repeated))
        value = self.tile
        if dropped := self.tile.type.size - 1 - kept:
            value = builder.value("part", value, type=block, bits=dropped, index=squeeze(self.first, kept), sliced=True)
        for bit in bits_of(squeeze(self.first & kept, dropped)):
            half = Type(block.element, (block.size // 2,))
            halves = [builder.value("part", value, type=half, bits=bit, index=index) for index in (1, 0)]
            value = builder.value("assemble", *halves, type=block, bits=bit)
        if repeated:
            runs = as_axes(math.prod(shape), repeated)
            value = builder.reshape(value, tuple(1 if is_repeated else extent for is_repeated, extent in runs))
            value = builder.broadcast(value, tuple(extent for _, extent in runs))
        return builder.reshape(value, shape)


def _from_parts(
    builder: Builder, tiles: Sequence[Value], numbers: Numbers, indices: Numbers, most: int = policy.MOST_PARTS
) -> Value | None:
    """The block whose elements are these `indices` of the tiles of these `numbers`, if a few parts make it up."""
    shape = numbers.shape
    numbers = numbers.ravel()
    indices = indices.ravel()
    steps = {bit: _steps(len(tiles), numbers, indices, bit) for bit in bits_of(numbers.size - 1)}
    regular = {bit: by_tile for bit, by_tile in steps.items() if by_tile is not None}
    cuts = tuple(bit for bit in steps if bit not in regular)
    if 1 << len(cuts) > most:
        return None

    members = np.array(span(tuple(regular)))
    parts: list[_Part | None] = []
    for start in span(cuts):
        own = numbers[start | members]
        matters = own != _ANY
        if not matters.any():
            parts.append(None)
            continue
        number = own.max()
        bases = tuple(by_tile[number] for by_tile in regular.values())
        firsts = np.unique((indices[start | members] ^ np.array(span(bases)))[matters])
        is_in_order = list(filter(None, bases)) == sorted(set(bases) - {0})
        if len(firsts) > 1 or (own[matters] != number).any() or not is_in_order:
            return None
        parts.append(_Part(tiles[number], int(firsts[0]), bases))

    block = Type(tiles[0].type.element, shape_without(shape, sum(cuts)))
    values = [part.build(builder, block.shape) if part else builder.constant(0, block) for part in parts]
    if not cuts:
        return values[0]
    return builder.value("assemble", *values, type=Type(block.element, shape), bits=sum(cuts), sliced=True)


def _steps(tiles: int, numbers: Numbers, indices: Numbers, bit: int) -> list[int] | None:
    """For each tile, the bit of its index that changes with a bit of the result's. None if it is not that simple."""
    clear, is_set = numbers.reshape(-1, 2, bit).swapaxes(0, 1)
    both_matter = (clear != _ANY) & (is_set != _ANY)
    if (clear != is_set)[both_matter].any():
        return None
    changes = np.bitwise_xor(*indices.reshape(-1, 2, bit).swapaxes(0, 1))
    steps = []
    for number in range(tiles):
        own = changes[both_matter & (clear == number)]
        step = int(own[0]) if own.size else 0
        if step.bit_count() > 1 or (own != step).any():
            return None
        steps.append(step)
    return steps
