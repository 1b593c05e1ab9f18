"""Slices of addresses and masks. These are worked out from ranges and scalars, so only the slice need be worked out.

Nothing then moves between threads, however the slice is aligned, and the analyses of addresses still see a range.
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.layout import inverse_order
from minitri.ir.ops import ELEMENTWISE, is_pure
from minitri.passes.scalar.dce import sweep

Window = tuple[range, ...]  # the positions that are taken of each axis


def slice_formulas(context: Context) -> None:
    formulas: set[Value] = set()
    _note_formulas(context.analyses.ops, formulas)

    def push(op: Op, builder: Builder) -> list[Value] | None:
        if op.name != "slice" or op.source not in formulas:
            return None
        context.did(op, "the slice costs nothing: only its own elements are worked out", "free")
        first = len(builder.ops)
        part = _Slicer(builder, formulas).take(op.source, _window(op))
        _note_formulas(builder.ops[first:], formulas)
        return [part]

    rewrite(context.kernel.body, push)
    context.refresh()
    sweep(context)


def _note_formulas(ops: list[Op], formulas: set[Value]) -> None:
    for op in ops:
        if _is_formula(op, formulas):
            formulas.add(op.result)


def _is_formula(op: Op, formulas: set[Value]) -> bool:
    """A broadcast counts whatever it repeats, since that is the smaller block to slice."""
    if op.name in ("constant", "arange", "broadcast"):
        return True
    is_plain = op.name in ELEMENTWISE - {"asm", "map"} and is_pure(op)
    adds_axes = op.name == "reshape" and _long_axes(op.source) == _long_axes(op.result)
    return (is_plain or adds_axes or op.name == "permute") and formulas.issuperset(op.operands)


def _long_axes(value: Value) -> list[int]:
    return [extent for extent in value.type.shape if extent > 1]


def _window(op: Op) -> Window:
    by_axis = zip(op.attrs["starts"], op.attrs["strides"], op.result.type.shape, strict=True)
    return tuple(range(start, start + stride * count, stride) for start, stride, count in by_axis)


def _window_of_operands(op: Op, window: Window) -> Window:
    if op.name == "permute":
        return tuple(window[axis] for axis in inverse_order(op.attrs["order"]))
    if op.name == "broadcast":
        return tuple(window[axis] if extent > 1 else range(1) for axis, extent in enumerate(op.source.type.shape))
    if op.name == "reshape":
        long = (taken for taken, extent in zip(window, op.result.type.shape, strict=True) if extent > 1)
        return tuple(next(long) if extent > 1 else range(1) for extent in op.source.type.shape)
    return window


class _Slicer:
    def __init__(self, builder: Builder, formulas: set[Value]) -> None:
        self.builder = builder
        self.formulas = formulas
        self.known: dict[tuple[Value, Window], Value] = {}

    def take(self, value: Value, window: Window) -> Value:
        if tuple(map(range, value.type.shape)) == window:
            return value
        if (value, window) not in self.known:
            self.known[value, window] = self._build(value, window)
        return self.known[value, window]

    def _build(self, value: Value, window: Window) -> Value:
        builder = self.builder
        block = Type(value.type.element, tuple(map(len, window)))
        op = value.op
        if op is None or value not in self.formulas:
            starts = tuple(taken.start for taken in window)
            return builder.value("slice", value, type=block, starts=starts, strides=tuple(x.step for x in window))
        if op.name == "arange":
            steps = builder.binary("mul", builder.value("arange", type=block, start=0), window[0].step)
            part = builder.binary("add", steps, op.attrs["start"] + window[0].start)
        else:
            operands = [self.take(operand, _window_of_operands(op, window)) for operand in op.operands]
            # A hint's promises are about places in the whole block.
            part = operands[0] if op.name == "hint" else builder.value(op.name, *operands, type=block, **op.attrs)
        return part
