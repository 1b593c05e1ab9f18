"""Sharing equal elements: work out once what is the same for several of a thread's, or a constant apart.

`columns < width` is the same for each eight columns if `width` is a multiple of eight. A whole vector's load reads only
the first of those mask bits, but a `where` reads them all, and would have each computed. Likewise, neighbouring indices
have one quotient and remainders that count up, an offset needs widening once, and the counts that a loop keeps under
such a mask stay equal.

    %live = lt %columns, %width       =>      %live = lt %columns, %width {same=7}
    %column = rem %index, %width              %column = rem %index, %width {steps=((1, 1), (2, 2), (4, 4))}

`same` has the bits of an element's index that make no difference, and `steps` what each of the others adds.

The low bits of an index are often those of its place in the block. Then a test for a few values, as at the edge of an
image, is false for most of a thread's elements in every thread, and the loads that it masks need not be written. `only`
has the bits of the place that tell, and what they must be for the test to have a chance.
"""

from __future__ import annotations

from minitri.analysis.axis_info import AxisInfo, without_wrapping
from minitri.analysis.cache import Analyses
from minitri.analysis.conditions import conjuncts, constant_bound
from minitri.analysis.ranges import is_number
from minitri.context import Context
from minitri.ir import Op, Value
from minitri.ir.layout import span
from minitri.ir.ops import ACCESSES, COMPARISONS, DOTS, ELEMENTWISE, REARRANGING, is_formula
from minitri.ir.types import I32, I64

_LARGEST_MODULUS = 16  # a thread holds no more neighbours than one vector of bytes


def share_elements(context: Context) -> None:
    analyses = context.analyses
    for op, kind in sorted(_candidates(analyses).items(), key=lambda item: item[0].result.serial):
        known = analyses.axis_info[op.result]
        if kind == "widening" and not known.nonnegative:
            known = without_wrapping(known, I32)
        counts_up = kind in ("division", "widening") and op.result.type.element.bits >= 32
        steps = tuple((1 << position, step) for position, step in enumerate(known.steps) if step and counts_up)
        if not known.equal_bits and not steps:
            continue
        op.attrs.update({name: found for name, found in (("same", known.equal_bits), ("steps", steps)) if found})
        _rely_on_divisors(context, op)
        elements = 1 << known.equal_bits.bit_count() + len(steps)
        context.did(op, f"one {kind} serves {elements} elements", kind, elements=elements)
    masks = [op.mask for op in analyses.find(*ACCESSES) if op.attrs.get("vector") == 1]
    for test in conjuncts(*masks):
        if (window := _window(test)) and (only := _places_within(analyses.axis_info[window[0]], window[1])):
            test.attrs["only"] = only
            _rely_on_divisors(context, test)
            context.did(test, "the low bits of the index settle the test for some elements", "low-bits")


def _rely_on_divisors(context: Context, op: Op) -> None:
    """The code now relies on the divisors of the arguments behind this op, though they may reach no address."""
    kernel = context.kernel
    def_use = context.analyses.def_use
    relied_on = {def_use.parameters[each] for each in def_use.parameters_behind(op.result)}
    if kernel.launch.sensitive is not None:
        kernel.plan_launch(sensitive=tuple(sorted(relied_on.union(kernel.launch.sensitive))))


def _window(test: Op) -> tuple[Value, range] | None:
    """The integer that an op tests for lying between two constants, and the numbers that pass."""
    if test.name == "eq" and is_number(test.lhs) and (wanted := test.rhs.constant) is not None:
        return test.lhs, range(wanted, wanted + 1)
    sides = [side.op for side in test.operands] if test.name == "and" else []
    bounds = [bound for side in sides if side and (bound := constant_bound(side)) and is_number(bound.value)]
    if len(bounds) != 2:
        return None
    lower, upper = sorted(bounds, key=lambda bound: bound.is_upper)
    is_window = lower.value is upper.value and upper.is_upper and not lower.is_upper
    return (lower.value, range(lower.last_integer, upper.last_integer + 1)) if is_window else None


def _places_within(known: AxisInfo, window: range) -> tuple[int, tuple[int, ...]] | None:
    """The attribute `only`. Wrapping changes no remainder by a power of two that is smaller than any type's range."""
    modulus = min(known.divisor, _LARGEST_MODULUS)
    remainders = {number % modulus for number in window[:modulus]}
    steps = {1 << position: step for position, step in enumerate(known.steps) if step and step % modulus}
    if not steps or len(remainders) == modulus or 1 << len(steps) > _LARGEST_MODULUS:
        return None
    sums = {index: sum(step for bit, step in steps.items() if index & bit) for index in span(tuple(steps))}
    return sum(steps), tuple(index for index, total in sums.items() if total % modulus in remainders)


def _candidates(analyses: Analyses) -> dict[Op, str]:
    """The ops that it may pay to share, each with its kind. Only a `select` or a narrow access reads every element."""
    conditions = [op.condition for op in analyses.find("select") if op.result.type.shape]
    # A layout that the author has named may yet narrow an access.
    narrow = [op for op in analyses.find(*ACCESSES) if op.attrs.get("vector") == 1 or "layout" in op.attrs]
    updates = dict.fromkeys(_updates_of_equal_elements(analyses), "update")
    if not conditions and not narrow:
        return updates
    pointers = [op.pointer for op in narrow]
    read = analyses.def_use.slice(conditions + pointers + [op.mask for op in narrow])
    terms = analyses.def_use.slice(pointers, until=lambda value: not _is_linear(value))
    return {
        **updates,
        **{op: "comparison" for x in read if (op := x.made_by(*COMPARISONS)) and op.lhs.type.element.is_integer},
        **{op: "division" for x in read if (op := x.made_by("div", "rem")) and "unsigned" in op.attrs},
        **{op: "widening" for x in terms if (op := x.made_by("cast")) and _widens(op)},
    }


def _updates_of_equal_elements(analyses: Analyses) -> list[Op]:
    """A loop of dots keeps no counts, and is spared the analysis."""
    loops = [loop for loop in analyses.find("for") if not loop.body.find(*DOTS)]
    variables = {x for loop in loops for x in (*loop.variables, *loop.results) if analyses.axis_info[x].equal_bits}
    updates = (op for op in analyses.find(*ELEMENTWISE) if not variables.isdisjoint(op.operands))
    return [op for op in updates if is_formula(op) and len(op.results) == 1]


def _widens(cast: Op) -> bool:
    return (cast.source.type.element, cast.result.type.element) == (I32, I64)


def _is_linear(value: Value) -> bool:
    return value.made_by("offset", "add", "sub", "mul", *REARRANGING) is not None
