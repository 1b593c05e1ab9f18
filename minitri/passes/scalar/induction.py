"""Induction variables: replace those that grow by a fixed amount with a formula.

`pointers += BK` carries a whole tile of 64-bit addresses round the loop, and hides where it came from. As
`first + iterations * BK` it is a pure function of a scalar: it can be had in any layout, computed for a later
iteration, or seen to be a box.

    for ... do(%k, %done, %p = %first) {         for ... do(%k, %done) {
      load %p                             =>       %p = offset %first, broadcast (mul %done, 64)
      yield (offset %p, 64)                        load %p

If the amount is a scalar that changes from iteration to iteration, the loop carries the sum of those scalars instead.
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Builder, Op, Pointer, Type, Value, rewrite
from minitri.ir.core import carried, carry
from minitri.ir.types import I32, I64


def induction(context: Context) -> None:
    has_closed = False

    def close(loop: Op, builder: Builder) -> None:
        nonlocal has_closed
        if loop.name != "for":
            return
        inside = loop.inner_values()
        top = Builder(location=loop.location)
        formulas: dict[Value, Value] = {}
        for initial, variable, following, _ in list(carried(loop)):
            increments = _increments(variable, following, inside)
            if increments is None:
                continue
            if any(amount in inside for _, amount in increments):
                if variable.type.shape and all(_scalar(Builder(), amount) for _, amount in increments):
                    formulas[variable] = _running_sum(loop, builder, top, initial, increments)
                    has_closed = True
                    context.did(loop, f"`{variable.name}` is carried as one scalar, not a block", "carried-as-scalar")
                continue
            formulas[variable] = _formula(top, initial, increments, loop.iteration)
            if increments:
                formulas[variable].name = variable.name
                has_closed = True
                context.did(
                    loop, f"`{variable.name}` is computed from the number of iterations, not carried", "closed-form"
                )
        # The variable is still yielded, for whatever reads it after the loop; if nothing does, it is now dead.
        loop.body.substitute(formulas)
        loop.body.ops[:0] = top.ops

    rewrite(context.kernel.body, close)
    if has_closed:
        _merge_with_indices(context)


def _merge_with_indices(context: Context) -> None:
    """A second counter that keeps in step with a loop's index is that index, and then so is all computed from both."""
    context.refresh()
    affine = context.analyses.affine
    for loop in context.analyses.find("for"):
        index = loop.index
        if index.type.element is I32:  # sums and products of one type are equal as polynomials even if they overflow
            sums = [op.result for op in loop.body.ops if op.name in ("add", "sub") and op.result.type == index.type]
            loop.body.substitute({value: index for value in sums if affine(value) == affine(index)})


def _increments(variable: Value, following: Value, inside: set[Value]) -> list[tuple[str, Value]] | None:
    """The (op, amount) steps that lead from a variable to its next value, if that is all there is."""
    element = variable.type.element
    if following is not variable and not isinstance(element, Pointer) and element not in (I32, I64):
        return None
    increments = []
    while following is not variable:
        op = following.made_by("add", "sub", "offset")
        if op is None:
            return None
        following, amount = op.operands
        if op.name == "add" and (following not in inside or following.made_by("broadcast") or amount is variable):
            following, amount = amount, following
        increments.append((op.name, amount))
    return increments


def _scalar(builder: Builder, amount: Value) -> Value | None:
    """The one number that a block repeats, if it does."""
    if amount.constant is not None:
        return builder.constant(amount.constant, Type(amount.type.element))
    return amount.repeated or (None if amount.type.shape else amount)


def _running_sum(loop: Op, before: Builder, top: Builder, initial: Value, increments: list[tuple[str, Value]]) -> Value:
    is_pointer = isinstance(initial.type.element, Pointer)
    element = I64 if is_pointer else initial.type.element
    bottom = Builder(location=loop.location)
    total = following = carry(loop, before.constant(0, Type(element)), "moved")[0]
    for name, amount in increments:
        step = bottom.cast(_scalar(bottom, amount) or amount, element)
        following = bottom.value("sub" if name == "sub" else "add", following, step)
    loop.body.ops[-1:-1] = bottom.ops
    loop.body.yielded.append(following)
    return _moved(top, initial, total) if is_pointer else top.binary("add", initial, total)


def _formula(builder: Builder, initial: Value, increments: list[tuple[str, Value]], iterations: Value) -> Value:
    value = initial
    for name, amount in increments:
        # Each step of a pointer was a 64-bit addition, so their sum may well not fit in 32 bits.
        element = I64 if name == "offset" else amount.type.element
        amount = _scalar(builder, amount) or amount
        total = builder.binary("mul", builder.cast(amount, element), builder.cast(iterations, element))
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
