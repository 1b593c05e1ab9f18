"""Speculating on alignment: use whole vectors through a pointer that the kernel loaded, where they turn out aligned.

The launcher sees how an argument is aligned, but not the pointers in a table, such as a grouped matmul's. They nearly
always are. So the access is made `ragged`, and each thread tests the addresses of its own vectors as it tests the mask.

    store %p, %mask, %x {vector=1}      =>      store %p, %mask, %x {vector=1, ragged=8, unaligned=True}
"""

from __future__ import annotations

from minitri.analysis.access_cost import element_bytes
from minitri.context import Context
from minitri.ir.ops import is_volatile
from minitri.passes.memory.coalesce import make_ragged
from minitri.target import WIDEST_ACCESS


def speculate_alignment(context: Context) -> None:
    analyses = context.analyses
    for op in analyses.find("load", "store") if context.enabled("ragged") else ():
        if "run" not in op.attrs or is_volatile(op):
            continue
        size = element_bytes(op)
        widest = min(op.attrs["run"], op.pointer.type.shape[op.attrs["axis"]], WIDEST_ACCESS // size)
        width = op.attrs.get("ragged", op.attrs["vector"])
        if width < widest and width * size < WIDEST_ACCESS // 2 and analyses.aliasing.origins(op.pointer) is None:
            make_ragged(context, op, widest)
            op.attrs["unaligned"] = True
            context.did(op, f"the {op.name} moves {widest * size} bytes at a time wherever they turn out to be aligned")
