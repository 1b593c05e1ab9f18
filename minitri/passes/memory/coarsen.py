"""Thread-block coarsening: run several programs side by side in one block.

An H100 starts about three blocks in two nanoseconds, and in that time its memory can move 8 KB. So a kernel with a
small row for each program waits for its blocks to start. One that gives each program a column wastes most of every
sector that it touches. Both are mended by giving each value a new first axis, with an entry for each of a few programs.

    %i = program_id                         %i = block * 8 + arange(8)          : i32[8]
    %x = load (%p + %i * 128 + %r)    =>    %x = load (%p + %i * 128 + %r), %i < programs  : f16[8, 128]

Later passes see only larger blocks, and coalesce them like any others. What is the same in every program is still
computed once. Where programs may take different branches, both run, each under a mask. Running programs in step is
one of the orders that they could have had anyway, as long as none waits for another.
"""

from __future__ import annotations

import functools
from typing import Any

from minitri.context import Context
from minitri.ir import Builder, Op, Region, Type, Value
from minitri.ir.expressions import PROGRAMS
from minitri.ir.launch import MOST_PROGRAMS
from minitri.ir.ops import ACCESSES
from minitri.ir.types import I32
from minitri.passes.loops import program_ids
from minitri.schedule.coarsening import Coarsening


def coarsen(context: Context, plan: Coarsening | None) -> None:
    if plan is None:
        return
    kernel = context.kernel
    builder = Builder(location=context.analyses.find("program_id")[0].location)
    sizes = [builder.value("num_programs", type=Type(I32), axis=axis) for axis in plan.axes]
    block = builder.value("program_id", type=Type(I32), axis=0, physical=True)
    first = builder.binary("mul", block, plan.programs)
    numbers = builder.binary("add", builder.positions((plan.programs,), 0), first)
    exists = builder.binary("lt", numbers, functools.reduce(functools.partial(builder.binary, "mul"), sizes))
    ids = dict(zip(plan.axes, program_ids(builder, numbers, sizes), strict=True))
    if plan.flat:
        columns = context.analyses.ranges.expression(plan.flat.columns)
        assert columns is not None
        context.require(context.running, columns, 1, MOST_PROGRAMS)
        context.require(context.running, ("rem", PROGRAMS, ("max", columns, 1)), 0, 0)
    widener = _Widener(plan, ids, builder, exists)
    widener.widen(kernel.body.ops[:-1], exists)
    kernel.body.ops = [*builder.ops, kernel.body.ops[-1]]

    kernel.plan_launch(programs=plan.programs)
    context.require(context.running, PROGRAMS, 0, MOST_PROGRAMS)
    for axis in sorted({0, 1, 2} - set(plan.axes)):
        context.require(context.running, ("grid", axis), 1, 1)
    context.did(None, f"each block runs {plan.programs} programs side by side: {plan.why}", programs=plan.programs)


