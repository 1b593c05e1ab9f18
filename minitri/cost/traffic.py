"""What one run of an access to global memory moves, and how many cycles the L1 cache takes over it.

Memory moves in sectors of 32 bytes, and L1 looks up one line of 128 bytes in a cycle. Where the launch is known, both
are counted from real addresses. Otherwise elements are taken to be neighbours only where the compiler has proved it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minitri.analysis.access_cost import LINE, SECTOR, element_bytes, widest_vector
from minitri.ir import Op
from minitri.ir.layout import axis_bits, log2, span

BY_THREADS = "load", "store", "atomic", "cp_async"
BY_TMA = "tma_load", "tma_store"
WRITES = "store", "atomic", "tma_store"
_SAMPLED_INSTRUCTIONS = 64


class Traffic(NamedTuple):
    lines: float  # that each of a warp's instructions touches
    bytes: float  # that pass between L2 and the block, in whole sectors
    missed: float = 1.0  # the share of those that DRAM has to supply or take


def _vector_bits(access: Op) -> list[int]:
    width = widest_vector(access)
    return axis_bits(access.pointer.type.shape, access.attrs["axis"])[: log2(width)] if width > 1 else []


def proven_traffic(access: Op, is_hopeful: bool = False) -> Traffic:
    """If it `is_hopeful`, elements of which nothing is proved are neighbours, as those behind a `%` mostly are."""
    if access.name in BY_TMA:
        tile = access.buffer.type
        whole = tile.shape[access.attrs["axes"][0]]
        moved = tile.size // whole * access.attrs.get("width", whole) * tile.element.bytes
        return Traffic(0, moved / (2 if "multicast" in access.attrs else 1))
    block = access.pointer.type
    if block.layout is None or not block.shape:
        return Traffic(1, SECTOR)
    size = element_bytes(access)
    same = access.attrs.get("same", 0)
    along = [bit for bit in axis_bits(block.shape, access.attrs.get("axis", 0)) if not bit & same]
    run = access.attrs.get("run", 1)
    if run == 1 and is_hopeful:
        run = block.size
    in_line = along[: log2(min(run, LINE // size))]
    lines = 1 << sum(1 for basis in block.layout.lanes if basis & ~same and basis not in in_line)
    in_sector = along[: log2(min(run, SECTOR // size))]
    if access.name in WRITES:  # L1 passes each instruction on by itself
        together = {*_vector_bits(access), *block.layout.lanes}
        in_sector = [bit for bit in in_sector if bit in together]
    return Traffic(lines, SECTOR * max(block.size >> same.bit_count() + len(in_sector), 1))


def counted_traffic(access: Op, addresses: Any, mask: Any) -> Traffic:
    """From an array of addresses and one of truth values, each of the access's shape."""
    layout = access.pointer.type.layout
    sectors = np.where(mask, addresses // SECTOR, -1).reshape(-1)
    if layout is None or not access.pointer.type.shape:
        return Traffic(1, SECTOR * int(sectors[0] >= 0))
    within = _vector_bits(access)
    firsts = np.array(span(tuple(basis for basis in (*layout.registers, *layout.warps) if basis not in (0, *within))))
    chosen = firsts[:: max(len(firsts) // _SAMPLED_INSTRUCTIONS, 1) | 1]
    asked = np.sort(sectors[chosen[:, None] ^ np.array(span(layout.lanes))])
    lines = _distinct(asked // (LINE // SECTOR))
    if access.name in WRITES:
        return Traffic(lines, SECTOR * len(firsts) * _distinct(asked))
    return Traffic(lines, SECTOR * _distinct(np.sort(sectors)[None]))


def _distinct(rows: Any) -> float:
    """The mean number of different values in a sorted row, not counting -1."""
    return float((np.diff(rows, prepend=-1) > 0).sum() / len(rows))
