"""What a condition says where it holds: the tests that it is made of, and the bounds that those set."""

from __future__ import annotations

from typing import NamedTuple

from minitri.ir import Op, Value

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Bound(NamedTuple):
    value: Value
    order: str  # `lt`, `le`, `gt` or `ge`, with the value on the left
    constant: float

    @property
    def is_upper(self) -> bool:
        return self.order in ("lt", "le")

    @property
    def last_integer(self) -> int:
        """For a value that is an integer: the greatest that passes an upper bound, or the least that passes a lower."""
        return int(self.constant) + {"lt": -1, "gt": 1}.get(self.order, 0)


def before_broadcasting(value: Value) -> Value:
    while op := value.made_by("broadcast"):
        value = op.source
    return value


def conjuncts(*conditions: Value) -> list[Op]:
    """Ops whose results are all true where the conditions are, each after any broadcasting."""
    found: dict[Op, None] = {}
    pending = list(conditions)
    for value in pending:
        op = before_broadcasting(value).op
        if op and op not in found:
            found[op] = None
            pending += op.operands if op.name == "and" else ()
    return list(found)


def constant_bound(test: Op) -> Bound | None:
    """What a comparison with a constant on one side says of the other."""
    if test.name not in _MIRRORED:
        return None
    if test.rhs.constant is not None:
        return Bound(test.lhs, test.name, test.rhs.constant)
    return None if test.lhs.constant is None else Bound(test.rhs, _MIRRORED[test.name], test.lhs.constant)


def bounds_set_by(condition: Value) -> list[Bound]:
    return list(filter(None, map(constant_bound, conjuncts(condition))))
