"""One instruction of one warp, laid over the 32-byte sectors that it touches."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from minitri.analysis.access_cost import SECTOR, best_layout, element_bytes
from minitri.driver.device import Grid
from minitri.explain.accesses import Access, accesses_of
from minitri.explain.addresses import Addresses
from minitri.explain.pictures.drawing import LANES, Drawing, Picture, counted, hue
from minitri.explain.summary import extents
from minitri.explain.trace import Trace
from minitri.ir.layout import Layout, blocked, span
from minitri.ir.ops import data_of

_ACROSS = 4
_BYTE = 2.25
_GAP = 7
_ROW = 22
_LEFT = 46  # or more, for a long address
_DIGIT = 7.2
_TOP = 52
_WIDTH = _ACROSS * (SECTOR * _BYTE + _GAP) + 3  # the mark of a jump is wider than its gap
_LEGEND = (LANES, "the bytes that one lane asks for, numbered where there is room"), ("empty", "fetched for nothing")


@attrs.frozen
class WarpAccess:
    starts: dict[int, int]  # each address, and the first lane that asks for it
    width: int  # the bytes at each
    instructions: int  # that a thread needs for its share of the block

    @classmethod
    def of(cls, addresses: Any, mask: Any, layout: Layout, vector: int, size: int) -> WarpAccess:
        lanes = list(enumerate(span(layout.lanes)))
        lanes = [(lane, index) for lane, index in lanes if mask is None or mask[index]] or lanes
        starts = {int(addresses[index]): lane for lane, index in reversed(lanes)}
        return cls(starts, vector * size, max(len(layout.held) // vector, 1))

    @functools.cached_property
    def sectors(self) -> list[int]:
        return sorted({start // SECTOR for start in self.starts})

    @property
    def efficiency(self) -> float:
        return len(self.starts) * self.width / (len(self.sectors) * SECTOR)

    @property
    def facts(self) -> dict[str, Any]:
        return {"bytes": self.width, "sectors": len(self.sectors), "instructions": self.instructions}

    def draw(self, heading: str) -> str:
        drawing = Drawing()
        left = max(_LEFT, len(str((self.sectors[-1] - self.sectors[0]) * SECTOR)) * _DIGIT + 6)
        drawing.text(0, 12, f"{heading}: {counted(len(self.sectors), 'sector')}, {self.efficiency:.0%} used", "strong")
        drawing.text(0, 27, f"{self.width} bytes a lane, and {counted(self.instructions, 'instruction')} a thread")
        drawing.text(left - 6, _TOP - 6, "byte", "end")
        drawing.text(left, _TOP - 6, "addresses rise \N{RIGHTWARDS ARROW}, and \N{VERTICAL ELLIPSIS} is a jump")
        corners = {}
        for at, sector in enumerate(self.sectors):
            x = left + at % _ACROSS * (SECTOR * _BYTE + _GAP)
            y = _TOP + at // _ACROSS * _ROW
            corners[sector] = x, y
            drawing.box(x, y, SECTOR * _BYTE, _ROW - 4, "empty", tip=f"the sector at byte {sector * SECTOR}")
            if at % _ACROSS == 0:
                drawing.text(left - 6, y + 13, str((sector - self.sectors[0]) * SECTOR), "end")
            if at + 1 < len(self.sectors) and self.sectors[at + 1] > sector + 1:
                drawing.text(x + SECTOR * _BYTE + _GAP / 2, y + 13, "\N{VERTICAL ELLIPSIS}", "middle")
        for start, lane in self.starts.items():
            x, y = corners[start // SECTOR]
            tip = f"lane {lane}: {self.width} bytes at byte {start}"
            drawing.box(x + start % SECTOR * _BYTE, y, self.width * _BYTE, _ROW - 4, hue(lane), str(lane), tip=tip)
        height = _TOP + -(-len(self.sectors) // _ACROSS) * _ROW
        return drawing.svg(left + _WIDTH, height, f"{heading}, the sectors that a warp touches")


def draw(trace: Trace, numbers: Sequence[Any], grid: Grid | None) -> Iterator[Picture]:
    accesses = [access for access in accesses_of(trace) if "axis" in access.op.attrs]
    if not accesses:
        return
    finder = Addresses(accesses[0].kernel, numbers, grid)
    # The first program starts where its arrays do, so it would hide that later ones are not aligned.
    program = int(bool(grid and grid[0] > 1))
    for access in accesses:
        addresses, mask = finder.first(access.op, program)
        if addresses is not None:
            yield _picture(access, addresses, mask, program, trace)


def _picture(access: Access, addresses: Any, mask: Any, program: int, trace: Trace) -> Picture:
    op = access.op
    warps = access.kernel.warps
    shape = op.pointer.type.shape
    size = element_bytes(op)
    before = WarpAccess.of(addresses, mask, blocked(shape, len(shape) - 1, 1, warps), 1, size)
    laid_out = None if access.final is None or access.by_tma else access.final.pointer.type
    layout = laid_out.layout if laid_out and laid_out.shape == shape and laid_out.layout else best_layout(op, warps)
    after = WarpAccess.of(addresses, mask, layout, min(access.vector, layout.run(shape, op.attrs["axis"])), size)
    caption = f"The first instruction of warp 0 in program {program}."
    if written := trace.as_written(op, op.name):
        caption += f" This is a tile of the block of {extents(written.pointer.type.shape)} in the source."
    if access.by_tma:
        caption += " A later pass gave this tile to TMA, so in the end no warp does this."
    title = f"{op.name} of {access.pointer}, {data_of(op).type!r}"
    panels = before.draw("Before coalescing"), after.draw("After")
    facts = {"before": before.facts, "after": after.facts}
    return Picture("sectors", title, op.location, caption, panels, facts, _LEGEND)
