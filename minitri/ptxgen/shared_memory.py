"""Buffers, and moving blocks between them and registers in the way that each op names (`ir/transfers.py`)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from minitri.ir import Buffer, Op, Value
from minitri.ir.declarations import IN_TENSOR_MEMORY
from minitri.ir.layout import Layout, log2, span
from minitri.ir.ops.queries import remote_rank
from minitri.ir.tensor_layouts import address_of
from minitri.ir.transfers import Transfer, named
from minitri.ptxgen.atomics import atomic, space_of
from minitri.ptxgen.emitter import Emitter, Handler, Sum
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Operand, Register, braces
from minitri.target import COLUMN_BYTES

SHARED = "$shared"


def word_type(size: int) -> str:
    """How an instruction names this many bytes held in 32-bit registers."""
    return {1: ".u8", 2: ".u16", 4: ".b32", 8: ".v2.b32", 16: ".v4.b32"}[size]


def word_list(words: Sequence[Register]) -> str:
    return braces(words) if len(words) > 1 else words[0]


class Counter(NamedTuple):
    """The part of an element's index that changes as a loop goes round."""

    register: Register
    bases: Sequence[int]  # for each bit of the register, the index bit that it sets


class SharedBlock:
    def __init__(self, emitter: Emitter, buffer: Value, rank: Operand | None = None) -> None:
        """With a `rank`, the buffer as it lies in that block of the cluster."""
        start = emitter.elements[buffer][0]
        assert isinstance(buffer.type, Buffer) and isinstance(start, Sum) and start.register is not None
        self.emitter = emitter
        self.type = buffer.type
        self.base = start.register
        if rank is not None:
            self.base = emitter.writer.compute("r", "mapa.shared::cluster.u32", self.base, rank)
        self.space = "shared" if rank is None else "shared::cluster"
        self.skip = start.constant

    def at(self, offset: int, term: Register | None = None) -> str:
        """The address `offset` + `term` bytes in."""
        base = self.emitter.writer.compute("r", "add.s32", self.base, term) if term else self.base
        return self.emitter.address(Sum(base, self.skip + offset), "r")

    def address(self, threads: Sequence[int], index: int, counter: Counter | None = None) -> str:
        """Of the element whose index is `index` plus the thread's part, and the counter's.

        The parts' offsets combine by XOR. That is addition, and so free, for the bits that only one can have.
        """
        layout = self.type.shared_layout
        bases = [layout.offset(basis) for basis in threads]
        counted = [layout.offset(basis) for basis in counter.bases] if counter else []
        offset = layout.offset(index) ^ layout.origin
        shared_bits = functools.reduce(operator.or_, bases + counted, 0)
        flipped = offset & shared_bits
        compute = self.emitter.writer.compute
        if counter:
            # The constant is applied last, so that only one register has to be kept all round the loop.
            plain = self.emitter.xor_of_picked(counted, counter.register, self.emitter.thread_term(bases))
            plain = compute("r", "xor.b32", plain or 0, flipped) if flipped else plain
        else:
            plain = self.emitter.thread_term(bases, flipped)
        term = plain
        for interval, gap in layout.padding if plain else ():
            term = compute("r", "mad.lo.s32", compute("r", "shr.u32", plain or 0, log2(interval)), gap, term or 0)
        return self.at(layout.padded(offset & ~shared_bits), term)

    def way(self, name: object, layout: Layout, order: tuple[int, ...] = ()) -> Transfer:
        way = named(name, layout, self.type.shared_layout, self.type.element.bytes, order)
        assert way is not None
        return way

    def opcode(self, name: str, way: Transfer) -> str:
        size = self.type.element.bytes << len(way.together)
        if way.kind == "vector":
            return f"{name}.{self.space}{word_type(size)}"
        return f"{name}matrix.sync.aligned.m8n8.x{size // 4}{'.trans' if way.kind == 'transposed' else ''}.shared.b16"


