"""Layouts: which thread holds which element of a block, and where an element lies in shared memory.

Number a block's elements in row-major order. Every extent is a power of two, so each bit of that *index* belongs
to one axis. A layout is a linear map over GF(2): it gives a basis vector for each input bit, and XORs together
those whose bit is set (Zhou et al., "Linear Layouts", 2025). Reshaping changes no index, and transposing,
broadcasting and reducing only move or drop index bits, so all of them are `relabel`.

In `<registers [1, 2] lanes [4, 8, 16, 32, 64] warps [128, 256]>`, register 3 of lane 5 in warp 1 holds the element
(1 ^ 2) ^ (4 ^ 16) ^ 128 = 151.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence

import attrs

Shape = tuple[int, ...]
LANE_BITS = 5


def log2(power: int) -> int:
    return power.bit_length() - 1


def round_up(extent: int) -> int:
    """To a power of two."""
    return 1 << (extent - 1).bit_length()


def is_legal(shape: Shape) -> bool:
    """Whether every extent is a power of two, as a layout needs."""
    return all(extent.bit_count() == 1 for extent in shape)


def bits_of(mask: int) -> list[int]:
    """The powers of two that sum to `mask`, lowest first."""
    return [1 << position for position in range(mask.bit_length()) if mask >> position & 1]


def axis_stride(shape: Shape, axis: int) -> int:
    """How far the index moves for one step along an axis."""
    stride = 1
    for extent in shape[axis + 1 :]:
        stride *= extent
    return stride


def axis_mask(shape: Shape, *axes: int) -> int:
    """The index bits that belong to some axes."""
    return sum((shape[axis] - 1) * axis_stride(shape, axis) for axis in axes)


def axis_bits(shape: Shape, axis: int) -> list[int]:
    return bits_of(axis_mask(shape, axis))


def apply(bases: Sequence[int], selector: int) -> int:
    """The linear map itself: XOR of the bases that `selector`'s bits pick."""
    result = 0
    for basis in bases:
        if selector & 1:
            result ^= basis
        selector >>= 1
    return result


@functools.lru_cache(maxsize=4096)
def span(bases: tuple[int, ...]) -> tuple[int, ...]:
    """`apply(bases, selector)` for every selector, in order."""
    values = [0]
    for basis in bases:
        values += [value ^ basis for value in values]
    return tuple(values)


def squeeze(index: int, mask: int) -> int:
    """An index with the bits of `mask` taken out and the gaps closed."""
    for bit in reversed(bits_of(mask)):
        index = index & bit - 1 | index >> 1 & -bit
    return index


def spread(index: int, mask: int) -> int:
    """The inverse of `squeeze`: open a gap, holding zero, at each bit of `mask`."""
    for bit in bits_of(mask):
        index = index & bit - 1 | (index & -bit) << 1
    return index


def shape_without(shape: Shape, mask: int) -> Shape:
    """What is left of each axis when the index bits of `mask` are taken out."""
    return tuple(extent >> (mask & axis_mask(shape, axis)).bit_count() for axis, extent in enumerate(shape))


def as_axes(size: int, mask: int) -> list[tuple[bool, int]]:
    """A shape in which the bits of `mask` form whole axes: for each, whether it is one of those, and its extent."""
    runs = itertools.groupby(reversed(bits_of(size - 1)), lambda bit: bool(bit & mask))
    return [(is_masked, 1 << len(list(run))) for is_masked, run in runs]


def permutation(shape: Shape, order: Sequence[int]) -> list[int]:
    """For each index bit of a block, the bit that it becomes when the axes are put in `order`."""
    permuted = tuple(shape[axis] for axis in order)
    return [bit for axis in reversed(range(len(shape))) for bit in axis_bits(permuted, order.index(axis))]


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _ascending(bases: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(basis for basis in bases if basis))


