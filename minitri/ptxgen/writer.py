"""Collects PTX instructions, and keeps the text short: ptxas's time grows with it.

One op of the IR stands for many elements, and only here do those become instructions, so the passes cannot see which
of them repeat. A pure instruction that is asked for twice is written once, and one whose result is never used is
dropped at the end. That lets the rest of the emitter be naive: it asks for every element of a broadcast block, or
unpacks a word that is only packed again, and pays nothing.

Registers are untyped bits. A value of the IR lives in these:

    i1                              %p   a predicate
    f16, bf16                       %h   16 bits
    i8, i16, u8, u16                %r   32 bits, extended by sign or with zeros as its type says
    e4m3, e5m2                      %r   32 bits, extended with zeros
    i32, u32, f32                   %r
    i64, u64, f64, pointers         %d   64 bits
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import attrs

from minitri.ir import Op
from minitri.ir.types import Element
from minitri.target import Target

Register = str
Operand = Register | int
Key = TypeVar("Key", bound=Hashable)
Fact = TypeVar("Fact")

REGISTER_TYPES = {"p": "pred", "h": "b16", "r": "b32", "d": "b64"}
_BITS = {"h": 16, "r": 32, "d": 64}
_REGISTER = re.compile(r"%[phrd]\d+")


def kind_of(element: Element) -> str:
    """The letter of the registers that hold this type."""
    if element.bits == 16 and element.is_float:
        return "h"
    return {1: "p", 64: "d"}.get(element.bits, "r")


def braces(registers: Sequence[Operand]) -> str:
    return "{" + ", ".join(map(str, registers)) + "}"


class Note(Generic[Key, Fact]):
    """A kind of fact about registers, such as which word two halves came from."""


RESULT = Note[tuple[Operand, ...], Register]()  # of a pure instruction, by its opcode and operands
HALVES = Note[Register, tuple[Register, Register]]()
WHOLE = Note[tuple[Register, Register], Register]()


class Line(NamedTuple):
    """An instruction, a label or a directive."""

    text: str
    defined: tuple[Register, ...]  # the registers that it exists to define: none if it must stay regardless
    registers: list[Register]  # all that it names
    op: Op | None  # what it was written for


@attrs.define
class _Scope:
    """Straight-line code, whose results are known to all that it encloses."""

    outer: _Scope | None = None
    known: dict[Hashable, Any] = attrs.Factory(dict)
    is_inner_loop: bool = False
    lines: list[tuple[str, tuple[Register, ...], Op | None]] = attrs.Factory(list)  # (text, defined, op), as in `Line`


class Writer:
    def __init__(self, target: Target, fp_fusion: bool = True) -> None:
        self.target = target
        self.fp_fusion = fp_fusion
        self.declarations: dict[str, str] = {}  # at module level, by name
        self.constants: dict[Register, int] = {}  # the bits of registers made by `constant`
        self.op: Op | None = None  # what is being written
        self._numbers = {kind: itertools.count() for kind in REGISTER_TYPES}
        self._labels = itertools.count()
        self._scope = _Scope()

    def fresh(self, kind: str) -> Register:
        return f"%{kind}{next(self._numbers[kind])}"

    def label(self, purpose: str) -> str:
        return f"${purpose}_{next(self._labels)}"

    def do(self, text: str, when: Register | None = None) -> None:
        """An instruction with an effect. `when` is a predicate, perhaps negated with '!'."""
        self._scope.lines.append((f"@{when} {text};" if when else f"{text};", (), self.op))

    def raw(self, text: str) -> None:
        """A label, a directive or a block of the user's, as it stands."""
        self._scope.lines.append((text, (), self.op))

    def define(self, registers: Sequence[Register], text: str) -> None:
        """An instruction that is needed only if one of `registers` is used, but may not be merged with its like."""
        self._scope.lines.append((f"{text};", tuple(registers), self.op))

    def compute(self, kind: str, opcode: str, *operands: Operand) -> Register:
        """The result of a pure instruction."""
        key = opcode, *operands
        result = self.recall(RESULT, key)
        if result is None:
            result = self.fresh(kind)
            self.remember(RESULT, key, result)
            self._scope.lines.append((f"{opcode} {result}, {', '.join(map(str, operands))};", (result,), self.op))
        return result

    def constant(self, kind: str, bits: int) -> Register:
        """A register that holds these bits."""
        if kind == "p":
            register = self.compute("p", "setp.ne.u32", bits & 1, 0)
        else:
            bits &= (1 << _BITS[kind]) - 1
            register = self.compute(kind, f"mov.{REGISTER_TYPES[kind]}", bits if bits < 1024 else hex(bits))
        self.constants[register] = bits
        return register

    def move(self, destination: Register, source: Operand, when: Register | None = None) -> None:
        if destination != source:
            self.do(f"mov.{REGISTER_TYPES[destination[1]]} {destination}, {source}", when)

    def variable(self, source: Register) -> Register:
        """A new register that starts as a copy of `source`, and may be assigned to."""
        register = self.fresh(source[1])
        self.define([register], f"mov.{REGISTER_TYPES[source[1]]} {register}, {source}")
        return register

    def split(self, whole: Register) -> tuple[Register, Register]:
        """The (low, high) halves of a 32-bit or a 64-bit register."""
        kind = "h" if whole[1] == "r" else "r"
        if whole in self.constants:
            bits = self.constants[whole]
            return self.constant(kind, bits), self.constant(kind, bits >> _BITS[kind])
        halves = self.recall(HALVES, whole)
        if halves is None:
            halves = self.fresh(kind), self.fresh(kind)
            self.define(halves, f"mov.{REGISTER_TYPES[whole[1]]} {braces(halves)}, {whole}")
            self.remember(HALVES, whole, halves)
            self.remember(WHOLE, halves, whole)
        return halves

    def join(self, low: Register, high: Register) -> Register:
        """The inverse of `split`."""
        kind = "r" if low[1] == "h" else "d"
        if low in self.constants and high in self.constants:
            return self.constant(kind, self.constants[low] | self.constants[high] << _BITS[low[1]])
        whole = self.recall(WHOLE, (low, high))
        if whole is None:
            whole = self.fresh(kind)
            self.define([whole], f"mov.{REGISTER_TYPES[kind]} {whole}, {braces((low, high))}")
            self.remember(WHOLE, (low, high), whole)
        self.remember(HALVES, whole, (low, high))
        return whole

    def remember(self, note: Note[Key, Fact], key: Key, fact: Fact) -> None:
        """It holds for as long as the instructions written so far are sure to have run."""
        self._scope.known[note, key] = fact

    def recall(self, note: Note[Key, Fact], key: Key) -> Fact | None:
        scope = self._scope
        entry = note, key
        while (found := scope.known.get(entry)) is None and scope.outer is not None:
            scope = scope.outer
        return found

    @contextlib.contextmanager
    def scope(self, is_inner_loop: bool = False) -> Iterator[None]:
        """Code that a branch may skip or repeat, so that what it computes is forgotten after it."""
        outer = self._scope
        self._scope = _Scope(outer, is_inner_loop=is_inner_loop)
        yield
        outer.lines += self._scope.lines
        self._scope = outer

    @contextlib.contextmanager
    def before_loop(self) -> Iterator[None]:
        """Write ahead of the innermost loop. For terms that depend on the thread's number alone."""
        inner = scope = self._scope
        while scope.outer is not None and not scope.is_inner_loop:
            scope = scope.outer
        self._scope = scope.outer or inner
        yield
        self._scope = inner

    @contextlib.contextmanager
    def only_if(self, condition: Register, purpose: str = "skip") -> Iterator[None]:
        """Code that the threads where `condition` is false jump over."""
        end = self.label(purpose)
        self.do(f"bra {end}", when=condition[1:] if condition[0] == "!" else f"!{condition}")
        with self.scope():
            yield
        self.raw(f"{end}:")

    def needed(self) -> list[Line]:
        """The lines, less those that nothing needs."""
        used: set[Register] = set()
        kept: list[Line] = []
        for text, defined, op in reversed(self._scope.lines):
            if defined and used.isdisjoint(defined):
                continue
            if text.startswith(".loc") and kept and kept[-1].text.startswith(".loc"):
                continue
            registers = _REGISTER.findall(text)
            used.update(registers)
            kept.append(Line(text, defined, registers, op))
        return kept[::-1]

    def text(self, lines: Sequence[Line] | None = None) -> str:
        """The register declarations and the instructions. `lines` is what `needed` gave, if it has been called."""
        counts = {kind: next(numbers) for kind, numbers in self._numbers.items()}
        texts = [f".reg .{REGISTER_TYPES[kind]} %{kind}<{count}>;" for kind, count in reversed(counts.items()) if count]
        texts += [line.text for line in lines or self.needed()]
        return "\n".join(text if text.endswith(":") else f"  {text}" for text in texts)
