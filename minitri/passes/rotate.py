"""Rotate a loop of two dots, so that the tensor cores work during the arithmetic between them.

In attention each step waits for the one before: scores, softmax, weighted sum. But the weighted sum is not needed
until the next trip's, so it can be put off and run beside the next trip's softmax.

    for i in range(n):                   s = dot(q, k[0]); p = softmax(s)
        s = dot(q, k[i])                 for i in range(1, n):
        p = softmax(s)           =>          s = dot(q, k[i]); acc = dot(p, v[i - 1], acc)
        acc = dot(p, v[i], acc)              p = softmax(s)                    beside the second dot
                                         acc = dot(p, v[n - 1], acc)

The arithmetic is unchanged. Both dots' results and the second's operand are alive at once, so there must be
registers for all three.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir import Buffer, Builder, Op, Region, Value, rewrite
from minitri.ir.ops import CONTROL, Trait, has_effect, traits
from minitri.passes.analysis.affine import AffineAnalysis
from minitri.passes.analysis.occupancy import MOST_REGISTERS, registers_for
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context
from minitri.passes.loops import constant_trips, counters_at, replay, trip_count, types_of

_BESIDES = 56  # registers for all else


def rotate_loops(context: Context) -> None:
    for roles in context.kernel.body.find("specialize"):
        _rotate_consumers(context, roles.body, (roles.attrs["registers"] or [MOST_REGISTERS])[-1])


def _rotate_consumers(context: Context, consumers: Region, registers: int) -> None:
    affine, users = AffineAnalysis(Structure(context.kernel)), consumers.users()

    def rotate(loop: Op, builder: Builder) -> Sequence[Value] | None:
        if loop.name != "for" or sum(op.name == "wgmma" for op in loop.body.ops) != 2:
            return None
        rotation, trips = _Rotation(loop), constant_trips(affine, loop)
        why = "it has few trips" if trips is not None and trips < 3 else rotation.obstacle(users)
        if not why and rotation.registers(context.warps) > registers:
            why = "there are not enough registers"
        if why:
            context.declined(loop, f"the loop is not rotated: {why}")
            return None
        context.did(loop, "the loop is rotated: its second dot overlaps the next trip's arithmetic")
        return rotation.build(builder)

    rewrite(consumers, rotate)


class _Rotation:
    """The body in four parts: the first dot; the second; what needs the second's last result; and the rest."""

    def __init__(self, loop: Op) -> None:
        self.loop, ops = loop, loop.body.ops[:-1]
        self.first, self.second = (op for op in ops if op.name == "wgmma")
        self.wait = ops[ops.index(self.second) + 1]
        self.crossing = [operand for operand in self.second.operands if not isinstance(operand.type, Buffer)]
        tail = {self.second, self.wait}
        for op in reversed(ops):
            if op.name in ("ring_take", "slot", "view") and any(op.result in later.operands for later in tail):
                tail.add(op)
        tail.update(op for op in ops if op.name == "ring_release" and op.operands[1].op in tail)
        self.tail = [op for op in ops if op in tail]
        self.rest = [op for op in ops if op not in tail]

    def obstacle(self, users: dict[Value, list[Op]]) -> str | None:
        body = self.loop.body
        if users[self.wait.result] != [body.ops[-1]]:
            return "the second dot's result is needed in the same trip"
        if any(op.name in CONTROL or Trait.ORDERS in traits(op) for op in self.rest):
            return "it has branches, loops, barriers or atomics"
        made = {result for op in self.tail for result in op.results} - {self.wait.result}
        taken = {operand for op in self.tail for operand in op.operands} - made - set(self.crossing)
        if any(not made.isdisjoint(op.inputs()) for op in self.rest) or not taken.isdisjoint(self.loop.inner_values()):
            return "the second dot's buffers are not its own"
        self.position = body.yielded.index(self.wait.result)
        # The new operand must not be written while the dot still reads the old, nor be kept twice.
        held = {body.arguments[self.position + 2], *self.crossing}
        self.late = []
        for op in self.rest:
            if not held.isdisjoint([*op.inputs(), *op.results]):
                self.late.append(op)
                held.update(op.results)
        if any(has_effect(op) or op.name == "shared_load" for op in self.late):
            return "the first dot, or an access to memory, needs the second dot's result"
        if self.first.result not in {operand for op in self.rest for operand in op.operands} or len(self.crossing) < 2:
            return "the second dot does not take the first one's result from registers"
        return None

    def registers(self, warps: int) -> int:
        return _BESIDES + sum(registers_for(value, warps) for value in (self.first.result, *self.crossing))

    def build(self, builder: Builder) -> Sequence[Value]:
        loop, counter = self.loop, self.loop.operands[0].type
        variables, initial = loop.body.arguments[2:], loop.operands[3:]
        kept = [at for at in range(len(variables)) if at != self.position]
        passed_on = [loop.body.yielded[at] for at in kept] + self.crossing
        count, cut = trip_count(builder, loop), self.rest.index(self.first) + 2

        def second_dot(state: Sequence[Value]) -> Value:
            mapping = dict(zip(self.crossing, state[len(kept) :], strict=True))
            return replay(builder, self.tail, mapping, [self.wait.result])[0]

        with builder.region() as some:
            mapping = counters_at(builder, loop, builder.constant(0, counter)) | dict(
                zip(variables, initial, strict=True)
            )
            state = replay(builder, self.rest, mapping, passed_on)
            with builder.region(counter, counter, *types_of(state)) as body:
                mapping = counters_at(builder, loop, body.arguments[0])
                mapping.update(zip((variables[at] for at in kept), body.arguments[2:], strict=False))
                replay(builder, (op for op in self.rest[:cut] if op not in self.late), mapping)
                mapping[variables[self.position]] = second_dot(body.arguments[2:])
                replay(builder, (op for op in self.rest[cut:] if op not in self.late), mapping)
                # What needs the sum goes first, since that is where the wait for it will be.
                builder.finish(*replay(builder, self._sum_first(), mapping, passed_on))
            one = builder.constant(1, counter)
            state = builder.op("for", [one, count, one, *state], types_of(state), [body], rotated=True).results
            final = state[: len(kept)]
            final.insert(self.position, second_dot(state))
            builder.finish(*final)
        with builder.region() as none:
            builder.finish(*initial)
        return builder.op("if", [builder.binary("gt", count, 0)], types_of(initial), [some, none]).results

    def _sum_first(self) -> list[Op]:
        operand, dependent = {self.crossing[0]}, []
        for op in self.late:
            if not operand.isdisjoint([*op.inputs(), *op.results]):
                dependent.append(op)
                operand.update(op.results)
        return [op for op in self.late if op not in dependent] + dependent
