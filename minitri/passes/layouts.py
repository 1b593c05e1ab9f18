"""Give every block a layout, with as few conversions as can be.

A conversion moves data between threads, often through shared memory and a barrier. Only dots and accesses to memory
care how their blocks are laid out, so their wishes are spread through everything else: dots first, then the
largest blocks. Where two wishes meet, one value is converted, as far out of loops as its definition allows.

Masks and addresses take no part in that. They are made from ranges and scalars, so they are computed afresh in
whichever layout is wanted. The same goes for a broadcast: only its small operand is ever converted. But a hash is too
long to compute twice, and a formula over many broadcasts would need too many conversions.

    %acc = wgmma_wait ... : f32[128, 64]                %acc = wgmma_wait ... : f32[128, 64] #accumulator
    %h = cast %acc : f16[128, 64]               =>      %h = cast %acc : f16[128, 64] #accumulator
    store %p, %mask, %h                                 %c = convert %h : f16[128, 64] #coalesced
                                                        store %p, %mask, %c {vector=8}
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator

from minitri.ir import Buffer, Builder, Op, Region, Value
from minitri.ir.core import broadcast_mask, flows
from minitri.ir.fragments import operand_layout
from minitri.ir.layout import LANE_BITS, Layout, Shape, axis_mask, axis_stride, bits_of, blocked, inverse_order, spread
from minitri.ir.ops import CONTROL, is_formula
from minitri.ir.targets import WARPGROUP
from minitri.ir.transfers import ferry_layout
from minitri.passes.analysis.access_cost import best_layout, cycles, suits, widest_vector
from minitri.passes.analysis.structure import LOOPS
from minitri.passes.coalesce import WIDEST, element_bytes
from minitri.passes.context import Context

_ACCESSES = ("load", "store", "atomic", "copy")
_DOTS = ("mma", "wgmma")
_MANY = 16
_MOST_CONVERTED = 8  # small blocks, for the sake of computing one afresh


def infer_layouts(context: Context) -> None:
    body = context.kernel.body
    roles = next((op.regions for op in body.ops if op.name == "specialize"), [body])
    for region in roles:
        warps = context.warps if region is roles[-1] else WARPGROUP // 32
        wishes = _Wishes(region, warps)
        # Narrow accesses go first, with vectors as long as the stores allow. But if narrow and wide cannot agree, it is
        # better that the narrow data is what changes layout.
        misfits = wishes.misfits()
        is_wider = misfits and max(map(element_bytes, misfits)) > min(map(element_bytes, wishes.accesses))
        if is_wider and not wishes.is_shuffling:
            wishes = min(
                wishes, _Wishes(region, warps, favoured=misfits), key=lambda each: sum(each.misfits().values())
            )
        # A loop that scales a tile's rows by a loaded vector can load it whole if each thread's rows are neighbours.
        if wishes.narrows_a_loop():
            wishes = min(wishes, _Wishes(region, warps, wishes.favoured, stacked=True), key=_Wishes.cost_in_loops)
        _Placement(context, wishes).place(region)


def _is_block(value: Value) -> bool:
    return bool(value.type.shape) and not isinstance(value.type, Buffer)


def _reduced_mask(op: Op) -> int:
    return axis_mask(op.operands[0].type.shape, *op.attrs["axes"])


def _backward(op: Op, position: int, layout: Layout) -> Layout | None:
    """The layout that an operand needs if the result is to have `layout`. None if it may have any."""
    if op.name in _DOTS:
        return layout if position == 2 else operand_layout(op, position, layout)
    if op.name == "broadcast":
        return layout.without(broadcast_mask(op))
    if op.name == "permute":
        return layout.permuted(op.result.type.shape, inverse_order(op.attrs["order"]))
    if op.name == "part":
        return layout.with_registers(op.attrs["bits"])
    if op.name == "assemble":
        return layout.without(op.attrs["bits"])
    return None if op.name == "reduce" else layout


def _forward(op: Op, position: int, layout: Layout) -> Layout | None:
    """The layout in which the result comes with no data moved. None if the operand's does not settle it."""
    if op.name == "broadcast" or (op.name in _DOTS and position < 2):
        return None
    if op.name == "permute":
        return layout.permuted(op.operands[0].type.shape, op.attrs["order"])
    if op.name == "reduce":
        return (layout.scattered if op.attrs.get("scatter") else layout.without)(_reduced_mask(op))
    if op.name == "part":
        return layout.without(op.attrs["bits"])
    return _whole(layout, op.attrs["bits"]) if op.name == "assemble" else layout


