"""A block as the tiles that it is cut into, and the coordinates of their elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import attrs

from minitri.ir import Builder, Op, Value
from minitri.ir.layout import Shape
from minitri.schedule.cuts import Piece, Place

Tiles = dict[Place, Value]


def shape_of(place: Place) -> Shape:
    return tuple(piece.extent for piece in place)


def origin_of(place: Place) -> tuple[int, ...]:
    return tuple(piece.start for piece in place)


def padded_axes(place: Place) -> list[int]:
    return [axis for axis, piece in enumerate(place) if piece.used < piece.extent]


def moved(place: Place, axis: int, piece: Piece) -> Place:
    """The place of the tile that has another piece of one axis."""
    return *place[:axis], piece, *place[axis + 1 :]


def keeps_axes(reshape: Op) -> bool:
    """Whether only axes of extent 1 come and go."""
    before, after = ([n for n in value.type.shape if n > 1] for value in (reshape.source, reshape.result))
    return before == after


def line(builder: Builder, shape: Shape, axis: int, start: int = 0) -> Value:
    """Each element's position along an axis."""
    return builder.broadcast(builder.positions(shape, axis, start), shape)


def is_used(builder: Builder, place: Place, axes: Sequence[int]) -> Value:
    """Which elements of a tile are not the padding of these axes."""
    shape = shape_of(place)
    inside = [builder.binary("lt", line(builder, shape, at), place[at].used) for at in axes]
    return functools.reduce(functools.partial(builder.value, "and"), inside)


def padded_with(builder: Builder, tile: Value, place: Place, axes: Sequence[int], number: float) -> Value:
    """The tile with a number in the padding of these axes, where there could be anything."""
    axes = [axis for axis in padded_axes(place) if axis in axes]
    if not axes:
        return tile
    return builder.value("select", is_used(builder, place, axes), tile, builder.constant(number, tile.type))


@attrs.frozen
class Index:
    """A block of integers with the operators of a NumPy array, so that one formula can serve for both."""

    builder: Builder
    value: Value

    def _apply(self, name: str, other: Index | int, **attributes: Any) -> Index:
        right = other.value if isinstance(other, Index) else self.builder.constant(other, self.value.type)
        return Index(self.builder, self.builder.value(name, self.value, right, **attributes))

    def __add__(self, other: Index | int) -> Index:
        return self._apply("add", other)

    def __mul__(self, other: int) -> Index:
        return self._apply("mul", other)

    def __floordiv__(self, other: int) -> Index:
        return self._apply("div", other, nonnegative=True)

    def __mod__(self, other: int) -> Index:
        return self._apply("rem", other, nonnegative=True)

    def __lt__(self, other: int) -> Index:
        return self._apply("lt", other)

    def __ge__(self, other: int) -> Index:
        return self._apply("ge", other)

    def __and__(self, other: Index) -> Index:
        return self._apply("and", other)