class Reader(dict[int, Register]):
    """A buffer's elements by index, as a layout deals them out. Each is loaded when it is first asked for."""

    def __init__(
        self,
        emitter: Emitter,
        buffer: Value,
        transfer: object,
        layout: Layout,
        order: tuple[int, ...] = (),
        rank: int | None = None,
        counter: Counter | None = None,
    ) -> None:
        self.counter = counter
        self.block = SharedBlock(emitter, buffer, rank)
        self.way = self.block.way(transfer, layout, order)

    def __missing__(self, index: int) -> Register:
        block = self.block
        way = self.way
        writer = self.block.emitter.writer
        first = index & ~sum(way.together)
        within = span(way.together)
        words = [writer.fresh("r") for _ in range(max(len(within) * block.type.element.bytes // 4, 1))]
        listed = word_list(words) if way.kind == "vector" else braces(words)
        address = block.address(way.addressed, first, self.counter)
        writer.define(words, f"{block.opcode('ld', way)} {listed}, {address}")
        elements = unpack(writer, block.type.element, words, len(within))
        self.update(zip((first | each for each in within), elements, strict=True))
        return self[index]


def _load(emitter: Emitter, op: Op) -> Elements:
    layout = emitter.layout(op.result)
    reader = Reader(emitter, op.buffer, op.attrs["transfer"], layout)
    return [[reader[index] for index in layout.held]]


def _store(emitter: Emitter, op: Op) -> None:
    block = SharedBlock(emitter, op.buffer)
    value = op.value
    writer = emitter.writer
    owner = emitter.owner_in_block(value)
    held = emitter.by_index(value)
    way = block.way(op.attrs["transfer"], emitter.layout(value))
    for first in span(way.apart):
        words = pack(writer, value.type.element, [held[first | each] for each in span(way.together)])
        listed = word_list(words) if way.kind == "vector" else braces(words)
        writer.do(f"{block.opcode('st', way)} {block.address(way.addressed, first)}, {listed}", owner)


def _indexed(emitter: Emitter, op: Op) -> list[str]:
    """The addresses of the elements that the second operand names, in a row-major buffer."""
    indices = emitter.registers(op.indices)
    ranks = emitter.registers(given) if (given := remote_rank(op)) else [None] * len(indices)
    size = op.buffer.type.element.bytes
    return [
        SharedBlock(emitter, op.buffer, rank).at(0, emitter.writer.compute("r", "mul.lo.s32", at, size))
        for at, rank in zip(indices, ranks, strict=True)
    ]


def _gather(emitter: Emitter, op: Op) -> Elements:
    writer = emitter.writer
    element = op.result.type.element
    found = []
    for address in _indexed(emitter, op):
        words = [writer.fresh("r") for _ in range(max(element.bytes // 4, 1))]
        writer.define(words, f"ld.{space_of(op)}{word_type(element.bytes)} {word_list(words)}, {address}")
        found += unpack(writer, element, words, 1)
    return [found]


def _count(emitter: Emitter, op: Op) -> None:
    owner = emitter.owner(op.indices)
    for address, mask in zip(_indexed(emitter, op), emitter.registers(op.mask), strict=True):
        emitter.writer.do(f"red.shared.add.u32 {address}, 1", emitter.both(mask, owner))


def _update(emitter: Emitter, op: Op) -> Elements:
    owner = emitter.owner(op.indices, among=~(op.attrs.get("copies", 0) * emitter.block_threads))
    wanted = bool(emitter.users[op.result])
    found = []
    for address, mask, value in zip(_indexed(emitter, op), *map(emitter.registers, (op.mask, op.value)), strict=True):
        found += atomic(emitter.writer, op, address, emitter.both(mask, owner), [[value]], wanted)
    return [found]


def _distance(op: Op, count: int) -> int:
    """So many bytes, in the units of an address of the op's buffer."""
    return address_of(count) if IN_TENSOR_MEMORY.admits(op.result.type) else count


def _allocate(emitter: Emitter, op: Op) -> Elements:
    is_shared = not IN_TENSOR_MEMORY.admits(op.result.type)
    start = emitter.writer.compute("r", "mov.u32", SHARED) if is_shared else emitter.tensor_memory
    return [[Sum(start, _distance(op, op.attrs["offset"]))]]


def _slot(emitter: Emitter, op: Op) -> Elements:
    block = SharedBlock(emitter, op.buffer)
    number = emitter.elements[op.slot][0]
    stride = _distance(op, block.type.slot_bytes)
    if isinstance(number, Sum) and number.register is None:
        return [[Sum(block.base, block.skip + number.constant * stride)]]
    base = emitter.writer.compute("r", "mad.lo.s32", emitter.added(number, "r"), stride, block.base)
    return [[Sum(base, block.skip)]]


def _view(emitter: Emitter, op: Op) -> Elements:
    whole = SharedBlock(emitter, op.buffer)
    distance = emitter.elements[op.distance][0] if op.operands[1:] else Sum(None)
    register, constant = Sum(distance) if isinstance(distance, str) else distance
    if register and IN_TENSOR_MEMORY.admits(op.result.type):
        register = emitter.writer.compute("r", "shr.s32", register, log2(COLUMN_BYTES))
    base = emitter.writer.compute("r", "add.s32", whole.base, register) if register else whole.base
    return [[Sum(base, whole.skip + _distance(op, constant + op.attrs.get("skip", 0)))]]


HANDLERS: dict[str, Handler] = {
    "allocate": _allocate,
    "slot": _slot,
    "view": _view,
    "address": lambda emitter, op: [emitter.elements[op.buffer]],
    "keep_alive": lambda emitter, op: None,
    "shared_load": _load,
    "shared_store": _store,
    "shared_gather": _gather,
    "shared_update": _update,
    "shared_count": _count,
    "proxy_fence": lambda emitter, op: emitter.writer.do(f"fence.proxy.async.{op.attrs.get('space', 'shared::cta')}"),
}
