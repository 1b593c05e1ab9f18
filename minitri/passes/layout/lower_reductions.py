"""Lowering cross-warp reductions: split reductions and scans into steps that stay within a warp.

The lanes of a warp can exchange registers by shuffles, but warps cannot. So each warp first does its own share, the
few partial results are converted to a layout in which every warp has them all, and each warp finishes the job.

    %s = reduce %x {axes=(0,)} : f32         %p = reduce (reshape %x : f32[2, 4, 128]) {axes=(0, 2)} : f32[4]
                                      =>     %q = convert %p : f32[4] <registers [1, 2]>
                                             %s = reduce %q {axes=(0,)} : f32
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.layout import Layout, as_axes, axis_bits, axis_mask, axis_stride, bits_of, replicated, spread, squeeze
from minitri.ir.ops import COLLECTIVES
from minitri.ir.types import BOOL, I32
from minitri.schedule import policy


def lower_reductions(context: Context) -> None:
    def split(op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name not in COLLECTIVES or (layout := op.blocks[0].type.layout) is None:
            return None
        mask = axis_mask(op.blocks[0].type.shape, *op.attrs.get("axes", [op.attrs.get("axis")]))
        crossing = sum(layout.warps) & mask
        if not crossing:
            context.did(op, f"the {op.name} stays within each warp", "within-warps")
            return None
        context.did(
            op, f"the {op.name} crosses {1 << crossing.bit_count()} warps, through shared memory", "across-warps"
        )
        return _reduce(context, op, builder, mask, crossing) if op.name == "reduce" else _scan(op, builder, crossing)

    rewrite(context.kernel.body, split)


def layout_of(value: Value) -> Layout:
    assert value.type.layout is not None
    return value.type.layout


def _like(op: Op, builder: Builder, name: str, operands: list[Value], block: Type, **attrs: object) -> list[Value]:
    """An op with `op`'s region, whose results have `block`'s shape and layout."""
    types = [block.of(result.type.element) for result in op.results]
    return builder.op(name, operands, types, [op.body.clone({})], **attrs).results


def reduce_bits(op: Op, builder: Builder, values: list[Value], mask: int, scatter: bool = False) -> list[Value]:
    """Reduce some bits of the index, with `op`'s way of combining, by reshaping so that they form whole axes."""
    if not mask:
        return values
    runs = as_axes(values[0].type.size, mask)
    values = [builder.reshape(value, tuple(extent for _, extent in runs)) for value in values]
    layout = layout_of(values[0])
    in_lanes = layout.scattered(mask) if scatter else layout.without(mask)
    left = Type(I32, tuple(extent for gone, extent in runs if not gone)).laid_out(in_lanes)
    return _like(op, builder, "reduce", values, left, axes=tuple(axis for axis, run in enumerate(runs) if run[0]))


def _into_idle_lanes(lanes: Sequence[int], bits: Sequence[int]) -> tuple[tuple[int, ...], list[int]]:
    """Give index bits, first to last, to the lanes that hold copies. Gives the lanes, and the bits left over."""
    left = list(bits)
    return tuple(basis or (left.pop(0) if left else 0) for basis in lanes), left


def _gathered(builder: Builder, values: list[Value], bits: int, spare: Sequence[int]) -> list[Value]:
    """Convert so that none of `bits` lies across warps. They go to idle lanes, or swap with `spare` registers."""
    layout = layout_of(values[0])
    moving = sorted(basis for basis in layout.registers + layout.warps if basis & bits)
    placed, moving = _into_idle_lanes(layout.lanes, moving)
    swaps = iter(spare)
    warps = tuple((next(swaps, 0) if basis in moving else 0) if basis & bits else basis for basis in layout.warps)
    registers = {*layout.registers, *moving} - {*placed, *warps}
    return _converted(builder, values, Layout(registers, placed, warps))


def _converted(builder: Builder, values: list[Value], target: Layout) -> list[Value]:
    return [builder.value("convert", value, type=value.type.laid_out(target)) for value in values]


def _reduce(context: Context, op: Op, builder: Builder, mask: int, crossing: int) -> list[Value]:
    # The partial results go to shared memory, for which it is enough that one lane has each.
    values = reduce_bits(op, builder, op.operands, mask & ~crossing, scatter=context.enabled("reduce-scatter"))
    crossing = squeeze(crossing, mask & ~crossing)
    everywhere = replicated(1 << len(layout_of(op.blocks[0]).warps))
    final = (op.results[0].type.layout or everywhere).relabel(lambda basis: spread(basis, crossing))
    lanes = final.lanes
    moving = bits_of(crossing)
    if len(final.held) << len(moving) > policy.FEW_PARTIAL_RESULTS:
        lanes, moving = _into_idle_lanes(lanes, moving)
    values = _converted(builder, values, Layout((*final.registers, *moving), lanes, final.warps))
    values = reduce_bits(op, builder, values, crossing)
    return [_shaped(builder, value, result.type) for value, result in zip(values, op.results, strict=True)]


def _shaped(builder: Builder, value: Value, block: Type) -> Value:
    return value if value.type == block else builder.value("reshape", value, type=block)


def _scan(op: Op, builder: Builder, crossing: int) -> list[Value]:
    """Scan each stretch that lies in one warp, scan the stretches' totals, and add those of earlier stretches in."""
    block = op.blocks[0].type
    axis = op.attrs["axis"]
    reverse = op.attrs["reverse"]
    inner = axis_stride(block.shape, axis)
    layout = layout_of(op.blocks[0])
    length = (crossing & -crossing) // inner
    count = block.shape[axis] // length
    shape = (block.size // (block.shape[axis] * inner), count, length, inner)
    whole = Type(I32, shape, layout)
    within = axis_mask(shape, 2)
    ends = Type(I32, (shape[0], count, 1, inner), layout.without(within))

    local = _like(op, builder, "scan", [builder.reshape(x, shape) for x in op.operands], whole, axis=2, reverse=reverse)
    last = 0 if reverse else length - 1
    totals = [builder.value("part", x, type=ends.of(x.type.element), bits=within, index=last) for x in local]
    spare = [basis for basis in layout_of(totals[0]).registers if basis not in axis_bits(ends.shape, 1)]
    totals = _gathered(builder, totals, axis_mask(ends.shape, 1), spare[::-1])
    earlier = _like(op, builder, "scan", totals, totals[0].type, axis=1, reverse=reverse, exclusive=True)
    earlier = [builder.value("convert", x, type=ends.of(x.type.element)) for x in earlier]
    earlier = [builder.value("broadcast", x, type=whole.of(x.type.element)) for x in earlier]
    combined = _like(op, builder, "map", earlier + local, whole)

    # There is no neutral element to hand, so the first stretch keeps what it has.
    stretch = builder.value("arange", type=Type(I32, (count,), layout.without(axis_mask(shape, 0, 2, 3))), start=0)
    first = builder.reshape(builder.binary("eq", stretch, count - 1 if reverse else 0), (1, count, 1, 1))
    first = builder.value("broadcast", first, type=whole.of(BOOL))
    pairs = zip(local, combined, strict=True)
    return [builder.reshape(builder.value("select", first, own, both), block.shape) for own, both in pairs]
