"""Ops that rearrange a block. Most only rename registers; a few choose between them, or shuffle across lanes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minitri.ir import Op
from minitri.ir.core import broadcast_mask
from minitri.ir.layout import apply, bits_of, log2, permutation, span, spread, squeeze
from minitri.ir.types import Element as ElementType
from minitri.ptxgen.arithmetic import select
from minitri.ptxgen.emitter import Emitter, Handler
from minitri.ptxgen.packing import pack, unpack
from minitri.ptxgen.values import Elements
from minitri.ptxgen.writer import Operand, Register


def shuffle(
    emitter: Emitter, element: ElementType, registers: Sequence[Register], mode: str, lane: Operand
) -> list[Register]:
    """Each lane gets another's registers. Narrow elements travel packed."""
    writer = emitter.writer
    clamp = 0 if mode == "up" else 31
    words = [
        writer.compute("r", f"shfl.sync.{mode}.b32", word, lane, clamp, -1) for word in pack(writer, element, registers)
    ]
    return unpack(writer, element, words, len(registers))


def _choose(
    emitter: Emitter, element: ElementType, options: Sequence[list[Register]], by: Sequence[int]
) -> list[Register]:
    """The option whose number is spelled by these bits of the thread's number."""
    for bit in by:
        clear = [emitter.thread_lacks(bit)] * len(options[0])
        options = [
            select(emitter.writer, element, clear, *pair) for pair in zip(options[::2], options[1::2], strict=True)
        ]
    return options[0]


def _renamed(emitter: Emitter, op: Op, sources: Sequence[int]) -> Elements:
    """`sources` has the operand's index bit for each register bit of the result."""
    held = dict(zip(emitter.layout(op.source).held, emitter.elements[op.source], strict=True))
    return [[held[index] for index in span(tuple(sources))]]


def _broadcast(emitter: Emitter, op: Op) -> Elements:
    repeated = broadcast_mask(op)
    return _renamed(emitter, op, [squeeze(basis, repeated) for basis in emitter.layout(op.result).registers])


def _permute(emitter: Emitter, op: Op) -> Elements:
    moves = permutation(op.source.type.shape, op.attrs["order"])
    return _renamed(emitter, op, [1 << moves.index(basis) for basis in emitter.layout(op.result).registers])


def _part(emitter: Emitter, op: Op) -> Elements:
    source = op.source
    bits = op.attrs["bits"]
    layout = emitter.layout(source)
    chosen = apply(bits_of(bits), op.attrs["index"])
    in_lanes = sum(layout.lanes) & bits
    in_registers = chosen & sum(layout.registers)
    wanted = [index for index in range(len(layout.held)) if layout.held[index] & bits == in_registers]
    if not in_lanes or "alike" in op.attrs:
        return [[emitter.elements[source][index] for index in wanted]]
    fixed = sum(1 << position for position, basis in enumerate(layout.lanes) if basis & chosen)
    lane = emitter.thread_term([0 if basis & bits else 1 << at for at, basis in enumerate(layout.lanes)], fixed)
    registers = emitter.registers(source)
    return [shuffle(emitter, source.type.element, [registers[index] for index in wanted], "idx", lane or 0)]


def _assemble(emitter: Emitter, op: Op) -> Elements:
    layout = emitter.layout(op.result)
    bits = op.attrs["bits"]
    whole = {
        spread(index, bits) | apply(bits_of(bits), number): register
        for number, part in enumerate(op.operands)
        for index, register in emitter.by_index(part).items()
    }
    by = {1 << position: basis for position, basis in enumerate(layout.threads) if basis & bits}
    options = [[whole[index | extra] for index in layout.held] for extra in span(tuple(by.values()))]
    return [_choose(emitter, op.result.type.element, options, list(by))]


def _convert(emitter: Emitter, op: Op) -> Elements:
    """Between any two layouts that keep each element in its warp.

    An index bit that the source has in a lane says which lane to read. One that it has in a register says which
    register, and if the target has that bit in its thread's number, both are fetched and the thread chooses.
    """
    source = emitter.layout(op.source)
    target = emitter.layout(op.result)
    element = op.result.type.element
    held = emitter.by_index(op.source)
    lane_of = {basis: 1 << position for position, basis in enumerate(source.lanes) if basis}
    by = {1 << position: basis for position, basis in enumerate(target.threads) if basis in source.registers}
    stays = all(target.lanes[log2(lane)] == basis for basis, lane in lane_of.items())
    kept = span(tuple(basis for basis in target.registers if basis not in lane_of))
    found: dict[int, Register] = {}
    for across in span(tuple(basis for basis in target.registers if basis in lane_of)):
        options = [[held[index | extra] for index in kept] for extra in span(tuple(by.values()))]
        if not stays:
            fixed = sum(lane_of[basis] for basis in bits_of(across))
            lane = emitter.thread_term([lane_of.get(basis, 0) for basis in target.threads], fixed)
            options = list(map(functools.partial(shuffle, emitter, element, mode="idx", lane=lane or 0), options))
        found.update(zip((index | across for index in kept), _choose(emitter, element, options, list(by)), strict=True))
    return [[found[index] for index in target.held]]


HANDLERS: dict[str, Handler] = {
    "broadcast": _broadcast,
    "reshape": lambda emitter, op: [emitter.elements[op.source]],
    "permute": _permute,
    "part": _part,
    "assemble": _assemble,
    "convert": _convert,
}
