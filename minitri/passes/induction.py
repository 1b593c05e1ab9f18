"""Replace variables that grow by a fixed amount with a formula.

`pointers += BK` carries a whole tile of 64-bit addresses round the loop, and hides where it came from. As
`first + trips * BK` it is a pure function of a scalar: it can be had in any layout, computed for a later trip,
or seen to be a box.

    for ... do(%k, %trips, %p = %first) {         for ... do(%k, %trips) {
      load %p                               =>      %p = offset %first, broadcast (mul %trips, 64)
      yield (offset %p, 64)                         load %p
"""

from __future__ import annotations

from minitri.ir import Builder, Op, Pointer, Type, Value, rewrite
from minitri.ir.core import carried
from minitri.ir.types import I32, I64
from minitri.passes.context import Context


def close_inductions(context: Context) -> None:
    def close(loop: Op, builder: Builder) -> None:
        if loop.name != "for":
            return
        inside, top = loop.inner_values(), Builder(location=loop.location)
        formulas: dict[Value, Value] = {}
        for initial, variable, following, _ in carried(loop):
            increments = _increments(variable, following, inside)
            if increments is None:
                continue
            formulas[variable] = _formula(top, initial, increments, loop.body.arguments[1])
            if increments:
                formulas[variable].name = variable.name
                context.did(loop, f"`{variable.name}` is computed from the number of trips, not carried")
        # The variable is still yielded, for whatever reads it after the loop; if nothing does, it is now dead.
        loop.body.substitute(formulas)
        loop.body.ops[:0] = top.ops

    rewrite(context.kernel.body, close)


def _increments(variable: Value, following: Value, inside: set[Value]) -> list[tuple[str, Value]] | None:
    """The (op, invariant amount) steps that lead from a variable to its next value, if that is all there is."""
    element = variable.type.element
    if following is not variable and not isinstance(element, Pointer) and element not in (I32, I64):
        return None
    increments = []
    while following is not variable:
        op = following.made_by("add", "sub", "offset")
        if op is None:
            return None
        following, amount = op.operands
        if op.name == "add" and amount in inside:
            following, amount = amount, following
        if amount in inside:
            return None
        increments.append((op.name, amount))
    return increments


def _formula(builder: Builder, initial: Value, increments: list[tuple[str, Value]], trips: Value) -> Value:
    value = initial
    for name, amount in increments:
        # Each step of a pointer was a 64-bit addition, so their sum may well not fit in 32 bits.
        element = I64 if name == "offset" else amount.type.element
        if amount.constant is not None:
            amount = builder.constant(amount.constant, Type(element))
        elif (broadcast := amount.made_by("broadcast")) and not broadcast.operands[0].type.shape:
            amount = broadcast.operands[0]
        total = builder.binary("mul", builder.cast(amount, element), builder.cast(trips, element))
        is_scalar_move = name == "offset" and not total.type.shape
        value = _moved(builder, value, total) if is_scalar_move else builder.binary(name, value, total)
    return value


def _moved(builder: Builder, pointers: Value, distance: Value) -> Value:
    """Move the scalar that a tile of pointers starts from. What then stays in registers is offsets, half as wide."""
    steps = []
    while pointers.type.shape and (op := pointers.made_by("offset", "broadcast", "reshape")):
        steps.append(op)
        pointers = op.operands[0]
    moved = builder.binary("offset", pointers, distance)
    for op in reversed(steps):
        moved = builder.clone(op, {op.operands[0]: moved}).result
    return moved
