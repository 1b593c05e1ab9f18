"""One instruction of one warp, laid over the 32-byte sectors that it touches."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from minitri.analysis.access_cost import best_layout, element_bytes
from minitri.driver.device import Grid
from minitri.explain.accesses import Access, accesses_of
from minitri.explain.pictures.addresses import Addresses
from minitri.explain.pictures.drawing import Drawing, Picture, counted, hue
from minitri.explain.trace import Trace
from minitri.ir.layout import Layout, blocked, span
from minitri.ir.ops import data_of

SECTOR = 32
_ACROSS = 8
_BYTE = 2.6
_GAP = 8
_ROW = 24
_WIDTH = _ACROSS * (SECTOR * _BYTE + _GAP)


@attrs.frozen
class WarpAccess:
    starts: dict[int, int]  # each address, and the first lane that asks for it
    width: int  # the bytes at each
    instructions: int  # that a thread needs for its share of the block

    @classmethod
    def of(cls, addresses: Any, layout: Layout, vector: int, size: int) -> WarpAccess:
        starts = {int(addresses[index]): lane for lane, index in reversed(list(enumerate(span(layout.lanes))))}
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

    def draw(self, drawing: Drawing, top: float, heading: str) -> float:
        """Gives the bottom edge."""
        drawing.text(0, top + 12, heading, "strong")
        figures = f"{counted(len(self.sectors), 'sector')}, {self.efficiency:.0%} used"
        each = f"{self.width} bytes a lane, {counted(self.instructions, 'instruction')} a thread"
        drawing.text(_WIDTH - _GAP, top + 12, f"{each}; this one touches {figures}", "end")
        corners = {}
        for at, sector in enumerate(self.sectors):
            x, y = corners[sector] = at % _ACROSS * (SECTOR * _BYTE + _GAP), top + 20 + at // _ACROSS * _ROW
            drawing.box(x, y, SECTOR * _BYTE, _ROW - 5, "empty", tip=f"the sector at byte {sector * SECTOR}")
            if at + 1 < len(self.sectors) and self.sectors[at + 1] > sector + 1:
                drawing.text(x + SECTOR * _BYTE + _GAP / 2, y + 13, "\N{VERTICAL ELLIPSIS}", "middle")
        for start, lane in self.starts.items():
            x, y = corners[start // SECTOR]
            tip = f"lane {lane}: {self.width} bytes at byte {start}"
            drawing.box(x + start % SECTOR * _BYTE, y, self.width * _BYTE, _ROW - 5, hue(lane), str(lane), tip)
        return top + 28 + -(-len(self.sectors) // _ACROSS) * _ROW


def draw(trace: Trace, numbers: Sequence[Any], grid: Grid | None) -> Iterator[Picture]:
    accesses = [access for access in accesses_of(trace) if "axis" in access.op.attrs]
    finder = Addresses(accesses[0].kernel, numbers, grid) if accesses else None
    # The first program starts where its arrays do, so it would hide that later ones are not aligned.
    program = int(bool(grid and grid[0] > 1))
    for access in accesses:
        if finder and (addresses := finder.of(access.op.pointer, program)) is not None:
            yield _picture(access, addresses, program)


def _picture(access: Access, addresses: Any, program: int) -> Picture:
    op = access.op
    warps = access.kernel.warps
    shape = op.pointer.type.shape
    size = element_bytes(op)
    before = WarpAccess.of(addresses, blocked(shape, len(shape) - 1, 1, warps), 1, size)
    laid_out = None if access.final is None or access.by_tma else access.final.pointer.type
    layout = laid_out.layout if laid_out and laid_out.shape == shape and laid_out.layout else best_layout(op, warps)
    after = WarpAccess.of(addresses, layout, min(access.vector, layout.run(shape, op.attrs["axis"])), size)
    drawing = Drawing()
    bottom = after.draw(drawing, before.draw(drawing, 0, "Before coalescing"), "After")
    caption = f"The first instruction of warp 0 in program {program}, leaving the mask aside."
    if access.by_tma:
        caption += " A later pass gave this tile to TMA, so in the end no warp does this."
    title = f"{op.name} of {access.pointer}, {data_of(op).type!r}"
    svg = drawing.svg(_WIDTH, bottom - 8, f"The sectors that a warp's {op.name} touches, before and after coalescing")
    return Picture("sectors", title, op.location, caption, svg, {"before": before.facts, "after": after.facts})
