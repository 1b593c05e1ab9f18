"""Using assertions: let the ranges of loaded indices be known from the checks that they have passed.

Generated kernels assert that an index from memory lies within its axis, and then take it apart with `//` and `%`.
Nothing else bounds it, so each would be a signed division of 64 bits. Past the assertion, clamping the index changes
nothing, and the range analysis can read the bounds off the clamp.

    assert (and (le 0, %i), (lt %i, 56))              assert (and (le 0, %i), (lt %i, 56))
    %row = div %i, 7                          =>      %row = div (cast (min (cast %i : u32), 55)), 7
"""

from __future__ import annotations

from collections.abc import Iterator

from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.types import I32, I64, U32

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def asserted(context: Context) -> None:
    def_use = context.analyses.def_use
    bounded: dict[Op, int] = {}
    for assertion in context.analyses.find("assert"):
        for index, most in _bounded_by(assertion.condition).items():
            # What the launcher can bound has a range already, and a clamp would hide its runs.
            for op in def_use.users[index] if context.analyses.ranges.expression(index) is None else ():
                if op.name in ("div", "rem") and op.lhs is index and def_use.dominates(assertion, op):
                    bounded[op] = most
                    context.did(op, f"an assertion has shown the dividend to lie between 0 and {most}", most=most)

    def clamp(op: Op, builder: Builder) -> None:
        if op in bounded:
            low_word = builder.binary("min", builder.cast(op.lhs, U32), bounded[op])
            op.lhs = builder.cast(low_word, op.lhs.type.element)

    if bounded:
        rewrite(context.kernel.body, clamp)


def _bounded_by(condition: Value) -> dict[Value, int]:
    """The integers that a condition shows not to be negative and to fit an i32, each with its greatest value."""
    tests = list(_tests(condition))
    natural = {x for x, name, number in tests if name in ("ge", "gt") and number >= 0}
    bounds = ((x, number - (name == "lt")) for x, name, number in tests if name in ("le", "lt") and x in natural)
    return {x: most for x, most in bounds if 0 <= most <= I32.limits[1]}


def _tests(condition: Value) -> Iterator[tuple[Value, str, int]]:
    """The comparisons of an integer with a constant that must all hold, with the constant on the right."""
    pending = [condition]
    for each in pending:
        if both := each.made_by("and"):
            pending += [operand for operand in both.operands if operand not in pending]
        elif (test := each.made_by(*_MIRRORED)) and test.lhs.type.element in (I32, I64):
            if test.rhs.constant is not None:
                yield test.lhs, test.name, test.rhs.constant
            elif test.lhs.constant is not None:
                yield test.rhs, _MIRRORED[test.name], test.lhs.constant
