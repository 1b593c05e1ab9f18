"""Which unit a dot can run on: the asynchronous tensor cores, the mma.sync of every GPU, or plain multiply-adds.

The first goes by Hopper's name, wgmma, until `tensor-memory` makes Blackwell's instructions of it.
"""

from __future__ import annotations

from minitri.analysis.inline import sees_the_launch
from minitri.context import Context
from minitri.ir import Op
from minitri.ir.fragments import needs_multiply_adds
from minitri.ir.remarks import Reason, switched_off
from minitri.ir.tensor_layouts import can_be_scaled, columns_for_dot, columns_for_scales
from minitri.ir.types import BF16, F16, F32, F64, Element
from minitri.target import (
    DOT_DEPTH_BYTES,
    TCGEN05_COLUMNS,
    TENSOR_COLUMNS,
    WARPGROUP,
    WGMMA_COLUMNS,
    WGMMA_ROWS,
    Feature,
)

_LOWER_PRECISION = '`input_precision="tf32"`, if 10 bits of mantissa are enough, or `"tf32x3"`.'


def choose_unit(context: Context, dot: Op) -> tuple[str, Reason | None]:
    """Gives "wgmma", "mma" or "fma"; and why not a faster one, where the kernel's author could expect one."""
    a = dot.a.type
    if needs_multiply_adds(context.target, a.element):
        text = f"{context.target.name} has no tensor cores for {a.element}"
        return "fma", Reason("no-tensor-cores", text, "operands of float16, if its range and precision are enough.")
    if a.element is F32 and dot.attrs["precision"] == "ieee":
        return "fma", Reason("ieee", "ieee precision asks for them", _LOWER_PRECISION)
    if not context.enabled("tensor-cores"):
        return "fma", switched_off("tensor-cores")
    if a.shape[-1] * a.element.bytes < DOT_DEPTH_BYTES:
        return "fma", Reason("shallow", "K is under 32 bytes", "a deeper tile: 16 elements of 16 bits, or 32 of 8.")
    if not context.target.has(Feature.ASYNC_DOTS) or not context.enabled("wgmma") or a.element is F64:
        return "mma", None
    if dot.scales and not can_be_scaled(dot.result.type.shape):
        advice = "a tile of 128 rows and 32 columns, or more."
        return "mma", Reason("small-scaled", "it has under 128 rows, or under 32 columns", advice)
    why = _obstacle_to_wgmma(context, dot)
    if context.target.has(Feature.TCGEN05):
        why = why or _obstacle_to_tcgen05(context, dot)
    return ("mma" if why else "wgmma"), why


def element_for_multiply_adds(context: Context, dot: Op) -> Element:
    """What the operands are stored as. A large tile of bf16 takes half the room if it is widened only as it is read."""
    is_the_only_way = dot.a.type.element is BF16 and not context.target.has(Feature.BF16)
    return BF16 if is_the_only_way else dot.result.type.element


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


def _obstacle_to_tcgen05(context: Context, dot: Op) -> Reason | None:
    total = dot.result.type
    kernel = context.kernel
    if total.shape[1] < TCGEN05_COLUMNS[0]:
        return Reason("narrow", "it has under 16 columns", "a tile of 16 columns or more.")
    if total.element is F16:
        return Reason("f16-sum", "its sum is of f16", "`out_dtype=tl.float32`.")
    if total.element.is_integer and not context.target.has(Feature.TCGEN05_INTEGERS):
        return Reason("integers", "this GPU's tcgen05 takes no integers")
    if columns_for_dot(total) + columns_for_scales(dot) > TENSOR_COLUMNS:
        return Reason("tensor-memory", "its sum does not fit in tensor memory", "a smaller tile.")
    if any(op.name == "while" and dot in op.regions[0].walk() for op in context.analyses.def_use.ancestors(dot)):
        return Reason("in-a-test", "it is in the test of a `while`", "make the dot in the loop's body.")
    if kernel.launch.waits or kernel.options.cooperative:
        return Reason("programs-wait", "the programs must all run at once, and one might wait for tensor memory")
    if sees_the_launch(kernel):
        return Reason("asm-sees-launch", "its inline PTX might end a thread, or use a barrier")
    return None
