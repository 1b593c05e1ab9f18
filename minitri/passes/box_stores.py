"""Let the copy engine store the results of a specialised kernel.

When all multiprocessors finish a tile together, their stores queue up for microseconds. Warps that only write to
shared memory and start a bulk copy are free at once, and begin the next tile while the engine drains the last.

    store %p, %mask, %c          =>      box_wait                      the buffer's last use is over
                                         shared_store %s, %c           stmatrix, from the accumulator's own layout
                                         box_store %s, %n0, %m0

A large tile leaves in parts through two small buffers, so that the rings keep their depth.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from minitri.ir import Builder, Op, Region, Type, Value, rewrite
from minitri.ir.launch import TMA
from minitri.ir.layout import axis_bits, log2, shape_without
from minitri.ir.ops import Trait, traits
from minitri.passes.analysis.aliasing import may_alias
from minitri.passes.analysis.boxes import Box, BoxFinder, NotABox
from minitri.passes.analysis.buffers import footprint
from minitri.passes.analysis.inline import accesses_memory
from minitri.passes.analysis.occupancy import shared_budget
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context
from minitri.passes.staging import buffer_for

_ROOMS = 32 * 1024, 16 * 1024, 8 * 1024  # bytes for a whole tile, or for two parts of a larger one
_NARROWEST = 64  # bytes in a part's row
_FEWEST_ROWS = 16
_WORTH_IT = 2048


def store_boxes(context: Context) -> None:
    roles = context.kernel.body.find("specialize")
    if not roles or not context.enabled(TMA):
        return
    consumers, structure = roles[0].body, Structure(context.kernel)
    finder, boxes = BoxFinder(context, structure), {}
    accesses = [op for op in structure.position if traits(op) & (Trait.READS | Trait.WRITES | Trait.ORDERS)]
    own = set(consumers.find("load"))  # the producer's come first in the text, but not in time
    for store in consumers.find("store"):
        block = store.operands[2].type
        if len(block.shape) > 1 and block.size * block.element.bytes >= _WORTH_IT:
            try:
                _check_order(structure, store, accesses, own)
                boxes[store] = finder.find(store)
            except NotABox as reason:
                context.declined(store, f"the store does not use TMA: {reason}")
    if boxes:
        _Stores(context, structure, consumers, boxes).run()


def _check_order(structure: Structure, store: Op, accesses: Sequence[Op], own: Collection[Op]) -> None:
    """The engine's writes land at no known time, so nothing in the kernel may depend on them."""
    origins = structure.accessed(store)
    for other in accesses:
        if _publishes(other) and structure.may_precede(store, other):
            raise NotABox(f"a later `{other.name}` would have to wait for it")
        if other is not store and (traits(other) & (Trait.READS | Trait.WRITES) or accesses_memory(other)):
            is_earlier_read = other.name == "load" and other in own and not structure.may_precede(store, other)
            if not is_earlier_read and may_alias(origins, structure.accessed(other)):
                raise NotABox(f"another `{other.name}` may go through the same argument")


def _publishes(op: Op) -> bool:
    """Whether an op may tell someone that earlier stores are over. The roles meet only for the kernel's own loads."""
    is_silent = op.attrs.get("roles") or op.attrs.get("sem") in ("relaxed", "acquire")
    return Trait.ORDERS in traits(op) and not is_silent


def _room(context: Context) -> int:
    """The most that leaves the rings three stages. A block that is alone has enough for both in any case."""
    blocks = context.kernel.attrs["blocks"]
    allocations = ((footprint(op), op.attrs.get("slots", 1)) for op in context.kernel.body.find("allocate"))
    left = shared_budget(context, blocks) - sum(size // slots * min(slots, 3) for size, slots in allocations)
    return next((room for room in _ROOMS if room < left or blocks == 1), _ROOMS[-1])


def _axis_to_cut(structure: Structure, value: Value, box: Box) -> int:
    """Every warp should hold some of each part. The warps share out a dot's rows, so the cut is between its columns."""
    shape = value.type.shape
    if len(shape) > 2 or len(box.axes) < 2:
        return box.axes[0]
    sources = structure.slice([value], until=lambda x: x.type.shape != shape or x.made_by("permute") is not None)
    turned = (op.operands[0] for x in sources if (op := x.made_by("permute")) and x.type.shape == shape)
    return 0 if any(x.made_by("wgmma_wait") for x in turned) else 1


class _Stores:
    def __init__(self, context: Context, structure: Structure, region: Region, boxes: dict[Op, Box]) -> None:
        self.context, self.region, self.boxes = context, region, boxes
        self.cuts = {store: _axis_to_cut(structure, store.operands[2], box) for store, box in boxes.items()}
        loaded = [structure.accessed(load) for load in region.find("load")]
        self.overwriting = {x for x in boxes if any(may_alias(structure.accessed(x), each) for each in loaded)}
        self.top, self.room = Builder(), _room(context)
        self.allocations: dict[int, list[Value]] = {}  # by size: stores take turns with the same buffers

    def run(self) -> None:
        rewrite(self.region, lambda op, builder: self._store(op, builder) if op in self.boxes else None)
        end = Builder(location=self.top.location)
        end.op("box_wait", [op.result for op in self.top.ops], pending=0)
        self.region.ops = [*self.top.ops, *self.region.ops[:-1], *end.ops, self.region.ops[-1]]

    def _store(self, store: Op, builder: Builder) -> Sequence[Value]:
        box, value = self.boxes[store], store.operands[2]
        block, inner, cut = value.type, box.axes[0], self.cuts[store]
        size = block.size * block.element.bytes
        most = max(block.shape[cut] // (_NARROWEST // block.element.bytes if cut == inner else _FEWEST_ROWS), 1)
        count = 1 if size <= self.room else min(size // (self.room // 2), most)
        width = block.shape[cut] // count
        bits = sum(axis_bits(block.shape, cut)[log2(width) :])
        part = Type(block.element, shape_without(block.shape, bits))
        start, moving = box.coordinates(builder), box.axes.index(cut)
        if store in self.overwriting:  # the engine's writes must follow the threads' own loads
            builder.op("proxy_fence", space="global")
        for index in range(count):
            piece = builder.value("part", value, type=part, bits=bits, index=index) if bits else value
            buffer = self._buffer(builder, piece, inner, index % 2)
            # Waiting for the writes too keeps two stores to one place in order. They were started long ago.
            if index != 1:
                builder.op("box_wait", [op.result for op in self.top.ops], pending=min(index, 1), written=index == 0)
            builder.op("shared_store", [buffer, piece])
            corner = [
                builder.binary("add", at, index * width) if side == moving else at for side, at in enumerate(start)
            ]
            number = box.commit(self.context, buffer_for(piece, inner))
            builder.op("box_store", [buffer, *corner], map=number, axes=box.axes)
        self.context.did(store, "stored with TMA" + (f", in {count} parts" if count > 1 else ""), instruction="TMA")
        return []

    def _buffer(self, builder: Builder, piece: Value, axis: int, turn: int) -> Value:
        wanted = buffer_for(piece, axis)
        allocations = self.allocations.setdefault(wanted.bytes, [])
        if turn == len(allocations):
            self.top.location = builder.location
            allocations.append(self.top.value("allocate", type=wanted))
        return (
            allocations[turn]
            if allocations[turn].type == wanted
            else builder.value("view", allocations[turn], type=wanted)
        )
