"""Two-block dots: let the tensor cores of two multiprocessors share one B.

Neighbouring programs of a matmul mostly have the same tile of B. Blackwell can run their two dots as one of twice the
rows, for which each block holds its own A and only half of B. That halves what B takes of shared memory, and of L2's
bandwidth. The first block of the pair, the *leader*, starts the dots, so both producers signal its barriers.

    tma_load %b, %n0, %k0                    for round in range(1 if the two programs have the same B else 2):
    tcgen05_mma %a, %b, %sum          =>         tma_load %half, (the %n0 of the round's program) + ... {paired=True}
                                                 tcgen05_mma %a, %half, %sum {paired=True}

Nothing is assumed of how programs map to tiles. Where the two have different B's, the pair goes round twice, once
with each, and each block drops the sum that is not its own.
"""

from __future__ import annotations

import functools

import attrs

from minitri.analysis.boxes import box_sides
from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Region, Type, Value
from minitri.ir.expressions import PROGRAMS
from minitri.ir.layout import SharedLayout, axis_bits
from minitri.ir.storage import allocation_of
from minitri.ir.types import BOOL, I32
from minitri.schedule.pairs import Half, Pairing
from minitri.schedule.persistence import loop_over_programs

_BLOCKS = 2


def pair_dots(context: Context, plan: Pairing | None) -> None:
    if plan is None:
        return
    (roles,) = context.analyses.find("roles")
    producer, multiplier, consumers = roles.regions
    corners = _Corners(plan, loop_over_programs(producer))
    for half in plan.halves:
        _halve(context, half)
    _load_in_rounds(corners, plan)
    _multiply_in_rounds(corners, multiplier)
    _drop_the_other_sum(corners, consumers)
    context.kernel.plan_launch(cluster=_BLOCKS, paired=True)
    context.require(context.running, ("rem", PROGRAMS, _BLOCKS), 0, 0)
    context.did(plan.loop, "two blocks multiply as one, and each holds half of B")


class _Corners:
    """Works out, in any role, where another program's tiles of B are."""

    def __init__(self, plan: Pairing, programs: Op) -> None:
        self.programs = programs
        self.formulas = plan.formulas
        by_program = _depending_on(plan.formulas, programs.index)
        by_k = _depending_on(plan.formulas, plan.loop.index, plan.loop.iteration)
        self.fixed = [op for op in plan.formulas if op.result not in by_k]
        # Two programs have the same tiles at every step if they agree in these parts of the corners.
        used = [x for op in plan.formulas if op.result in by_k for x in op.operands]
        used += [x for load in plan.loads for x in load.coordinates]
        self.telling = [value for value in dict.fromkeys(used) if value in by_program and value not in by_k]

    def differ(self, builder: Builder, programs: Op) -> Value:
        """`programs` is the loop over them, in the builder's role."""
        both = []
        for program in (programs.index, builder.binary("xor", programs.index, 1)):
            counters = {self.programs.index: program, self.programs.iteration: programs.iteration}
            both.append(builder.replay(self.fixed, counters, self.telling))
        tests = [builder.value("ne", own, other) for own, other in zip(*both, strict=True)]
        return functools.reduce(functools.partial(builder.value, "or"), tests, builder.constant(False, Type(BOOL)))

    def in_rounds(self, programs: Op, op: Op) -> Op:
        """Put a loop of rounds round one of the ops of a program."""
        builder = Builder(location=op.location)
        zero, one, two = (builder.constant(number, Type(I32)) for number in range(3))
        rounds = builder.value("select", self.differ(builder, programs), two, one)
        with builder.region(Type(I32), Type(I32)) as body:
            builder.ops.append(op)
            builder.finish()
        loop = builder.op("for", [zero, rounds, one], [], [body])
        loop.index.name = "round"
        _replace(programs.body, op, builder.ops)
        return loop


def _depending_on(ops: list[Op], *values: Value) -> set[Value]:
    found = set(values)
    for op in ops:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


def _replace(region: Region, op: Op, ops: list[Op]) -> None:
    at = region.ops.index(op)
    region.ops[at : at + 1] = ops


