"""Which blocks of floats have no negative element. A NaN counts as having none."""

from __future__ import annotations

from minitri.analysis.def_use import DefUse
from minitri.ir import Value
from minitri.ir.ops import REARRANGING, data_operands

_KEEP_THE_SIGN = frozenset(("add", "mul", "div", "fma", "min", "max", "cast", "select", "hint", *REARRANGING))
_NEVER_NEGATIVE = ("ex2.", "sqrt.")


def is_never_negative(def_use: DefUse, start: Value) -> bool:
    """A loop's variable is assumed not to be, while what is assigned to it is looked at."""
    seen = {start}
    pending = [start]
    while pending:
        sources = _rests_on(def_use, pending.pop())
        if sources is None:
            return False
        pending += set(sources) - seen
        seen.update(sources)
    return True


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