class _Widener:
    def __init__(self, plan: Coarsening, ids: dict[int, Value], builder: Builder, exists: Value) -> None:
        self.programs = plan.programs
        self.varying = plan.varying
        self.flat = plan.flat or ()
        self.ids = ids
        self.builder = builder
        self.exists = exists
        self.new: dict[Value, Value] = {}

    def widen(self, ops: list[Op], active: Value) -> None:
        """`active` says which of the programs exist and have come this way."""
        for op in ops:
            self.builder.location = op.location
            varies = op.name == "store" or not self.varying.isdisjoint(op.results)
            if op.name == "program_id":
                self.new[op.result] = self.ids[op.attrs["axis"]]
            elif op in self.flat:
                self._down_the_columns(op)
            elif op.name == "if" and op.condition in self.varying:
                self._both_branches(op, active)
            elif op.name in ("for", "if"):
                self._control(op, active)
            elif op.name in ("hint", "assume") and active is not self.exists:
                # A promise holds only for the programs that reach it.
                self.new.update({result: self.new.get(op.source, op.source) for result in op.results})
            elif varies:
                self._with_an_axis(op, active)
            elif self.varying.isdisjoint(op.operands):  # all but an `assume` that differs between programs
                self.builder.clone(op, self.new)

    def _down_the_columns(self, division: Op) -> None:
        """Number the programs of a flat grid by columns, so that those in one block have neighbouring rows."""
        builder = self.builder
        columns = builder.cast(self.new.get(division.rhs, division.rhs), I32)
        rows = builder.binary("div", builder.value("num_programs", type=Type(I32), axis=0), columns)
        row, column = program_ids(builder, self.ids[0], [rows, columns])
        self._rename(
            division.results, [builder.cast(row if division.name == "div" else column, division.rhs.type.element)]
        )

    def _type(self, value: Value) -> Type:
        return Type(value.type.element, (self.programs, *value.type.shape))

    def _wide(self, value: Value) -> Value:
        """A value with the new axis, whether or not it differs along it."""
        new = self.new.get(value, value)
        shape = self._type(value).shape
        if value in self.varying:
            return new
        if value.constant is not None:
            return self.builder.constant(value.constant, self._type(value))
        source = new.repeated or new
        return self.builder.broadcast(
            source if not source.type.shape else self.builder.reshape(new, (1, *shape[1:])), shape
        )

    def _spread(self, each_programs: Value, shape: tuple[int, ...]) -> Value:
        """One element for each program, repeated over the program's whole block."""
        column = self.builder.reshape(each_programs, (self.programs,) + (1,) * (len(shape) - 1))
        return self.builder.broadcast(column, shape)

    def _with_an_axis(self, op: Op, active: Value) -> None:
        builder = self.builder
        operands = [self._wide(operand) for operand in op.operands]
        types = [self._type(result) for result in op.results]
        if op.name == "broadcast" and not op.source.type.shape:
            self.new[op.result] = self._spread(operands[0], types[0].shape)
            return
        if op.name == "hint" and not op.source.type.shape:  # its promise is about each element, as on a last axis of 1
            column = builder.reshape(operands[0], (self.programs, 1))
            hinted = builder.value("hint", column, **_attributes(op))
            self.new[op.result] = builder.reshape(hinted, (self.programs,))
            return
        if op.name in ACCESSES:
            operands[1] = builder.value("and", operands[1], self._spread(active, operands[0].type.shape))
        regions = [region.clone(self.new) for region in op.regions]
        self._rename(op.results, builder.op(op.name, operands, types, regions, **_attributes(op)).results)

    def _rename(self, olds: list[Value], news: list[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            new.name = old.name
            self.new[old] = new

    def _passed(self, values: list[Value], variables: list[Value]) -> list[Value]:
        pairs = zip(values, variables, strict=True)
        return [
            self._wide(value) if variable in self.varying else self.new.get(value, value) for value, variable in pairs
        ]

    def _types(self, values: list[Value]) -> list[Type]:
        return [self._type(value) if value in self.varying else value.type for value in values]

    def _control(self, op: Op, active: Value) -> None:
        """A loop or a branch that all the programs go through alike."""
        tested = op.bounds if op.name == "for" else [op.condition]
        initial = self._passed(op.initial, op.results) if op.name == "for" else []
        regions: list[Region] = []
        for region in op.regions:
            with self.builder.region(*self._types(region.arguments)) as new:
                self._rename(region.arguments, new.arguments)
                self.widen(region.ops[:-1], active)
                self.builder.finish(*self._passed(region.yielded, op.results))
            regions.append(new)
        self.builder.location = op.location
        operands = [*self._passed(tested, tested), *initial]
        self._rename(
            op.results, self.builder.op(op.name, operands, self._types(op.results), regions, **op.attrs).results
        )

    def _both_branches(self, branch: Op, active: Value) -> None:
        builder = self.builder
        condition = self.new[branch.condition]
        yielded = []
        for region, test in zip(branch.regions, (condition, builder.binary("xor", condition, 1)), strict=True):
            self.widen(region.ops[:-1], builder.value("and", active, test))
            yielded.append([self._wide(value) for value in region.yielded])
        chosen = [
            builder.value("select", self._spread(condition, a.type.shape), a, b) for a, b in zip(*yielded, strict=True)
        ]
        self._rename(branch.results, chosen)


def _attributes(op: Op) -> dict[str, Any]:
    """An op's attributes, once each of its axes has moved along by one."""
    moved = dict(op.attrs)
    for name, value in op.attrs.items():
        if name == "axis":
            moved[name] = value + 1
        elif name == "axes":
            moved[name] = tuple(axis + 1 for axis in value)
        elif name == "order":
            moved[name] = (0, *(axis + 1 for axis in value))
        elif name == "origin":
            moved[name] = (0, *value)
        elif name in ("divisibility", "contiguity", "constancy"):
            moved[name] = (1, *value)
    return moved
