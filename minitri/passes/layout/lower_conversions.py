"""Lowering layout conversions: send through shared memory those that shuffles cannot do, or not cheaply.

    %y = convert %x : f16[64, 64] #columns      =>      %s = allocate : shared f16[64, 64] #swizzle
                                                        shared_store %s, %x
                                                        %y = shared_load %s : f16[64, 64] #columns

The swizzle is derived from the two layouts, so that neither side has bank conflicts. A large block goes in parts.
Of the threads that hold copies of an element, only the first performs an atomic, or a load of memory that may be
changing. Its value comes the same way to the others, if they need it.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.def_use import Users
from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Type, Value, rewrite
from minitri.ir.layout import Layout, log2, replicated, stays_in_warp
from minitri.ir.ops import COLLECTIVES, ELEMENTWISE
from minitri.ir.transfers import conversion_buffer_layout, owning_bits
from minitri.passes.layout.lower_reductions import layout_of
from minitri.schedule import policy
from minitri.schedule.memory import Room, least_scratch
from minitri.target import Feature


def lower_conversions(context: Context) -> None:
    analyses = context.analyses
    # Threads cannot meet in a branch that only some of them take, nor in the function of a map or a reduction.
    apart = (op for op in analyses.ops if "divergent" in op.attrs or op.name == "map" or op.name in COLLECTIVES)
    alone = {inner for op in apart for inner in op.walk()}
    users = analyses.users
    room = Room(context)

    def lower(op: Op, builder: Builder) -> Sequence[Value] | None:
        if (op.name in ("atomic", "shared_update") or "changing" in op.attrs) and op not in alone:
            return _hand_round(context, builder, op, users)
        if op.name != "convert":
            return None
        target = layout_of(op.result)
        name = f"`{op.result.name}`" if op.result.name else "a block"
        if _suits_shuffles(layout_of(op.source), target):
            context.did(op, f"{name} changes layout within each warp", "by-shuffles")
            return None
        context.did(op, f"{name} changes layout through shared memory", "by-shared-memory")
        free = max(room.during(op), least_scratch(context))
        return [_in_parts(context, builder, op.source, target, free)]

    rewrite(context.kernel.body, lower)


def _hand_round(context: Context, builder: Builder, op: Op, users: Users) -> Sequence[Value] | None:
    """Give the threads that hold copies of an op's results the values of the first."""
    has_copies = (op.results[0].type.layout or replicated(context.warps)).copies
    # In a cluster each block fills its own buffer, so more threads store there than the first of all.
    by_the_first = ("store", "atomic") if context.kernel.launch.spread > 1 else ("store", "atomic", "shared_store")
    wanted = [result for result in op.results if has_copies and _is_needed_by_copies(result, users, by_the_first)]
    if not wanted:
        return None
    if op.name != "atomic":
        context.did(
            op, f"one thread's `{op.name}` serves all, since threads could get different values", "handed-round"
        )
    pairs = zip(op.results, builder.clone(op, {}).results, strict=True)
    return [_round_trip(context, builder, new, new.type) if old in wanted else new for old, new in pairs]


def _is_needed_by_copies(start: Value, users: Users, by_the_first: Sequence[str]) -> bool:
    """It is not, if each element only goes through arithmetic to a store, which the first holder makes too."""
    seen = {start}
    pending = [start]
    while pending:
        for op in users[pending.pop()]:
            if op.name in by_the_first:
                continue
            if op.name not in ELEMENTWISE or op.name in ("asm", "map"):
                return True
            if op.result not in seen:
                seen.add(op.result)
                pending.append(op.result)
    return False


def _suits_shuffles(source: Layout, target: Layout) -> bool:
    if not stays_in_warp(source, target):
        return False
    moves_lanes = any(old and old != new for old, new in zip(source.lanes, target.lanes, strict=True))
    # A shuffle reads the same register in every lane. If lanes want different ones, each takes a shuffle of its own.
    choices = 1 << sum(basis in source.registers for basis in target.threads)
    return (
        not moves_lanes
        or choices <= policy.FEW_SHUFFLES_AN_ELEMENT
        or choices * len(target.held) <= policy.FEW_SHUFFLES
    )


def _in_parts(context: Context, builder: Builder, value: Value, target: Layout, free: int) -> Value:
    """The cuts are along index bits that are in registers in both layouts, so every thread has some of each part."""
    block = value.type
    source = layout_of(value)
    blocks = context.kernel.launch.spread
    away = sum(owning_bits(source.over_blocks(blocks), target.over_blocks(blocks)))
    size = block.size * block.element.bytes >> away.bit_count()  # in each block of a cluster
    common = [basis for basis in reversed(source.registers) if basis in target.registers]
    needed = max(log2(size) - log2(free), 0)  # halvings, for a part to fit
    if len(common) < needed < min(len(source.registers), len(target.registers)):
        value = _in_parts(context, builder, value, _on_the_way(source, target, needed), free)
        return _in_parts(context, builder, value, target, free)
    bits = sum(common[: max(needed, log2(size) - log2(policy.LARGEST_CONVERSION))])
    if not bits:
        return _round_trip(context, builder, value, block.laid_out(target))
    part = Type(block.element, (block.size >> bits.bit_count(),), source.without(bits))
    parts = []
    for index in range(1 << bits.bit_count()):
        taken = builder.value("part", value, type=part, bits=bits, index=index)
        parts.append(_round_trip(context, builder, taken, part.laid_out(target.without(bits))))
    return builder.value("assemble", *parts, type=block.laid_out(target), bits=bits)


def _on_the_way(source: Layout, target: Layout, kept: int) -> Layout:
    """The layout nearest to the target that has so many of the source's register bits."""
    missing = kept - len(set(source.registers) & set(target.registers))
    staying = [basis for basis in source.registers if basis not in target.registers][:missing]
    postponed = [basis for basis in target.registers if basis not in source.registers][:missing]
    swaps = dict(zip(staying + postponed, postponed + staying, strict=True))
    return target.relabel(lambda basis: swaps.get(basis, basis))


def _round_trip(context: Context, builder: Builder, value: Value, result: Type) -> Value:
    source, target = (block.layout or replicated(context.warps) for block in (value.type, result))
    shared_layout = conversion_buffer_layout(source, target, result.element.bytes, context.target.has(Feature.STMATRIX))
    if not context.enabled("swizzle"):
        shared_layout = shared_layout.unswizzled()
    buffer = builder.value("allocate", type=Buffer(result.element, result.shape, shared_layout=shared_layout))
    buffer.name = value.name
    builder.op("shared_store", [buffer, value])
    return builder.value("shared_load", buffer, type=result)
