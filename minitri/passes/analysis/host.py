"""Translates the kernel's integers into expressions that the launcher can bound (see `ir/launch.py`)."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from minitri.ir import Value
from minitri.ir.launch import OPERATORS, Expression
from minitri.passes.analysis.affine import Monomial, Polynomial, Wrapped
from minitri.passes.analysis.indices import counts_up
from minitri.passes.analysis.structure import Structure, operands_first

_LARGEST = 2000  # nodes: an expression is a tree, so what the kernel shares is repeated
_DEEPEST = 60  # levels: it is written as text and read back, and Python's parser stops at 200 brackets
_REPEATING = "broadcast", "reshape", "permute", "hint", "convert"
_TRANSLATED = frozenset((*OPERATORS, *_REPEATING, "cast", "select", "shl"))


def _is_too_large(expression: Expression, largest: int) -> bool:
    level = [expression]
    for _ in range(_DEEPEST):
        largest -= len(level)
        level = [operand for each in level if not isinstance(each, int) for operand in each[1:]]
        if not level or largest < 0:
            return largest < 0
    return True


def _is_single(expression: Expression) -> bool:
    if isinstance(expression, int):
        return True
    return expression[0] not in ("between", "either") and all(map(_is_single, expression[1:]))


def _sum(terms: list[Expression]) -> Expression:
    return functools.reduce(lambda a, b: ("add", a, b), terms) if terms else 0


class HostView:
    def __init__(self, structure: Structure, largest: int = _LARGEST) -> None:
        self.structure, self.largest = structure, largest
        self._known: dict[Value, Expression | None] = {}

    def __call__(self, value: Value) -> Expression | None:
        """An expression that covers every element of a value, or None if it depends on data."""
        for each in operands_first(value, _TRANSLATED, self._known):
            is_number = each.type.element.is_integer and not isinstance(each, Wrapped)
            found = self._translate(each) if is_number else None
            self._known[each] = None if found is None or _is_too_large(found, self.largest) else found
        return self._known[value]

    def is_fixed(self, value: Value) -> bool:
        """Whether the value is the same throughout a launch, and the launcher can compute it."""
        expression = self(value)
        return expression is not None and _is_single(expression)

    def polynomial(self, polynomial: Polynomial) -> Expression | None:
        """Terms that vary alike are bounded together: in `a * i - b * i`, with a equal to b, nothing varies."""
        by_varying: dict[Monomial, list[Expression]] = {}
        for monomial, factor in polynomial.terms.items():
            if None in map(self, monomial):
                return None
            varying = tuple(atom for atom in monomial if not self.is_fixed(atom))
            by_varying.setdefault(varying, []).append(self._times(filter(self.is_fixed, monomial), factor))
        return _sum([self._times(varying, _sum(factors)) for varying, factors in by_varying.items()])

    def _times(self, atoms: Iterable[Value], product: Expression) -> Expression:
        for atom in map(self, atoms):
            assert atom is not None
            product = atom if product == 1 else ("mul", atom, product)
        return product

    def _translate(self, value: Value) -> Expression | None:
        op = value.op
        if op is None:
            position = self.structure.parameters.get(value)
            return self._counter(value) if position is None else ("parameter", position)
        if op.name == "constant":
            return int(op.attrs["value"])
        if op.name == "arange":
            return "between", op.attrs["start"], op.attrs["start"] + value.type.size - 1
        if op.name in ("program_id", "num_programs"):
            programs = "grid", op.attrs["axis"]
            return programs if op.name == "num_programs" else ("between", 0, ("sub", programs, 1))
        if op.name in _REPEATING:
            return self(op.operands[0])
        if op.name not in _TRANSLATED or value.type.element.bits == 1:
            return None
        operands = [self(operand) for operand in op.operands[op.name == "select" :]]
        if None in operands:
            return None
        if op.name == "select":
            return "either", *operands
        if op.name == "shl":
            amount = op.operands[1].constant
            is_product = amount is not None and 0 <= amount < value.type.element.bits
            return ("fits", *value.type.dtype.limits, ("mul", operands[0], 1 << amount)) if is_product else None
        return "fits", *value.type.dtype.limits, operands[0] if op.name == "cast" else (op.name, *operands)

    def _counter(self, value: Value) -> Expression | None:
        loop = self.structure.owner[value]
        if loop.name != "for" or value not in loop.body.arguments[:2]:
            return None
        start, stop, step = map(self, loop.operands[:3])
        if start is None or stop is None or step is None:
            return None
        last = ("sub", stop, 1) if counts_up(loop) else ("add", stop, 1)
        if value is loop.body.arguments[1]:
            return "between", 0, ("div", ("sub", last, start), step)
        return ("between", start, last) if counts_up(loop) else ("between", last, start)
