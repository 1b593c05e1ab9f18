"""Send through shared memory the conversions that shuffles cannot do, or not cheaply.

    %y = convert %x : f16[64, 64] #columns      =>      %s = allocate : shared f16[64, 64] #swizzle
                                                        shared_store %s, %x
                                                        %y = shared_load %s : f16[64, 64] #columns

The swizzle is derived from the two layouts, so that neither side has bank conflicts. A large block goes in parts.
Of the threads that hold copies of an element, only the first performs an atomic, or a load of memory that may be
changing. Its value comes the same way to the others, if they need it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minitri.ir import Buffer, Builder, Op, Type, Value, rewrite
from minitri.ir.layout import Layout, log2, replicated
from minitri.ir.ops import ELEMENTWISE
from minitri.ir.transfers import exchange_arrangement
from minitri.passes.context import Context

Users = Mapping[Value, list[Op]]

_LARGEST = 32 * 1024  # bytes in one part
_FEW_SHUFFLES = 8


def exchange_through_shared(context: Context) -> None:
    users = context.kernel.body.users()
    # Threads cannot meet in a branch that only some of them take, nor in the function of a map or a reduction.
    apart = {
        inner
        for op in context.kernel.body.walk()
        if "divergent" in op.attrs or op.name in ("map", "reduce", "scan")
        for inner in op.walk()
    }

    def exchange(op: Op, builder: Builder) -> Sequence[Value] | None:
        if (op.name == "atomic" or "changing" in op.attrs) and op not in apart:
            return _hand_round(context, builder, op, users)
        if op.name == "convert":
            source, target = op.operands[0].type.layout, op.result.type.layout
            assert source is not None and target is not None
            name = f"`{op.result.name}`" if op.result.name else "a block"
            if not stays_in_warp(source, target):
                context.did(op, f"{name} changes layout through shared memory")
                return [_in_parts(context, builder, op.operands[0], source, target)]
            context.did(op, f"{name} changes layout within each warp")
        return None

    rewrite(context.kernel.body, exchange)


def _hand_round(context: Context, builder: Builder, op: Op, users: Users) -> Sequence[Value] | None:
    """Give the threads that hold copies of an op's results the values of the first."""
    has_copies = (op.results[0].type.layout or replicated(context.warps)).copies
    wanted = [result for result in op.results if has_copies and _is_needed_by_copies(result, users)]
    if not wanted:
        return None
    if op.name != "atomic":
        context.did(op, f"one thread's `{op.name}` serves all, since threads could get different values")
    pairs = zip(op.results, builder.clone(op, {}).results, strict=True)
    return [_round_trip(context, builder, new, new.type) if old in wanted else new for old, new in pairs]


def _is_needed_by_copies(start: Value, users: Users) -> bool:
    """It is not, if each element only goes through arithmetic to a store, which the first holder makes too."""
    seen = {start}
    pending = [start]
    while pending:
        for op in users[pending.pop()]:
            if op.name in ("store", "shared_store", "atomic"):
                continue
            if op.name not in ELEMENTWISE or op.name in ("asm", "map"):
                return True
            if op.result not in seen:
                seen.add(op.result)
                pending.append(op.result)
    return False


def stays_in_warp(source: Layout, target: Layout) -> bool:
    def moves(old: Sequence[int], new: Sequence[int]) -> bool:
        return any(before and before != after for before, after in zip(old, new, strict=True))

    if moves(source.warps, target.warps):
        return False
    # A shuffle reads the same register in every lane. If lanes want different ones, each takes a shuffle of its own.
    choices = 1 << sum(basis in source.registers for basis in target.threads)
    return not moves(source.lanes, target.lanes) or choices <= 2 or choices * len(target.held) <= _FEW_SHUFFLES


def _in_parts(context: Context, builder: Builder, value: Value, source: Layout, target: Layout) -> Value:
    block = value.type
    halvings = log2(max(block.size * block.element.bytes // _LARGEST, 1))
    bits = sum([basis for basis in reversed(source.registers) if basis in target.registers][:halvings])
    if not bits:
        return _round_trip(context, builder, value, block.laid_out(target))
    part, parts = Type(block.element, (block.size >> bits.bit_count(),), source.without(bits)), []
    for index in range(1 << bits.bit_count()):
        taken = builder.value("part", value, type=part, bits=bits, index=index)
        parts.append(_round_trip(context, builder, taken, part.laid_out(target.without(bits))))
    return builder.value("assemble", *parts, type=block.laid_out(target), bits=bits)


def _round_trip(context: Context, builder: Builder, value: Value, result: Type) -> Value:
    source, target = (block.layout or replicated(context.warps) for block in (value.type, result))
    arrangement = exchange_arrangement(source, target, result.element.bytes, context.target.capability >= 90)
    buffer = builder.value("allocate", type=Buffer(result.element, result.shape, arrangement=arrangement))
    buffer.name = value.name
    builder.op("shared_store", [buffer, value])
    return builder.value("shared_load", buffer, type=result)
