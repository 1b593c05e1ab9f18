"""Choose the instructions for each dot, share it out among the warps, and say where its operands wait.

Hopper's wgmma is issued by four warps together, reads its operands straight from shared memory, and runs while the
warps go on. Older GPUs, and tiles under 64 rows, use mma.sync, one warp at a time. Full fp32 has no tensor core.

    %a = load ...                             %a = load ...
    %b = load ...                             %sa = allocate; shared_store %sa, %a     (and so for %b)
    %c = dot %a, (permute %b), %acc     =>    %t = wgmma %sa, (view %sb), %acc
                                              %c = wgmma_wait %t {pending=0}

Transposing costs nothing: it is another view of the same buffer. An operand that was just computed stays in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from minitri.ir import Buffer, Builder, Op, Type, Value, rewrite
from minitri.ir.fragments import accumulator_layout
from minitri.ir.layout import (
    LANE_BITS,
    Layout,
    SharedLayout,
    apply,
    axis_bits,
    axis_mask,
    axis_stride,
    bits_of,
    log2,
    permutation,
    swizzled,
)
from minitri.ir.ops import ELEMENTWISE, REARRANGING
from minitri.ir.types import F16, F32, F64
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context


def select_tensor_cores(context: Context) -> None:
    if context.kernel.body.find("dot"):
        selector = _Selector(context)
        rewrite(context.kernel.body, selector.rewrite)
        rewrite(context.kernel.body, selector.insert_stores)


def _source(operand: Value) -> tuple[Value, list[int]]:
    """The block that an operand is a rearrangement of, and the operand's index bit for each of that block's."""
    bits = bits_of(operand.type.size - 1)
    while op := operand.made_by("permute", "reshape"):
        operand = op.operands[0]
        if op.name == "permute":
            bits = [apply(bits, bit) for bit in permutation(operand.type.shape, op.attrs["order"])]
    return operand, bits


def _computed_from(value: Value) -> list[Value]:
    """The blocks that a value is made from, element by element."""
    seen, pending = {value: None}, [value]
    for each in pending:
        if each.op is not None and (each.op.name in ELEMENTWISE or each.op.name in REARRANGING):
            fresh = [operand for operand in each.op.operands if operand.type.shape and operand not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
    return list(seen)


class _Selector:
    def __init__(self, context: Context) -> None:
        self.context, self.structure = context, Structure(context.kernel)
        self.buffers: dict[tuple[Value, SharedLayout], Value] = {}
        self.stores: dict[Op, list[Op]] = {}
        # A dot's result is the next one's A with no data moved, if each warp holds whole rows in both.
        # Dots of one shape are likely to meet, so they all agree.
        self.chained: set[tuple[int, ...]] = set()
        for dot in context.kernel.body.find("dot"):
            if earlier := [value for value in _computed_from(dot.operands[0]) if value.made_by("dot")]:
                self.chained.update(value.type.shape for value in (dot.result, *earlier))

    def rewrite(self, dot: Op, builder: Builder) -> Sequence[Value] | None:
        if dot.name != "dot":
            return None
        a, b, c = dot.operands
        unit, why = self._unit(dot)
        depth, imprecise = a.type.shape[-1], dot.attrs.get("imprecise")
        is_fp8 = a.type.element.is_float and a.type.element.bits == 8
        if unit == "fma":
            a, b = (builder.cast(operand, c.type.element) for operand in (a, b))
        elif is_fp8 and not self._takes_fp8(dot, unit):
            a, b, is_fp8 = builder.cast(a, F16), builder.cast(b, F16), False
            why += ", with fp8 widened to fp16"
        layout = self._layout(dot, unit, b)
        a, b = (self._place(builder, dot, unit, side, operand) for side, operand in enumerate((a, b)))
        report = self.context.declined if why.startswith(" because") else self.context.did
        instruction = {"wgmma": "wgmma", "mma": "mma.sync", "fma": "plain multiply-adds"}[unit]
        report(dot, f"the dot uses {instruction}{why}", instruction=instruction)
        if unit != "wgmma":
            return [builder.value("mma", a, b, c, type=c.type, unit=unit, layout=attrs.astuple(layout))]
        apart = is_fp8 and imprecise == depth
        start = builder.constant(0, c.type) if apart else c
        started = builder.value("wgmma", a, b, start, type=c.type, layout=attrs.astuple(layout))
        result = builder.value("wgmma_wait", started, *(x for x in (a, b) if isinstance(x.type, Buffer)), pending=0)
        return [builder.value("add", c, result) if apart else result]

    def _takes_fp8(self, dot: Op, unit: str) -> bool:
        depth = dot.operands[0].type.shape[-1]
        if unit == "wgmma":
            return bool(dot.attrs.get("imprecise", depth) >= depth)
        return self.context.target.has_fp8 and dot.result.type.element is F32

    def _unit(self, dot: Op) -> tuple[str, str]:
        element, shape = dot.operands[0].type.element, dot.result.type.shape
        if element is F32 and dot.attrs["precision"] == "ieee":
            return "fma", ", as ieee precision asks"
        if not self.context.enabled("tensor-cores"):
            return "fma", " because tensor cores are switched off"
        if dot.operands[0].type.shape[-1] * element.bytes < 32:
            return "fma", " because K is under 32 bytes"
        if not self.context.target.is_hopper or not self.context.enabled("wgmma") or element is F64:
            return "mma", ""
        obstacles = {
            "it is batched": len(shape) > 2,
            "it has under 64 rows": shape[-2] < 64,
            "it has under 8 columns": shape[-1] < 8,
            "there are under 4 warps": self.context.warps < 4,
        }
        return next((("mma", f" because {why}") for why, holds in obstacles.items() if holds), ("wgmma", ""))

    def _layout(self, dot: Op, unit: str, b: Value) -> Layout:
        block, count = dot.result.type, log2(self.context.warps)
        rank = len(block.shape)
        rows, columns = axis_bits(block.shape, rank - 2), axis_bits(block.shape, rank - 1)
        batch = axis_bits(block.shape, 0) if rank == 3 else []
        if unit == "fma":
            # The squarer a thread's tile, the fewer operands it reads for each multiply-add.
            run = min(2, max(log2(block.size) - LANE_BITS - count, 0))
            lanes = _alternate(rows, columns[run:], LANE_BITS, run, rows_first=False)
            rest = [[bit for bit in bits if bit not in lanes] for bits in (rows, columns[run:])]
            threads = [bit for bit in (*lanes, *batch, *_alternate(rest[0], rest[1], count, run, False)) if bit]
            threads = (threads + [0] * (LANE_BITS + count))[: LANE_BITS + count]
            registers = [bit for bit in bits_of(block.size - 1) if bit not in threads]
            return Layout(registers, tuple(threads[:LANE_BITS]), tuple(threads[LANE_BITS:]))
        skip = (
            0 if unit == "wgmma" else max(min(_packed_columns(b), len(columns) - 3 - max(count - len(rows[4:]), 0)), 0)
        )
        rows_first = unit == "wgmma" or block.shape in self.chained
        warps = batch + _alternate(rows[4:], columns[3 + skip :][::-1], count, -1, rows_first)
        return accumulator_layout(block.shape, block.size, warps[:count], skip)

    def _place(self, builder: Builder, dot: Op, unit: str, side: int, operand: Value) -> Value:
        """The operand as the instruction should take it: a block, or a view of a buffer."""
        source, bits = _source(operand)
        load = source.made_by("load")
        if not (load or unit == "fma" or (unit == "wgmma" and (side or self._belongs_in_shared(dot, operand, source)))):
            return operand
        block = operand.type
        axis = depth = len(block.shape) - 1 - side
        if unit != "wgmma" or block.element.bits == 16:  # wgmma can transpose nothing else
            along = axis_stride(source.type.shape, load.attrs.get("axis", 0)) if load else 1
            axis = next(
                (at for at in range(len(block.shape)) if axis_mask(block.shape, at) & apply(bits, along)), depth
            )
        if unit == "wgmma" and block.shape[axis] * block.element.bytes < 32:
            axis = depth
        arrangement = swizzled(block.shape, axis, block.element.bytes)
        stored = SharedLayout(tuple(map(arrangement.offset, bits)))
        if (source, stored) not in self.buffers:
            # Stored where it is made, so that what a loop does not change is stored once.
            store = Builder(self.stores.setdefault(source.op, []), source.op.location) if source.op else builder
            buffer = store.value("allocate", type=Buffer(block.element, source.type.shape, arrangement=stored))
            buffer.name = source.name
            store.op("shared_store", [buffer, source])
            if source.op:
                self.buffers[source, stored] = buffer
        else:
            buffer = self.buffers[source, stored]
        view = Buffer(block.element, block.shape, arrangement=arrangement)
        return buffer if buffer.type == view else builder.value("view", buffer, type=view)

    def _belongs_in_shared(self, dot: Op, operand: Value, source: Value) -> bool:
        """A transposed A has to pass through shared memory anyway, and an unchanging one would hog registers."""
        loops = self.structure.loops(dot)
        known = source in self.structure.region
        return source is not operand or bool(loops and known and not self.structure.is_inside(source, loops[0]))

    def insert_stores(self, op: Op, builder: Builder) -> Sequence[Value] | None:
        if op not in self.stores:
            return None
        builder.ops += [op, *self.stores[op]]
        return op.results


def _alternate(rows: list[int], columns: list[int], count: int, lead: int, rows_first: bool) -> list[int]:
    """`count` bits, each from the axis that has more left. The columns are taken to have `lead` more than listed."""
    rows, columns, chosen = list(rows), list(columns), []
    for _ in range(count):
        take_row = rows and (rows_first or not columns or len(rows) >= len(columns) + lead)
        chosen.append((rows if take_row else columns or [0]).pop(0))
    return chosen


def _packed_columns(b: Value) -> int:
    """How many column bits of a computed B lie within 16 bits of what was loaded, as with low-bit weights.

    If a thread keeps those columns together, ldmatrix can hand out the packed data and each thread unpacks its own.
    """
    block: Type = b.type
    for value in _computed_from(b)[1:]:
        if value.made_by("load") and value.type.shape[:-1] == block.shape[:-1] and value.type.size <= block.size:
            along_columns = value.op is not None and value.op.attrs.get("axis") == len(block.shape) - 1
            if along_columns and value.type.shape[-1] > 1:
                return max(log2(2 * block.size // (value.type.size * value.type.element.bytes)), 0)
    return 0
