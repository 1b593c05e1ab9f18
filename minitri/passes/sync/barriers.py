"""Barrier insertion: put barriers and fences where threads hand data to each other, and nowhere else.

Warps drift apart freely. If one writes what another reads, or overwrites what another has yet to read, they must meet
in between. The pass walks the kernel with the accesses made since the last barrier, and adds one before the first
access that conflicts with any of them.

    shared_store %s, %x                  shared_store %s, %x
    %y = shared_load %s          =>      barrier
                                         %y = shared_load %s

The same goes for global memory that two accesses may both reach, unless each address stays with one thread: a kernel's
meaning must not depend on which thread holds which element. What passes between threads and the asynchronous units
needs a fence as well (`proxies.py`).

In a kernel that is scheduled by hand, global memory is the author's to order. There one thread arrives at an mbarrier
for its whole role, so the others must first be done with all that it speaks for.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from minitri.analysis import inline
from minitri.analysis.affine import Affine
from minitri.analysis.aliasing import may_alias, writes_memory
from minitri.analysis.footprints import Footprints
from minitri.analysis.ordering import releases
from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Region, rewrite
from minitri.ir.layout import replicated
from minitri.ir.ops import ACCESSES, ASYNC_DOTS, LOOPS, MULTIPLYING, Effect, buffer_effects
from minitri.ir.ops.queries import rows_of
from minitri.ir.remarks import Reason
from minitri.ir.storage import allocation_of, overlap, ring_of, space_of
from minitri.ir.tensor_layouts import LANES
from minitri.passes.sync.proxies import insert_proxy_fences, merge_proxy_fences

_MOST_PENDING = 48  # accesses: a barrier once in so many is cheap, and keeps the pass linear
_GLOBAL = ACCESSES | {"cp_async", "tma_store"}
# An access must be ordered after earlier ones when it starts, and later ones after it from when it ends.
_STARTS = Effect.STARTS_READ | Effect.STARTS_WRITE
_ENDS = Effect.ENDS_READ | Effect.ENDS_WRITE
_WRITES = Effect.STARTS_WRITE | Effect.ENDS_WRITE
_SIGNALS = "mbarrier_arrive", "mbarrier_expect"
_BY_ONE_THREAD = *_SIGNALS, "mbarrier_init", "mbarrier_invalidate", "tma_load", "tma_store", "tma_store_wait"
_STARTING_COPIES = "cp_async", "mbarrier_expect", "tma_load"


@attrs.frozen
class _Access:
    op: Op
    writes: bool
    allocation: Op | None = None  # None for global memory
    earlier_iteration_of: Op | None = None


Accesses = frozenset[_Access]  # the accesses since the last barrier


def barriers(context: Context) -> None:
    insert_proxy_fences(context.analyses.ops, context.kernel)
    finder = _Finder(context)
    finder.visit(context.kernel.body, frozenset())

    def insert(op: Op, builder: Builder) -> None:
        if op in finder.reasons:
            builder.op("barrier")
            context.did(op, f"a barrier before `{op.name}`: {finder.reasons[op].text}", finder.reasons[op].code)

    rewrite(context.kernel.body, insert)
    if not context.kernel.options.by_hand and not context.analyses.names.isdisjoint(ASYNC_DOTS):
        merge_proxy_fences(context.kernel.body)


class _Finder:
    def __init__(self, context: Context) -> None:
        analyses = context.analyses
        self.context = context
        self.def_use = analyses.def_use
        self.users = analyses.users
        self.affine = analyses.affine
        self.footprints = Footprints(self.def_use)
        self.aliasing = analyses.aliasing
        self.ordering = analyses.ordering
        accesses = (op for op in analyses.ops if op.name in _GLOBAL or inline.accesses_memory(op))
        self.origins = {op: self.aliasing.accessed(op) for op in accesses}
        self.unordered: set[Op] = set()  # the accesses in the divergent op that is being visited
        # This is kept from one visit of a loop to the next. To start afresh would double the work with each level.
        self.left_by_an_iteration: dict[Op, Accesses] = {}
        self.reasons: dict[Op, Reason] = {}

    def visit(self, region: Region, pending: Accesses) -> Accesses:
        for op in region.ops:
            if "divergent" in op.attrs:
                pending = self._divergent(op, pending)
            elif op.name in LOOPS:
                # What was stored before the loop needs one barrier, not one on each iteration.
                pending = self._loop(op, self._clear_for(op, _lasting_reads(op), pending))
            elif op.name in ("if", "roles"):
                # The barrier for a pipeline's copies goes before their `if`, where it serves the reads after it too.
                pending = self._clear_for(op, op.regions[0].find(*_STARTING_COPIES) if op.name == "if" else [], pending)
                pending = frozenset[_Access]().union(*(self.visit(inner, pending) for inner in op.regions))
            elif op.name in ("barrier", "role_sync", "cluster_barrier", "tensor_reserve"):
                pending = frozenset()
            elif op in self.origins or any(buffer_effects(op)):
                pending = self._clear_for(op, [op], pending).union(self._accesses(op, _ENDS))
        return pending

    def _divergent(self, op: Op, pending: Accesses) -> Accesses:
        """Not all threads enter a loop or a branch that depends on their number, so they meet before it and after."""
        accesses = [inner for inner in op.walk() if inner in self.origins and inner not in self.unordered]
        pending = self._clear_for(op, accesses, pending)
        self.unordered.update(accesses)
        shared = frozenset(each for each in pending if each.allocation)
        if op.name == "if":
            shared = self.visit(op.regions[0], shared) | self.visit(op.regions[1], shared)
        else:
            shared = self._loop(op, shared)
        self.unordered.difference_update(accesses)
        return shared.union(pending, *(self._accesses(access, _ENDS) for access in accesses))

    def _clear_for(self, place: Op, ops: list[Op], pending: Accesses) -> Accesses:
        """Put a barrier before `place` if any of these ops needs one. Gives what is then pending."""
        accesses = [access for op in ops for access in self._accesses(op, _STARTS)]
        if len(pending) > _MOST_PENDING and any(each.writes for each in (*accesses, *pending)) and accesses:
            self.reasons.setdefault(
                place, Reason("many-accesses", "too many accesses have gone by to compare with each")
            )
        elif place not in self.reasons and len(pending) <= _MOST_PENDING:
            hazards = (self._hazard(old, new) for new in accesses for old in pending)
            if found := set(filter(None, hazards)):
                self.reasons[place] = min(found, key=lambda reason: reason.text)
        return frozenset() if place in self.reasons else pending

    def _loop(self, loop: Op, entering: Accesses) -> Accesses:
        """A body starts with what was pending before the loop, and with what an earlier iteration left."""
        inside = set(loop.walk())
        while True:
            start = entering | self.left_by_an_iteration.get(loop, frozenset())
            ends = [start]
            for region in loop.regions:
                ends.append(self.visit(region, ends[-1]))
            left = frozenset(attrs.evolve(each, earlier_iteration_of=loop) for each in ends[-1] if each.op in inside)
            if left <= start:
                return ends[1] if loop.name == "while" else start
            self.left_by_an_iteration[loop] = left | self.left_by_an_iteration.get(loop, frozenset())

    def _accesses(self, op: Op, when: Effect) -> Iterator[_Access]:
        if op in self.origins and op not in self.unordered:
            yield _Access(op, writes_memory(op))
        if op.name == "tma_load" and rows_of(op):  # not all its threads have seen the mbarrier start
            yield _Access(op, False, allocation_of(op.barrier))
        for buffer, effect in buffer_effects(op):
            allocation = allocation_of(buffer)
            has_own_barriers = op.name in ("cp_async", "tma_load") and ring_of(allocation)
            if effect & when and not has_own_barriers:
                yield _Access(op, bool(effect & _WRITES), allocation)

    def _hazard(self, old: _Access, new: _Access) -> Reason | None:
        if _is_by_one_thread(old.op) and _is_by_one_thread(new.op):  # which keeps them in order by itself
            return None
        if self._is_a_mailbox(new.op) and _is_by_one_thread(old.op):
            return None
        if new.op.name in _SIGNALS and (old.allocation or new.op.name == "mbarrier_arrive"):
            return Reason("signal", f"one thread speaks for all, so the others' `{old.op.name}` must be over")
        if new.op.name == "cp_async_arrive" and old.op.name == "shared_store":
            return Reason("signal", "the arrival speaks only for copies, so every `shared_store` must be over")
        if not (old.writes or new.writes) or (old.allocation is None) != (new.allocation is None):
            return None
        if old.allocation is None or new.allocation is None:
            return self._global_hazard(old, new.op)
        if not overlap(old.allocation, new.allocation) or _stay_in_their_lanes(old.op, new.op):
            return None
        space = space_of(old.allocation)
        return Reason(f"{space}-memory", f"other threads' `{old.op.name}` of the same {space} memory must be over")

    def _is_a_mailbox(self, wait: Op) -> bool:
        """One is set up before the cluster's first meeting, which `cluster-barriers` puts ahead of any exchange."""
        kernel = self.context.kernel
        return wait.name == "mbarrier_wait" and kernel.launch.spread > 1 and not kernel.options.by_hand

    def _global_hazard(self, old: _Access, new: Op) -> Reason | None:
        first = old.op
        if self._are_in_no_order(first, new):
            return None
        if old.earlier_iteration_of is None and self.context.analyses.are_tiles_of_one_write(first, new):
            return None
        # One thread makes all of a program's scalar atomics, and orders them by itself.
        is_one_thread = all(op.name == "atomic" and op.result.type.size == 1 for op in (first, new))
        if releases(new) and not is_one_thread:
            return Reason("release", "all the threads' earlier accesses must be over before a release")
        if self.ordering.acquires(first) and not is_one_thread:
            return Reason("acquire", "no thread may make a later access until the acquire is over")
        if self.context.kernel.options.by_hand:
            return None
        if not may_alias(self.origins[first], self.origins[new]) or self._stay_with_their_threads(old, new):
            return None
        pointer = self.aliasing.describe(self.origins[first])
        return Reason("global-memory", f"other threads' `{first.name}` through {pointer} must be over")

    def _are_in_no_order(self, first: Op, second: Op) -> bool:
        """Whether two blocks of atomics only add to the same totals, so that nobody could tell which came first."""
        if first.name != "atomic" or second.name != "atomic" or second.result.type.size == 1:
            return False
        commute = first.attrs["kind"] == second.attrs["kind"] not in ("exch", "cas", "store")
        # A later atomic that releases may be a flag, and the order of two sums of floats shows in their rounding.
        is_silent = first is second or (second.result.type.element.is_integer and not releases(second))
        is_heeded = self.users[first.result] or self.users[second.result] or self.ordering.acquires(first)
        return commute and is_silent and not is_heeded

    def _stay_with_their_threads(self, old: _Access, new: Op) -> bool:
        """Whether each address that both accesses touch is touched by the same one thread."""
        if not {"tma_store", "asm"}.isdisjoint((old.op.name, new.name)):
            return False
        before = old.op.pointer
        after = new.pointer
        layout = before.type.layout or replicated(self.context.warps)
        # Only the first holder of an element writes it, or loads it where it may be changing.
        one_thread = not layout.copies or all(op.name != "load" or "changing" in op.attrs for op in (old.op, new))
        if before.type.size == after.type.size == 1:
            return one_thread
        loop = old.earlier_iteration_of
        unmoved = loop is None or not self.def_use.is_inside(before, loop)
        first = self.affine(before)
        second = self.affine(after)
        if not first or not second or first.pointer is not second.pointer or first.strides != second.strides:
            return False
        distance = (first.base - second.base).number
        if distance is None or before.type.shape != after.type.shape:
            return False
        footprint = self.footprints.covering(first, old.op, new)
        if footprint is None or not (unmoved or self._marches_past(first, loop, footprint.reach + abs(distance))):
            return False
        # Where elements may share an address, as clamped or loaded indices do, another thread may hold the other.
        if not footprint.is_one_to_one:
            return abs(distance) >= footprint.reach
        same = distance == 0 and one_thread and before.type == after.type and "cp_async" not in (old.op.name, new.name)
        return same or not footprint.spans(distance)

    def _marches_past(self, form: Affine, loop: Op | None, reach: int) -> bool:
        """Whether each iteration moves the block by at least `reach` elements."""
        if loop is None or loop.name != "for" or form.pointer is None or self.def_use.is_inside(form.pointer, loop):
            return False
        moving = form.base - form.base.part(lambda atom: not self.def_use.is_inside(atom, loop))
        iterations = (loop.iteration,)
        return set(moving.terms) == {iterations} and abs(moving.terms[iterations]) >= reach


def _lasting_reads(loop: Op) -> list[Op]:
    """Those of a loop's reads that will not find a barrier of the loop's own in front of them."""
    has_barriers = loop.body.find("barrier", "shared_store", "cp_async", "mbarrier_wait", "consumer_wait")
    return loop.body.find(*MULTIPLYING) if has_barriers else loop.body.find(*MULTIPLYING, "shared_load")


def _is_by_one_thread(op: Op) -> bool:
    return op.name in _BY_ONE_THREAD and "by_all" not in op.attrs and not rows_of(op)


def _stay_in_their_lanes(first: Op, second: Op) -> bool:
    """Whether both ops give each warp the same lanes of tensor memory, which no other warp has."""
    if not {first.name, second.name} <= {"tensor_load", "tensor_store"}:
        return False
    before, after = (_offsets_of_warps(op) for op in (first, second))
    return before == after and set(before) <= set(LANES)


def _offsets_of_warps(move: Op) -> list[int]:
    buffer = move.buffer.type
    layout = (move.result if move.results else move.value).type.layout
    assert isinstance(buffer, Buffer) and layout is not None
    return [buffer.shared_layout.offset(basis) for basis in layout.warps]
