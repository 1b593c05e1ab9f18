"""The layouts that a dot's instructions dictate.

A tensor-core instruction multiplies a 16 x K tile by a K x 8 one, and each lane of the warp holds a fixed piece:

    accumulator    rows lane / 4 (+ 8)      columns 2 * (lane % 4) and the next
    A              rows lane / 4 (+ 8)      one 32-bit word of K, the (lane % 4)th (and the fourth after it)
    B              column lane / 4          likewise

wgmma is the same, with four warps stacked along the rows. A dot by plain multiply-adds is free to choose, and
gives each thread all of K.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minitri.ir.core import Op
from minitri.ir.layout import LANE_BITS, Layout, apply, axis_bits, bits_of, log2
from minitri.ir.types import BF16, E4M3, E5M2, F32, F64, Buffer, Element
from minitri.target import DOT_DEPTH_BYTES, WGMMA_ROWS, Feature, Target

_FEATURES: dict[Element, Feature] = {
    E4M3: Feature.FP8, E5M2: Feature.FP8, BF16: Feature.BF16, F32: Feature.TF32, F64: Feature.F64_MMA
}  # fmt: skip


def lacking_for_dots(target: Target, element: Element) -> Feature | None:
    """What keeps a target's tensor cores from taking operands of this type. All of them take f16 and int8."""
    needed = _FEATURES.get(element)
    return needed if needed and not target.has(needed) else None


def needs_multiply_adds(target: Target, element: Element) -> bool:
    """Whether its tensor cores are of no use for operands of this type. fp8 can be widened to f16, which is exact."""
    return element.bits > 8 and lacking_for_dots(target, element) is not None


def _bit(bits: Sequence[int], position: int) -> int:
    """A tile too small to have this bit is repeated across the lanes that would hold the rest."""
    return bits[position] if position < len(bits) else 0


def _completed(size: int, lanes: Sequence[int], warps: Sequence[int]) -> Layout:
    return Layout((bit for bit in bits_of(size - 1) if bit not in (*lanes, *warps)), tuple(lanes), tuple(warps))


def accumulator_layout(size: int, rows: Sequence[int], columns: Sequence[int], warps: Sequence[int]) -> Layout:
    """Any bits can serve as the instruction's first eight rows and its eight columns: here the first three listed."""
    return _completed(size, [_bit(columns, 1), _bit(columns, 2), *(_bit(rows, at) for at in range(3))], warps)


def tile_registers(dot: Op, accumulator: Layout) -> tuple[int, int]:
    """The accumulator's index bits for an instruction's second column and for its ninth row."""
    shape = dot.result.type.shape
    column = accumulator.lanes[0] >> 1 or int(shape[-1] > 1)
    has_sixteen_rows = dot.a.type.element.bits != 64
    rows = [bit for bit in axis_bits(shape, len(shape) - 2) if bit in accumulator.registers]
    return column, _bit(rows, 0) if has_sixteen_rows else 0


def projection(dot: Op, side: int) -> list[int]:
    """For each index bit of the accumulator, the bit of A (side 0) or B (side 1) that it reads, or zero."""
    shape = dot.result.type.shape
    operand = dot.operands[side].type.shape
    dropped = len(shape) - 1 - side
    return [
        bit
        for axis in reversed(range(len(shape)))
        for bit in ([0] * log2(shape[axis]) if axis == dropped else axis_bits(operand, axis))
    ]


def depth_bits(dot: Op, side: int) -> list[int]:
    """The index bits of K in A or B."""
    shape = dot.operands[side].type.shape
    return axis_bits(shape, len(shape) - 1 - side)


def steps_written(dot: Op) -> int:
    """The steps along K that have instructions of their own: all of them, unless the dot is a loop."""
    return int(dot.attrs.get("unrolled", dot.a.type.shape[-1]))


def iterations_along_depth(dot: Op) -> int:
    return dot.a.type.shape[-1] // steps_written(dot)


def fewest_steps(dot: Op) -> int:
    """The shortest run of K that holds all that one read of an operand brings."""
    runs = [
        2 << position
        for side, (_, together) in enumerate(dot.attrs["transfers"])
        for position, bit in enumerate(depth_bits(dot, side))
        if bit in together
    ]
    return max(runs, default=1)


