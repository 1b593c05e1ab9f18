"""Gives meaning to the opcode and operands of a statement, on behalf of the modules in `instructions`."""

import re
import struct
from collections.abc import Callable, Collection
from typing import NamedTuple

import attrs
import numpy as np

from minitri.sim.errors import Fault
from minitri.sim.lanes import WARP, Lanes
from minitri.sim.machine import Machine
from minitri.sim.parser import Scope, Statement, Variable
from minitri.sim.program import Instruction, Program, Step
from minitri.sim.specials import SPECIALS
from minitri.sim.types import FLOATS, PRED, S64, TYPES, U32, U64, UNSIGNED, Array, DType, bits_of

_ADDRESS = re.compile(r"\[\s*([^\s+\]-]+)\s*(?:\+?\s*(-?\s*\w+))?\s*\]")


@attrs.frozen(eq=False)
class Opcode:
    """`cvt.rn.f16.f32` has the name "cvt", the modifier "rn" and the types "f16" and "f32"."""

    name: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    @property
    def dtype(self) -> DType:
        return TYPES[self.types[-1]]

    def choice(self, choices: Collection[str], default: str | None = None) -> str:
        """Which of some modifiers it has."""
        found = next((modifier for modifier in self.modifiers if modifier in choices), default)
        if found is None:
            raise Fault("syntax", f"{self.name} needs one of .{', .'.join(choices)}")
        return found


class Address(NamedTuple):
    """An operand in brackets."""

    slot: int
    offset: int

    def __call__(self, machine: Machine, lanes: Lanes) -> Array:
        registers = machine.registers
        registers.require_defined(self.slot, lanes, "an address")
        base = lanes.pick(bits_of(registers.values[self.slot]))
        if base.itemsize == 8:
            return base.view(S64) + self.offset if self.offset else base.view(S64)
        return (base + np.uint32(self.offset % 2**32) if self.offset else base).astype(S64)


class Decoder:
    """Set to one statement at a time. It notes in `instruction` each register that it is asked for."""

    statement: Statement
    opcode: Opcode
    operands: list[str]
    instruction: Instruction

    def __init__(self, program: Program) -> None:
        self.program = program
        self._private: dict[tuple[str, DType], int] = {}

    def begin(self, statement: Statement, opcode: Opcode) -> Instruction:
        self.statement = statement
        self.opcode = opcode
        self.operands = statement.operands
        self.instruction = instruction = Instruction(statement.place)
        if statement.guard:
            instruction.negated = statement.guard[0] == "!"
            instruction.guard = self.source(statement.guard.lstrip("! "), PRED)
        return instruction

    def expect(self, *counts: int) -> list[str]:
        if len(self.operands) not in counts:
            wanted = " or ".join(map(str, counts))
            raise Fault("syntax", f"{self.opcode.name} takes {wanted} operands here, not {len(self.operands)}")
        return self.operands

    def source(self, text: str, dtype: DType, wider: bool = False) -> int:
        """The register for an operand that is read. Loads, stores and conversions allow a `wider` one."""
        slot = self.statement.scope.slots.get(text)
        if slot is None:
            slot = self._resolve(text, dtype)
        self._check_width(slot, dtype, wider or text in SPECIALS)
        self.instruction.reads.append(slot)
        return slot

    def destination(self, text: str, dtype: DType, wider: bool = False) -> int:
        slot = self.private("_", dtype) if text == "_" else self.register(text)
        if slot is None:
            raise Fault("syntax", f"{text} is not a declared register")
        self._check_width(slot, dtype, wider)
        self.instruction.writes.append(slot)
        return slot

    def private(self, name: str, dtype: DType) -> int:
        """A register that the text does not declare, such as the carry flag."""
        key = name, storage(dtype)
        if key not in self._private:
            self._private[key] = self.program.add_register(*key)
        return self._private[key]

    def address(self, text: str) -> Address:
        base, offset = split_address(text)
        slot = self.register(base)
        return Address(self.source(base, U64 if slot is None else self.program.types[slot]), offset)

    def together(self, members: str = "-1", size: int = WARP) -> None:
        """The instruction waits for the lanes of its warp that are in the mask `members`."""
        self.instruction.together = size
        if members[0] not in "-0123456789" or integer(members) % 2**32 != 2**32 - 1:
            self.instruction.members = self.source(members, U32)

    def accesses_shared(self, size: int) -> None:
        self.program.granule = min(self.program.granule, size)

    def label(self, name: str) -> int:
        scope: Scope | None = self.statement.scope
        while scope and name not in scope.labels:
            scope = scope.parent
        if scope is None:
            raise Fault("syntax", f"there is no label {name}")
        return scope.labels[name]

    def variable(self, name: str) -> Variable | None:
        return self.statement.scope.variable(name)

    def table(self, name: str) -> tuple[int, ...]:
        for scope in self.statement.scope.outwards():
            if name in scope.tables:
                return tuple(map(self.label, scope.tables[name]))
        raise Fault("syntax", f"there are no .branchtargets named {name}")

    def register(self, name: str) -> int | None:
        """The slot of a declared register. Slots are handed out on first use."""
        innermost = self.statement.scope
        if name in innermost.slots:
            return innermost.slots[name]
        scope: Scope | None = innermost
        while scope and name not in scope.slots:
            if (dtype := scope.declared_type(name)) is not None:
                scope.slots[name] = self.program.add_register(name, storage(dtype))
            else:
                scope = scope.parent
        if scope is None:
            return None
        innermost.slots[name] = scope.slots[name]
        return scope.slots[name]

    def _resolve(self, text: str, dtype: DType) -> int:
        program = self.program
        if text[0] in "-+.0123456789" or text == "WARP_SZ":
            key = literal(text, dtype), storage(dtype)
            if key not in program.literals:
                program.literals[key] = program.add_register(text, key[1])
            return program.literals[key]
        if (slot := self.register(text)) is not None:
            return slot
        if text in SPECIALS:
            if text not in program.specials:
                program.specials[text] = program.add_register(text, U32)
            return program.specials[text]
        if variable := self.variable(text):
            symbol = variable, storage(dtype)
            if symbol not in program.symbols:
                program.symbols[symbol] = program.add_register(text, symbol[1])
            return program.symbols[symbol]
        raise Fault("syntax", f"{text} is not declared")

    def _check_width(self, slot: int, dtype: DType, wider: bool) -> None:
        declared = self.program.types[slot]
        if (declared is PRED) != (dtype is PRED) or (
            declared.itemsize != dtype.itemsize and not (wider and declared.itemsize > dtype.itemsize)
        ):
            has, needs = ("a predicate" if kind is PRED else f"{8 * kind.itemsize} bits" for kind in (declared, dtype))
            raise Fault("syntax", f"{self.program.names[slot]} holds {has}, but the instruction needs {needs}")


