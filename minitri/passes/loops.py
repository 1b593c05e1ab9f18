"""Pieces that the passes which restructure loops share."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from minitri.analysis.axis_info import counts_up
from minitri.ir import Builder, Op, Type, Value
from minitri.ir.core import carried
from minitri.ir.types import DTYPES, I32, U32


def trip_count(builder: Builder, loop: Op) -> Value:
    start, stop, step = loop.bounds
    if counts_up(loop):
        return iterations_between(builder, start, stop, step)
    return iterations_between(builder, stop, start, builder.constant(-step.constant, step.type))


def iterations_between(builder: Builder, start: Value, stop: Value, step: Value) -> Value:
    """The length of a range that counts up."""
    counter = start.type
    # The distance between two signed numbers fits only in an unsigned one.
    unsigned = DTYPES[f"u{counter.element.bits}"]
    distance = builder.cast(builder.binary("sub", builder.value("sub", stop, start), 1), unsigned)
    iterations = builder.binary("add", builder.value("div", distance, builder.cast(step, unsigned)), 1)
    runs = builder.value("lt", start, stop)
    return builder.value("select", runs, builder.cast(iterations, counter.element), builder.constant(0, counter))


def counters_at(builder: Builder, loop: Op, iterations: Value) -> dict[Value, Value]:
    """The loop's index and iteration counter as they are after `iterations` iterations, as a mapping for `clone`."""
    index = builder.value("add", loop.start, builder.value("mul", iterations, loop.step))
    return {loop.index: index, loop.iteration: iterations}


def program_ids(builder: Builder, number: Value, sizes: list[Value]) -> list[Value]:
    """The place of the program with this number on each axis of a grid. The first axis varies fastest."""
    if len(sizes) == 1:
        return [number]
    rest = builder.cast(number, U32)
    ids = []
    for size in sizes[:-1]:
        ids.append(builder.cast(builder.binary("rem", rest, builder.cast(size, U32)), I32))
        rest = builder.binary("div", rest, builder.cast(size, U32))
    return [*ids, builder.cast(rest, I32)]


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def unroll_by(builder: Builder, loop: Op, factor: int, first: Collection[Op | Value] = ()) -> None:
    """Build a loop that does `factor` iterations at a time, and leave `loop` the iterations that remain.

    What is in `first`, which must need nothing else, is done for all of those iterations before the rest.
    """
    counter = loop.start.type
    initial = loop.initial
    variables = loop.variables
    zero = builder.constant(0, counter)
    one = builder.constant(1, counter)
    count = trip_count(builder, loop)
    rounds = builder.binary("div", count, factor)
    with builder.region(counter, counter, *types_of(initial)) as body:
        start = builder.binary("mul", body.arguments[1], factor)
        state = dict(zip(variables, body.arguments[2:], strict=True))
        mappings: list[dict[Value, Value]] = [{} for _ in range(factor)]
        for is_early in (True, False) if first else (False,):
            ops = [op for op in loop.body.ops[:-1] if (op in first) == is_early]
            own = {x: following for _, x, following, _ in carried(loop) if (x in first) == is_early}
            for copy, mapping in enumerate(mappings):
                mapping |= {} if mapping else counters_at(builder, loop, builder.binary("add", start, copy))
                mapping |= {variable: state[variable] for variable in own}
                state |= zip(own, builder.replay(ops, mapping, list(own.values())), strict=True)
            if is_early:
                builder.op("schedule_fence")
        builder.finish(*state.values())
    unrolled = builder.op("for", [zero, rounds, one, *initial], types_of(initial), [body], **loop.attrs)
    done = builder.binary("mul", rounds, factor)
    # After the very last iteration the index may have overflowed, and would seem to be short of the end again.
    resume = counters_at(builder, loop, done)[loop.index]
    stop = builder.value("select", builder.value("lt", done, count), loop.stop, resume)
    loop.operands = [resume, stop, loop.step, *unrolled.results]
    skip_iterations(loop, done)


def skip_iterations(loop: Op, done: Value) -> None:
    """A loop that resumes counts its iterations from zero, but closed inductions need all the iterations so far."""
    top = Builder(location=loop.location)
    loop.body.substitute({loop.iteration: top.value("add", loop.iteration, done)})
    loop.body.ops[:0] = top.ops
