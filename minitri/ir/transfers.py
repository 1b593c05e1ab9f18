"""How a block moves between registers and shared memory, and what that costs.

Shared memory has 32 banks, each 4 bytes wide, and serves one word from each bank in a cycle. A warp's access is cut
into phases of 128 bytes, and a phase takes as many cycles as the most words it needs from any one bank.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs

from minitri.ir.layout import LANE_BITS, Layout, SharedLayout, bits_of, dealt, log2, span


@attrs.frozen
class Transfer:
    kind: str  # 'vector', or for ldmatrix and stmatrix 'matrix' or 'transposed'
    together: tuple[int, ...]  # the register bases that one instruction covers, in the order of its operands' bytes
    apart: tuple[int, ...]  # the other register bases
    addressed: tuple[int, ...]  # for each bit of the thread's number, its index bit in the address that it supplies
    width: int  # the bytes at that address

    @property
    def name(self) -> tuple[str, tuple[int, ...]]:
        """As an op's attribute has it. The rest follows from the layouts."""
        return self.kind, self.together

    @property
    def phase(self) -> tuple[int, ...]:
        """The index bits that vary within one phase."""
        return self.addressed[: min(LANE_BITS, log2(128 // self.width))]

    def conflicts(self, shared_layout: SharedLayout) -> int:
        """The cycles that one phase takes."""
        if shared_layout.padding:
            touched = {shared_layout.padded(shared_layout.offset(index)) >> 2 for index in span(self.phase)}
            return max(collections.Counter(word & 31 for word in touched).values())
        words = [shared_layout.offset(basis) >> 2 for basis in self.phase]
        return 1 << rank(words) - rank(word & 31 for word in words)

    def cycles(self, shared_layout: SharedLayout, element_bytes: int) -> int:
        """For one warp to move all that it holds, counting one more to issue each instruction."""
        phases = max((element_bytes << len(self.together)) // 4, 1)
        return (phases * self.conflicts(shared_layout) + 1) << len(self.apart)


def rank(vectors: Iterable[int]) -> int:
    """The dimension of the space that vectors over GF(2) span."""
    basis: list[int] = []
    for vector in vectors:
        for other in basis:
            vector = min(vector, vector ^ other)
        if vector:
            basis.append(vector)
    return len(basis)


def _chunk(shared_layout: SharedLayout, element_bytes: int) -> list[int]:
    """The index bits, in order, of the longest aligned run of up to 16 bytes that no swizzle disturbs."""
    offsets = shared_layout.offsets
    bits = []
    step = element_bytes
    longest = min([16, shared_layout.origin & -shared_layout.origin or 16, *map(min, shared_layout.padding)])
    while step < longest and step in offsets and sum(bool(offset & step) for offset in offsets) == 1:
        bits.append(1 << offsets.index(step))
        step *= 2
    return bits


def run_in_buffer(shared_layout: SharedLayout, element_bytes: int, bits: Sequence[int]) -> int:
    """How many elements, taken along these index bits, one access to the buffer can move."""
    pairs = zip(_chunk(shared_layout, element_bytes), bits, strict=False)
    return 1 << len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _candidates(
    layout: Layout, chunk: list[int], element_bytes: int, matrices: bool, preferred: tuple[int, ...]
) -> Iterator[Transfer]:
    registers = dict.fromkeys(basis for basis in preferred + layout.registers if basis)

    def others(taken: Iterable[int]) -> tuple[int, ...]:
        return tuple(basis for basis in registers if basis not in taken)

    held = next((length for length, bit in enumerate(chunk) if bit not in layout.registers), len(chunk))
    yield Transfer("vector", tuple(chunk[:held]), others(chunk[:held]), layout.threads, element_bytes << held)
    if not matrices or element_bytes << len(chunk) != 16 or element_bytes > 4:
        return
    # A matrix is eight rows of 16 bytes. Lanes 0 to 7 address the rows of the first, and so on for up to four.
    shapes = []
    if tuple(chunk[-2:]) == layout.lanes[:2] and held == len(chunk) - 2:
        shapes.append(("matrix", chunk[:held], layout.lanes[2:]))
    if tuple(chunk[-3:]) == layout.lanes[2:] and held == len(chunk) - 3:
        shapes += [("transposed", [*chunk[:held], row], (row, *layout.lanes[:2])) for row in others(chunk)]
    for kind, word, rows in shapes:
        more = others(word)[:2]
        addressed = (*rows, *more, 0, 0)[:LANE_BITS] + layout.warps + layout.blocks
        yield Transfer(kind, (*word, *more), others((*word, *more)), addressed, 16)


@functools.lru_cache(maxsize=4096)
def plan(
    layout: Layout, shared_layout: SharedLayout, element_bytes: int, matrices: bool, preferred: tuple[int, ...] = ()
) -> Transfer:
    """The cheapest way. Between equals, one that fills registers in the order of the `preferred` bases."""
    candidates = _candidates(layout, _chunk(shared_layout, element_bytes), element_bytes, matrices, preferred)
    return min(
        candidates, key=lambda way: (way.cycles(shared_layout, element_bytes), way.together[:1] != preferred[:1])
    )


@functools.lru_cache(maxsize=4096)
def named(
    name: tuple[str, tuple[int, ...]],
    layout: Layout,
    shared_layout: SharedLayout,
    element_bytes: int,
    preferred: tuple[int, ...] = (),
) -> Transfer | None:
    """The way that an op's attribute names, if these layouts allow it."""
    candidates = _candidates(layout, _chunk(shared_layout, element_bytes), element_bytes, True, preferred)
    return next((way for way in candidates if way.name == name), None)


def in_order(bits: Iterable[int], element_bytes: int) -> SharedLayout:
    """The shared layout with no swizzle in which these index bits come one after another."""
    places = {bit: element_bytes << position for position, bit in enumerate(bits)}
    return SharedLayout(tuple(places[bit] for bit in sorted(places)))


def _swizzle(chunk: list[int], phases: list[tuple[int, ...]], bits: list[int], element_bytes: int) -> SharedLayout:
    """Keep `chunk` whole, and give the bits of each phase different banks.

    The bank bits above the chunk are *slots*. The first phase's bits take a slot each as their place. A bit that only
    the second phase has lies higher up, and is XORed into a slot that the two phases' common bits leave free.
    """
    first, second = ([bit for bit in phase if bit and bit not in chunk] for phase in phases)
    order = list(dict.fromkeys([*chunk, *first, *bits]))
    offsets = dict(zip(bits, in_order(order, element_bytes).offsets, strict=True))
    taken = [offsets[bit] for bit in second]
    free = [slot for slot in (4, 8, 16, 32, 64) if slot >= element_bytes << len(chunk) and slot not in taken]
    for bit, slot in zip((bit for bit in second if offsets[bit] >= 128), reversed(free), strict=False):
        offsets[bit] ^= slot
    return SharedLayout(tuple(offsets[bit] for bit in bits))


@functools.lru_cache(maxsize=1024)
def conversion_buffer_layout(source: Layout, target: Layout, element_bytes: int, stmatrix: bool) -> SharedLayout:
    """The shared layout through which a block passes fastest from one layout to another."""
    bits = sorted(filter(None, source.registers + source.threads))
    length = log2(16 // element_bytes)
    word = log2(max(4 // element_bytes, 1))
    sides = ((source, stmatrix and not source.copies), (target, True))
    chunks = [[bit for bit in source.registers if bit in target.registers][:length]]
    for layout, _ in sides:
        chunks += [[*layout.registers][:length], [*layout.registers[:word], *layout.lanes[:2]], [*layout.lanes[2:]]]
    shared_layouts = []
    for chunk in chunks:
        if all(chunk) and len(chunk) <= length:
            plain = in_order(dict.fromkeys([*chunk, *bits]), element_bytes)
            phases = [plan(layout, plain, element_bytes, matrices).phase for layout, matrices in sides]
            shared_layouts.append(_swizzle(chunk, phases, bits, element_bytes))

    def cycles(shared_layout: SharedLayout) -> int:
        ways = (plan(layout, shared_layout, element_bytes, matrices) for layout, matrices in sides)
        return sum(way.cycles(shared_layout, element_bytes) for way in ways)

    return min(shared_layouts, key=cycles)


def owning_bits(source: Layout, target: Layout) -> tuple[int, ...]:
    """The `blocks` of the buffer between two layouts. It lies where its readers are, so that only writes are remote.

    Blocks that hold the same elements to start with each keep them all, and so have nothing to send each other.
    """
    return tuple(after if before else 0 for before, after in zip(source.blocks, target.blocks, strict=True))


def distributed_buffer_layout(source: Layout, target: Layout, element_bytes: int, stmatrix: bool) -> SharedLayout:
    """As `conversion_buffer_layout`, for layouts over the blocks of a cluster."""
    blocks = owning_bits(source, target)
    away = sum(blocks)
    return conversion_buffer_layout(source.without(away), target.without(away), element_bytes, stmatrix).over(blocks)


@functools.lru_cache(maxsize=256)
def ferry_layout(source: SharedLayout, target: SharedLayout, element_bytes: int, warps: int) -> Layout:
    """The layout in which a block passes fastest from one shared layout to another, as when it must be transposed.

    Each thread takes a small tile that has vectors in both, and the lanes of a phase avoid each other's banks.
    """
    bits = bits_of((1 << len(source.offsets)) - 1)
    orders = [sorted(bits, key=shared_layout.offset) for shared_layout in (source, target)]
    mixed = list(dict.fromkeys(bit for pair in zip(*orders, strict=True) for bit in pair))
    chunks = {bit for shared_layout in (source, target) for bit in _chunk(shared_layout, element_bytes)}
    held = [bit for bit in mixed if bit in chunks][: max(len(bits) - LANE_BITS - log2(warps), 0)]
    others = [bit for bit in mixed if bit not in held]
    phases = itertools.combinations(others[:8], min(len(others), 3))
    layouts = (dealt(list(dict.fromkeys([*held, *phase, *others])), 1 << len(held), warps) for phase in phases)

    def cycles(layout: Layout) -> int:
        return sum(plan(layout, each, element_bytes, False).cycles(each, element_bytes) for each in (source, target))

    return min(layouts, key=cycles)


def row_major(size: int, element_bytes: int) -> SharedLayout:
    return in_order(bits_of(size - 1), element_bytes)
