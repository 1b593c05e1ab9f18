"""Which layouts suit an access to global memory."""

from __future__ import annotations

from minitri.ir import Op
from minitri.ir.layout import LANE_BITS, Layout, axis_bits, blocked, log2
from minitri.passes.coalesce import element_bytes

_LINE = 128  # bytes: the cache looks up one line in a cycle
_BARRIER = 32  # what a round trip through shared memory costs however little it moves, in those cycles


def widest_vector(access: Op) -> int:
    return int(access.attrs.get("ragged") or access.attrs.get("vector", 1))


def best_layout(access: Op, warps: int) -> Layout:
    """The widest vectors that leave no thread idle. A copy goes to no thread's registers, so there some may idle."""
    block, vector = access.operands[0].type, widest_vector(access)
    if access.name != "copy":
        vector = min(vector, max(block.size // (warps << LANE_BITS), 1))
    return blocked(block.shape, access.attrs.get("axis", len(block.shape) - 1), vector, warps)


def cycles(access: Op, layout: Layout) -> int:
    """The cache lines that a warp's instructions touch, summed."""
    shape, axis = access.operands[0].type.shape, access.attrs.get("axis", 0)
    vector = min(widest_vector(access), layout.run(shape, axis))
    in_line = axis_bits(shape, axis)[: log2(min(access.attrs.get("run", 1), _LINE // element_bytes(access)))]
    return len(layout.held) // vector << sum(1 for basis in layout.lanes if basis and basis not in in_line)


def suits(access: Op, layout: Layout, best: Layout) -> bool:
    """Whether to access memory in this layout, or rather in the best one and convert."""
    conversion = _BARRIER + len(layout.held) * element_bytes(access)
    return cycles(access, layout) <= cycles(access, best) + conversion
