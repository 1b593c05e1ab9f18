"""Reads the formulas for a grid and for when a configuration applies. They are Python's, and are never run as code.

The result is an expression of `ir/expressions.py` whose parameters are the C function's arguments. It may use two more
operators: "floor", which is Python's `//`, and "less".
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minitri.export.ctext import ExportError
from minitri.export.signature import Slot, split_items
from minitri.ir.expressions import Expression

_Binary = Callable[[Expression, Expression], Expression]


def _differ(a: Expression, b: Expression) -> Expression:
    return "add", ("less", a, b), ("less", b, a)


def both(a: Expression, b: Expression) -> Expression:
    """Python's `a and b`. Zero times an unknown value is zero, so `b` may divide by zero where `a` is false."""
    return "mul", _differ(a, 0), b


_OPERATORS: dict[type[ast.AST], _Binary] = {
    ast.Add: lambda a, b: ("add", a, b),
    ast.Sub: lambda a, b: ("sub", a, b),
    ast.Mult: lambda a, b: ("mul", a, b),
    ast.FloorDiv: lambda a, b: ("floor", a, b),
    ast.Mod: lambda a, b: ("sub", a, ("mul", ("floor", a, b), b)),
    ast.Lt: lambda a, b: ("less", a, b),
    ast.Gt: lambda a, b: ("less", b, a),
    ast.LtE: lambda a, b: ("sub", 1, ("less", b, a)),
    ast.GtE: lambda a, b: ("sub", 1, ("less", a, b)),
    ast.NotEq: _differ,
    ast.Eq: lambda a, b: ("sub", 1, _differ(a, b)),
    ast.And: both,
    ast.Or: lambda a, b: ("add", a, both(("sub", 1, _differ(a, 0)), b)),
}
_FUNCTIONS: dict[str, _Binary] = {
    "cdiv": lambda a, b: ("floor", ("sub", ("add", a, b), 1), b),
    "min": lambda a, b: ("min", a, b),
    "max": lambda a, b: ("max", a, b),
}


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ExportError(f"the formula {text!r} is not a Python expression") from None


class Formulas:
    """Reads formulas over the integer arguments and one configuration's constants."""

    def __init__(self, slots: Sequence[Slot], constants: Mapping[str, Any]) -> None:
        self.names: dict[str, Expression] = {name: int(x) for name, x in constants.items() if isinstance(x, int)}
        self.names |= {slot.name: ("parameter", at) for at, slot in enumerate(slots) if slot.type.is_int()}

    def grid(self, text: str) -> tuple[Expression, ...]:
        axes = split_items(text)
        if len(axes) == 1 and isinstance(whole := _parsed(axes[0]), ast.Tuple | ast.List):  # as a launch writes it
            axes = list(map(ast.unparse, whole.elts))
        if not 1 <= len(axes) <= 3:
            raise ExportError(f"the grid must be one to three formulas with commas between, not {text!r}")
        return (*map(self.read, axes), 1, 1)[:3]

    def read(self, text: str) -> Expression:
        return self._convert(_parsed(text))

    def _convert(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int(value)):
                return int(value)
            case ast.Name(id=name) if name in self.names:
                return self.names[name]
            case ast.Name(id=name):
                raise ExportError(
                    f"a formula names `{name}`, which is none of the integers {', '.join(self.names)}. "
                    f"To have the C function take it as well, give `--extra {name}`."
                )
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return "sub", 0, self._convert(operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _OPERATORS[ast.Eq](self._convert(operand), 0)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](self._convert(left), self._convert(right))
            case ast.BoolOp(op=connective, values=values):
                return functools.reduce(_OPERATORS[type(connective)], map(self._convert, values))
            case ast.Compare(left=left, ops=tests, comparators=others) if all(type(x) in _OPERATORS for x in tests):
                pairs = itertools.pairwise(map(self._convert, [left, *others]))
                return functools.reduce(both, (_OPERATORS[type(x)](*y) for x, y in zip(tests, pairs, strict=True)))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[a, b], keywords=[]) if (
                name in _FUNCTIONS
            ):
                return _FUNCTIONS[name](self._convert(a), self._convert(b))
        raise ExportError(
            f"a formula cannot have `{ast.unparse(node)}`. It may use integers, + - * // %, comparisons, and, or, "
            "not, and cdiv, min and max of two values."
        )
