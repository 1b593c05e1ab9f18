"""Sinking reductions: keep a running reduction within each thread until its loop ends.

Finishing a reduction takes shuffles, and often a barrier. If all that the loop does with the result is add it to a
total, each thread can keep a total of its own, and the threads can be combined once.

    for ...:                                 for ...:
        total += sum(x)             =>           partial += the thread's own elements of x
                                             total += sum(partial)

The total may also be scaled on each iteration, as in an online softmax, by a factor that is provably at most 1: a
larger one could be infinite, and make NaN of a partial sum that is zero. Integers, minima and maxima come out the same.
Sums of floats are added in another order. Terms that cancel within an iteration might then pile up in one thread and
swamp the total, so such a sum is sunk only if no term is negative, only in fp32 and fp64, and only if fusion is
allowed.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.float_ranges import is_never_negative
from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.core import carried, carry
from minitri.ir.layout import axis_mask, shape_without
from minitri.ir.remarks import Reason
from minitri.passes.layout.lower_reductions import layout_of, reduce_bits


def sink_reductions(context: Context) -> None:
    def_use = context.analyses.def_use
    users = def_use.users
    sums = [step for loop in context.analyses.find("for") for x in loop.body.yielded if (step := x.made_by("add"))]
    may_cancel = {x for x in sums if x.result.type.element.is_float and not is_never_negative(def_use, x.result)}

    def sink(loop: Op, builder: Builder) -> Sequence[Value] | None:
        if loop.name != "for":
            return None
        results = list(loop.results)
        after = Builder()
        for position, (_, variable, following, _) in enumerate(list(carried(loop))):
            step = following.made_by("add", "min", "max")
            if step is None or step not in loop.body.ops or len(users[following]) > 1 or len(users[variable]) != 1:
                continue
            for total, reduced in (step.operands, step.operands[::-1]):
                reduction = reduced.made_by("reduce")
                if not reduction or reduction not in loop.body.ops or not users[reduced] == users[total] == [step]:
                    continue
                is_simple = total is variable or _factor(step, reduction, total, variable)
                if not is_simple or not _can_sink(context, step, reduction):
                    continue
                if step in may_cancel:
                    context.declined(
                        reduction,
                        "the sum is finished on every iteration",
                        Reason("may-cancel", "its terms may cancel"),
                    )
                else:
                    context.did(reduction, "the reduction is finished after the loop, not on every iteration")
                    results[position] = _sink(loop, position, total, reduction, builder, after)
        builder.ops += [loop, *after.ops]
        return results + loop.results[len(results) :]

    rewrite(context.kernel.body, sink)


def _can_sink(context: Context, step: Op, reduction: Op) -> bool:
    combine, *rest = reduction.body.ops
    block = reduction.blocks[0]
    element = step.result.type.element
    if (
        len(rest) != 1
        or (combine.name, combine.attrs) != (step.name, step.attrs)
        or rest[0].operands != combine.results
    ):
        return False
    if set(combine.operands) != set(reduction.body.arguments):
        return False
    is_exact = step.name != "add" or element.is_integer
    crosses_threads = sum(layout_of(block).threads) & axis_mask(block.type.shape, *reduction.attrs["axes"])
    return bool(crosses_threads and (is_exact or (element.bits >= 32 and context.kernel.options.fp_fusion)))


def _factor(step: Op, reduction: Op, total: Value, variable: Value) -> Value | None:
    """f, if the total is variable * f, and f is 2 to a power that is not positive, which all the threads know."""
    product = total.made_by("mul")
    if step.name != "add" or product is None or variable not in product.operands:
        return None
    factor = product.rhs if product.lhs is variable else product.lhs
    factor = factor.repeated or factor
    if factor.type.shape and reduction.attrs.get("scatter"):
        return None
    power = factor.made_by("instruction")
    return factor if power and power.attrs["ptx"].startswith("ex2") and _is_not_positive(power.arguments[0]) else None


def _is_not_positive(value: Value) -> bool:
    if product := value.made_by("mul"):
        return bool((product.rhs.constant or 0) > 0 and _is_not_positive(product.lhs))
    difference = value.made_by("sub")
    greatest = difference and difference.rhs.made_by("max")
    return bool(difference and greatest and difference.lhs in greatest.operands)


def _sink(loop: Op, position: int, total: Value, reduction: Op, before: Builder, after: Builder) -> Value:
    """The variable goes on without the reduction's share, which is added after the loop."""
    body = loop.body
    block = reduction.blocks[0]
    axes = reduction.attrs["axes"]
    step = body.yielded[position].op
    layout = layout_of(block)
    assert step is not None
    in_thread = sum(layout.registers) & axis_mask(block.type.shape, *axes)
    shape = shape_without(block.type.shape, in_thread)
    partial = Type(block.type.element, shape, layout.without(in_thread))

    def spread(builder: Builder, value: Value) -> Value:
        if value.type.shape:
            if value.type.layout != (everywhere := layout.without(axis_mask(block.type.shape, *axes))):
                value = builder.value("convert", value, type=value.type.laid_out(everywhere))
            value = builder.reshape(value, tuple(1 if axis in axes else extent for axis, extent in enumerate(shape)))
        return builder.value("broadcast", value, type=partial)

    start = before.constant(-0.0, partial) if step.name == "add" else spread(before, loop.initial[position])
    running, final = carry(loop, start, total.name)
    early = Builder(location=reduction.location)
    late = Builder(location=step.location)
    own = reduce_bits(reduction, early, [block], in_thread)[0]
    own = early.value("reshape", own, type=partial)
    if factor := _factor(step, reduction, total, loop.variables[position]):
        running = late.value("mul", running, spread(late, factor))
    body.yielded[position] = total
    body.yielded.append(late.value(step.name, running, own, **step.attrs))
    for old, new in ((reduction, early), (step, late)):
        body.ops[body.ops.index(old) : body.ops.index(old) + 1] = new.ops
    after.location = reduction.location
    share = after.clone(reduction, {block: final}).result
    return after.value(step.name, loop.results[position], share, **step.attrs)
