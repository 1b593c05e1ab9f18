"""Turns expressions into the rows of steps that `c/intervals.c` evaluates. Equal parts are worked out once."""

from __future__ import annotations

from collections.abc import Sequence

from minitri.export.signature import Slot
from minitri.ir.expressions import Expression

_LARGEST = 2**63 - 1


def clamped(limit: int) -> int:
    """A bound that C can hold. No value that it knows lies beyond."""
    return max(-_LARGEST, min(limit, _LARGEST))


class Steps:
    """`parameters` says which of the slots each parameter of an expression is."""

    def __init__(self, slots: Sequence[Slot], parameters: Sequence[int]) -> None:
        self.slots = slots
        self.parameters = parameters
        self.rows: list[str] = []
        self._numbers: dict[Expression, int] = {}

    def add(self, expression: Expression) -> int:
        """The number of the step that gives an expression's value."""
        if expression not in self._numbers:
            operation, *operands = self._step(expression)
            a, b, c = [*operands, 0, 0, 0][:3]
            self._numbers[expression] = len(self.rows)
            self.rows.append(f"{{MINITRI_{operation.upper()}, {a}, {b}, {c}}}")
        return self._numbers[expression]

    def _step(self, expression: Expression) -> tuple[str, *tuple[int, ...]]:
        if isinstance(expression, int):
            return ("constant", int(expression)) if abs(expression) <= _LARGEST else ("unknown",)
        kind, *operands = expression
        if kind == "grid":
            return kind, operands[0]
        if kind == "fits":
            return kind, self.add(operands[2]), clamped(operands[0]), clamped(operands[1])
        if kind != "parameter":
            return kind, *map(self.add, operands)
        at = self.parameters[operands[0]]
        held = self.slots[at].type
        return ("unknown",) if held.is_floating() else ("signed" if held.is_int_signed() else "unsigned", at)
