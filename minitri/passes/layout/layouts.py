"""Layout inference: give every block a layout, with as few conversions as can be.

A conversion moves data between threads, often through shared memory and a barrier. Only dots and accesses to memory
care how their blocks are laid out. They are the *anchors*, and their layouts are spread through everything else: dots
first, then the largest blocks (`inference.py`). Where two layouts conflict, one value is converted, as far out of loops
as its definition allows.

    %x = load %p                     %x = load %p : #rows
    store %q, (permute %x)    =>     %y = convert (permute %x) : #rows
                                     store %q, %y

Masks and addresses take no part in that. They are made from ranges and scalars, so they are computed afresh in
whichever layout is wanted. The same goes for a broadcast: only its small operand is ever converted. Two kinds are
converted all the same: a hash (anything through `mulhi`), which costs too much to compute twice, and a formula over
many broadcast blocks.
"""

from __future__ import annotations

from minitri.analysis.access_cost import best_layout
from minitri.context import Context
from minitri.ir import Builder, Op, Region, Value
from minitri.ir.core import flows
from minitri.ir.layout import Layout
from minitri.ir.ops import COLLECTIVES, CONTROL, DOTS
from minitri.passes.layout.inference import Inference, infer
from minitri.passes.layout.slices import cost_of_slice, narrowed_within_warps
from minitri.passes.layout.transfer import GLOBAL_ACCESSES, backward, forward, is_block