Handler = Callable[[Decoder], Step | None]
HANDLERS: dict[str, tuple[re.Pattern[str], Handler]] = {}


def instruction(names: str, modifiers: str = "") -> Callable[[Handler], Handler]:
    """Register how to decode some instructions, with a pattern for each modifier that they may have."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), (re.compile("|".join(modifiers.split())), handler)))
        return handler

    return register


def storage(dtype: DType) -> DType:
    """Registers are bits: only their width matters."""
    return dtype if dtype is PRED else UNSIGNED[dtype.itemsize]


def elements(text: str) -> list[str]:
    """The parts of `{a, b}` or `(a, b)`; a plain operand is its only part."""
    return text.strip("{}()").replace(",", " ").split()


def split_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if match is None:
        raise Fault("syntax", f"{text} is not an address")
    return match[1], integer(match[2].replace(" ", "")) if match[2] else 0


def integer(text: str) -> int:
    digits = text.rstrip("Uu")
    try:
        return int(digits, 8 if digits.lstrip("-+").startswith("0") and digits.lstrip("-+").isdigit() else 0)
    except ValueError:
        raise Fault("syntax", f"{text} is not an integer") from None


def literal(text: str, dtype: DType) -> int:
    """The bits of a literal in an operand of the given type."""
    prefix = text[:2].lower()
    try:
        if prefix in ("0f", "0d"):
            raw = bytes.fromhex(text[2:])
            if len(raw) == dtype.itemsize:
                return int.from_bytes(raw, "big")
            value = struct.unpack(">f" if prefix == "0f" else ">d", raw)[0]
        elif "x" not in text.lower() and ("." in text or "e" in text.lower()):
            value = float(text)
        else:
            number = WARP if text == "WARP_SZ" else integer(text)
            return int(number != 0) if dtype is PRED else int(number % 256**dtype.itemsize)
    except (ValueError, struct.error):
        raise Fault("syntax", f"{text} is not a number") from None
    floating = dtype if dtype in FLOATS.values() else np.dtype(f"f{dtype.itemsize}")
    return int(bits_of(np.array(value, floating)))
