"""Where a matrix lies in tensor memory, and the shapes in which a warp can move it to and from its registers.

Tensor memory is a grid of 32-bit cells: 128 lanes by 512 columns. A buffer there has a shared layout like any other,
whose offsets count the bytes down each column in turn: `512 * column + 4 * lane + byte`. A warp reaches only its own
quarter of the lanes, which the two lowest bits of its number choose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minitri.ir.core import Op
from minitri.ir.fragments import Panels, panels_of
from minitri.ir.layout import Layout, Shape, SharedLayout, axis_bits, bits_of, log2
from minitri.ir.types import U8, Buffer, Type
from minitri.target import COLUMN_BYTES, TCGEN05_COLUMNS, TENSOR_LANES

# What each bit of a lane's number, and of a column's, adds to an offset
_L0, _L1, _L2, _L3, _L4, _L5, _L6 = LANES = tuple(bits_of(4 * (TENSOR_LANES - 1)))
HALF_OF_THE_LANES = _L0, _L1, _L2, _L3, _L5, _L6
_C0, _C1, _C2 = (COLUMN_BYTES << bit for bit in range(3))
MOST_WORDS = 32  # in one instruction. More would have to lie in one run of registers, which ties ptxas's hands

# For each shape of `tcgen05.ld` and `tcgen05.st`: where the bits of a thread's number in its warp lead, and where those
# of a register's do. None stands for any column, which the instruction then names.
SHAPES: dict[str, tuple[tuple[int | None, ...], tuple[int, ...]]] = {
    "32x32b": ((_L0, _L1, _L2, _L3, _L4), ()),
    "16x32bx2": ((_L0, _L1, _L2, _L3, None), ()),
    "16x64b": ((_L3, _C0, _L0, _L1, _L2), ()),
    "16x128b": ((_C0, _C1, _L0, _L1, _L2), (_L3,)),
    "16x256b": ((_C1, _C2, _L0, _L1, _L2), (_C0, _L3)),
}


def _along_a_lane(count: int, size: int) -> list[int]:
    """The offsets of so many neighbours of so many bytes."""
    return [byte if byte < 4 else byte // 4 * COLUMN_BYTES for byte in bits_of((count - 1) * size)]


def for_dot(block: Type) -> Buffer:
    """As a dot has its sum, or its A: a row in each lane. 64 rows take the first half of each quarter."""
    lanes = LANES if block.shape[0] >= TENSOR_LANES else HALF_OF_THE_LANES
    along = _along_a_lane(block.shape[1], block.element.bytes)
    further = [2 * along[-1] << bit for bit in range(log2(block.shape[0]) - len(lanes))]
    return Buffer(block.element, block.shape, shared_layout=SharedLayout((*along, *lanes, *further)), space="tensor")


def columns_for_dot(block: Type) -> int:
    return for_dot(block).bytes // COLUMN_BYTES


def _offsets_along(buffer: Buffer, axis: int) -> list[int]:
    return [buffer.shared_layout.offset(bit) for bit in axis_bits(buffer.shape, axis)]


def is_folded(total: Buffer) -> bool:
    """Whether sums lie as a pair's do with 64 rows each: the upper lanes have the second half of the columns."""
    rows, columns = (_offsets_along(total, axis) for axis in (0, 1))
    half = columns.index(_L6) if _L6 in columns else 0
    in_order = tuple(rows[:6]) == LANES[:6] and columns[:half] == _along_a_lane(1 << half, 4)
    return in_order and 2 < 2 << half <= TCGEN05_COLUMNS[1]


