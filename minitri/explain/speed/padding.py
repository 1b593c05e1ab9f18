"""The share of each op's work that is spent on padding, in blocks whose extents are not powers of two."""

from __future__ import annotations

import math
from collections.abc import Mapping

from minitri.errors import Location
from minitri.explain.trace import FRONT_END, Trace
from minitri.ir import Op
from minitri.ir.ops import ASYNC_DOTS
from minitri.target import DOT_DEPTH_BYTES, WGMMA_COLUMNS, WGMMA_ROWS

_MMA_ROWS = 16


def padding_shares(trace: Trace) -> dict[Location | None, float]:
    """For the places that have any."""
    cuts = (each.facts for each in trace.remarks if each.origin == "legalize" and "pieces" in each.facts)
    padded = {facts["extent"]: sum(facts["pieces"]) for facts in cuts}
    written = trace.after(FRONT_END)
    if not padded or written is None or trace.finished is None:
        return {}
    dots = trace.finished.body.find("mma", *ASYNC_DOTS)
    rows = {op.location: _MMA_ROWS if op.name == "mma" else WGMMA_ROWS for op in dots}
    shares: dict[Location | None, float] = {}
    for op in written.body.walk():
        if not op.regions or op.name in ("reduce", "scan"):
            shares[op.location] = max(shares.get(op.location, 0), 1 - _useful(op, padded, rows.get(op.location)))
    return {place: share for place, share in shares.items() if share}


def _useful(op: Op, padded: Mapping[int, int], rows: int | None) -> float:
    """`rows` is that of the tensor cores' instruction, for a dot that has one."""
    if op.name != "dot":
        shapes = (value.type.shape for value in (*op.operands, *op.results))
        return min((math.prod(n / padded.get(n, n) for n in shape) for shape in shapes), default=1)
    extents = (*op.result.type.shape[-2:], op.a.type.shape[-1])
    wholes = [padded.get(n, n) for n in extents]
    if rows:  # no instruction is spent on padding alone
        steps = rows, WGMMA_COLUMNS[0], DOT_DEPTH_BYTES // op.a.type.element.bytes
        wholes = [min(whole, -(-n // step) * step) for whole, n, step in zip(wholes, extents, steps, strict=True)]
    return math.prod(extents) / math.prod(wholes)
