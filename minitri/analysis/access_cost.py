"""Which layouts suit an access to global memory."""

from __future__ import annotations

import itertools

from minitri.ir import Op, Pointer
from minitri.ir.layout import LANE_BITS, Layout, axis_bits, blocked, log2
from minitri.target import WIDEST_ACCESS

LINE = 128  # bytes: the cache looks up one line in a cycle
SECTOR = 32  # bytes: the L1 cache gathers the parts of one for loads, but passes each store on by itself
_PARTIAL_WRITE = 4
_REQUEST = 8  # times as much as a line costs otherwise, where requests to the L2 cache set the pace
_BARRIER = 32  # what a round trip through shared memory costs however little it moves, in those cycles


def element_bytes(access: Op) -> int:
    pointer = access.pointer.type.element
    assert isinstance(pointer, Pointer)
    return pointer.pointee.bytes


def widest_vector(access: Op) -> int:
    return int(access.attrs.get("ragged") or access.attrs.get("vector", 1))


def best_layout(access: Op, warps: int, most: int = WIDEST_ACCESS) -> Layout:
    """The widest vectors, up to `most` elements, that leave no thread idle.

    Neighbours that have one address count as a vector. A copy goes to no thread's registers, so there some may idle.
    """
    block = access.pointer.type
    axis = access.attrs.get("axis", len(block.shape) - 1)
    same = access.attrs.get("same", 0)
    repeats = len(list(itertools.takewhile(same.__and__, axis_bits(block.shape, axis)))) if same else 0
    vector = min(widest_vector(access) << repeats, most)
    if access.name != "cp_async":
        vector = min(vector, max(block.size // (warps << LANE_BITS), 1))
    return blocked(block.shape, axis, vector, warps)


def cycles(access: Op, layout: Layout) -> int:
    """The cache lines that a warp's instructions touch, summed, with a charge for writing parts of sectors."""
    shape = access.pointer.type.shape
    axis = access.attrs.get("axis", 0)
    size = element_bytes(access)
    vector = min(widest_vector(access), layout.run(shape, axis))
    run = access.attrs.get("likely_run") or access.attrs.get("run", 1)
    in_line = axis_bits(shape, axis)[: log2(min(run, LINE // size))]
    lines = len(layout.held) // vector << sum(1 for basis in layout.lanes if basis and basis not in in_line)
    fills_sectors = set(in_line[log2(vector) : log2(SECTOR // size)]) <= set(layout.lanes)
    return lines if fills_sectors or access.name != "store" else lines * _PARTIAL_WRITE


def suits(access: Op, layout: Layout, best: Layout, is_bound_by_l2: bool = False) -> bool:
    """Whether to access memory in this layout, or rather in the best one and convert."""
    own_bytes = len(layout.held) * element_bytes(access)
    conversion = _BARRIER + own_bytes
    if is_bound_by_l2 and own_bytes <= SECTOR:  # a larger block's buffer might keep other programs out
        conversion //= _REQUEST
    return cycles(access, layout) <= cycles(access, best) + conversion
