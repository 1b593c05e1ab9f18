"""Layouts of tensor memory: the lane and the column of each element, and which threads can fetch it from there.

The IR has both as one offset in bytes (`ir/tensor_layouts.py`).
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from minitri.ir import Buffer
from minitri.ir import layout as ir
from minitri.ir.layout import Shape, axis_bits, bits_of, is_legal, log2, shape_without, spread
from minitri.ir.tensor_layouts import HALF_OF_THE_LANES, LANES, SHAPES, tensor_transfer
from minitri.lang.gluon.layouts import AnyLayout, Bases, Vectors, as_vectors, layout_class
from minitri.lang.semantics.checks import require
from minitri.target import COLUMN_BYTES

_SECOND_HALF = LANES[4]  # of a warp's quarter of the lanes
_SPLIT = "32x32b_splitn"


class TensorLayout(AnyLayout):
    def places(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The index of the element at each bit of a lane's number, and of a place along the lane. Zero is a gap."""
        raise NotImplementedError

    def check(self) -> None:
        # Triton 3.6 has the number of blocks along each axis in the place of `cga_layout`.
        fields = vars(self)
        if counts := fields["cta_split_num"] or [each for each in fields["cga_layout"] if isinstance(each, int)]:
            self.demand(
                len(counts) == 2 and min(counts) > 0 and is_legal(tuple(counts)), "two powers of two must split it"
            )
            fields["cga_layout"] = [[bit, 0] for bit in bits_of(counts[0] - 1)] + [
                [0, bit] for bit in bits_of(counts[1] - 1)
            ]

    def on(self, shape: Shape) -> tuple[list[int], list[int]]:
        """As `places`, for each block's piece, once the shape is seen to suit."""
        require(len(shape) == 2, f"tensor memory holds matrices, or rings of them, and not the shape {list(shape)}")
        require(is_legal(shape), f"only the slots of a ring can number other than a power of two, not {list(shape)}")
        return self.places(shape_without(shape, sum(self.blocks(shape))))

    def in_ir(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        require(element_bytes <= 4, "an element of tensor memory has at most 32 bits")
        lanes, along = self.on(shape)
        offsets = dict(zip(lanes, LANES, strict=True))
        for position, index in enumerate(along):
            column, byte = divmod(element_bytes << position, 4)
            offsets[index] = column * COLUMN_BYTES + byte
        return ir.SharedLayout(tuple(offsets[index] for index in sorted(filter(None, offsets)))).over(
            self.blocks(shape)
        )

    def as_linear(self, shape: Shape) -> _TensorMemoryLinearLayout:
        away = sum(self.blocks(shape))
        lanes, along = (as_vectors((spread(index, away) for index in each), shape) for each in self.on(shape))
        return _TensorMemoryLinearLayout(lanes, along, list(shape))


@layout_class
class TensorMemoryLayout(TensorLayout):
    """Blocks side by side, each with a row in a lane. The elements of a row are `col_stride` places apart.

    A block of 64 rows takes half of each quarter of the lanes, and the next block takes the other half. But with
    `two_ctas` it takes the first 64 lanes for half of its columns, and the others for the rest.
    """

    block: list[int]
    col_stride: int
    cga_layout: Vectors = dataclasses.field(default_factory=list)
    two_ctas: bool = False
    fp4_padded: bool = False
    cta_split_num: list[int] = dataclasses.field(default_factory=list, kw_only=True, repr=False)

    def check(self) -> None:
        super().check()
        self.demand(isinstance(self.block, list) and len(self.block) == 2, "`block` must have two extents")
        self.demand_powers("block", "col_stride")

    def in_ir(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        fits = self.col_stride == 1 or self.col_stride * element_bytes <= 4
        require(fits, f"in {self}, `col_stride` elements of {8 * element_bytes} bits are more than a column holds")
        return super().in_ir(shape, element_bytes)

    def places(self, shape: Shape) -> tuple[list[int], list[int]]:
        height, width = self.block
        require(not self.fp4_padded, "minitri has no `fp4_padded` in tensor memory")
        require(height in (64, 128), f"a block of tensor memory has 64 or 128 rows, and this is {self}")
        require(shape[0] >= height, f"a buffer of shape {list(shape)} has too few rows for {self}")
        rows, columns = (axis_bits(shape, axis) for axis in (0, 1))
        lanes = rows[: log2(height)]
        further = rows[log2(height) :] + columns[log2(width) :]
        in_a_row = columns[: log2(width)]
        if self.two_ctas:
            require(
                self.cga_layout[:1] == [[1, 0]], f"`two_ctas` needs a `cga_layout` that starts with (1, 0), in {self}"
            )
        if len(lanes) == len(HALF_OF_THE_LANES) and self.two_ctas:
            lanes.append(in_a_row.pop() if in_a_row else 0)
        elif len(lanes) == len(HALF_OF_THE_LANES):
            lanes.insert(LANES.index(_SECOND_HALF), further.pop(0) if further else 0)
        return lanes, [0] * log2(self.col_stride) + in_a_row + further


@layout_class
class TensorMemoryScalesLayout(TensorLayout):
    """The scales of a scaled dot. A word has four of a row's, and each quarter of the lanes has all the rows."""

    cga_layout: Vectors = dataclasses.field(default_factory=list)
    cta_split_num: list[int] = dataclasses.field(default_factory=list, kw_only=True, repr=False)

    def in_ir(self, shape: Shape, element_bytes: int) -> ir.SharedLayout:
        require(element_bytes == 1, f"{self} is for elements of 8 bits")
        return super().in_ir(shape, element_bytes)

    def places(self, shape: Shape) -> tuple[list[int], list[int]]:
        rows, columns = (axis_bits(shape, axis) for axis in (0, 1))
        return _filled(rows[:5], len(LANES)), _filled(columns[:2], 2) + _filled(rows[5:], 1) + columns[2:]


def _filled(bases: Sequence[int], length: int) -> list[int]:
    return [*bases, *[0] * (length - len(bases))]


@layout_class
class _TensorMemoryLinearLayout(AnyLayout):
    """What `to_linear_layout` gives, to be printed."""

    rows: Vectors
    cols: Vectors
    shape: list[int]


def register_layout(buffer: Buffer, warps: Any, variant: Any) -> Bases:
    """The layout in which one shape of `tcgen05.ld` and `tcgen05.st` moves a buffer, as Triton chooses it."""
    require(variant in (*SHAPES, _SPLIT), f"`instr_variant` must be one of {[*SHAPES, _SPLIT]}, not {variant!r}")
    are_whole = isinstance(warps, int) and warps >= 4 and is_legal((warps,))
    require(are_whole, f"tensor memory is loaded and stored by 4, 8, 16 or 32 warps, not {warps}")
    piece = buffer.in_a_block
    bases = _dealt_out(piece, warps, "32x32b" if variant == _SPLIT else variant)
    if bases and variant == _SPLIT:
        bases = _with_halves_in_registers(bases, piece.shape[1] // 2)
    is_possible = bases and tensor_transfer(bases.in_ir, piece)
    require(is_possible, f"{warps} warps cannot move this {buffer.element}{list(buffer.shape)} by {variant}")
    assert bases is not None
    return bases.over(buffer.shared_layout.blocks)


def _dealt_out(buffer: Buffer, warps: int, shape: str) -> Bases | None:
    """The shape settles the first columns. Registers take the next, and the warps beyond four take the last."""
    offsets = buffer.shared_layout.offsets
    columns = [COLUMN_BYTES << bit for bit in range((max(offsets, default=0) // COLUMN_BYTES).bit_length())]
    in_a_word = sorted(each for each in offsets if each < LANES[0])
    if buffer.element.bytes == 2 and not in_a_word and buffer.shape[1] > 1:
        in_a_word = [columns.pop(0)]
    fixed = sorted(each for each in itertools.chain(*SHAPES[shape]) if each and each >= COLUMN_BYTES)
    if len(columns) < len(fixed):
        return None
    real = dict(zip(fixed, columns, strict=False))
    threads, words = ([real.get(each or 0, each or 0) for each in level] for level in SHAPES[shape])
    del columns[: len(fixed)]

    is_sparse = _SECOND_HALF not in offsets
    by_warps = [*LANES[5:]]
    by_registers: list[int] = []
    if not is_sparse and _SECOND_HALF not in threads:
        (by_warps if warps > 4 else by_registers).append(_SECOND_HALF)
    kept = max(len(columns) - (log2(warps) - len(by_warps)), 0)
    by_warps = _filled(by_warps + columns[kept:], log2(warps))
    del columns[kept:]
    if not threads[-1] or (is_sparse and threads[-1] == _SECOND_HALF):
        threads[-1] = columns.pop() if columns else 0
    index = {offset: 1 << position for position, offset in enumerate(offsets)}
    in_offsets = Bases((*in_a_word, *words, *columns, *by_registers), tuple(threads), tuple(by_warps))
    return in_offsets.relabel(lambda each: index.get(each, 0))


def _with_halves_in_registers(bases: Bases, half: int) -> Bases | None:
    """The last register trades places with whatever tells a row's two halves apart, so that `split` moves nothing."""
    last = bases.registers[-1] if bases.registers else 0
    if not half:
        return None
    traded = {half: last, last: half} if last else {half: 0}
    registers, lanes, warps = (tuple(traded.get(each, each) for each in level) for level in bases[:3])
    return Bases(registers or (half,), lanes, warps)