def layouts(context: Context) -> None:
    roles = [each for op in context.analyses.find("roles") for each in zip(op.regions, op.attrs["warps"], strict=True)]
    blocks = context.kernel.launch.spread
    for region, warps in roles or [(context.kernel.body, context.warps // blocks)]:
        _Placement(context, infer(region, warps * blocks)).place(region)


class _Placement:
    """The second half: give each op its operands in the layouts that it needs."""

    def __init__(self, context: Context, inferred: Inference) -> None:
        self.context = context
        self.inferred = inferred
        self.versions: dict[tuple[Value, Layout], Value] = {}
        self.builders: dict[Value, Builder] = {}  # of the region where each block is defined
        self.wanted: dict[tuple[Op, int], Layout] = {}  # by loops and branches
        self.reported: set[object] = set()  # one slice of the user's may be many ops

    def place(self, region: Region) -> None:
        builder = Builder()
        self.builders.update(dict.fromkeys(region.arguments, builder))
        for op in region.ops:
            self.builders.update(dict.fromkeys(op.results, builder))
            if op.results and op.results[0] in self.inferred.recomputable:
                continue
            if op.name in CONTROL:
                self._variables(op)
            if op.name in CONTROL or op.name == "yield":
                needs = [self.wanted.get((op, position)) for position in range(len(op.operands))]
            elif "sliced" in op.attrs:
                needs = self._settle_slice(op, builder)
            else:
                needs = self._settle(op)
            op.operands = [
                self._version(operand, need) if need and is_block(operand) else operand
                for operand, need in zip(op.operands, needs, strict=True)
            ]
            if op.name in CONTROL:
                for inner in op.regions:
                    self.place(inner)
            builder.ops.append(op)
        region.ops = builder.ops

    def _variables(self, op: Op) -> None:
        for writers, readers in flows(op):
            if is_block(readers[0]):
                layout = self.inferred.assigned[readers[-1]]
                self.wanted.update(dict.fromkeys(writers, layout))
                for reader in readers:
                    reader.type = reader.type.laid_out(layout)

    def _present(self, value: Value) -> Layout | None:
        return value.type.layout or self.inferred.assigned.get(value)

    def _settle(self, op: Op) -> list[Layout | None]:
        """Fix the layout of an op's results, and give those that its operands need."""
        blocks = [operand for operand in op.operands if is_block(operand)]
        results = [result for result in op.results if is_block(result)]
        if not blocks and not results:
            return [None] * len(op.operands)
        held = next(filter(None, map(self._present, blocks[::-1] if op.name in GLOBAL_ACCESSES else blocks)), None)
        layout = self.inferred.assigned[results[0]] if results else None
        needs: list[Layout | None]
        named = Layout(*op.attrs.pop("layout")) if "layout" in op.attrs else None  # the types now show it
        if op.name in GLOBAL_ACCESSES:
            layout = self._access_layout(op, layout or held, named)
            needs = [layout] * len(op.operands)
        elif named and op.name not in DOTS:
            needs = [named] * len(op.operands)
        elif layout is None or op.name in COLLECTIVES or self._takes_part_in_warp(op, held):
            held = held or self.inferred.default(blocks[0])
            if op.name == "part" and not self._takes_part_in_warp(op, held):
                held = held.without(op.attrs["bits"]).with_registers(op.attrs["bits"])
            layout = forward(op, 0, held)
            needs = [held if x.type.shape == blocks[0].type.shape or x not in blocks else None for x in op.operands]
        else:
            needs = [backward(op, at, layout) if is_block(x) else None for at, x in enumerate(op.operands)]
        for result in results:
            result.type = result.type.laid_out(layout)
        return needs

    def _settle_slice(self, op: Op, builder: Builder) -> list[Layout | None]:
        if op.name == "part" and (held := self._present(op.source)):
            source = self._version(op.source, held)
            builder.location = op.location
            op.source = narrowed_within_warps(builder, op, source)
            self.builders.setdefault(op.source, builder)
        needs = self._settle(op)
        held_as = [None if x in self.inferred.recomputable else self._present(x) for x in op.operands]
        remark = cost_of_slice(op, held_as, needs)
        if (op.location, remark) not in self.reported:
            self.reported.add((op.location, remark))
            self.context.did(op, *remark)
        return needs

    @staticmethod
    def _takes_part_in_warp(op: Op, held: Layout | None) -> bool:
        return op.name == "part" and held is not None and not any(warp & op.attrs["bits"] for warp in held.warps)

    def _access_layout(self, op: Op, held: Layout | None, named: Layout | None) -> Layout:
        best = best_layout(op, self.inferred.warps)
        layout = named or (held if held and op.name != "cp_async" and self.inferred.suits(op, held) else best)
        if "axis" in op.attrs:
            run = layout.run(op.pointer.type.shape, op.attrs["axis"])
            if run < op.attrs["vector"]:
                self.context.did(
                    op,
                    f"the `{op.name}` is narrowed to {run} elements: a thread holds no more neighbours",
                    "narrowed",
                    elements=run,
                )
            op.attrs["vector"] = min(op.attrs["vector"], run)
            if (ragged := min(op.attrs.pop("ragged", 1), run)) > op.attrs["vector"]:
                op.attrs["ragged"] = ragged
        return layout

    def _version(self, value: Value, layout: Layout) -> Value:
        """The value in a layout: as it is, computed afresh, or converted."""
        pending = [(value, layout)]
        while pending:
            key = each, wanted = pending[-1]
            op = each.op
            builder = self.builders[each]
            if key in self.versions:
                pending.pop()
            elif op is not None and each in self.inferred.recomputable:
                needs = [(x, backward(op, at, wanted) or wanted) for at, x in enumerate(op.operands) if is_block(x)]
                if missing := [need for need in needs if need not in self.versions]:
                    pending += missing
                    continue
                copy = builder.clone(op, {need[0]: self.versions[need] for need in needs}).result
                copy.type = copy.type.laid_out(wanted)
                self.versions[key] = copy
            elif each.type.layout == wanted:
                self.versions[key] = each
            else:
                builder.location = op.location if op else builder.ops[-1].location if builder.ops else None
                self.versions[key] = builder.value("convert", each, type=each.type.laid_out(wanted))
                self.versions[key].name = each.name
        return self.versions[value, layout]
