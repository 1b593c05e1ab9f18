"""What is known of the values in a block of floats: that none is negative, or that they are counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from minitri.analysis.def_use import DefUse
from minitri.ir import Value
from minitri.ir.ops import REARRANGING, data_operands

_KEEP_THE_SIGN = frozenset(("add", "mul", "div", "fma", "min", "max", "cast", "select", "hint", *REARRANGING))
_NEVER_NEGATIVE = ("ex2.", "sqrt.")
_LARGEST_STEP = 1 << 24


def is_never_negative(def_use: DefUse, value: Value) -> bool:
    """A NaN is not negative."""
    return _holds(value, functools.partial(_rests_on, def_use), {})


def counts_among(def_use: DefUse, values: Iterable[Value]) -> set[Value]:
    """Those that are made by adding whole constants to one, as the weights of Welford's variance are.

    Such a number is whole, and modest: a sum stops growing once its last place is over twice the step.
    """
    known: dict[Value, bool] = {}
    sources = functools.partial(_counted_from, def_use)
    return {value for value in values if value.constant is None and _holds(value, sources, known)}


def _holds(start: Value, rests_on: Callable[[Value], list[Value] | None], known: dict[Value, bool]) -> bool:
    """A proof by induction: a loop's variable is taken to have a property, while all that it is set to is looked at."""
    seen = {start}
    pending = [start]
    while pending:
        value = pending.pop()
        sources = ([] if known[value] else None) if value in known else rests_on(value)
        if sources is None:
            known[start] = False
            return False
        pending += set(sources) - seen
        seen.update(sources)
    known.update(dict.fromkeys(seen, True))
    return True


def _counted_from(def_use: DefUse, value: Value) -> list[Value] | None:
    if value in def_use.assigned:
        return def_use.assigned[value]
    if value.constant is not None:
        return [] if abs(value.constant) <= _LARGEST_STEP and value.constant % 1 == 0 else None
    op = value.made_by("add", "select", "hint", *REARRANGING)
    if op is None or (op.name == "add" and all(each.constant is None for each in op.operands)):
        return None
    return data_operands(op)


def _rests_on(def_use: DefUse, value: Value) -> list[Value] | None:
    """The values that must not be negative for this one not to be. None if it may be in any case."""
    op = value.op
    if not value.type.element.is_signed:
        return []
    if value in def_use.assigned:
        return def_use.assigned[value]
    if value.constant is not None:
        return None if value.constant < 0 else []
    if op is None or not value.type.element.is_float:
        return None
    if op.name == "abs" or (op.name == "instruction" and op.attrs["ptx"].startswith(_NEVER_NEGATIVE)):
        return []
    if op.name in ("mul", "fma") and op.lhs is op.rhs:
        return [op.addend] if op.name == "fma" else []
    if op.name == "max" and any(each.constant is not None and each.constant >= 0 for each in op.operands):
        return []
    if op.name == "reduce" and [inner.name for inner in op.body.ops[:-1]] in (["add"], ["min"], ["max"]):
        return op.operands
    return data_operands(op) if op.name in _KEEP_THE_SIGN else None