@attrs.frozen(cache_hash=True, repr=False)
class Layout:
    """Maps (register, lane, warp, block) to an element's index.

    Each index bit is the basis of exactly one input bit. A lane or warp bit whose basis is zero does not affect
    which element is meant: those threads hold copies. Registers can be renamed for free, so their bases are kept
    sorted, and two layouts that differ only there are equal.

    `blocks` has a basis for each bit of a block's rank in its cluster. A program that is spread over a cluster numbers
    its threads through all the blocks, so these are the top bits of a thread's number. Until the pass `distribute`
    they stand among the warps.
    """

    registers: tuple[int, ...] = attrs.field(converter=_ascending)
    lanes: tuple[int, ...]
    warps: tuple[int, ...]
    blocks: tuple[int, ...] = ()

    @property
    def threads(self) -> tuple[int, ...]:
        """A basis for each bit of the thread's number."""
        return self.lanes + self.warps + self.blocks

    @property
    def held(self) -> tuple[int, ...]:
        """The indices that thread 0 holds, register by register. Another thread adds its own bits to each."""
        return span(self.registers)

    @property
    def copies(self) -> int:
        """The bits of the thread's number that only tell copies apart."""
        return sum(1 << position for position, basis in enumerate(self.threads) if not basis)

    def over_blocks(self, count: int) -> Layout:
        """The same threads with the same elements, as so many blocks of a cluster."""
        warps = self.warps + self.blocks
        inside = len(warps) - log2(count)
        return Layout(self.registers, self.lanes, warps[:inside], warps[inside:])

    def relabel(self, move: Callable[[int], int]) -> Layout:
        lanes, warps, blocks = (tuple(map(move, bases)) for bases in (self.lanes, self.warps, self.blocks))
        return Layout(map(move, self.registers), lanes, warps, blocks)

    def without(self, mask: int) -> Layout:
        """The layout of what is left when some index bits are reduced away."""
        return self.relabel(lambda basis: squeeze(basis, mask))

    def scattered(self, mask: int) -> Layout:
        """As `without`, but threads that would hold copies take over some of each other's registers."""
        left = self.without(mask)
        if len(left.registers) < 2:  # with so few, choosing between them costs as much as it saves
            return left
        freed = [at for at, basis in enumerate(self.threads) if basis & mask][: len(left.registers)]
        staying = len(left.registers) - len(freed)
        taken = dict(zip(freed, left.registers[staying:], strict=True))
        threads = tuple(taken.get(at, basis) for at, basis in enumerate(left.threads))
        whole = Layout(left.registers[:staying], threads[:LANE_BITS], threads[LANE_BITS:])
        return whole.over_blocks(1 << len(self.blocks))

    def with_registers(self, mask: int) -> Layout:
        """The layout of a larger block, whose new index bits (`mask`) all stay within the thread."""
        wider = self.relabel(lambda basis: spread(basis, mask))
        return Layout((*wider.registers, *bits_of(mask)), wider.lanes, wider.warps, wider.blocks)

    def permuted(self, shape: Shape, order: Sequence[int]) -> Layout:
        return self.relabel(functools.partial(apply, permutation(shape, order)))

    def stacked(self, shape: Shape, axis: int) -> Layout:
        """The same share of an axis for each thread, but as neighbours."""
        bits = axis_bits(shape, axis)
        moved = dict(zip(sorted(bits, key=lambda bit: bit not in self.registers), bits, strict=True))
        return self.relabel(lambda basis: moved.get(basis, basis))

    def run(self, shape: Shape, axis: int) -> int:
        """How many neighbours along an axis a thread holds."""
        length = 1
        for bit in axis_bits(shape, axis):
            if bit not in self.registers:
                break
            length *= 2
        return length

    def __repr__(self) -> str:
        blocks = f" blocks {list(self.blocks)}" if self.blocks else ""
        return f"<registers {list(self.registers)} lanes {list(self.lanes)} warps {list(self.warps)}{blocks}>"


def stays_in_warp(source: Layout, target: Layout) -> bool:
    """Whether each warp already holds all that it is to hold in the other layout."""
    return all(before in (0, after) for before, after in zip(source.warps, target.warps, strict=True))


def replicated(warps: int) -> Layout:
    """The layout of a single element, which every thread holds."""
    return Layout((), (0,) * LANE_BITS, (0,) * log2(warps))


def dealt(bits: Sequence[int], vector: int, warps: int) -> Layout:
    """Deal index bits out in the order given: `vector` elements to a thread, then lanes, warps, and registers again."""
    first = log2(vector)
    count = LANE_BITS + log2(warps)
    threads = (*bits[first : first + count], *(0,) * count)[:count]
    return Layout((*bits[:first], *bits[first + count :]), threads[:LANE_BITS], threads[LANE_BITS:])


