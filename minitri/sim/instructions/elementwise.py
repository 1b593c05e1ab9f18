"""What instructions that compute registers from registers share: reading, writing, and spreading poison."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minitri.sim.decoder import Decoder, Opcode, instruction, storage
from minitri.sim.lanes import Lanes
from minitri.sim.machine import Machine
from minitri.sim.program import Step
from minitri.sim.types import FLOATS, PRED, UNSIGNED, Array, DType, bits_of, spread

CARRY = "the carry flag"
Function = Callable[..., Any]
ShadowRule = Callable[[Sequence[Array], Sequence[Array]], Any]
"""From the operands and their shadows, the shadow of the result."""


class Operation(NamedTuple):
    """With several results, `function` and `shadow` give a sequence. With no `shadow`, any poison spoils all."""

    function: Function
    results: tuple[DType, ...]
    sources: tuple[DType, ...]
    shadow: ShadowRule | None = None


def uniform(function: Function, dtype: DType, arity: int, shadow: ShadowRule | None = None) -> Operation:
    """An operation whose operands and result have one type."""
    return Operation(function, (dtype,), (dtype,) * arity, shadow)


def moves_bits(function: Function, count: int | None = None) -> ShadowRule:
    """The rule for a function that only moves the bits of its first `count` operands, as the others direct."""

    def rule(values: Sequence[Array], shadows: Sequence[Array]) -> Any:
        moved = [shadow.view(value.dtype) for value, shadow in zip(values[:count], shadows, strict=False)]
        result = function(*moved, *values[len(moved) :])
        for shadow in shadows[len(moved) :]:
            result = bits_of(result) | spread(shadow != 0, result.dtype)
        return result

    return rule


def in_halves(operation: Operation) -> Operation:
    """The same operation on both halves of packed pairs."""
    (half,) = operation.results
    function = operation.function
    pair = UNSIGNED[2 * half.itemsize]

    def compute(*operands: Array) -> Any:
        halves = (operand.view(dtype) for operand, dtype in zip(operands, operation.sources, strict=True))
        return function(*halves).view(pair)

    def shadow(_: Sequence[Array], shadows: Sequence[Array]) -> Any:
        spoilt = functools.reduce(lambda left, right: left | right, shadows).view(storage(half)) != 0
        return spread(spoilt, half).view(pair)

    return uniform(compute, pair, len(operation.sources), shadow)


Builder = Callable[[Opcode, int], Operation]
"""Makes the operation for an opcode with so many source operands."""
_BUILDERS: dict[tuple[str, bool], Builder] = {}
_MODIFIERS: dict[str, str] = {}


def operation(names: str, modifiers: str = "", floating: bool = False) -> Callable[[Builder], Builder]:
    """Register some instructions for the integer types, or for the floating-point types."""

    def register(builder: Builder) -> Builder:
        for name in names.split():
            _BUILDERS[name, floating] = builder
            _MODIFIERS[name] = f"{_MODIFIERS.get(name, '')} {modifiers}"
            instruction(name, _MODIFIERS[name])(_decode)
        return builder

    return register


@functools.cache
def _build(opcode: Opcode, arity: int) -> Operation:
    return _BUILDERS[opcode.name, opcode.types[-1].removesuffix("x2") in FLOATS](opcode, arity)


def _decode(decoder: Decoder) -> Step:
    result, *sources = decoder.operands
    operation = _build(decoder.opcode, len(sources))
    results = [result]
    if "|" in result or len(operation.results) > 1:
        results = [part.strip() for part in result.split("|")]
        if decoder.opcode.name == "setp" and len(results) != len(operation.results):
            operation = with_complement(decoder.opcode, len(sources))
    if "cc" in decoder.opcode:
        results.append(CARRY)
    if decoder.opcode.name in ("addc", "subc", "madc"):
        sources.append(CARRY)
    return bind(decoder, operation, results, sources)


def with_complement(opcode: Opcode, arity: int) -> Operation:
    """`setp p|q` also gives the result for the opposite comparison."""
    direct = _build(opcode, arity)
    opposite = _build(Opcode(opcode.name, (*opcode.modifiers, "opposite"), opcode.types), arity)
    return Operation(
        lambda *values: (direct.function(*values), opposite.function(*values)), (PRED, PRED), direct.sources
    )


def bind(decoder: Decoder, operation: Operation, results: list[str], sources: list[str], wider: bool = False) -> Step:
    """The step that applies an operation to these operands."""
    if len(results) != len(operation.results) or len(sources) != len(operation.sources):
        decoder.expect(1 + len(operation.sources))
        raise ValueError("wrong number of results")
    decoder.instruction.pure = True
    types = decoder.program.types
    inputs = []
    outputs = []
    for position, (text, dtype) in enumerate(zip(sources, operation.sources, strict=True)):
        if text[0] == "!":
            text = text[1:]
            operation = _negating(operation, position)
        slot = decoder.private(text, PRED) if text is CARRY else decoder.source(text, dtype, wider)
        if types[slot].itemsize != dtype.itemsize:
            operation = _truncating(operation, position, types[slot])
        inputs.append(slot)
    for text, dtype in zip(results, operation.results, strict=True):
        outputs.append(decoder.private(text, PRED) if text is CARRY else decoder.destination(text, dtype, wider))
    if CARRY in sources:
        decoder.instruction.reads.append(inputs[-1])
    if CARRY in results:
        decoder.instruction.writes.append(outputs[-1])
    if types[outputs[0]].itemsize != operation.results[0].itemsize:
        operation = _extending(operation, types[outputs[0]])
    if len(outputs) > 1 or not 1 <= len(inputs) <= 3:
        return lambda machine, lanes: _apply(machine, lanes, operation, outputs, inputs)
    return _FAST_STEPS[len(inputs)](operation, outputs, inputs)


def _apply(machine: Machine, lanes: Lanes, operation: Operation, outputs: list[int], inputs: list[int]) -> None:
    registers = machine.registers
    values = [registers.values[slot].view(dtype) for slot, dtype in zip(inputs, operation.sources, strict=True)]
    results = operation.function(*values) if len(outputs) > 1 else [operation.function(*values)]
    taint = 0
    for slot in inputs:
        taint |= registers.taints[slot] & lanes.bits
    if taint and operation.shadow:
        shadows = operation.shadow(values, [registers.shadow(slot) for slot in inputs])
        for slot, result, shadow in zip(outputs, results, shadows if len(outputs) > 1 else [shadows], strict=True):
            registers.write_shadowed(slot, result, lanes, shadow)
    else:
        for slot, result in zip(outputs, results, strict=True):
            registers.write(slot, result, lanes, taint)


# Most of a simulation is spent in the next three, which are `_apply` unrolled for operands without poison.


def _unary(operation: Operation, outputs: list[int], inputs: list[int]) -> Step:
    function = operation.function
    (a_type,) = operation.sources
    (a,) = inputs
    (output,) = outputs

    def step(machine: Machine, lanes: Lanes) -> None:
        registers = machine.registers
        if registers.taints[a] & lanes.bits:
            return _apply(machine, lanes, operation, outputs, inputs)
        return registers.write(output, function(registers.values[a].view(a_type)), lanes)

    return step


def _binary(operation: Operation, outputs: list[int], inputs: list[int]) -> Step:
    function = operation.function
    (a_type, b_type) = operation.sources
    (a, b) = inputs
    (output,) = outputs

    def step(machine: Machine, lanes: Lanes) -> None:
        registers = machine.registers
        values = registers.values
        taints = registers.taints
        if (taints[a] | taints[b]) & lanes.bits:
            return _apply(machine, lanes, operation, outputs, inputs)
        return registers.write(output, function(values[a].view(a_type), values[b].view(b_type)), lanes)

    return step


def _ternary(operation: Operation, outputs: list[int], inputs: list[int]) -> Step:
    function = operation.function
    (a_type, b_type, c_type) = operation.sources
    (a, b, c) = inputs
    (output,) = outputs

    def step(machine: Machine, lanes: Lanes) -> None:
        registers = machine.registers
        values = registers.values
        taints = registers.taints
        if (taints[a] | taints[b] | taints[c]) & lanes.bits:
            return _apply(machine, lanes, operation, outputs, inputs)
        result = function(values[a].view(a_type), values[b].view(b_type), values[c].view(c_type))
        return registers.write(output, result, lanes)

    return step


_FAST_STEPS = {1: _unary, 2: _binary, 3: _ternary}


def _adapted(operands: Sequence[Array], position: int, adapt: Function) -> list[Array]:
    return [adapt(operand) if index == position else operand for index, operand in enumerate(operands)]


def _negating(operation: Operation, position: int) -> Operation:
    function = operation.function
    rule = operation.shadow
    return operation._replace(
        function=lambda *values: function(*_adapted(values, position, lambda flags: ~flags)),
        shadow=rule and (lambda values, shadows: rule(_adapted(values, position, lambda flags: ~flags), shadows)),
    )


def _truncating(operation: Operation, position: int, register_type: DType) -> Operation:
    """Read the low bits of a register that is wider than the operand."""
    function = operation.function
    dtype = operation.sources[position]
    rule = operation.shadow

    def low(values: Sequence[Array], as_type: DType = dtype) -> list[Array]:
        return _adapted(values, position, lambda value: value.astype(storage(dtype)).view(as_type))

    def shadow(values: Sequence[Array], shadows: Sequence[Array]) -> Any:
        shadows = low(shadows, storage(dtype))
        if rule:
            return rule(low(values), shadows)
        return spread(np.logical_or.reduce([shadow != 0 for shadow in shadows]), operation.results[0])

    sources = (*operation.sources[:position], register_type, *operation.sources[position + 1 :])
    return Operation(lambda *values: function(*low(values)), operation.results, sources, shadow)


def _extending(operation: Operation, register_type: DType) -> Operation:
    """Fill a register that is wider than the result."""
    function = operation.function
    rule = operation.shadow
    (dtype,) = operation.results

    def extend(value: Array) -> Array:
        return value.view(dtype if dtype.kind == "i" else storage(dtype)).astype(register_type)

    return Operation(
        lambda *values: extend(function(*values)),
        (register_type,),
        operation.sources,
        rule and (lambda values, shadows: extend(rule(values, shadows))),
    )