def _whole(part: Layout, bits: int) -> Layout:
    """A layout for a block that has a part laid out so. Threads that held copies take the new elements first."""
    new, wider = bits_of(bits), part.relabel(lambda basis: spread(basis, bits))
    threads = tuple(basis or (new.pop() if new else 0) for basis in wider.threads)
    return Layout((*wider.registers, *new), threads[:LANE_BITS], threads[LANE_BITS:])


def _repeats_slow_work(value: Value, layout: Layout) -> bool:
    """Whether many threads would each work out the same many exponentials, or the like. Converting costs less."""
    return bool(value.made_by("instruction")) and len(layout.held) >= _MANY and layout.copies.bit_count() >= 3


def _widest_writes(ops: Iterable[Op]) -> dict[Shape, int]:
    """For each shape, the most neighbours for a thread to hold. More would write parts of sectors, at half speed."""
    widest: dict[Shape, int] = {}
    for op in ops:
        if op.name not in ("store", "atomic"):
            continue
        # Addresses that are not known to be neighbours often are.
        if op.name == "atomic" or op.attrs.get("run") == 1 or widest_vector(op) * element_bytes(op) == WIDEST:
            shape = op.operands[0].type.shape
            widest[shape] = min(widest.get(shape, WIDEST), widest_vector(op))
    return widest


