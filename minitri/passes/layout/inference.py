"""The first half of layout inference: assigns each block the layout of the most important anchor that reaches it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping

from minitri.analysis.access_cost import best_layout, cycles, element_bytes, suits, widest_vector
from minitri.analysis.def_use import users_among
from minitri.ir import Buffer, Op, Region, Value
from minitri.ir.core import flows
from minitri.ir.layout import LANE_BITS, Layout, Shape, axis_mask, axis_stride, blocked
from minitri.ir.ops import COLLECTIVES, CONTROL, DOTS, ELEMENTWISE, LOOPS, data_of, is_formula
from minitri.ir.transfers import ferry_layout
from minitri.passes.layout.slices import with_slices_in_registers
from minitri.passes.layout.transfer import GLOBAL_ACCESSES, anchored, backward, forward, is_block, whole_of
from minitri.schedule import policy
from minitri.target import WIDEST_ACCESS

_NAMED = 1 << 32, 0, 0  # the priority of a layout that the source names


def infer(region: Region, warps: int) -> Inference:
    """The best of up to three attempts."""
    # Narrow accesses go first, with vectors as long as the stores allow.
    inferred = Inference(region, warps)
    # But if narrow and wide cannot agree, it is better that the narrow data is what changes layout.
    conflicts = inferred.conflicts()
    converts_wide_data = conflicts and max(map(element_bytes, conflicts)) > min(map(element_bytes, inferred.accesses))
    if converts_wide_data and not inferred.is_shuffling:
        other = Inference(region, warps, favoured=conflicts)
        inferred = min(inferred, other, key=lambda each: sum(each.conflicts().values()))
    # An update of memory by a dot's result would convert what it loads, and then convert it back to be stored.
    if updated := inferred.cheaper_as_loaded():
        inferred = Inference(region, warps, inferred.favoured, settled=updated)
    # A loop that scales a tile's rows by a loaded vector can load it whole if each thread's rows are neighbours.
    if inferred.narrows_a_loop():
        other = Inference(region, warps, inferred.favoured, stacked=True, settled=updated)
        inferred = min(inferred, other, key=Inference.cost_in_loops)
    return inferred


def _repeats_slow_work(value: Value, layout: Layout) -> bool:
    """Whether many threads would each work out the same many exponentials, or the like. Converting costs less."""
    return (
        bool(value.made_by("instruction"))
        and len(layout.held) >= policy.MANY_SPECIAL_FUNCTIONS
        and 1 << layout.copies.bit_count() >= policy.MANY_COPIES
    )


def _widest_writes(ops: Iterable[Op]) -> dict[Shape, int]:
    """For each shape, the most neighbours for a thread to hold. More would write parts of sectors, at half speed."""
    widest: dict[Shape, int] = {}
    for op in ops:
        if op.name not in ("store", "atomic"):
            continue
        # Addresses that are not known to be neighbours often are.
        if op.name == "atomic" or op.attrs.get("run") == 1 or widest_vector(op) * element_bytes(op) == WIDEST_ACCESS:
            shape = op.pointer.type.shape
            widest[shape] = min(widest.get(shape, WIDEST_ACCESS), widest_vector(op))
    return widest


class Inference:
    """`favoured` accesses anchor before others of their size. With `stacked`, a thread's rows are neighbours.

    The blocks in `settled` have their layouts before any anchor, and pass them on to no other.
    """

    def __init__(
        self,
        region: Region,
        warps: int,
        favoured: Collection[Op] = (),
        stacked: bool = False,
        settled: Mapping[Value, Layout] | None = None,
    ) -> None:
        ops = region.walk()
        self.warps = warps
        self.users = users_among(ops)
        self.favoured = favoured
        self.assigned: dict[Value, Layout] = dict(settled or {})
        self.recomputable: dict[Value, frozenset[Value]] = {}  # each with the data that is broadcast into it
        self.dataless: set[Value] = set()  # made from ranges and scalars alone
        self.variables: dict[Value, list[Value]] = {}  # the values that a loop or a branch ties to each
        for op in ops:
            self._classify(op)
        self.accesses = [op for op in ops if op.name in ("load", "store") and is_block(op.pointer)]
        in_loops = {op for loop in ops if loop.name in LOOPS for op in loop.walk()}
        self.repeated = in_loops.intersection(self.accesses)
        # An mma.sync's layout has a sector of each row. With no loop, its operands' trips to memory are all the work.
        is_straight = not in_loops and not any("divergent" in op.attrs for op in ops)
        self.is_bound_by_l2 = is_straight and any(op.name == "mma" for op in ops)
        # A sort's many shuffles cost more than one conversion, and there are fewer the more neighbours a thread holds.
        self.is_shuffling = sum(op.name in COLLECTIVES for op in ops) > policy.MANY_REDUCTIONS
        self.widest = _widest_writes(() if self.is_shuffling else in_loops if self.repeated else ops)
        for op in ops:
            if "layout" in op.attrs and (layout := anchored(op)):
                self.assigned.update((x, layout) for x in op.results if is_block(x) and x not in self.dataless)
        # A running wgmma's registers cannot be touched, so any conversion must come after its wait.
        waits = [op for op in ops if op.name == "wgmma_wait" and op.results and "layout" not in op.attrs]
        self.assigned.update((op.result, self.assigned[op.awaited[0]]) for op in waits)
        for value in [result for op in ops for result in op.results if result in self.assigned]:
            self._spread(value)
        anchors = [(*anchor, op) for op in ops for anchor in self._anchors(op)]
        for _, value, layout, op in sorted(anchors, key=lambda anchor: anchor[0], reverse=True):
            if value not in self.assigned and value not in self.dataless:
                layout = layout or self.default(value)
                # A copy keeps its own layout, and a buffer's swizzle is made for the usual one.
                if stacked and op.name not in ("cp_async", "shared_load") and len(shape := value.type.shape) == 2:
                    layout = layout.stacked(shape, int(layout.lanes[0] >= shape[1]))
                self.assigned[value] = layout
                self._spread(value)

    def _assigned_to(self, accesses: Iterable[Op]) -> Iterator[tuple[Op, Value, Layout]]:
        for op in accesses:
            if (data := data_of(op)) in self.assigned:
                yield op, data, self.assigned[data]

    def suits(self, access: Op, layout: Layout) -> bool:
        return suits(access, layout, best_layout(access, self.warps), self.is_bound_by_l2)

    def conflicts(self) -> dict[Op, int]:
        """The accesses whose data would have to be converted, each with its bytes."""
        return {
            op: data.type.size * data.type.element.bytes
            for op, data, layout in self._assigned_to(self.accesses)
            if not self.suits(op, layout)
        }

    def cheaper_as_loaded(self) -> dict[Value, Layout]:
        """The blocks between a load and its stores, where all those conflict and less data joins them on the way."""
        conflicts = self.conflicts()
        settled = {}
        for load in (op for op in conflicts if op.name == "load"):
            between = [load.result]
            ends = set()
            for value in between:
                for user in self.users[value]:
                    if user.name not in ELEMENTWISE or len(user.results) != 1:
                        ends.add(user)
                    elif user.result not in between:
                        between.append(user.result)
            joining = {x for value in between[1:] if value.op for x in value.op.operands}.difference(between)
            joined = sum(x.type.size * x.type.element.bytes for x in joining if x not in self.recomputable)
            are_stores = all(end.name == "store" and end in conflicts for end in ends)
            if ends and are_stores and joined < sum(conflicts[op] for op in (load, *ends)):
                settled.update(dict.fromkeys(between, best_layout(load, self.warps)))
        return settled

    def narrows_a_loop(self) -> bool:
        return any(
            layout.run(data.type.shape, op.attrs.get("axis", 0)) < min(widest_vector(op), len(layout.held))
            for op, data, layout in self._assigned_to(self.repeated)
        )

    def cost_in_loops(self) -> int:
        return sum(cycles(op, layout) for op, _, layout in self._assigned_to(self.repeated))

    def default(self, value: Value) -> Layout:
        """For a block that no anchor reaches: rows in vectors, along the axis of the buffer that it comes from."""
        block = value.type
        axis = len(value.type.shape) - 1
        if (load := value.made_by("shared_load")) and isinstance(buffer := load.buffer.type, Buffer):
            axis = min(
                range(axis + 1), key=lambda at: buffer.shared_layout.offset(axis_stride(block.shape, at)) or 1 << 30
            )
        vector = min(WIDEST_ACCESS // block.element.bytes, max(block.size // (self.warps << LANE_BITS), 1))
        vector = min(vector, self.widest.get(block.shape, WIDEST_ACCESS))
        return blocked(block.shape, axis, vector, self.warps)

    def _classify(self, op: Op) -> None:
        if op.name in CONTROL:
            for writers, readers in flows(op):
                tied = [*readers, *(writer.operands[position] for writer, position in writers)]
                for value in tied:
                    self.variables.setdefault(value, []).extend(tied)
        elif len(op.results) == 1 and is_block(op.result) and is_formula(op) and op.name != "mulhi":  # as in a hash
            blocks = [operand for operand in op.operands if is_block(operand)]
            if "layout" in op.attrs and not (op.name == "hint" and self.dataless.issuperset(blocks)):
                return
            if op.name == "broadcast" or all(block in self.recomputable for block in blocks):
                data = frozenset().union(*(self.recomputable.get(block, [block]) for block in blocks))
                if op.name == "broadcast" or len(data) <= policy.MOST_CONVERTED_OPERANDS:
                    self.recomputable[op.result] = data
            if self.dataless.issuperset(blocks):
                self.dataless.add(op.result)

    def _anchors(self, op: Op) -> Iterator[tuple[tuple[int, int, int], Value, Layout | None]]:
        """(priority, block, its best layout). Larger blocks go first, since their layouts settle smaller ones'."""
        if "layout" in op.attrs and op.name not in DOTS:
            yield from ((_NAMED, value, Layout(*op.attrs["layout"])) for value in filter(is_block, op.operands))
        elif op.name in GLOBAL_ACCESSES and is_block(op.pointer):
            block = op.pointer.type
            best = best_layout(op, self.warps, self.widest.get(block.shape, WIDEST_ACCESS))
            if op.name == "load":
                best = with_slices_in_registers(best, op, self.users[op.result])
            priority = block.size, 1 + (op.attrs.get("run", 1) > 1) + (op in self.favoured), widest_vector(op)
            yield from ((priority, value, best) for value in (*op.results, *op.operands) if is_block(value))
        for result in filter(is_block, op.results):
            stores = [user for user in self.users[result] if user.name == "shared_store"]
            if op.name == "shared_load" and stores:
                source, target = (each.buffer.type for each in (op, stores[0]))
                assert isinstance(source, Buffer) and isinstance(target, Buffer)
                ferry = ferry_layout(source.shared_layout, target.shared_layout, source.element.bytes, self.warps)
                yield (result.type.size, 2, 16), result, ferry
            elif op.name == "shared_load":  # it stands in for a load
                yield (result.type.size, 2, 16 // result.type.element.bytes - 1), result, None
            elif result not in self.dataless:
                yield (result.type.size, 0, 0), result, None

    def _spread(self, start: Value) -> None:
        pending = deque([start])
        while pending:
            value = pending.popleft()
            for other, layout in self._neighbours(value, self.assigned[value]):
                if layout and other not in self.assigned and is_block(other) and other not in self.dataless:
                    self.assigned[other] = layout
                    pending.append(other)

    def _of_addresses(self, store: Op, held: Layout) -> Layout:
        """Where the data must be converted for its store, the indices may as well be made in that layout.

        They may be held through a loop of dots, so that must not take more registers.
        """
        shape = store.pointer.type.shape
        vectors = [each.type.shape for each in self.recomputable.get(store.pointer, ())]
        vectors = [each for each in vectors if len(each) == len(shape)]
        repeated = [axis_mask(shape, *(at for at, extent in enumerate(each) if extent == 1)) for each in vectors]

        def registers(layout: Layout) -> int:
            return sum(len(layout.without(bits).held) for bits in repeated)

        return held if self.suits(store, held) else min(best_layout(store, self.warps), held, key=registers)

    def _neighbours(self, value: Value, layout: Layout) -> Iterator[tuple[Value, Layout | None]]:
        yield from ((other, layout) for other in self.variables.get(value, ()))
        op = value.op
        if op is not None and op.name not in CONTROL:
            yield from ((result, layout) for result in op.results)
            for position, operand in enumerate(op.operands):
                if operand not in self.assigned and is_block(operand):
                    # If each part of a chain kept its whole in registers, one thread would end up with all of it.
                    wanted = whole_of(layout, op.attrs["bits"]) if op.name == "part" else backward(op, position, layout)
                    if wanted and not _repeats_slow_work(operand, wanted):
                        yield operand, wanted
        for user in self.users[value]:
            if user.name in ("store", "reduce", "shared_count", "print"):
                shared = self._of_addresses(user, layout) if user.name == "store" and value is user.value else layout
                yield from ((other, shared) for other in user.operands if other.type.shape == value.type.shape)
            if user.results and user.name not in CONTROL and user.results[0] not in self.assigned:
                yield user.results[0], forward(user, user.operands.index(value), layout)
