"""Loads, stores, atomics and asynchronous copies. Each vector is one instruction, predicated on its first mask bit."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from minitri.ir import Op
from minitri.ir.layout import axis_bits, log2, span
from minitri.ir.ops import data_of, is_volatile
from minitri.ptxgen.atomics import atomic
from minitri.ptxgen.emitter import Element, Emitter, Handler
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.shared_memory import SharedBlock, word_list, word_type
from minitri.ptxgen.sinking import SELDOM
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Register
from minitri.target import Feature


class _Access:
    """An access's elements, cut into vectors. A vector is a list of positions among the thread's elements."""

    def __init__(self, emitter: Emitter, op: Op, by_first_holder: bool) -> None:
        self.emitter = emitter
        self.op = op
        self.writer = emitter.writer
        pointer = op.pointer
        mask = op.mask
        self.layout = emitter.layout(pointer)
        self.pointers: Sequence[Element] = emitter.elements[pointer]
        self.masks = emitter.registers(mask)
        self.owner = emitter.owner(pointer) if by_first_holder and emitter.is_uniform else None
        self.element = (op.buffer if op.name == "cp_async" else data_of(op)).type.element
        self.width: int = op.attrs.get("vector", 1)

    def vectors(self, width: int) -> list[list[int]]:
        along = axis_bits(self.op.pointer.type.shape, self.op.attrs["axis"])[: log2(width)] if width > 1 else []
        within = span(tuple(1 << self.layout.registers.index(bit) for bit in along))
        return [[first | each for each in within] for first in range(len(self.pointers)) if not first & within[-1]]

    def address(self, vector: list[int]) -> str:
        address = self.emitter.address(self.pointers[vector[0]])
        if "site" not in self.op.attrs:
            return address
        # `minitri check` numbers the accesses, and reads from this comment which elements an instruction moves.
        elements = " ".join(str(self.layout.held[at]) for at in vector)
        return f"{address} /* site {self.op.attrs['site']}: {elements} */"

    def when(self, vector: list[int]) -> Register | None:
        """Whether all of the vector is wanted. Those bits that are known to be equal are read once."""
        wanted = functools.reduce(self.emitter.both, (self.masks[at] for at in self._telling(vector)), None)
        if "unaligned" in self.op.attrs and len(vector) > self.width:
            wanted = self.emitter.both(wanted, self._test_alignment("eq", vector))
        return self.emitter.both(wanted, self.owner)

    def _telling(self, vector: list[int]) -> list[int]:
        """The elements whose mask bits, between them, tell whether the whole vector is wanted."""
        return vector[-self.width :][:1] if "prefix" in self.op.attrs else vector[:: self.width]

    def _test_alignment(self, comparison: str, vector: list[int]) -> Register:
        low, _ = self.writer.split(self.emitter.added(self.pointers[vector[0]], "d"))
        stray = self.writer.compute("r", "and.b32", low, len(vector) * self.element.bytes - 1)
        return self.writer.compute("p", f"setp.{comparison}.u32", stray, 0)

    def is_cut(self, vectors: list[list[int]]) -> Register:
        """Whether the mask's edge runs through any of this thread's vectors, or any is not aligned."""
        compute = self.writer.compute
        masks = self.masks
        changes = [
            compute("p", "xor.pred", masks[each[0]], masks[at])
            for each in vectors
            for at in self._telling(each)
            if at != each[0]
        ]
        changes += [self._test_alignment("ne", each) for each in vectors if "unaligned" in self.op.attrs]
        return functools.reduce(functools.partial(compute, "p", "or.pred"), changes)

    def pieces(self, vector: list[int]) -> Iterator[list[int]]:
        return (vector[at : at + self.width] for at in range(0, len(vector), self.width))

    def instruction(self, name: str, vector: list[int]) -> tuple[str, str]:
        """The opcode, and any last operand that it needs."""
        attrs = self.op.attrs
        kind = word_type(len(vector) * self.element.bytes)
        if attrs.get("volatile"):
            return f"{name}.volatile.global{kind}", ""
        if attrs.get("cache"):
            return f"{name}.global.{attrs['cache']}{kind}", ""
        if not (evict := attrs.get("evict")):
            return f"{name}.global{kind}", ""
        if not self.writer.target.has(Feature.CACHE_POLICIES):
            return f"{name}.global.L1::evict_{evict}{kind}", ""
        with self.writer.before_loop():
            policy = self.writer.compute("d", f"createpolicy.fractional.L2::evict_{evict}.b64", "1.0")
        return f"{name}.global.L1::evict_{evict}.L2::cache_hint{kind}", f", {policy}"


def _load(emitter: Emitter, op: Op) -> Elements:
    access = _Access(emitter, op, by_first_holder="changing" in op.attrs)
    writer = emitter.writer
    element = access.element
    others = emitter.registers(op.other)

    def read(vector: list[int]) -> list[Register]:
        when = access.when(vector)
        fill = pack(writer, element, [others[at] for at in vector])
        if emitter.is_never(when) and "ragged" not in op.attrs:
            return fill
        words = [writer.variable(word) if when else writer.fresh("r") for word in fill]
        opcode, policy = access.instruction("ld", vector)
        text = f"{f'@{when} ' if when else ''}{opcode} {word_list(words)}, {access.address(vector)}{policy}"
        if is_volatile(op):
            writer.do(text)
        else:
            writer.define(words, text)
        return words

    vectors = access.vectors(op.attrs.get("ragged", access.width))
    loaded = [read(vector) for vector in vectors]
    if "ragged" in op.attrs:
        with writer.only_if(access.is_cut(vectors), SELDOM):
            for vector, words in zip(vectors, loaded, strict=True):
                singly = [
                    x for piece in access.pieces(vector) for x in unpack(writer, element, read(piece), len(piece))
                ]
                for word, source in zip(words, pack(writer, element, singly), strict=True):
                    writer.move(word, source)
    found: dict[int, Register] = {}
    for vector, words in zip(vectors, loaded, strict=True):
        found.update(zip(vector, unpack(writer, element, words, len(vector)), strict=True))
    return [[found[at] for at in range(len(found))]]


def _store(emitter: Emitter, op: Op) -> None:
    access = _Access(emitter, op, by_first_holder=True)
    writer = emitter.writer
    values = emitter.registers(op.value)

    def write(vector: list[int]) -> None:
        when = access.when(vector)
        if emitter.is_never(when):
            return
        words = pack(writer, access.element, [values[at] for at in vector])
        opcode, policy = access.instruction("st", vector)
        writer.do(f"{opcode} {access.address(vector)}, {word_list(words)}{policy}", when)

    vectors = access.vectors(op.attrs.get("ragged", access.width))
    for vector in vectors:
        write(vector)
    if "ragged" in op.attrs:
        with writer.only_if(access.is_cut(vectors), SELDOM):
            for vector in vectors:
                for piece in access.pieces(vector):
                    write(piece)


def _atomic(emitter: Emitter, op: Op) -> Elements:
    access = _Access(emitter, op, by_first_holder=True)
    wanted = bool(emitter.users[op.result])
    operands = [emitter.registers(operand) for operand in op.operands[2:]]
    found: dict[int, Register] = {}
    for vector in access.vectors(access.width):
        values = [[each[at] for at in vector] for each in operands]
        old = atomic(emitter.writer, op, access.address(vector), access.when(vector), values, wanted)
        found.update(zip(vector, old, strict=wanted))
    return [[found[at] for at in range(len(found))]]


def _copy(emitter: Emitter, op: Op) -> None:
    access = _Access(emitter, op, by_first_holder=True)
    writer = emitter.writer
    block = SharedBlock(emitter, op.buffer)
    owner = access.owner and emitter.owner_in_block(op.pointer)
    size = access.width * access.element.bytes
    edge = min(op.attrs.get("edge", access.width), access.width)
    for vector in access.vectors(access.width):
        target = block.address(access.layout.threads, access.layout.held[vector[0]])
        # Of the bytes asked for, only this many are read, and the rest become zero.
        wanted: Register | int = 0
        for first in range(0, access.width, edge):
            mask = emitter.both(access.masks[vector[first]], None)
            so_far = (first + edge) * access.element.bytes
            wanted = writer.compute("r", "selp.b32", so_far, wanted, mask) if mask else so_far
        source_size = "" if wanted == size else f", {wanted}"
        opcode = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global"
        writer.do(f"{opcode} {target}, {access.address(vector)}, {size}{source_size}", owner)


def _commit(emitter: Emitter, op: Op) -> Elements:
    emitter.writer.do("cp.async.commit_group")
    return [[]]


HANDLERS: dict[str, Handler] = {
    "load": _load,
    "store": _store,
    "atomic": _atomic,
    "cp_async": _copy,
    "cp_async_commit": _commit,
    "cp_async_drain": lambda emitter, op: emitter.writer.do("cp.async.wait_all"),
    "cp_async_wait": lambda emitter, op: emitter.writer.do(f"cp.async.wait_group {op.attrs['pending']}"),
}
