"""Using assertions: let the ranges of loaded indices be known from the checks that they have passed.

Generated kernels assert that an index from memory lies within its axis, and then take it apart with `//` and `%`.
Nothing else bounds it, so each would be a signed division of 64 bits. Past the assertion, clamping the index changes
nothing, and the range analysis can read the bounds off the clamp.

    assert (and (le 0, %i), (lt %i, 56))              assert (and (le 0, %i), (lt %i, 56))
    %row = div %i, 7                          =>      %row = div (cast (min (cast %i : u32), 55)), 7
"""

from __future__ import annotations

from minitri.analysis.conditions import bounds_set_by
from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.types import I32, I64, U32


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
    bounds = [bound for bound in bounds_set_by(condition) if bound.value.type.element in (I32, I64)]
    natural = {bound.value for bound in bounds if not bound.is_upper and bound.last_integer >= 0}
    uppers = (bound for bound in bounds if bound.is_upper and bound.value in natural)
    return {bound.value: bound.last_integer for bound in uppers if 0 <= bound.last_integer <= I32.limits[1]}
