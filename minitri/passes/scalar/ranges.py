"""Value range propagation: use what is known of an integer's range.

Generated kernels take a flat index apart with `//` and `%`, and test each piece against both its ends. A signed
division must round a negative quotient up, which makes five instructions of a shift. And many of the tests can have
only one answer.

    %x = rem %i, 128                        %x = rem %i, 128 {unsigned=True}
    %m = and (ge %x, 0), (lt %x, 64)   =>   %m = lt %x, 64
                                            requires: %i does not overflow
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from minitri.analysis.ranges import Assumption, Range, is_number
from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.remarks import Reason
from minitri.passes.scalar.simplify import simplify

_MOST_CHECKS = 16


def _less(a: Range, b: Range) -> bool | None:
    return True if a.high < b.low else False if a.low >= b.high else None


def _not(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _differ(a: Range, b: Range) -> bool | None:
    return _less(a, b) or _less(b, a) or None


_ANSWERS: dict[str, Callable[[Range, Range], bool | None]] = {
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _not(_less(a, b)),
    "le": lambda a, b: _not(_less(b, a)),
    "ne": _differ,
    "eq": lambda a, b: _not(_differ(a, b)),
}


def ranges(context: Context) -> None:
    kernel = context.kernel
    candidates = [op for op in context.analyses.find("div", "rem", *_ANSWERS) if is_number(op.lhs)]
    if not candidates:
        return
    analysis = context.analyses.ranges
    decided: dict[Op, bool] = {}
    checked: set[Assumption] = set()
    for op in candidates:
        a, b = analysis.operands(op)
        answer = _ANSWERS[op.name](a, b) if op.name in _ANSWERS else None
        is_natural = op.name not in _ANSWERS and op.result.type.element.is_signed and a.low >= 0 and b.low > 0
        # A scalar is worked out once, so it would not repay a check at every launch.
        if (answer is None and not is_natural) or (not op.result.type.shape and (a.assumptions or b.assumptions)):
            continue
        if len(checked | a.assumptions | b.assumptions) > _MOST_CHECKS:
            context.declined(op, "its range is not used", Reason("many-checks", "the launcher has enough to check"))
            continue
        checked |= a.assumptions | b.assumptions
        if answer is None:
            op.attrs["unsigned"] = True
            context.did(op, "the division needs no care for signs", "unsigned")
        else:
            decided[op] = answer
            context.did(op, f"the comparison is always {str(answer).lower()}", "known-comparison", answer=answer)
    for value, low, high in sorted(checked, key=lambda each: (each[0].serial, *each[1:])):
        expression = analysis.expression(value)
        assert expression is not None
        context.require(context.running, expression, low, high)

    def fold(op: Op, builder: Builder) -> Sequence[Value] | None:
        return [builder.constant(decided[op], op.result.type)] if op in decided else None

    if decided:
        rewrite(kernel.body, fold)
        context.refresh()
        simplify(context)