def word_elements(dot: Op) -> int:
    return max(4 // dot.a.type.element.bytes, 1)


def operand_layout(dot: Op, side: int, accumulator: Layout) -> Layout:
    bases = projection(dot, side)
    lanes = accumulator.lanes
    if dot.attrs.get("unit") == "fma":
        lanes = tuple(apply(bases, lane) for lane in lanes)
    else:
        outer = (tile_registers(dot, accumulator)[0], *lanes[:2]) if side else lanes[2:]
        lanes = (*depth_bits(dot, side)[log2(word_elements(dot)) :][:2], *(apply(bases, lane) for lane in outer))
    return _completed(dot.operands[side].type.size, lanes, [apply(bases, warp) for warp in accumulator.warps])


def fragment_bits(dot: Op, side: int, accumulator: Layout) -> tuple[int, ...]:
    """The index bits of A or B that one tensor-core instruction takes from each thread, in the order of its bytes."""
    if dot.attrs.get("unit") == "fma" or dot.a.type.element.bits == 64:
        return ()
    depth = depth_bits(dot, side)
    word = log2(word_elements(dot))
    ninth_row = apply(projection(dot, side), tile_registers(dot, accumulator)[1])
    return (*depth[:word], *([] if side else [ninth_row]), depth[word + 2])


def scale_rows(dot: Op, side: int) -> list[int]:
    """For each index bit of the accumulator, the bit of A's or B's scales that it reads, or zero."""
    rows, columns = map(log2, dot.result.type.shape)
    own = axis_bits(dot.scales[side].type.shape, 0)
    return own + [0] * rows if side else [0] * columns + own


def scale_layout(dot: Op, side: int, accumulator: Layout) -> Layout:
    """mma.sync takes the scales of A's row g and of B's column g from lane 4g, and those of row g + 8 from the next.

    Those of an asynchronous dot go to tensor memory. Each warp fills its quarter with them all, a row from each lane.
    """
    if dot.name == "wgmma":
        block = dot.scales[side].type
        return _completed(block.size, axis_bits(block.shape, 0)[:LANE_BITS], [0] * len(accumulator.warps))
    bases = scale_rows(dot, side)
    column, ninth_row = tile_registers(dot, accumulator)
    lanes = (0, 0, column, *accumulator.lanes[:2]) if side else (ninth_row, 0, *accumulator.lanes[2:])
    threads = ([apply(bases, basis) for basis in each] for each in (lanes, accumulator.warps))
    return _completed(dot.scales[side].type.size, *threads)


class Panels(NamedTuple):
    """How a buffer lies in the swizzled panels that wgmma reads. Distances are in bytes."""

    is_transposed: bool  # its rows run across K
    width: int  # of a row of a panel. Rows of 16 bytes are not swizzled.
    to_next_rows: int  # from eight rows to the next eight
    to_next_panel: int


def panels_of(buffer: Buffer, depth: int, turns_bytes: bool = False) -> Panels | None:
    """None if wgmma cannot read it. `depth` is the axis of K, which rows run along unless elements have 16 bits.

    tcgen05 also `turns_bytes`: it can transpose elements of 8 bits.
    """
    buffer = buffer.in_a_block
    layout = buffer.shared_layout
    size = buffer.element.bytes
    by_axis = [[layout.offset(bit) for bit in axis_bits(buffer.shape, axis)] for axis in (0, 1)]
    along = depth if by_axis[depth][:1] == [size] else 1 - depth
    columns = by_axis[along]
    rows = by_axis[1 - along]
    width = 1 << rows[0].bit_length() >> 1 if rows else 0
    if width not in (16, 32, 64, 128) or layout.padding or (along != depth and size not in (2, 2 - turns_bytes)):
        return None
    in_row = log2(width // size)
    first_rows = [offset ^ offset >> 3 & (width - 1 & 0x70) for offset in (width, 2 * width, 4 * width)]
    if rows[:3] != first_rows or columns[:in_row] != [size << at for at in range(min(in_row, len(columns)))]:
        return None
    to_next_rows = rows[3] if len(rows) > 3 else 8 * width
    to_next_panel = columns[in_row] if len(columns) > in_row else width << len(rows)
    for further, step in ((rows[3:], to_next_rows), (columns[in_row:], to_next_panel)):
        if step.bit_count() != 1 or step < 8 * width or further != [step << at for at in range(len(further))]:
            return None
    starts_at_a_group = not layout.origin & 7 * width and not layout.origin % 16
    return Panels(along != depth, width, to_next_rows, to_next_panel) if starts_at_a_group else None


def _used(dot: Op) -> tuple[int, int, int]:
    rows, columns, depth = dot.attrs.get("used") or (*dot.accumulator.type.shape, dot.a.type.shape[-1])
    return rows, columns, min(depth, dot.a.type.shape[-1])


def wgmma_steps(dot: Op) -> int:
    """How many instructions follow each other along K. None is spent on padding alone."""
    return -(-_used(dot)[2] * dot.a.type.element.bytes // DOT_DEPTH_BYTES)


def _written_columns(dot: Op) -> int:
    multiple = 16 if dot.result.type.element.is_integer else 8
    return -(-_used(dot)[1] // multiple) * multiple


def wgmma_reads(dot: Op, side: int) -> tuple[int, int]:
    """The rows and columns of A, or of B, past which the instructions read nothing."""
    rows, columns = dot.result.type.shape
    depth = wgmma_steps(dot) * DOT_DEPTH_BYTES // dot.a.type.element.bytes
    if side == 0:
        return rows, depth
    layout = dot.result.type.layout
    assert layout is not None
    # A warpgroup that starts at another column goes as far from there as the first does.
    last_start = sum(basis % columns for basis in layout.warps)
    return depth, min(last_start + _written_columns(dot), columns)


def wgmma_writes(dot: Op, index: int) -> bool:
    """Whether an instruction gives the first warpgroup's element at an index, or leaves it out as padding."""
    row, column = divmod(index, dot.result.type.shape[-1])
    return row - row % WGMMA_ROWS < _used(dot)[0] and column < _written_columns(dot)


def wgmma_width(dot: Op, first: int, widest: int) -> int:
    """The columns of the instruction that starts at the index `first` in the first warpgroup: none, for padding."""
    column = first % dot.result.type.shape[-1]
    return min(_written_columns(dot) - column, widest) if wgmma_writes(dot, first) else 0
