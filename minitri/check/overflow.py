"""Instruments tile IR to find int32 arithmetic that overflows on its way into an address.

Each value that an address is computed from gets a companion, its *blame*: for each element, the number of the first op
that overflowed in making it, or `CLEAN`. Before an access, a probe shows the checker the blame of the elements that the
mask lets through. So an overflow in an element that is masked off, or that `tl.where` drops, is no fault.

    %o = mul %row, %stride               %o = mul %row, %stride
    %p = offset %x, %o          =>       %blame = select (%o != wide(%row) * wide(%stride)), 0, CLEAN
    %v = load %p, %mask                  %p = offset %x, %o
                                         probe select %mask, %blame, CLEAN
                                         %v = load %p, %mask

Blame stops at `%`, `>>` and bitwise logic, and unsigned arithmetic earns none: that is how hashes wrap on purpose.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minitri.analysis.aliasing import Aliasing
from minitri.analysis.def_use import DefUse
from minitri.ir import Builder, Kernel, Op, Region, Type, Value
from minitri.ir.core import flows
from minitri.ir.ops import ACCESSES, CONTROL, REARRANGING, data_operands
from minitri.ir.types import I32, I64

CLEAN = I32.limits[1]
_WRAPPING = ("add", "sub", "mul", "shl")
_PASSING = {*_WRAPPING, *REARRANGING, "div", "min", "max", "abs", "cast", "bitcast", "hint", "offset", "select"}


def probe(builder: Builder, number: int, operands: Sequence[Value] = ()) -> None:
    """Have the simulator show the checker a number, and then each element of some blocks of i32."""
    text = ", ".join([f"probe {number}", *(f"${at}" for at in range(len(operands)))]) + ";"
    builder.op("asm", operands, text=text, constraints=",".join("r" * len(operands)), pack=1, pure=False)


def _may_overflow(op: Op) -> bool:
    narrows = op.name == "cast" and op.source.type.element is I64
    return (op.name in _WRAPPING or narrows) and op.result.type.element is I32


class OverflowProbes:
    """Changes a kernel. A probe shows a position in `accesses`, a position in `culprits`, and an element's index."""

    def __init__(self, kernel: Kernel, exact: set[int]) -> None:
        """`exact` has the positions of the arrays whose offsets the compiler keeps from wrapping."""
        self._exact = exact
        self.accesses: list[tuple[Op, frozenset[int] | None]] = []  # each with the origins of its pointer
        self.culprits: list[Op] = []
        self._def_use = DefUse(kernel)
        self._aliasing = Aliasing(self._def_use)
        self._suspects = self._find_suspects(kernel)
        self._blame: dict[Value, Value] = {}
        self._instrument(kernel.body)

    def _sources(self, value: Value) -> list[Value]:
        """The values whose blame this one inherits."""
        if value in self._def_use.assigned:
            return self._def_use.assigned[value]
        if value.op is None or value.op.name not in _PASSING:
            return []
        operands = data_operands(value.op)
        return [operand for operand in operands if not operand.type.element.is_float]

    def _find_suspects(self, kernel: Kernel) -> set[Value]:
        """The values that lie on a path from an op that may overflow to an address."""
        heirs: dict[Value, list[Value]] = {op.pointer: [] for op in kernel.body.find(*ACCESSES)}
        pending = list(heirs)
        while pending:
            value = pending.pop()
            for source in self._sources(value):
                if source not in heirs:
                    pending.append(source)
                heirs.setdefault(source, []).append(value)
        pending = [value for value in heirs if value.op and _may_overflow(value.op)]
        suspects = set(pending)
        while pending:
            fresh = set(heirs[pending.pop()]) - suspects
            suspects |= fresh
            pending += fresh
        return suspects

    def _is_exact(self, pointer: Value) -> bool:
        origins = self._aliasing.origins(pointer)
        return bool(self._exact if origins is None else self._exact & origins)

    def _of(self, builder: Builder, value: Value) -> Value:
        return self._blame.get(value) or builder.constant(CLEAN, value.type.of(I32))

    def _instrument(self, region: Region, yielded: Sequence[Value] = ()) -> None:
        """The region comes to yield the blame of `yielded` too."""
        builder = Builder()
        for op in region.ops:
            builder.location = op.location
            if op.name in CONTROL:
                self._carry(builder, op)
            elif op.name == "yield":
                op.operands += [self._of(builder, value) for value in yielded]
            elif op.name in ACCESSES and op.pointer in self._blame and not self._is_exact(op.pointer):
                self._probe(builder, op)
            builder.ops.append(op)
            if op.name in _PASSING and op.result in self._suspects:
                self._blame[op.result] = self._derive(builder, op)
        region.ops = builder.ops

    def _carry(self, builder: Builder, op: Op) -> None:
        """Give each suspect variable of a loop or a branch a second variable, for its blame."""
        yielded: dict[Op, list[Value]] = {region.ops[-1]: [] for region in op.regions}
        for writers, readers in list(flows(op)):
            if self._suspects.isdisjoint(readers):
                continue
            for writer, position in writers:
                if writer is op:
                    op.operands.append(self._of(builder, op.operands[position]))
                else:
                    yielded[writer].append(writer.operands[position])
            for reader in readers:
                self._blame[reader] = blame = Value(reader.type.of(I32), op=reader.op)
                (op.results if reader.op else self._def_use.region[reader].arguments).append(blame)
        for region in op.regions:
            self._instrument(region, yielded[region.ops[-1]])

    def _derive(self, builder: Builder, op: Op) -> Value:
        type = op.result.type.of(I32)
        if op.name in REARRANGING:
            return builder.value(op.name, *(self._of(builder, each) for each in op.operands), type=type, **op.attrs)
        if op.name == "select":
            return builder.value("select", op.condition, self._of(builder, op.if_true), self._of(builder, op.if_false))
        blames = [self._blame[operand] for operand in op.operands if operand in self._blame]
        if _may_overflow(op):
            wide = [builder.cast(operand, I64) for operand in op.operands]
            exact = wide[0] if op.name == "cast" else builder.value(op.name, *wide)
            wrapped = builder.value("ne", exact, builder.cast(op.result, I64))
            numbers = (builder.constant(number, type) for number in (len(self.culprits), CLEAN))
            blames.append(builder.value("select", wrapped, *numbers))
            self.culprits.append(op)
        # Ops are numbered in order, so the least blame is the earliest.
        return functools.reduce(functools.partial(builder.value, "min"), blames or [builder.constant(CLEAN, type)])

    def _probe(self, builder: Builder, access: Op) -> None:
        pointer = access.pointer
        mask = access.mask
        shape = pointer.type.shape
        blame = self._blame[pointer]
        operands = [builder.value("select", mask, blame, builder.constant(CLEAN, blame.type))]
        for axis, extent in enumerate(shape):
            along = tuple(extent if each == axis else 1 for each in range(len(shape)))
            index = builder.value("arange", type=Type(I32, (extent,)), start=0)
            operands.append(builder.broadcast(builder.reshape(index, along), shape))
        probe(builder, len(self.accesses), operands)
        self.accesses.append((access, self._aliasing.origins(pointer)))