def bits_in_memory_order(shape: Shape, axis: int) -> list[int]:
    """A block's index bits, starting with those of the axis that is contiguous in memory."""
    if not shape:
        return []
    others = [other for other in reversed(range(len(shape))) if other != axis]
    return [bit for each in (axis, *others) for bit in axis_bits(shape, each)]


def blocked(shape: Shape, axis: int, vector: int, warps: int) -> Layout:
    """Neighbouring threads hold neighbouring runs of `vector` elements along `axis`."""
    return dealt(bits_in_memory_order(shape, axis), vector, warps)


@attrs.frozen(cache_hash=True, repr=False)
class SharedLayout:
    """Maps an element's index to its byte offset in a buffer: `offsets` has a basis for each index bit.

    A buffer may be distributed over a cluster. `blocks` then has, for each bit of a block's rank, the index bit that
    says which block has an element, or zero if both have it. Such an index bit moves the offset by nothing.

    A slice of a buffer has its first element at `origin`, which is XORed into every offset. After that, each
    (interval, gap) of `padding` leaves a gap after every so many bytes. Both are powers of two.
    """

    offsets: tuple[int, ...]
    blocks: tuple[int, ...] = ()
    origin: int = 0
    padding: tuple[tuple[int, int], ...] = ()

    def offset(self, index: int) -> int:
        """The linear part alone."""
        return apply(self.offsets, index)

    def padded(self, offset: int) -> int:
        """This adds up over the bits of an offset, since each interval is a power of two."""
        return offset + sum(offset // interval * gap for interval, gap in self.padding)

    @property
    def varying(self) -> int:
        """The bits in which two elements' offsets can differ."""
        return functools.reduce(operator.or_, self.offsets, 0)

    @property
    def copies(self) -> int:
        """The bits of a block's rank that only tell copies apart."""
        return sum(1 << position for position, basis in enumerate(self.blocks) if not basis)

    def permuted(self, shape: Shape, order: Sequence[int]) -> SharedLayout:
        """The same places, for the buffer with its axes in another order."""
        bits = permutation(shape, order)
        offsets = tuple(offset for _, offset in sorted(zip(bits, self.offsets, strict=True)))
        return attrs.evolve(self, offsets=offsets, blocks=tuple(apply(bits, basis) for basis in self.blocks))

    def over(self, blocks: tuple[int, ...]) -> SharedLayout:
        """The layout of a distributed buffer, of which each block has a part that lies like this."""
        away = sum(blocks)
        bits = bits_of((1 << len(self.offsets) + away.bit_count()) - 1)
        return attrs.evolve(self, offsets=tuple(self.offset(squeeze(bit, away)) for bit in bits), blocks=blocks)

    def unswizzled(self) -> SharedLayout:
        """A swizzle XORs high bits of an offset into lower ones, so a basis's top bit is where it would have been."""
        return SharedLayout(tuple(1 << offset.bit_length() >> 1 for offset in self.offsets), self.blocks)

    def __repr__(self) -> str:
        blocks = f" blocks {list(self.blocks)}" if self.blocks else ""
        origin = f" origin {[self.origin]}" if self.origin else ""
        padding = f" padding {[*itertools.chain(*self.padding)]}" if self.padding else ""
        return f"<offsets {list(self.offsets)}{blocks}{origin}{padding}>"


def swizzle_width(shape: Shape, axis: int, element_bytes: int) -> int:
    """The bytes in one row of `swizzled`'s shared layout."""
    return min(shape[axis] * element_bytes, 128)


def swizzled(shape: Shape, axis: int, element_bytes: int) -> SharedLayout:
    """The shared layout that the copy engine writes and the tensor cores read.

    The block is cut into panels at most 128 bytes wide along `axis`. Each panel is stored row after row, and the
    16-byte chunks of a row are shuffled by XOR with the row's number, so that the same chunk of eight rows in
    succession falls in eight different groups of banks.
    """
    width = swizzle_width(shape, axis, element_bytes)
    ordered = bits_in_memory_order(shape, axis)
    along = log2(shape[axis])
    in_row = log2(width // element_bytes)
    ordered = ordered[:in_row] + ordered[along:] + ordered[in_row:along]
    plain = {bit: element_bytes << position for position, bit in enumerate(ordered)}
    return SharedLayout(tuple(offset ^ offset >> 3 & (width - 1 & 0x70) for _, offset in sorted(plain.items())))
