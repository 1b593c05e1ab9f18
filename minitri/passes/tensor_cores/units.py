"""Which unit a dot can run on: Hopper's wgmma, the mma.sync of every GPU, or plain multiply-adds."""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Op
from minitri.ir.remarks import Reason, switched_off
from minitri.ir.types import F32, F64
from minitri.target import DOT_DEPTH_BYTES, WARPGROUP, WGMMA_COLUMNS, WGMMA_ROWS, Feature

_LOWER_PRECISION = '`input_precision="tf32"`, if 10 bits of mantissa are enough, or `"tf32x3"`.'


def choose_unit(context: Context, dot: Op) -> tuple[str, Reason | None]:
    """Gives "wgmma", "mma" or "fma"; and why not a faster one, where the kernel's author could expect one."""
    a = dot.a.type
    if a.element is F32 and dot.attrs["precision"] == "ieee":
        return "fma", Reason("ieee", "ieee precision asks for them", _LOWER_PRECISION)
    if not context.enabled("tensor-cores"):
        return "fma", switched_off("tensor-cores")
    if a.shape[-1] * a.element.bytes < DOT_DEPTH_BYTES:
        return "fma", Reason("shallow", "K is under 32 bytes", "a deeper tile: 16 elements of 16 bits, or 32 of 8.")
    if not context.target.has(Feature.WGMMA) or not context.enabled("wgmma") or a.element is F64:
        return "mma", None
    why = _obstacle_to_wgmma(context, dot)
    return ("mma" if why else "wgmma"), why


def _obstacle_to_wgmma(context: Context, dot: Op) -> Reason | None:
    shape = dot.result.type.shape
    if any("divergent" in op.attrs for op in context.analyses.def_use.ancestors(dot)):
        return Reason("divergent", "not all threads may reach it")
    if len(shape) > 2:
        return Reason("batched", "it is batched", "give each program one matrix of the batch.")
    if shape[0] < WGMMA_ROWS:
        return Reason("few-rows", "it has under 64 rows", "a tile of 64 rows or more.")
    if shape[1] < WGMMA_COLUMNS[0]:
        return Reason("few-columns", "it has under 8 columns", "a tile of 8 columns or more.")
    if 32 * context.warps < WARPGROUP:
        return Reason("few-warps", "there are under 4 warps", "`num_warps=4` or `num_warps=8`.")
    if not context.enabled("swizzle"):  # minitri gives wgmma swizzled operands only
        return switched_off("swizzle")
    return None
