"""Turns state that ops read and update, such as a ring's position, into SSA values.

Straight-line code needs only the latest value. A loop or a branch that updates some state gets a variable for it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence

from minitri.ir.builder import Builder
from minitri.ir.core import Op, Region, Value
from minitri.ir.ops import CONTROL

State = dict[Hashable, Value]
Step = Callable[[Op, Builder, State], Sequence[Value] | None]
"""As the rewriter of `rewrite`, but it may also read the state and assign to it."""


def thread_state(region: Region, state: State, updates: Callable[[Op], Collection[Hashable]], step: Step) -> None:
    """Offer each op to `step`, with the state as it is there. `updates` says beforehand what `step` will assign to."""
    threader = _Threader(updates, step)
    threader.visit(region, dict(state))
    region.substitute(threader.replaced)


class _Threader:
    def __init__(self, updates: Callable[[Op], Collection[Hashable]], step: Step) -> None:
        self.updates = updates
        self.step = step
        self.replaced: dict[Value, Value] = {}

    def visit(self, region: Region, state: State) -> None:
        builder = Builder()
        pending = region.ops[::-1]
        while pending:
            op = pending.pop()
            builder.location = op.location
            if op.name == "while" and self._updated_in(op.regions[0].walk(), state):
                pending += [op, *reversed(_move_test_out(op))]
            elif op.name in CONTROL:
                self._add_variables(op, state)
                builder.ops.append(op)
            elif (values := self.step(op, builder, state)) is None:
                builder.ops.append(op)
            else:
                self.replaced.update(zip(op.results, values, strict=True))
        region.ops = builder.ops

    def _updated_in(self, ops: Sequence[Op], state: State) -> list[Hashable]:
        updated = {key for op in ops for key in self.updates(op)}
        return [key for key in state if key in updated]

    def _add_variables(self, op: Op, state: State) -> None:
        keys = self._updated_in(op.walk(), state)
        for region in op.regions:
            inside = dict(state)
            if op.name != "if":
                variables = [Value(state[key].type, state[key].name) for key in keys]
                region.arguments += variables
                inside.update(zip(keys, variables, strict=True))
            self.visit(region, inside)
            if op.name != "while" or region is op.body:
                region.yielded.extend(inside[key] for key in keys)
        for key in keys:
            if op.name != "if":
                op.operands.append(state[key])
            state[key] = Value(state[key].type, state[key].name, op)
            op.results.append(state[key])


def _move_test_out(loop: Op) -> list[Op]:
    """A `while` loop's test yields only its answer, so it cannot update state. Gives the ops to put before the loop.

    The test is made there and at the end of the body instead, and its answer becomes a variable.
    """
    test, body = loop.regions
    (answer,) = test.yielded
    first = dict(zip(test.arguments, loop.operands, strict=True))
    later = dict(zip(test.arguments, body.yielded, strict=True))
    before = [op.clone(first) for op in test.ops[:-1]]
    body.ops[-1:-1] = [op.clone(later) for op in test.ops[:-1]]
    loop.operands.append(first.get(answer, answer))
    body.yielded.append(later.get(answer, answer))
    for region in loop.regions:
        region.arguments.append(Value(answer.type))
    loop.results.append(Value(answer.type, op=loop))
    test.ops = test.ops[-1:]
    test.yielded[0] = test.arguments[-1]
    return before
