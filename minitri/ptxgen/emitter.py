"""The state that all parts of the PTX generator share: which registers hold each value of the IR.

PTX describes one thread. A block becomes a list of that thread's elements, in the order of `Layout.held`.
"""

from __future__ import annotations

import functools
import operator
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from minitri.analysis.def_use import users_among
from minitri.errors import Location
from minitri.ir import Kernel, Op, Region, Value
from minitri.ir.layout import Layout, bits_of, log2, replicated
from minitri.ptxgen.writer import Register, Writer, kind_of
from minitri.target import MOST_THREADS

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Sum(NamedTuple):
    """An integer or an address whose constant part is not yet added, in the hope that an instruction takes it free."""

    register: Register | None
    constant: int = 0


Element = Register | Sum
Handler = Callable[["Emitter", Op], Sequence[Sequence[Element]] | None]  # gives the elements of each result


class Role(NamedTuple):
    """The threads that run the code being written."""

    warps: int  # in one block
    barrier: int = 0  # the number of their named barrier. 0 is the whole block's
    is_elected: bool = False  # only one of them runs


class Emitter:
    def __init__(self, kernel: Kernel, handlers: Mapping[str, Handler]) -> None:
        self.kernel = kernel
        self.handlers = handlers
        self.writer = Writer(kernel.target, kernel.options.fp_fusion)
        self.elements: dict[Value, Sequence[Element]] = {}  # a token has none
        self.users = users_among(kernel.body.walk())
        self.files: dict[str, int] = {}
        self.role = Role(kernel.warps // kernel.launch.spread)
        self.is_uniform = True  # whether all threads take the same branches
        self.region = kernel.body
        self.thread = self.thread_in_block = self.writer.compute("r", "mov.u32", "%tid.x")
        self.rank = self.writer.compute("r", "mov.u32", "%cluster_ctarank")  # the block's number in its cluster
        self.block_threads = MOST_THREADS  # the bits of `thread` from this one up are the block's rank
        if kernel.launch.cluster > kernel.launch.split and kernel.launch.threads is None:
            self.number_through_cluster(self.thread, kernel.threads)
        self.thread_terms: dict[Register, int] = {}  # the registers made by `thread_term`, and the most of each
        self.homes: dict[int | Op, list[Register]] = {}  # of the pending sums that have one
        self.tensor_memory: Register | None = None  # the address of the block's columns, once it has them
        self._place = ""

    def number_through_cluster(self, thread: Register, count: int) -> None:
        """From here on, this thread of so many in each block has the number that a layout knows it by."""
        self.block_threads = count
        self.thread = self.writer.compute("r", "mad.lo.s32", self.rank, count, thread)

    def emit(self, region: Region) -> None:
        outer = self.region
        self.region = region
        for op in region.ops[:-1]:
            self.writer.op = op
            if op.location is not None:
                self._locate(op.location)
            results = self.handlers[op.name](self, op)
            if results is not None and ("same" in op.attrs or "steps" in op.attrs):
                results = [self._from_the_first(op, results[0])]
            if results is not None and "only" in op.attrs:
                results = [self._where_possible(op, results[0])]
            if results is not None:
                self.elements.update(zip(op.results, results, strict=True))
        self.writer.op = region.ops[-1]
        self.region = outer

    def _from_the_first(self, op: Op, elements: Sequence[Element]) -> list[Element]:
        """Take elements from the one that they equal, or are a constant above. What computed them is then dead."""
        by_index = dict(zip(self.layout(op.result).held, elements, strict=True))
        steps = op.attrs.get("steps", ())
        following = op.attrs.get("same", 0) | sum(bit for bit, _ in steps)
        kind = kind_of(op.result.type.element)
        if not steps:
            return [by_index[index & ~following] for index in by_index]
        return [
            Sum(self.added(by_index[index & ~following], kind), sum(step for bit, step in steps if index & bit))
            for index in by_index
        ]

    def _where_possible(self, op: Op, elements: Sequence[Element]) -> list[Element]:
        """A register is false if its index fits no pattern, whatever the thread's number adds to that index."""
        bits, patterns = op.attrs["only"]
        layout = self.layout(op.result)
        own = bits & ~functools.reduce(operator.or_, layout.threads, 0)
        possible = {pattern & own for pattern in patterns}
        pairs = zip(layout.held, elements, strict=True)
        return [element if index & own in possible else self.writer.constant("p", 0) for index, element in pairs]

    def _locate(self, location: Location) -> None:
        """Point at the user's line, not into the library function that it calls."""
        while location.caller is not None and location.file.startswith(_LIBRARY):
            location = location.caller
        number = self.files.setdefault(location.file, len(self.files) + 1)
        place = f".loc {number} {location.line} {location.column}"
        if place != self._place:
            self._place = place
            self.writer.raw(place)

    @property
    def warps(self) -> int:
        """Those that run the code being written, in all the blocks of a program."""
        return self.role.warps * self.kernel.launch.spread

    def layout(self, value: Value) -> Layout:
        return value.type.layout or replicated(self.warps)

    def registers(self, value: Value) -> list[Register]:
        kind = kind_of(value.type.element)
        return [each if isinstance(each, str) else self.added(each, kind) for each in self.elements[value]]

    def scalar(self, value: Value) -> Register:
        return self.registers(value)[0]

    def by_index(self, value: Value) -> dict[int, Register]:
        """A thread's elements, by their index less the thread's own part of it."""
        return dict(zip(self.layout(value).held, self.registers(value), strict=True))

    def home(self, value: Value) -> list[Register] | None:
        """The registers of a pending sum that has a home, and so must not be moved."""
        return next((home for home in self.homes.values() if home is self.elements[value]), None)

    def added(self, element: Element, kind: str) -> Register:
        """The register that holds the whole of a sum."""
        if isinstance(element, str):
            return element
        if element.register is None:
            return self.writer.constant(kind, element.constant)
        if not element.constant:
            return element.register
        return self.writer.compute(kind, "add.s32" if kind == "r" else "add.s64", element.register, element.constant)

    def bounds(self, element: Element) -> tuple[int, int] | None:
        """The least and the most that an element is in any thread, if it is a small term of a range."""
        if isinstance(element, str) or abs(element.constant) >= 1 << 30:
            return None
        most = self.thread_terms.get(element.register) if element.register else 0
        return None if most is None else (element.constant, element.constant + most)

    def address(self, element: Element, kind: str = "d") -> str:
        if isinstance(element, str) or element.register is None or not 0 < abs(element.constant) < 1 << 23:
            return f"[{self.added(element, kind)}]"
        return f"[{element.register}+{element.constant}]"

    def xor_of_picked(self, bases: Sequence[int], selector: Register, total: Register | None = None) -> Register | None:
        """XOR of `total` and the bases that the bits of `selector` pick. None if that is always zero."""
        masks: defaultdict[int, int] = defaultdict(int)  # the bits that move by each distance can move together
        for position, basis in enumerate(bases):
            for bit in bits_of(basis):
                masks[log2(bit) - position] |= 1 << position
        compute = self.writer.compute
        for distance, mask in masks.items():
            term = compute("r", "and.b32", selector, mask)
            if distance:
                term = compute("r", "shl.b32" if distance > 0 else "shr.u32", term, abs(distance))
            total = term if total is None else compute("r", "xor.b32", total, term)
        return total

    def thread_term(self, bases: Sequence[int], flipped: int = 0, thread: Register | None = None) -> Register | None:
        """XOR of `flipped` and the bases that the bits of the thread's number pick. None if that is always zero."""
        writer = self.writer
        with writer.before_loop():
            total = self.xor_of_picked(bases, thread or self.thread)
            if flipped:
                total = writer.compute("r", "xor.b32", total, flipped) if total else writer.constant("r", flipped)
        if total is not None:
            self.thread_terms[total] = functools.reduce(operator.or_, bases, flipped)
        return total

    def thread_lacks(self, mask: int) -> Register:
        """Whether these bits of the thread's number are all zero."""
        with self.writer.before_loop():
            return self.writer.compute("p", "setp.eq.u32", self.writer.compute("r", "and.b32", self.thread, mask), 0)

    def leader(self) -> Register | None:
        """Whether this thread is the first of its role in its block, and so does what one thread does for all."""
        if self.role.is_elected:
            return None
        return self.thread_lacks((32 * self.role.warps if self.role.barrier else self.block_threads) - 1)

    def owner(self, value: Value, among: int = -1) -> Register | None:
        """Whether this thread is the first of those that hold the same elements. None if there are no copies.

        It is compared only with the threads whose numbers differ from its own in the bits `among`.
        """
        copies = self.layout(value).copies & among
        return self.thread_lacks(copies) if copies and not self.role.is_elected else None

    def owner_in_block(self, value: Value, among: int = -1) -> Register | None:
        """As `owner`, for a write to memory that each block of a cluster has for itself."""
        return self.owner(value, among & self.block_threads - 1)

    def is_never(self, predicate: Register | None) -> bool:
        return predicate is not None and self.writer.constants.get(predicate) == 0

    def both(self, first: Register | None, second: Register | None) -> Register | None:
        """The conjunction of two predicates, where None is true."""
        if first is None or self.writer.constants.get(first) == 1:
            return second if second is None or self.writer.constants.get(second) != 1 else None
        if second is None or self.is_never(first):
            return first
        return second if self.is_never(second) else self.writer.compute("p", "and.pred", first, second)