def dot_tile(buffer: Buffer, size: int = 4) -> tuple[int, int]:
    """The most rows and columns that lie as one instruction of a dot has them, or zeros. Where the rest lie is free.

    `size` is the room for each element. A sum has a column for each, even of 16 bits.
    """
    rows, columns = (_offsets_along(buffer, axis) for axis in (0, 1))
    lanes = next((each for each in (LANES, HALF_OF_THE_LANES) if tuple(rows[: len(each)]) == each), None)
    if lanes is None:
        return (TENSOR_LANES // 2, 2 << columns.index(_L6)) if is_folded(buffer) else (0, 0)
    pairs = zip(columns, _along_a_lane(buffer.shape[1], size), strict=True)
    run = next((at for at, (found, wanted) in enumerate(pairs) if found != wanted), len(columns))
    return 1 << len(lanes), min(1 << run, TCGEN05_COLUMNS[1])


def share_their_lanes(a: Buffer, total: Buffer) -> bool:
    """Whether each row of A lies in the one lane that has all of that row's sums, as a dot needs."""

    def lanes(buffer: Buffer) -> list[int]:
        return [each & sum(LANES) for each in (buffer.shared_layout.origin, *_offsets_along(buffer, 0))]

    return lanes(a) == lanes(total) and not set(LANES) & {*_offsets_along(a, 1), *_offsets_along(total, 1)}


def can_be_scaled(sums: Shape) -> bool:
    """Whether a dot with so many rows and columns can take scales. Those of B must fill a quarter of the lanes."""
    return sums[0] >= TENSOR_LANES and sums[1] >= TENSOR_LANES // 4


def for_scales(block: Type) -> Buffer:
    """Row r is in lane r % 32 of every quarter, and in column r // 32. A cell has four scales along K.

    The next four start at a multiple of four columns, as they do in Triton.
    """
    rows, count = block.shape
    by_row = [*LANES[:5], *(_C0 << bit for bit in range(log2(rows) - 5))]
    to_next_word = max(2 * by_row[-1], _C2)
    along = [byte if byte < 4 else byte // 4 * to_next_word for byte in bits_of(count - 1)]
    return Buffer(block.element, block.shape, shared_layout=SharedLayout((*along, *by_row)), space="tensor")


def suits_scales(buffer: Buffer, rows: int) -> bool:
    """Whether each so many rows have each four scales as `for_scales` does, from an even column on."""
    layout = buffer.shared_layout
    wanted = for_scales(buffer).shared_layout
    within = [*axis_bits(buffer.shape, 1)[:2], *axis_bits(buffer.shape, 0)[: log2(rows)]]
    starts = [layout.origin, *(layout.offset(bit) for bit in bits_of(buffer.size - 1) if bit not in within)]
    return all(layout.offset(bit) == wanted.offset(bit) for bit in within) and not any(each % _C1 for each in starts)


def columns_for_scales(dot: Op) -> int:
    """Those that they take each time that the dot is in flight."""
    return sum(for_scales(scale.type).slot_bytes for scale in dot.scales) // COLUMN_BYTES


def address_of(offset: int) -> int:
    """An offset as an instruction takes it: the lane is in the upper 16 bits, and the column in the lower."""
    column, byte = divmod(offset, COLUMN_BYTES)
    return byte // 4 << 16 | column


class TensorTransfer(NamedTuple):
    shape: str
    repeats: int  # of the shape, along the columns
    together: tuple[int, ...]  # the index bits that one instruction covers in a thread, in the order of its bytes
    apart: tuple[int, ...]  # those of the thread's other elements
    in_a_word: int  # elements. Narrow ones need not fill it
    joins_columns: bool  # each half of a register has a column to itself


def tensor_transfer(layout: Layout, buffer: Buffer, most: int = MOST_WORDS) -> TensorTransfer | None:
    """None if no shape gives each thread its elements. A shape repeats only up to `most` words."""
    has_spaced_halves = buffer.element.bytes == 2 and 2 not in buffer.shared_layout.offsets
    joined = _transfer(layout, buffer, True, most) if has_spaced_halves else None
    return joined or _transfer(layout, buffer, False, most)


def _joined(offset: int) -> int:
    """As if each two columns were the halves of one."""
    return offset if offset < _C0 else 2 if offset == _C0 else offset // 2


def _transfer(layout: Layout, buffer: Buffer, joins_columns: bool, most: int) -> TensorTransfer | None:
    offsets = buffer.shared_layout.offsets
    offset = SharedLayout(tuple(map(_joined, offsets)) if joins_columns else offsets).offset
    lanes = tuple(map(offset, layout.lanes))
    warps = tuple(map(offset, layout.warps))
    registers = {offset(basis): basis for basis in layout.registers}
    # A buffer that takes no notice of the quarter, as scales do not, has a copy in each.
    is_copied = warps[:2] == (0, 0) and not buffer.shared_layout.varying & (_L5 | _L6)
    if (warps[:2] != (_L5, _L6) and not is_copied) or buffer.element.bytes > 4:
        return None
    in_a_word = [2] if joins_columns else [byte for byte in bits_of(4 - buffer.element.bytes) if byte in offsets]
    if buffer.shared_layout.origin % 4 or in_a_word != _along_a_lane(1 << len(in_a_word), buffer.element.bytes):
        return None
    for shape, (threads, words) in SHAPES.items():
        together = [*in_a_word, *words]
        if not _are_threads_of(threads, lanes) or not registers.keys() >= set(together):
            continue
        column = max([_C0 // 2, *filter(None, threads), *words]) * 2
        repeats = 1
        while column * repeats in registers and repeats << len(words) < most:
            together.append(column * repeats)
            repeats *= 2
        apart = [each for each in registers if each not in together]
        # An instruction may start at any column, and one of 16 lanes at the second half of the quarter.
        if all(each in (0, _L4) or each >= COLUMN_BYTES for each in (*apart, *warps[2:])):
            inner, outer = (tuple(registers[x] for x in each) for each in (together, apart))
            return TensorTransfer(shape, repeats, inner, outer, 1 << len(in_a_word), joins_columns)
    return None


def _are_threads_of(threads: Sequence[int | None], lanes: Sequence[int]) -> bool:
    pairs = zip(threads, lanes, strict=True)
    return all(lane % COLUMN_BYTES == 0 if wanted is None else lane == wanted for wanted, lane in pairs)


class TensorCopy(NamedTuple):
    shape: str
    panels: Panels  # of what one instruction reads
    apart: tuple[int, ...]  # the index bits that it does not cover


# For each shape of `tcgen05.cp`: the lanes that its rows go to, and the bytes in a row. The last fills each quarter.
_COPIES = {"128x256b": (LANES, 32), "128x128b": (LANES, 16), "32x128b.warpx4": (LANES[:5], 16)}


def tensor_copy(source: Buffer, target: Buffer) -> TensorCopy | None:
    """None if no shape takes each element from its place in shared memory to its place in tensor memory."""
    size = source.element.bytes
    origin = source.shared_layout.origin
    read = dict(zip(target.shared_layout.offsets, source.shared_layout.offsets, strict=True))
    for shape, (lanes, length) in _COPIES.items():
        covered = [*_along_a_lane(length // size, size), *lanes]
        if size > 4 or source.shared_layout.padding or not read.keys() >= set(covered):
            continue
        # An instruction reads its rows as a dot reads A.
        as_bytes = SharedLayout((*bits_of(size - 1), *(read[each] for each in covered)), origin=origin)
        panels = panels_of(Buffer(U8, (1 << len(lanes), length), shared_layout=as_bytes), 1)
        others = [each for each in read if each not in covered]
        if panels is None or any(each % COLUMN_BYTES for each in (target.shared_layout.origin, *others)):
            continue
        if all(read[each].bit_count() == 1 and not read[each] & (15 | 7 * panels.width) for each in others):
            return TensorCopy(shape, panels, tuple(1 << target.shared_layout.offsets.index(each) for each in others))
    return None
