"""Shared layouts: where in shared memory each element of a buffer lies.

Gluon's go from the bits of an offset to an element. The IR's go the other way, and count bytes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from minitri.ir import layout as ir
from minitri.ir.layout import Shape, axis_bits, axis_stride, bits_of, log2, shape_without, spread, squeeze
from minitri.lang.gluon.layouts import AnyLayout, Step, Vectors, as_lists, as_vectors, layout_class
from minitri.lang.python.source import constexpr_function
from minitri.lang.semantics.checks import require
from minitri.lang.semantics.dtypes import dtype
from minitri.lang.semantics.shapes import resized
from minitri.target import LONGEST_SIDE


def inverse(bases: Sequence[int]) -> list[int] | None:
    """The bases of the inverse of a linear map over GF(2), by Gauss-Jordan elimination. None if there is none."""
    rows = [(basis, 1 << position) for position, basis in enumerate(bases)]
    for position in range(len(rows)):
        pivot = next((at for at in range(position, len(rows)) if rows[at][0] >> position & 1), None)
        if pivot is None:
            return None
        rows[position], rows[pivot] = rows[pivot], rows[position]
        value, source = rows[position]
        rows = [
            (row[0] ^ value, row[1] ^ source) if at != position and row[0] >> position & 1 else row
            for at, row in enumerate(rows)
        ]
    is_square = all(value == 1 << position for position, (value, _) in enumerate(rows))
    return [source for _, source in rows] if is_square else None


class SharedLayout(AnyLayout):
    rank: int

    def elements(self, shape: Shape) -> list[int]:
        """For each bit of an offset, the index of the element that lies there. The shape is one block's piece."""
        raise NotImplementedError

    def piece(self, shape: Shape) -> Shape:
        """What each block of a cluster has of a shape."""
        return shape_without(shape, sum(self.blocks(shape)))

    def as_linear(self, shape: Shape) -> SharedLinearLayout:
        blocks = self.blocks(shape)
        indices = (spread(index, sum(blocks)) for index in self.elements(self.piece(shape)))
        return SharedLinearLayout(as_vectors(indices, shape), as_vectors(blocks, shape))

    def gaps(self) -> list[list[int]]:
        """Each (interval, gap), in elements."""
        return []

    def in_ir(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        require(self.rank == len(shape), f"a buffer of shape {list(shape)} cannot have {self}, of rank {self.rank}")
        require(ir.is_legal(shape), f"only the slots of a ring can number other than a power of two, not {list(shape)}")
        return self.in_a_block(self.piece(shape), element_bytes).over(self.blocks(shape))

    def in_a_block(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        offsets = inverse(self.elements(shape)) or []
        fits = len(offsets) == log2(math.prod(shape))
        require(fits, f"{self} does not give each element of the shape {list(shape)} a place of its own")
        padding = tuple((interval * element_bytes, gap * element_bytes) for interval, gap in self.gaps())
        return ir.SharedLayout(tuple(offset * element_bytes for offset in offsets), padding=padding)

    def permuted(self, order: Sequence[int]) -> SharedLayout | None:
        """A layout of the same class for the buffer with its axes in another order, if there is one."""
        return None


@layout_class
class SwizzledSharedLayout(SharedLayout):
    """Row after row, with each column XORed with `vec * (row // per_phase % max_phase)`."""

    vec: int
    per_phase: int
    max_phase: int
    order: list[int]
    cga_layout: Vectors = dataclasses.field(default_factory=list)

    def check(self) -> None:
        self.demand_order(self.order)
        self.demand_powers("vec", "per_phase", "max_phase")

    @property
    def rank(self) -> int:  # type: ignore[override]
        return len(self.order)

    def elements(self, shape: Shape) -> list[int]:
        by_axis = [axis_bits(shape, axis) for axis in self.order]
        along = self.order[0]
        for position in range(len(by_axis[1]) if self.rank > 1 else 0):
            column = self.vec * ((1 << position) // self.per_phase % self.max_phase) % shape[along]
            by_axis[1][position] += column * axis_stride(shape, along)
        return [index for indices in by_axis for index in indices]

    def permuted(self, order: Sequence[int]) -> SharedLayout:
        axes = [order.index(axis) for axis in self.order]
        blocks = [[vector[axis] for axis in order] for vector in self.cga_layout]
        return SwizzledSharedLayout(self.vec, self.per_phase, self.max_phase, axes, blocks)


class MBarrierLayout(SwizzledSharedLayout):
    """For int64s that are to be mbarriers."""

    def __init__(self, cga_layout: Vectors | None = None) -> None:
        super().__init__(1, 1, 1, [0], cga_layout or [])

    @staticmethod
    @constexpr_function
    def multicta(num_ctas: int, two_cta: bool = False) -> MBarrierLayout:
        pairs = [[0]] if two_cta else []
        return MBarrierLayout(pairs + [[bit] for bit in bits_of((num_ctas >> len(pairs)) - 1)])


@layout_class
class NVMMASharedLayout(SharedLayout):
    """What the copy engine writes and wgmma reads: panels whose rows are `swizzle_byte_width` wide."""

    swizzle_byte_width: int
    element_bitwidth: int
    rank: int = 2
    transposed: bool = False
    fp4_padded: bool = False
    cga_layout: Vectors = dataclasses.field(default_factory=list)

    def check(self) -> None:
        self.demand(self.swizzle_byte_width in (0, 32, 64, 128), "`swizzle_byte_width` must be 0, 32, 64 or 128")
        self.demand(self.element_bitwidth in (8, 16, 32, 64), "`element_bitwidth` must be 8, 16, 32 or 64")

    @staticmethod
    @constexpr_function
    def get_default_for(
        block_shape: Sequence[int],
        dtype: dtype,
        transposed: bool = False,
        fp4_padded: bool = False,
        cga_layout: Vectors | None = None,
    ) -> NVMMASharedLayout:
        """The widest swizzle that divides a row. Fewer than eight rows are not swizzled."""
        plain = NVMMASharedLayout(
            0, dtype.primitive_bitwidth, len(block_shape), transposed, fp4_padded, cga_layout or []
        )
        shape = tuple(as_lists(tuple(block_shape)))
        shape = plain.piece(shape) if plain.cga_layout else shape
        columns = shape[0 if transposed else -1]
        row_bytes = columns * dtype.primitive_bitwidth // (4 if fp4_padded else 8)
        has_rows = len(shape) > 1 and math.prod(shape) // columns >= 8
        width = next((each for each in (128, 64, 32) if has_rows and row_bytes % each == 0), 0)
        return dataclasses.replace(plain, swizzle_byte_width=width)

    def box(self, shape: Shape) -> Shape:
        """What one instruction of the copy engine moves."""
        sides = [min(extent, LONGEST_SIDE) for extent in shape]
        if self.swizzle_byte_width:
            sides[0 if self.transposed else -1] = (
                8 * self.swizzle_byte_width // self.element_bitwidth >> self.fp4_padded
            )
        return tuple(sides)

    def elements(self, shape: Shape) -> list[int]:
        along = 0 if self.transposed else self.rank - 1
        if self.fp4_padded:
            wider, gap = self._with_gaps(shape)
            return [squeeze(index, gap) for index in dataclasses.replace(self, fp4_padded=False).elements(wider)]
        box = self.box(shape)
        width = self.swizzle_byte_width
        in_box = [axis_bits(shape, axis)[: log2(side)] for axis, side in enumerate(box)]
        rows = [bit for axis in reversed(range(self.rank)) if axis != along for bit in in_box[axis]]
        if width:
            is_whole = shape[along] >= box[along] and len(rows) >= 3
            require(is_whole, f"{self} needs at least eight rows of {width} bytes, and the shape is {list(shape)}")
            chunks = in_box[along][-log2(width // 16) :]  # the bits that number a row's chunks of 16 bytes
            for position, chunk in enumerate(chunks, 3 - len(chunks)):
                rows[position] += chunk
        beyond = [bit for axis in range(self.rank) for bit in axis_bits(shape, axis) if bit not in in_box[axis]]
        return in_box[along] + rows + beyond

    def _with_gaps(self, shape: Shape) -> tuple[Shape, int]:
        """`fp4_padded` leaves a gap after each eight bytes. Gives the shape with those, and their bit of an index."""
        along = 0 if self.transposed else len(shape) - 1
        require(self.element_bitwidth == 8 and shape[along] >= 8, f"{self} is for rows of eight or more bytes")
        wider = resized(shape, along, 2 * shape[along])
        return wider, 8 * axis_stride(wider, along)

    def in_a_block(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        if not self.fp4_padded:
            return super().in_a_block(shape, element_bytes)
        wider, gap = self._with_gaps(shape)
        offsets = dataclasses.replace(self, fp4_padded=False).in_a_block(wider, element_bytes).offsets
        return ir.SharedLayout(offsets[: log2(gap)] + offsets[log2(gap) + 1 :])

    def permuted(self, order: Sequence[int]) -> SharedLayout | None:
        is_turned = tuple(order) == (1, 0) and self.swizzle_byte_width
        blocks = [vector[::-1] for vector in self.cga_layout]
        return dataclasses.replace(self, transposed=not self.transposed, cga_layout=blocks) if is_turned else None


class _Outright(SharedLayout):
    """A layout for one shape, whose bases count elements of the whole."""

    offset_bases: Vectors
    block_bases: Vectors
    shape: list[int]

    def pieces(self, shape: Shape) -> list[Step]:
        require(tuple(self.shape) == shape, f"{self} is for the shape {self.shape}, not {list(shape)}")
        found = list(map(self.step, self.block_bases))
        moving = [step for step in found if step[1]]
        require(len(set(moving)) == len(moving), f"{self} has a basis twice")
        return found

    def elements(self, shape: Shape) -> list[int]:
        whole = tuple(self.shape)
        away = sum(self.blocks(whole))
        indices = [sum(x * axis_stride(whole, axis) for axis, x in enumerate(vector)) for vector in self.offset_bases]
        require(not any(index & away for index in indices), f"in {self}, an offset leads into another block's piece")
        return [squeeze(index, away) for index in indices]


@layout_class
class SharedLinearLayout(_Outright):
    """The bases outright."""

    offset_bases: Vectors
    block_bases: Vectors = dataclasses.field(default_factory=list)
    alignment: int = 16

    def check(self) -> None:
        self.demand(len({len(vector) for vector in self.offset_bases}) == 1, "each basis needs a number for each axis")
        self.demand_powers("alignment")

    @property
    def rank(self) -> int:  # type: ignore[override]
        return len(self.offset_bases[0])

    @property
    def shape(self) -> list[int]:  # type: ignore[override]
        return [1 << max(along).bit_length() for along in zip(*self.offset_bases, *self.block_bases, strict=True)]


@layout_class
class PaddedSharedLayout(_Outright):
    """The bases outright, and a gap after each interval of so many elements."""

    interval_padding_pairs: list[list[int]]
    offset_bases: Vectors
    cga_layout: Vectors
    shape: list[int]

    def check(self) -> None:
        pairs = self.interval_padding_pairs
        are_powers = pairs and all(len(pair) == 2 and min(pair) > 0 and ir.is_legal(tuple(pair)) for pair in pairs)
        self.demand(are_powers, "`interval_padding_pairs` must be pairs of powers of two")
        self.demand(all(len(vector) == self.rank for vector in self.offset_bases), "each basis needs each axis")

    @property
    def rank(self) -> int:  # type: ignore[override]
        return len(self.shape)

    @staticmethod
    @constexpr_function
    def with_identity_for(
        interval_padding_pairs: Any, shape: Sequence[int], order: Sequence[int], cga_layout: Any = ()
    ) -> PaddedSharedLayout:
        """With no swizzle, and the axes in `order`, fastest first."""
        extents = tuple(as_lists(tuple(shape)))
        indices = (bit for axis in as_lists(order) for bit in axis_bits(extents, axis))
        return PaddedSharedLayout(interval_padding_pairs, as_vectors(indices, extents), cga_layout, list(extents))

    @property
    def block_bases(self) -> Vectors:  # type: ignore[override]
        return self.cga_layout

    def gaps(self) -> list[list[int]]:
        return self.interval_padding_pairs
