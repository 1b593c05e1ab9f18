"""Merging layout conversions: convert one block, where several that are made from it would each be converted.

A dot of three tf32 products cuts each operand into a high part and a low part, and both then move to the layout of
the tensor cores. To move an element costs more than to cut it, so the whole is moved, and cut afterwards.

    %high = and %x, %mask                    %y = convert %x
    %a = convert %high               =>      %a = and %y, %mask
    %b = convert (sub %x, %high)             %b = sub %y, %a
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from minitri.analysis.def_use import DefUse
from minitri.context import Context
from minitri.ir import Builder, Op, Value, rewrite
from minitri.ir.layout import Layout

# None of these is a product, which ptxas might fuse with a sum in one place and not in the other.
_CHEAP = "add", "sub", "and", "or", "xor", "shl", "shr", "bitcast", "cast"
_MOST_OPS = 3  # between the common block and a conversion


def merge_conversions(context: Context) -> None:
    def_use = context.analyses.def_use
    made_from: defaultdict[tuple[Value, Layout | None, int], dict[Op, list[Op]]] = defaultdict(dict)
    for conversion in context.analyses.find("convert"):
        for whole, steps in _wholes(def_use, conversion.source):
            made_from[whole, conversion.result.type.layout, id(def_use.region[conversion])][conversion] = steps
    merged: dict[Op, tuple[Value, list[Op], dict[Value, Value]]] = {}
    for (whole, _, _), conversions in made_from.items():
        moved = sum(each.source.type.element.bits for each in conversions)
        if len(conversions) > 1 and whole.type.element.bits < moved and merged.keys().isdisjoint(conversions):
            copies: dict[Value, Value] = {}
            merged |= {conversion: (whole, steps, copies) for conversion, steps in conversions.items()}

    def recompute(conversion: Op, builder: Builder) -> Sequence[Value] | None:
        if conversion not in merged:
            return None
        whole, steps, copies = merged[conversion]
        layout = conversion.result.type.layout
        if whole not in copies:
            copies[whole] = builder.value("convert", whole, type=whole.type.laid_out(layout))
            context.did(conversion, "a block changes layout once, and its parts are computed afterwards")
        for op in steps:
            if op.result not in copies:
                copy = builder.clone(op, copies).result
                copy.type = copy.type.laid_out(layout)
        return [copies[conversion.source]]

    if merged:
        rewrite(context.kernel.body, recompute)


def _wholes(def_use: DefUse, value: Value) -> Iterator[tuple[Value, list[Op]]]:
    """Each block from which alone a few cheap ops make the value, nearest first, and those ops in order."""
    needed = {value}
    steps: list[Op] = []
    for _ in range(_MOST_OPS + 1):
        if len(needed) == 1:
            (whole,) = needed
            yield whole, list(steps)
        last = max((each.op for each in needed if each.op), key=def_use.position.__getitem__, default=None)
        if last is None or not _is_cheap(last) or any(each.made_by("convert") for each in last.operands):
            return
        needed = needed - {last.result} | {each for each in last.operands if each.constant is None}
        steps[:0] = [*(each.op for each in last.operands if each.op and each.constant is not None), last]


def _is_cheap(op: Op) -> bool:
    return op.name in _CHEAP or (op.name == "instruction" and op.attrs["ptx"].startswith("cvt."))
