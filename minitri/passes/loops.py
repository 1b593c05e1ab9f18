"""Pieces that the passes which restructure loops share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from minitri.ir import Builder, Op, Type, Value
from minitri.ir.core import carried
from minitri.ir.types import DTYPES
from minitri.passes.analysis.affine import AffineAnalysis
from minitri.passes.analysis.indices import counts_up
from minitri.passes.analysis.structure import Structure


def trip_count(builder: Builder, loop: Op) -> Value:
    start, stop, step = loop.operands[:3]
    if counts_up(loop):
        return trips_between(builder, start, stop, step)
    return trips_between(builder, stop, start, builder.constant(-step.constant, step.type))


def trips_between(builder: Builder, start: Value, stop: Value, step: Value) -> Value:
    """The length of a range that counts up."""
    counter = start.type
    # The distance between two signed numbers fits only in an unsigned one.
    unsigned = DTYPES[f"u{counter.element.bits}"]
    distance = builder.cast(builder.binary("sub", builder.value("sub", stop, start), 1), unsigned)
    trips = builder.binary("add", builder.value("div", distance, builder.cast(step, unsigned)), 1)
    runs = builder.value("lt", start, stop)
    return builder.value("select", runs, builder.cast(trips, counter.element), builder.constant(0, counter))


def constant_trips(affine: AffineAnalysis, loop: Op) -> int | None:
    start, stop, step = affine(loop.operands[0]), affine(loop.operands[1]), loop.operands[2].constant
    distance = (stop - start).base.number if start and stop else None
    return len(range(0, distance, step)) if distance is not None and step else None


def counters_at(builder: Builder, loop: Op, trips: Value) -> dict[Value, Value]:
    """The loop's index and trip counter as they are after `trips` trips, as a mapping for `clone`."""
    start, _, step = loop.operands[:3]
    index = builder.value("add", start, builder.value("mul", trips, step))
    return dict(zip(loop.body.arguments[:2], (index, trips), strict=True))


def replay(
    builder: Builder, ops: Iterable[Op], mapping: dict[Value, Value], wanted: Sequence[Value] = ()
) -> list[Value]:
    """Copy ops, and give the copies of some values."""
    for op in ops:
        builder.clone(op, mapping)
    return [mapping.get(value, value) for value in wanted]


def carry(loop: Op, initial: Value, name: str = "") -> tuple[Value, Value]:
    """Add a variable to a loop: gives it inside and after. The caller appends its next value to the `yield`."""
    loop.operands.append(initial)
    loop.body.arguments.append(Value(initial.type, name))
    loop.results.append(Value(initial.type, name, loop))
    return loop.body.arguments[-1], loop.results[-1]


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def needed_for(structure: Structure, loop: Op, values: Sequence[Value]) -> list[Op | Value]:
    """The ops of a loop's body, and its variables, that it takes to compute these values on every trip."""
    following = {variable: next_value for _, variable, next_value, _ in carried(loop)}
    found: dict[Op | Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        item = value.op or value
        if item not in found and structure.region[value] is loop.body and (value.op or value in following):
            found[item] = None
            pending += value.op.inputs() if value.op else [following[value]]
    return list(found)


def unroll(builder: Builder, loop: Op, factor: int, first: Collection[Op | Value] = ()) -> None:
    """Build a loop that does `factor` trips at a time, and leave `loop` the trips that remain.

    What is in `first`, which must need nothing else, is done for all of those trips before the rest.
    """
    counter, initial, variables = loop.operands[0].type, loop.operands[3:], loop.body.arguments[2:]
    zero, one = builder.constant(0, counter), builder.constant(1, counter)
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
                state |= zip(own, replay(builder, ops, mapping, list(own.values())), strict=True)
        builder.finish(*state.values())
    unrolled = builder.op("for", [zero, rounds, one, *initial], types_of(initial), [body], **loop.attrs)
    done, (index, trips) = builder.binary("mul", rounds, factor), loop.body.arguments[:2]
    # After the very last trip the index may have overflowed, and would seem to be short of the end again.
    resume = counters_at(builder, loop, done)[index]
    stop = builder.value("select", builder.value("lt", done, count), loop.operands[1], resume)
    loop.operands = [resume, stop, loop.operands[2], *unrolled.results]
    # The second loop counts its trips from zero, but closed inductions need all the trips so far.
    top = Builder(location=loop.location)
    loop.body.substitute({trips: top.value("add", trips, done)})
    loop.body.ops[:0] = top.ops