def _halve(context: Context, half: Half) -> None:
    """Give the tile's buffers and its tensor map half the columns."""
    kernel = context.kernel
    load = half.load
    allocation = allocation_of(load.buffer)
    users = context.analyses.users
    allocation.result.type = half.buffer
    for slot in (op for op in users[allocation.result] if op.name == "slot"):
        slot.result.type = half.buffer
        for view in (op for op in users[slot.result] if op.name == "view"):
            view.result.type = half.buffer if half.axis else _transposed(half.buffer)
    assert load.buffer.op is not None and load.buffer.op.slot.op is not None
    load.buffer.op.slot.op.attrs["bytes"] -= half.buffer.bytes
    maps = list(kernel.launch.tensor_maps)
    tensor = maps[load.attrs["map"]]
    if sum(op.attrs.get("map") == load.attrs["map"] for op in context.analyses.ops) > 1:
        load.attrs["map"] = len(maps)
        maps.append(tensor)
    sides, swizzle = box_sides(half.buffer, load.attrs["axes"])
    maps[load.attrs["map"]] = attrs.evolve(tensor, box=sides + tensor.box[len(sides) :], swizzle=swizzle)
    kernel.plan_launch(tensor_maps=tuple(maps))


def _transposed(buffer: Buffer) -> Buffer:
    offsets = (buffer.shared_layout.offset(bit) for axis in (0, 1) for bit in axis_bits(buffer.shape, axis))
    return Buffer(buffer.element, buffer.shape[::-1], shared_layout=SharedLayout(tuple(offsets)))


def _load_in_rounds(corners: _Corners, plan: Pairing) -> None:
    programs = corners.programs
    rounds = corners.in_rounds(programs, plan.loop)
    halves = {half.load: half for half in plan.halves}
    for load in plan.loads:
        builder = Builder(location=load.location)
        program = builder.value("or", builder.binary("and", programs.index, ~1), rounds.index)
        corner = builder.replay(corners.formulas, {programs.index: program}, load.coordinates)
        if half := halves.get(load):
            along = load.attrs["axes"].index(half.axis)
            before = builder.binary("mul", builder.value("cluster_rank", type=Type(I32)), half.buffer.shape[half.axis])
            corner[along] = builder.value("add", corner[along], before)
        load.operands[-len(corner) :] = corner
        _replace(plan.loop.body, load, [*builder.ops, load])
    for load in plan.loop.body.find("tma_load"):
        load.attrs["paired"] = True


def _has_rank(builder: Builder, rank: int) -> Value:
    return builder.binary("eq", builder.value("cluster_rank", type=Type(I32)), rank)


def _multiply_in_rounds(corners: _Corners, role: Region) -> None:
    programs = loop_over_programs(role)
    corners.in_rounds(programs, next(op for op in programs.body.ops if op.name == "if" and op.regions[0].find("for")))
    for dot in role.find("tcgen05_mma"):
        dot.attrs["paired"] = True
    builder = Builder(location=programs.location)
    with builder.only_if(_has_rank(builder, 0)):
        builder.ops.append(programs)
    _replace(role, programs, builder.ops)


def _drop_the_other_sum(corners: _Corners, role: Region) -> None:
    """The leader's round comes first."""
    programs = loop_over_programs(role)
    (wait,) = (op for op in programs.body.find("consumer_wait") if op.ring.op and "sums" in op.ring.op.attrs)
    collecting = next(op.regions[0] for op in programs.body.find("if") if wait in op.regions[0].ops)
    before = Builder(location=wait.location)
    after = Builder(location=wait.location)
    differ = corners.differ(before, programs)
    for builder, rank in ((before, 1), (after, 0)):
        with builder.only_if(builder.value("and", differ, _has_rank(builder, rank))):
            builder.op("consumer_release", [wait.ring, builder.value("consumer_wait", wait.ring, type=Type(I32))])
    collecting.ops = [*before.ops, *collecting.ops[:-1], *after.ops, collecting.ops[-1]]
