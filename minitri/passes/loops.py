"""Pieces that the passes which restructure loops share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from minitri.ir import Builder, Op, Type, Value
from minitri.ir.types import DTYPES
from minitri.passes.analysis.affine import AffineAnalysis
from minitri.passes.analysis.indices import counts_up


def trip_count(builder: Builder, loop: Op) -> Value:
    start, stop, step = loop.operands[:3]
    counter = start.type
    if not counts_up(loop):
        start, stop, step = stop, start, builder.constant(-step.constant, counter)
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
