"""Loop rotation: keep the tensor cores at work during the arithmetic between two dots.

In attention each step waits for the one before: scores, softmax, weighted sum. But the weighted sum is not needed
until the next iteration's, so it can be put off and run beside the next iteration's softmax.

    for i in range(n):                     s = wgmma(q, k[0]); p = softmax(s)
        s = wgmma(q, k[i])                 for i in range(1, n):
        p = softmax(s)              =>         s = wgmma(q, k[i]); acc = wgmma(p, v[i - 1], acc)
        acc = wgmma(p, v[i], acc)              p = softmax(s)                    beside the second
                                           acc = wgmma(p, v[n - 1], acc)

The arithmetic is unchanged. Both dots' results and the second's operand are alive at once, so there must be
registers for all three.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.passes.loops import counters_at, trip_count, types_of
from minitri.schedule.overlap import Rotation, touching


def rotate(context: Context, rotations: list[Rotation]) -> None:
    by_loop = {rotation.loop: rotation for rotation in rotations}

    def build(loop: Op, builder: Builder) -> Sequence[Value] | None:
        if loop not in by_loop:
            return None
        context.did(loop, "the loop is rotated: its second dot overlaps the next iteration's arithmetic")
        return _Rotator(by_loop[loop], builder).build()

    if rotations:
        rewrite(context.kernel.body, build)


class _Rotator:
    """The new loop's state is the old one's but for the second dot's sum, and then that dot's operands."""

    def __init__(self, rotation: Rotation, builder: Builder) -> None:
        self.rotation = rotation
        self.loop = rotation.loop
        self.builder = builder
        self.kept = [at for at in range(len(self.loop.variables)) if at != rotation.position]
        self.passed_on = [self.loop.body.yielded[at] for at in self.kept] + rotation.crossing

    def build(self) -> Sequence[Value]:
        builder = self.builder
        loop = self.loop
        count = trip_count(builder, loop)
        with builder.region() as some:
            mapping = counters_at(builder, loop, builder.constant(0, count.type))
            mapping.update(zip(loop.variables, loop.initial, strict=True))
            state = builder.replay(self.rotation.head, mapping, self.passed_on)
            state = self._steady_state(count, state)
            final = state[: len(self.kept)]
            final.insert(self.rotation.position, self._tail(state))
            builder.finish(*final)
        with builder.region() as none:
            builder.finish(*loop.initial)
        return builder.op("if", [builder.binary("gt", count, 0)], types_of(loop.initial), [some, none]).results

    def _tail(self, state: Sequence[Value]) -> Value:
        mapping = dict(zip(self.rotation.crossing, state[len(self.kept) :], strict=True))
        return self.builder.replay(self.rotation.tail, mapping, [self.rotation.total])[0]

    def _steady_state(self, count: Value, state: list[Value]) -> list[Value]:
        builder = self.builder
        loop = self.loop
        rotation = self.rotation
        early = [op for op in rotation.head if op not in rotation.late]
        cut = early.index(rotation.first_wait) + 1
        # Of the late ops, those that need the sum go first, since that is where the wait for it will be.
        for_the_operand = touching(rotation.late, {rotation.crossing[0]})
        late = [op for op in rotation.late if op not in for_the_operand] + for_the_operand
        with builder.region(count.type, count.type, *types_of(state)) as body:
            iteration, _, *variables = body.arguments
            mapping = counters_at(builder, loop, iteration)
            mapping.update(zip((loop.variables[at] for at in self.kept), variables, strict=False))
            builder.replay(early[:cut], mapping)
            mapping[loop.variables[rotation.position]] = self._tail(variables)
            builder.finish(*builder.replay(early[cut:] + late, mapping, self.passed_on))
        one = builder.constant(1, count.type)
        return builder.op(
            "for", [one, count, one, *state], types_of(state), [body], number=loop.attrs["number"]
        ).results
