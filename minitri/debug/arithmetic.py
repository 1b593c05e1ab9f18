"""Elementwise ops, with the compiler's results to the bit.

`ptxgen` writes the instructions for one element, and the simulator's own code for each instruction then runs with a
lane for every element of the block. So no rule for rounding, saturating or wrapping is written a second time.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitri.driver.dtypes import numpy_type
from minitri.ir import Op, Type, Value
from minitri.ir.types import DType, Element
from minitri.ptxgen.arithmetic import elementwise
from minitri.ptxgen.writer import Register, Writer, kind_of
from minitri.sim.instructions import decode
from minitri.sim.lanes import Lanes, pack
from minitri.sim.parser import parse
from minitri.sim.registers import Registers
from minitri.sim.types import PRED, U16, U32, U64, Array, bits_of
from minitri.target import TARGETS, Target

_REGISTER_TYPES = {"p": PRED, "h": U16, "r": U32, "d": U64}
_MODULE = ".version {0.ptx_version}\n.target {0.name}\n.address_size 64\n.visible .entry routine()\n{{\n{1}\n}}\n"


@functools.cache
def storage(element: Element) -> np.dtype[Any]:
    """The NumPy type that holds an element. A pointer is its address."""
    return numpy_type(element) if isinstance(element, DType) else np.dtype(np.int64)


def _to_register(values: Array, register: np.dtype[Any]) -> Array:
    if values.itemsize == register.itemsize:
        return values.view(register)
    return (values if values.dtype.kind == "i" else bits_of(values)).astype(register)


def _from_register(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.itemsize != dtype.itemsize:
        values = bits_of(values).astype(f"u{dtype.itemsize}")
    return values.view(dtype)


class Routine:
    """Some PTX for one element, ready to run on arrays. `write` takes its input registers and gives its outputs."""

    def __init__(
        self,
        target: Target,
        taken: Sequence[Element],
        given: Sequence[Element],
        write: Callable[[Writer, list[Register]], Sequence[Register]],
    ) -> None:
        writer = Writer(target)
        inputs = [writer.fresh(kind_of(element)) for element in taken]
        outputs = [writer.fresh(kind_of(element)) for element in given]
        for output, result in zip(outputs, write(writer, inputs), strict=True):
            writer.move(output, result)
        module = parse(_MODULE.format(target, writer.text()))
        self._program = decode(module, module.functions["routine"])
        self._instructions = self._program.instructions[:-1]  # the last is the kernel's end
        slots = {name: slot for slot, name in enumerate(self._program.names)}
        self._inputs = [(slots.get(name), _REGISTER_TYPES[name[1]]) for name in inputs]
        self._outputs = [(slots[name], storage(element)) for name, element in zip(outputs, given, strict=True)]
        self._branches = any(each.guard is not None or each.step is None for each in self._instructions)
        self._start = functools.lru_cache(maxsize=32)(self._start_afresh)

    @property
    def is_self_contained(self) -> bool:
        """Whether it only computes registers from registers, and so can be run."""
        return not (self._program.specials or self._program.symbols) and all(
            each.pure or (each.target or 0) > position for position, each in enumerate(self._instructions)
        )

    def _start_afresh(self, width: int) -> tuple[list[Array], Lanes]:
        zeros = {dtype: np.zeros(width, dtype) for dtype in self._program.types}
        values = [zeros[dtype] for dtype in self._program.types]
        for (bits, dtype), slot in self._program.literals.items():
            values[slot] = np.full(width, bits, dtype)
        return values, Lanes((1 << width) - 1, width)

    def __call__(self, *operands: Array) -> list[Array]:
        # In the region of a reduction, a scalar stands for many and may meet a constant, which does not.
        first = max(operands, key=lambda each: each.ndim, default=np.zeros(()))
        count = first.size
        width = count + -count % 8 if self._branches else count  # a set of lanes is whole bytes
        start, lanes = self._start(width)
        values = list(start)
        for (slot, register), operand in zip(self._inputs, operands, strict=True):
            if slot is not None:
                flat = operand.ravel()
                values[slot] = _to_register(flat if len(flat) == width else np.resize(flat, width), register)
        self._run(Registers(values, [0] * len(values), self._program.names, width, lanes.bits), lanes)
        return [_from_register(values[slot][:count], dtype).reshape(first.shape) for slot, dtype in self._outputs]

    def _run(self, registers: Registers, everyone: Lanes) -> None:
        machine: Any = types.SimpleNamespace(registers=registers)  # all that a pure instruction asks of one
        running = everyone.bits
        jumped: dict[int, int] = {}  # the lanes that wait at each later instruction
        for position, instruction in enumerate(self._instructions):
            if position in jumped:
                running |= jumped[position]
            chosen = running
            if instruction.guard is not None:
                chosen &= pack(registers.values[instruction.guard] != instruction.negated)
            if instruction.target is not None:
                jumped[instruction.target] = jumped.get(instruction.target, 0) | chosen
                running ^= chosen
            elif chosen and instruction.step:
                instruction.step(machine, everyone if chosen == everyone.bits else Lanes(chosen, everyone.width))


def routine_for(op: Op, target: Target) -> Routine:
    """The routine of an arithmetic op, a comparison, a cast, a `select` or an `instruction`."""
    taken = tuple(operand.type.element for operand in op.operands)
    return _routine(target.name, op.name, taken, op.result.type.element, tuple(op.attrs.items()))


@functools.cache
def _routine(
    target: str, name: str, taken: tuple[Element, ...], given: Element, attrs: tuple[tuple[str, Any], ...]
) -> Routine:
    scalar = Op(name, [Value(Type(each)) for each in taken], [Value(Type(given))], dict(attrs), [], None)
    return Routine(
        TARGETS[target], taken, [given], lambda writer, inputs: elementwise(writer, scalar, [[x] for x in inputs])
    )
