"""How an extent that is no power of two is made into some that are: by splitting, and by padding the last piece.

Splitting wastes nothing, but each piece has instructions of its own. Padding keeps one piece, and wastes registers and
shared memory. So an extent is rounded up to a multiple of a *grain*, and split by the binary digits of that:

    5120 = 4096 + 1024          1000 -> 1024          96 = 64 + 32          96 -> 128, if wgmma multiplies it

All axes of one extent are cut alike, so that blocks of one shape can always meet tile by tile.
"""

from __future__ import annotations

import itertools

import attrs

from minitri.analysis.inline import may_notice_padding
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.layout import Shape, bits_of, round_up
from minitri.ir.ops import LOOPS, is_pure
from minitri.schedule import policy
from minitri.target import DOT_DEPTH_BYTES, WARPGROUP, WGMMA_COLUMNS, WGMMA_ROWS, Feature


@attrs.frozen
class Piece:
    start: int
    extent: int  # a power of two
    used: int  # the rest is padding


Place = tuple[Piece, ...]
"""Which tile of a block is meant: a piece of each axis."""


class Cuts:
    def __init__(self, context: Context) -> None:
        self._grains: dict[int, int] = {}
        dots = context.analyses.find("dot")
        for extent, grain in (pair for dot in dots for pair in _grains_of_dot(context, dot)):
            self._grains[extent] = max(grain, self._grains.get(extent, 1))
        # Rows are shared out among the warps, and a warp that has only padding cannot do another's work.
        for rows in {dot.result.type.shape[-2] for dot in dots} & self._grains.keys():
            self._grains[rows] = min(self._grains[rows], WGMMA_ROWS)
        strict = filter(_must_not_see_padding, context.analyses.ops)
        self._exact = {extent for op in strict for value in op.operands + op.results for extent in value.type.shape}

    def __call__(self, extent: int) -> list[Piece]:
        whole = round_up(extent)
        least = 1 if extent in self._exact else min(self._grains.get(extent, policy.SMALLEST_PIECE), whole)
        grain = 1 if extent in self._exact else max(least, whole >> policy.MOST_PIECES)
        pieces = []
        start = 0
        for length in reversed(bits_of(-(-extent // grain) * grain)):
            used = min(length, extent - start)
            pieces.append(Piece(start, max(round_up(used), least), used))
            start += length
        return pieces

    def places(self, shape: Shape) -> list[Place]:
        return list(itertools.product(*map(self, shape)))


def _grains_of_dot(context: Context, dot: Op) -> list[tuple[int, int]]:
    """A narrow wgmma is slow, and a wide one can stop short of the padding. mma.sync has one small shape."""
    *batch, rows, columns = dot.result.type.shape
    depth = dot.a.type.shape[-1]
    element = dot.a.type.element
    has_wgmma = context.target.has(Feature.WGMMA) and 32 * context.warps >= WARPGROUP
    is_exact_fp32 = element.bits == 32 and dot.attrs["precision"] == "ieee"
    if has_wgmma and not batch and round_up(rows) >= WGMMA_ROWS and element.bits < 64 and not is_exact_fp32:
        return [(rows, WGMMA_ROWS), *((extent, _grain_for_wgmma(extent)) for extent in (columns, depth))]
    return [(depth, max(DOT_DEPTH_BYTES // element.bytes, policy.SMALLEST_PIECE))]


def _grain_for_wgmma(extent: int) -> int:
    widest = WGMMA_COLUMNS[-1]
    return widest if policy.NEARLY_WIDEST_WGMMA <= extent <= widest else policy.SMALLEST_WGMMA_PIECE


def _must_not_see_padding(op: Op) -> bool:
    """Whether an op runs the user's code for each element, and a made-up element could have an effect or take long."""
    if op.name not in ("asm", "map", "reduce", "scan"):
        return False
    return not is_pure(op) or any(inner.name in LOOPS or may_notice_padding(inner) for inner in op.walk())
