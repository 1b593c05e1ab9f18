"""Which of a specialised kernel's results leave by TMA, and in how many parts."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import attrs

from minitri.analysis.affine import Polynomial
from minitri.analysis.aliasing import may_alias
from minitri.analysis.boxes import Box, BoxFinder, NotABox
from minitri.analysis.cache import Analyses
from minitri.analysis.def_use import DefUse
from minitri.analysis.inline import accesses_memory
from minitri.analysis.resources import shared_budget
from minitri.context import Context
from minitri.ir import Op, Value
from minitri.ir.launch import ADDED_BY_TMA, TMA
from minitri.ir.layout import axis_bits
from minitri.ir.ops import Trait, traits
from minitri.ir.remarks import Reason
from minitri.ir.storage import slot_bytes, slots_of
from minitri.schedule import policy
from minitri.schedule.choices import LESS_SHARED_MEMORY, decide
from minitri.schedule.memory import Room, least_scratch

TMA_SUMS = "tma-sums"
_NOT_BY_TMA = "the store does not use TMA"


@attrs.frozen
class TmaStore:
    box: Box
    cut: int  # the axis along which the tile is cut into parts
    parts: int
    follows_a_load: bool  # the threads may have loaded what the engine is to overwrite
    waits_at: Op  # the op before which the engine is to be done with the buffer
    follows_itself: bool  # the engine must have finished the last write, which may have been to the same place


def plan_stores(context: Context) -> dict[Op, TmaStore]:
    roles = context.analyses.find("roles")
    forced = context.kernel.schedule.store_bytes
    is_wanted = roles and forced != 0 and context.enabled("tma-stores") and context.enabled(TMA)
    boxes = _find_boxes(context, roles[0]) if is_wanted else {}
    free = Room(context).during(roles[0]) - least_scratch(context) if boxes else 0
    for room in ([forced] if forced else _rooms(context)) if boxes else ():
        stores = {store: _in_parts(context.analyses, roles[0], store, box, room) for store, box in boxes.items()}
        if _bytes_needed(stores) <= free:
            decide(context, store_bytes=room)
            return _waiting_once(context.analyses.def_use, stores)
    for store in boxes:
        context.declined(
            store, _NOT_BY_TMA, Reason("shared-memory", "there is no shared memory left", LESS_SHARED_MEMORY)
        )
    decide(context, store_bytes=0 if roles else None)
    return {}


def _waiting_once(def_use: DefUse, stores: dict[Op, TmaStore]) -> dict[Op, TmaStore]:
    """A wait is for all earlier writes, so the first in a region serves for the last run of each store after it."""
    waited = set()
    plans = dict(stores)
    for store in sorted(stores, key=def_use.position.__getitem__):
        region = id(def_use.region[store])
        if region in waited:
            plans[store] = attrs.evolve(stores[store], follows_itself=False)
        elif stores[store].follows_itself:
            waited.add(region)
    return plans


def _find_boxes(context: Context, roles: Op) -> dict[Op, Box]:
    analyses = context.analyses
    finder = BoxFinder(analyses, context.target)
    accesses = [op for op in analyses.ops if traits(op) & (Trait.READS | Trait.WRITES | Trait.ORDERS)]
    own_loads = set(roles.body.find("load"))  # the producer's come first in the text, but not in time
    boxes = {}
    sums = [op for op in roles.body.find("atomic") if _only_adds(analyses, op) and context.enabled(TMA_SUMS)]
    for store in (*roles.body.find("store"), *sums):
        block = store.value.type
        if len(block.shape) > 1 and block.size * block.element.bytes >= policy.SMALLEST_TMA_STORE:
            try:
                _check_order(analyses, store, accesses, own_loads)
                boxes[store] = finder.find(store)
            except NotABox as refusal:
                context.declined(store, _NOT_BY_TMA, refusal.reason)
    return boxes


def _only_adds(analyses: Analyses, atomic: Op) -> bool:
    """The engine can add too, but it orders nothing, gives nothing back, and is atomic within one GPU only."""
    is_plain = atomic.attrs["kind"] == "add" and atomic.attrs["sem"] == "relaxed" and atomic.attrs["scope"] != "sys"
    return is_plain and atomic.value.type.element.name in ADDED_BY_TMA and not analyses.users[atomic.result]


def _check_order(analyses: Analyses, store: Op, accesses: Sequence[Op], own_loads: Collection[Op]) -> None:
    """The engine's writes land at no known time, so nothing in the kernel may depend on them."""
    if any(loop.name == "while" and store in loop.regions[0].walk() for loop in analyses.def_use.loops(store)):
        raise NotABox("in-a-test", "it is in a loop's test, which cannot pass a token on")
    origins = analyses.aliasing.accessed(store)
    for other in accesses:
        may_follow = analyses.def_use.may_precede(store, other)
        if _publishes(other) and may_follow:
            raise NotABox("ordered", f"a later `{other.name}` would have to wait for it")
        if analyses.are_tiles_of_one_write(store, other) and not analyses.def_use.loops(store):
            continue
        if other is not store and (traits(other) & (Trait.READS | Trait.WRITES) or accesses_memory(other)):
            is_earlier_read = other in own_loads and not may_follow
            if not is_earlier_read and may_alias(origins, analyses.aliasing.accessed(other)):
                raise NotABox("overwritten", f"another `{other.name}` may go through the same argument")


