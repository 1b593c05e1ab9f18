"""Lowering scaled dots: leave the scales to the tensor cores, or else apply them in software.

Blackwell's tensor cores multiply narrow numbers, and scale each group along K as they go. Such a dot keeps its operands
as they were loaded, and to the later passes it is a dot of bytes with two more operands. Any other is spelt out, as
operands that are widened and scaled and then go through a plain dot (`ir/scaling.py`).

    %c = scaled_dot %a, %b, %acc, %s, %t       =>       %c = dot %a, %b, %acc, %s, %t {formats=...}
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.formats import scaled_operands, standard_of
from minitri.ir.layout import is_legal
from minitri.ir.remarks import Reason, switched_off
from minitri.ir.scaling import in_software, unpack_fp4
from minitri.ir.types import E4M3, F16
from minitri.passes.tensor_cores.units import choose_unit
from minitri.target import DOT_DEPTH_BYTES, Feature

_IN_SOFTWARE = "the tensor cores do not apply the scales"


def scaled_dots(context: Context) -> None:
    def lower(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name != "scaled_dot":
            return None
        if not context.target.has(Feature.SCALED_MMA) and not context.target.has(Feature.TCGEN05):
            context.did(op, "the scales are applied in software, as on any GPU whose tensor cores take none")
        elif why := _obstacle(context, op, _with_fp4_widened(Builder(), op)):
            context.declined(op, _IN_SOFTWARE, why)
        else:
            op = _with_fp4_widened(builder, op)
            context.did(op, f"the scales of {standard_of(op)} are left to the tensor cores", "scaled")
            formats = op.attrs["formats"]
            return [builder.value("dot", *op.operands, type=op.result.type, precision="tf32", formats=formats)]
        return [in_software(builder, op)]

    rewrite(context.kernel.body, lower)


def _with_fp4_widened(builder: Builder, dot: Op) -> Op:
    """Beside fp8 the tensor cores take a byte for each number. Every e2m1 is an e4m3, so the threads make it one."""
    formats = dot.attrs["formats"]
    if formats.count("e2m1") != 1 or {"e4m3", "e5m2"}.isdisjoint(formats):
        return dot
    narrow = scaled_operands(dot)[formats.index("e2m1")]
    operands = list(dot.operands)
    operands[narrow.side] = builder.cast(unpack_fp4(builder, narrow.block, narrow.packed_axis, F16), E4M3)
    attributes = {name: value for name, value in dot.attrs.items() if name != "packed_across"}
    attributes["formats"] = tuple("e4m3" if each == "e2m1" else each for each in formats)
    return Builder(location=dot.location).op(dot.name, operands, [dot.result.type], **attributes)


def spell_out_the_refused(context: Context) -> None:
    """What stands in the way of tcgen05 may show only once the warps are chosen, or a branch is seen to diverge."""
    scaled = (dot for dot in context.analyses.find("dot") if dot.scales)
    refused = {dot: why for dot in scaled if (why := _obstacle_to_unit(context, dot))}
    for dot, why in refused.items():
        context.declined(dot, _IN_SOFTWARE, why)
    if refused:
        rewrite(context.kernel.body, lambda op, builder: [in_software(builder, op)] if op in refused else None)
        context.refresh()


def _obstacle_to_unit(context: Context, dot: Op) -> Reason | None:
    unit, why = choose_unit(context, dot)
    if unit == "wgmma" and context.target.has(Feature.TCGEN05):
        return None
    if unit == "mma" and context.target.has(Feature.SCALED_MMA):
        return None
    return why or switched_off("wgmma")


def _obstacle(context: Context, written: Op, dot: Op) -> Reason | None:
    """`dot` is what the tensor cores would be given. Only the one that is `written` has a place in the kernel."""
    if standard_of(dot) is None:
        return Reason("formats", "they take only MXFP8 and MXFP4, or else NVFP4 on both sides")
    if any(operand.is_packed_across for operand in scaled_operands(dot)):
        return Reason("packed-across", "pairs of e2m1 do not lie along K", "pack both operands along K.")
    if len(dot.result.type.shape) > 2:
        return Reason("scaled-batch", "the dot is batched", "give each program one matrix of the batch.")
    if not all(is_legal(operand.type.shape) for operand in dot.operands):
        return Reason("odd-extent", "an extent is no power of two", "tiles whose extents are powers of two.")
    if dot.a.type.shape[-1] < DOT_DEPTH_BYTES:
        return Reason("shallow-scaled", "K is under 32 bytes", "a deeper tile: 64 numbers of e2m1.")
    return _obstacle_to_unit(context, written)