class _Wishes:
    """The first half: the layout that each block would best have."""

    def __init__(self, region: Region, warps: int, favoured: Collection[Op] = (), stacked: bool = False) -> None:
        self.warps, self.users, self.favoured = warps, region.users(), favoured
        self.home: dict[Value, Layout] = {}
        self.recomputable: dict[Value, frozenset[Value]] = {}  # each with the data that is broadcast into it
        self.dataless: set[Value] = set()  # made from ranges and scalars alone
        self.variables: dict[Value, list[Value]] = {}  # the values that a loop or a branch ties to each
        ops = list(region.walk())
        for op in ops:
            self._classify(op)
        self.accesses = [op for op in ops if op.name in ("load", "store") and _is_block(op.operands[0])]
        in_loops = {op for loop in ops if loop.name in LOOPS for op in loop.walk()}
        self.repeated = in_loops.intersection(self.accesses)
        # A sort's many shuffles cost more than one conversion, and there are fewer the more neighbours a thread holds.
        self.is_shuffling = sum(op.name in ("reduce", "scan") for op in ops) > _MANY
        self.widest = _widest_writes(() if self.is_shuffling else in_loops if self.repeated else ops)
        self.home.update((op.result, Layout(*op.attrs["layout"])) for op in ops if op.name in _DOTS)
        # A running wgmma's registers cannot be touched, so any conversion must come after its wait.
        sums = {op.result: self.home[op.operands[0]] for op in ops if op.name == "wgmma_wait"}
        self.home.update(sums)
        for value in [op.result for op in ops if op.name in (*_DOTS, "wgmma_wait")]:
            self._spread(value)
        seeds = [(*seed, op) for op in ops for seed in self._seeds(op)]
        for _, value, layout, op in sorted(seeds, key=lambda seed: seed[0], reverse=True):
            if value not in self.home and value not in self.dataless:
                layout = layout or self.default(value)
                # A copy keeps its own layout, and a buffer's swizzle is made for the usual one.
                if stacked and op.name not in ("copy", "shared_load") and len(shape := value.type.shape) == 2:
                    layout = layout.stacked(shape, int(layout.lanes[0] >= shape[1]))
                self.home[value] = layout
                self._spread(value)

    def _homes(self, accesses: Iterable[Op]) -> Iterator[tuple[Op, Value, Layout]]:
        for op in accesses:
            if (data := op.result if op.name == "load" else op.operands[2]) in self.home:
                yield op, data, self.home[data]

    def misfits(self) -> dict[Op, int]:
        """The accesses whose data would have to be converted, each with its bytes."""
        return {
            op: data.type.size * data.type.element.bytes
            for op, data, layout in self._homes(self.accesses)
            if not suits(op, layout, best_layout(op, self.warps))
        }

    def narrows_a_loop(self) -> bool:
        return any(
            layout.run(data.type.shape, op.attrs.get("axis", 0)) < min(widest_vector(op), len(layout.held))
            for op, data, layout in self._homes(self.repeated)
        )

    def cost_in_loops(self) -> int:
        return sum(cycles(op, layout) for op, _, layout in self._homes(self.repeated))

    def default(self, value: Value) -> Layout:
        """For a block that nothing has a wish for: rows in vectors, along the axis of the buffer that it comes from."""
        block, axis = value.type, len(value.type.shape) - 1
        if (load := value.made_by("shared_load")) and isinstance(buffer := load.operands[0].type, Buffer):
            axis = min(
                range(axis + 1), key=lambda at: buffer.arrangement.offset(axis_stride(block.shape, at)) or 1 << 30
            )
        vector = min(WIDEST // block.element.bytes, max(block.size // (self.warps << LANE_BITS), 1))
        vector = min(vector, self.widest.get(block.shape, WIDEST))
        return blocked(block.shape, axis, vector, self.warps)

    def _classify(self, op: Op) -> None:
        if op.name in CONTROL:
            for writers, readers in flows(op):
                tied = [*readers, *(writer.operands[position] for writer, position in writers)]
                for value in tied:
                    self.variables.setdefault(value, []).extend(tied)
        elif len(op.results) == 1 and _is_block(op.result) and is_formula(op) and op.name != "mulhi":  # as in a hash
            blocks = [operand for operand in op.operands if _is_block(operand)]
            if op.name == "broadcast" or all(block in self.recomputable for block in blocks):
                data = frozenset().union(*(self.recomputable.get(block, [block]) for block in blocks))
                if op.name == "broadcast" or len(data) <= _MOST_CONVERTED:
                    self.recomputable[op.result] = data
            if self.dataless.issuperset(blocks):
                self.dataless.add(op.result)

    def _seeds(self, op: Op) -> Iterator[tuple[tuple[int, int, int], Value, Layout | None]]:
        """(priority, block, layout wished for). Larger blocks go first, since their layouts settle smaller ones'."""
        if op.name in _ACCESSES and _is_block(op.operands[0]):
            block = op.operands[0].type
            best = best_layout(op, self.warps, self.widest.get(block.shape, WIDEST))
            priority = block.size, 1 + (op.attrs.get("run", 1) > 1) + (op in self.favoured), widest_vector(op)
            yield from ((priority, value, best) for value in (*op.results, *op.operands) if _is_block(value))
        for result in filter(_is_block, op.results):
            stores = [user for user in self.users[result] if user.name == "shared_store"]
            if op.name == "shared_load" and stores:
                source, target = (each.operands[0].type for each in (op, stores[0]))
                assert isinstance(source, Buffer) and isinstance(target, Buffer)
                ferry = ferry_layout(source.arrangement, target.arrangement, source.element.bytes, self.warps)
                yield (result.type.size, 2, 16), result, ferry
            elif op.name == "shared_load":  # it stands in for a load
                yield (result.type.size, 2, 16 // result.type.element.bytes - 1), result, None
            elif result not in self.dataless:
                yield (result.type.size, 0, 0), result, None

    def _spread(self, start: Value) -> None:
        pending = deque([start])
        while pending:
            value = pending.popleft()
            for other, layout in self._neighbours(value, self.home[value]):
                if layout and other not in self.home and _is_block(other) and other not in self.dataless:
                    self.home[other] = layout
                    pending.append(other)

    def _neighbours(self, value: Value, layout: Layout) -> Iterator[tuple[Value, Layout | None]]:
        yield from ((other, layout) for other in self.variables.get(value, ()))
        op = value.op
        if op is not None and op.name not in CONTROL:
            yield from ((result, layout) for result in op.results)
            for position, operand in enumerate(op.operands):
                if operand not in self.home and _is_block(operand):
                    # If each part of a chain kept its whole in registers, one thread would end up with all of it.
                    wanted = _whole(layout, op.attrs["bits"]) if op.name == "part" else _backward(op, position, layout)
                    if wanted and not _repeats_slow_work(operand, wanted):
                        yield operand, wanted
        for user in self.users[value]:
            if user.name in ("store", "reduce", "shared_count", "print"):
                yield from ((other, layout) for other in user.operands if other.type.shape == value.type.shape)
            if user.results and user.name not in CONTROL and user.results[0] not in self.home:
                yield user.results[0], _forward(user, user.operands.index(value), layout)


class _Placement:
    """The second half: give each op its operands in the layouts that it needs."""

    def __init__(self, context: Context, wishes: _Wishes) -> None:
        self.context, self.wishes = context, wishes
        self.versions: dict[tuple[Value, Layout], Value] = {}
        self.builders: dict[Value, Builder] = {}  # of the region where each block is defined
        self.wanted: dict[tuple[Op, int], Layout] = {}  # by loops and branches

    def place(self, region: Region) -> None:
        builder = Builder()
        self.builders.update(dict.fromkeys(region.arguments, builder))
        for op in region.ops:
            self.builders.update(dict.fromkeys(op.results, builder))
            if op.results and op.results[0] in self.wishes.recomputable:
                continue
            if op.name in CONTROL:
                self._variables(op)
            if op.name in CONTROL or op.name == "yield":
                needs = [self.wanted.get((op, position)) for position in range(len(op.operands))]
            else:
                needs = self._settle(op)
            op.operands = [
                self._version(operand, need) if need and _is_block(operand) else operand
                for operand, need in zip(op.operands, needs, strict=True)
            ]
            if op.name in CONTROL:
                for inner in op.regions:
                    self.place(inner)
            builder.ops.append(op)
        region.ops = builder.ops

    def _variables(self, op: Op) -> None:
        for writers, readers in flows(op):
            if _is_block(readers[0]):
                layout = self.wishes.home[readers[-1]]
                self.wanted.update(dict.fromkeys(writers, layout))
                for reader in readers:
                    reader.type = reader.type.laid_out(layout)

    def _present(self, value: Value) -> Layout | None:
        return value.type.layout or self.wishes.home.get(value)

    def _settle(self, op: Op) -> list[Layout | None]:
        """Fix the layout of an op's results, and give those that its operands need."""
        blocks = [operand for operand in op.operands if _is_block(operand)]
        results = [result for result in op.results if _is_block(result)]
        if not blocks and not results:
            return [None] * len(op.operands)
        held = next(filter(None, map(self._present, blocks[::-1] if op.name in _ACCESSES else blocks)), None)
        layout = self.wishes.home[results[0]] if results else None
        needs: list[Layout | None]
        op.attrs.pop("layout", None)  # a dot's wish, which its result's type now shows
        if op.name in _ACCESSES:
            layout = self._access_layout(op, layout or held)
            needs = [layout] * len(op.operands)
        elif layout is None or op.name in ("reduce", "scan") or self._takes_part_in_warp(op, held):
            held = held or self.wishes.default(blocks[0])
            if op.name == "part" and not self._takes_part_in_warp(op, held):
                held = held.without(op.attrs["bits"]).with_registers(op.attrs["bits"])
            layout = _forward(op, 0, held)
            needs = [held if x.type.shape == blocks[0].type.shape or x not in blocks else None for x in op.operands]
        else:
            needs = [_backward(op, at, layout) if _is_block(x) else None for at, x in enumerate(op.operands)]
        for result in results:
            result.type = result.type.laid_out(layout)
        return needs

    @staticmethod
    def _takes_part_in_warp(op: Op, held: Layout | None) -> bool:
        return op.name == "part" and held is not None and not any(warp & op.attrs["bits"] for warp in held.warps)

    def _access_layout(self, op: Op, held: Layout | None) -> Layout:
        best = best_layout(op, self.wishes.warps)
        layout = held if held and op.name != "copy" and suits(op, held, best) else best
        if "axis" in op.attrs:
            run = layout.run(op.operands[0].type.shape, op.attrs["axis"])
            if run < op.attrs["vector"]:
                self.context.did(
                    op, f"the `{op.name}` is narrowed to {run} elements: a thread holds no more neighbours"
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
            op, builder = each.op, self.builders[each]
            if key in self.versions:
                pending.pop()
            elif op is not None and each in self.wishes.recomputable:
                needs = [(x, _backward(op, at, wanted) or wanted) for at, x in enumerate(op.operands) if _is_block(x)]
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