def _publishes(op: Op) -> bool:
    """Whether an op may tell someone that earlier stores are over. The roles meet only for the kernel's own loads."""
    is_silent = op.name == "role_sync" or op.attrs.get("sem") in ("relaxed", "acquire")
    return Trait.ORDERS in traits(op) and not is_silent


def _rooms(context: Context) -> Sequence[int]:
    """The sizes to try, best first. Where shared memory is short, the rings' depth comes before them."""
    blocks = context.kernel.launch.blocks or 1
    allocations = context.analyses.find("allocate")
    taken = sum(slot_bytes(op) * min(slots_of(op) or 1, policy.RING_DEPTH_BESIDE_STORES) for op in allocations)
    left = shared_budget(context.target, blocks) - taken
    is_plentiful = blocks == 1 and context.target.shared_limit >= policy.PLENTY_OF_SHARED
    return [room for room in policy.STORE_BYTES if room < left or is_plentiful] or policy.STORE_BYTES[-1:]


def _in_parts(analyses: Analyses, roles: Op, store: Op, box: Box, room: int) -> TmaStore:
    block = store.value.type
    size = block.size * block.element.bytes
    cut = _axis_to_cut(analyses.def_use, store.value, box)
    thinnest = policy.NARROWEST_STORED_ROW // block.element.bytes if cut == box.axes[0] else policy.FEWEST_STORED_ROWS
    most = min(block.shape[cut] // thinnest, _most_parts(analyses.def_use, store.value, cut))
    parts = 1 if size <= room else min(size // (room // 2), max(most, 1))
    accessed = analyses.aliasing.accessed
    follows_a_load = any(may_alias(accessed(store), accessed(load)) for load in roles.body.find("load"))
    follows_itself = store.name == "store" or not _moves_on(analyses.def_use, store, box)
    return TmaStore(box, cut, parts, follows_a_load, _place_to_wait(analyses.def_use, store), follows_itself)


def _moves_on(def_use: DefUse, store: Op, box: Box) -> bool:
    """Whether no two runs of an op in one program touch the same rows."""
    loops = def_use.loops(store)
    if len(loops) != 1 or loops[0].name != "for" or len(box.sides) != 2 or box.pointers:
        return not loops
    (loop,) = loops
    # An atom that is in no region is a sum of loaded numbers, which may be the loop's.
    steady = box.addresses.base.part(lambda atom: atom in def_use.region and not def_use.is_inside(atom, loop))
    moving = box.addresses.base - steady
    row = box.sides[1].pitch * Polynomial.of(loop.iteration)
    rows = moving.quotient(row)
    return moving == rows * row and abs(rows.number or 0) >= store.value.type.shape[box.axes[1]]


def _place_to_wait(def_use: DefUse, store: Op) -> Op:
    """All threads must hear of the wait. In a loop, the barrier after a dot's operand is stored can tell them."""
    ops = def_use.region[store].ops
    for op in reversed(ops[: ops.index(store)]) if def_use.loops(store) else ():
        if op.name == "shared_store":
            return op
        if op.regions or Trait.WRITES in traits(op):
            break
    return store


def _axis_to_cut(def_use: DefUse, value: Value, box: Box) -> int:
    """Every warp should hold some of each part. Those of a wgmma share out its rows, so the cut is between columns."""
    shape = value.type.shape
    if len(shape) > 2 or len(box.axes) < 2:
        return box.axes[0]
    turned = (op.source for op in _makers(def_use, value) if op.name == "permute")
    if any(x.made_by("wgmma_wait") for x in turned):
        return 0
    return max((1, 0), key=lambda axis: _most_parts(def_use, value, axis))


def _makers(def_use: DefUse, value: Value) -> list[Op]:
    """The ops that make the blocks of a value's shape from which it is computed, back to any transpose."""
    shape = value.type.shape
    sources = def_use.slice([value], until=lambda x: x.type.shape != shape or x.made_by("permute") is not None)
    return [x.op for x in sources if x.op and x.type.shape == shape]


def _most_parts(def_use: DefUse, value: Value, axis: int) -> int:
    """Of which every warp holds some. The warps of an mma.sync may share out both its rows and its columns."""
    dots = [op for op in _makers(def_use, value) if op.name == "mma"]
    if not dots or any(op.name == "wgmma" for op in def_use.position):
        return value.type.size
    warps = {basis for dot in dots for basis in dot.attrs["layout"][-1]}
    leading = reversed(axis_bits(value.type.shape, axis))
    return 1 << len(list(itertools.takewhile(lambda bit: bit not in warps, leading)))


def _bytes_needed(stores: dict[Op, TmaStore]) -> int:
    """Parts of one size take turns with the same one or two buffers."""
    buffers: dict[int, int] = {}
    for store, plan in stores.items():
        size = store.value.type.size * store.value.type.element.bytes // plan.parts
        buffers[size] = max(buffers.get(size, 0), min(plan.parts, 2))
    return sum(size * count for size, count in buffers.items())
