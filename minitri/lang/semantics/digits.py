"""Lets a Python float argument keep all its digits for float64 data, though its type is float32.

Such a tensor carries a formula for its value in float64. So does each float32 that is computed from only these,
integers and literals. The formula emits nothing until the tensor is converted to float64. Only then does the kernel's
parameter become a float64, so every other kernel is just as it would be without this.

Only continuous functions pass a formula on. If `floor` did, it could give one integer in float32 and the next in
float64, and a kernel that took an index from the first and a weight from the second would be wrong by a whole element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs

from minitri import ir
from minitri.lang.semantics.context import current
from minitri.lang.semantics.dtypes import float32, float64
from minitri.lang.semantics.tensor import emit, is_constant, tensor

Function = TypeVar("Function")


@attrs.define(eq=False)
class Formula:
    """`function(*operands)` gives the value in float64, once each float among the operands is itself in float64."""

    function: Callable[..., tensor]
    operands: Sequence[Any]
    has_argument: bool  # a value that comes from literals alone is rounded as in Triton
    arms: Sequence[Any] = ()  # of a branch's result, the values that `function` widens inside the arms
    result: tensor | None = None
    emitted_in: list[ir.Op] | None = None  # the ops that hold `result`; no other region can be sure to see it


def with_formula(x: tensor, formula: Formula | None) -> tensor:
    marked = tensor(x.handle, x.dtype)
    marked.formula = formula
    return marked


def literal(x: tensor, number: float) -> tensor:
    """A literal that has become a float32 tensor, and still knows its digits in case it meets an argument."""
    return with_formula(x, Formula(lambda wide: wide, (number,), has_argument=False))


def continuous(function: Function) -> Function:
    """Marks a function of the language that takes float32 and float64 alike, and has no steps."""
    vars(function)["is_continuous"] = True
    return function


def derived(result: Any, function: Callable[..., tensor], operands: Sequence[Any]) -> Any:
    """The result of `function(*operands)`, with a formula if no float32 data went into it."""
    if type(result) is not tensor or result.dtype is not float32:
        return result
    formulas = [x.formula for x in operands if isinstance(x, tensor) and not x.dtype.is_int()]
    # A tuple of operands, as `max` takes, is not looked into.
    is_opaque = None in formulas or not all(is_constant(x) for x in operands if not isinstance(x, tensor))
    if is_opaque or not (formulas or any(isinstance(x, float) for x in operands)):
        return result
    return with_formula(result, Formula(function, operands, any(each and each.has_argument for each in formulas)))


def in_float64(value: Any) -> Any:
    """A Python float, or a tensor that has a formula, with all its digits. Anything else is given back."""
    ops = current().ops
    # A long unrolled sum is too deep for recursion.
    pending = _formulas([value])
    while pending:
        formula = pending[-1]
        inputs = _formulas(formula.operands) + _sources(formula.arms)
        if formula.emitted_in is ops:
            pending.pop()
        elif missing := [each for each in inputs if each.emitted_in is not ops]:
            pending += missing
        else:
            formula.result = formula.function(*map(_emitted, formula.operands))
            formula.emitted_in = ops
            formula.arms = ()
    return _emitted(value)


def _formulas(values: Sequence[Any]) -> list[Formula]:
    return [x.formula for x in values if isinstance(x, tensor) and x.formula]


def _sources(values: Sequence[Any]) -> list[Formula]:
    """The arguments and the results of branches that these values come from. Any region can ask for those."""
    reached = _formulas(values)
    seen = set(reached)
    for formula in reached:
        fresh = [each for each in _formulas(formula.operands) if each not in seen]
        seen.update(fresh)
        reached += fresh
    return [formula for formula in reached if not formula.operands]


def _emitted(value: Any) -> Any:
    if isinstance(value, float):
        return emit("constant", float64, (), value=float(value))
    return value.formula.result if isinstance(value, tensor) and value.formula else value


class FloatArgument:
    """A parameter that is a float32, unless the kernel turns out to need the float64 that it was rounded from."""

    def __init__(self, narrow: ir.Value) -> None:
        self.narrow = narrow
        self.wide: ir.Value | None = None
        self.tensor = with_formula(tensor(narrow, float32), Formula(self._use_wide, (), has_argument=True))

    def _use_wide(self) -> tensor:
        self.wide = self.wide or ir.Value(ir.Type(float64.element), self.narrow.name)
        return tensor(self.wide, float64)

    def settle(self, body: ir.Region) -> None:
        """Where the float64 was used, make that the parameter, and round it at the top of the kernel."""
        if self.wide is not None:
            body.arguments[body.arguments.index(self.narrow)] = self.wide
            self.narrow.op = ir.Op("cast", [self.wide], [self.narrow], {}, [], body.ops[-1].location)
            body.ops.insert(0, self.narrow.op)
