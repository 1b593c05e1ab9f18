"""Slices and reshapes of addresses and masks. These come from ranges and scalars, so the result can be worked out anew.

Nothing then moves between threads, however it is aligned, and the analyses of addresses still see ranges.
"""

from __future__ import annotations

import functools

from minitri.context import Context
from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.layout import Shape, axis_stride, inverse_order, is_legal
from minitri.ir.ops import ELEMENTWISE, is_pure
from minitri.passes.scalar.dce import sweep
from minitri.passes.shapes.tiles import keeps_axes, line

Window = tuple[range, ...]  # the positions that are taken of each axis
Recipes = dict[Value, frozenset[Op]]  # for each formula, the ops that working it out anew would repeat

# Each slice copies its formula. With no limit, `x = x[1:] + x[:-1]` would double the kernel every time.
_LONGEST = 64  # ops


def rearrange_formulas(context: Context) -> None:
    formulas = _Formulas()

    def rebuild(op: Op, builder: Builder) -> list[Value] | None:
        first = len(builder.ops)
        if op.name == "slice" and op.source in formulas.sliceable:
            result = _slice(builder, op, formulas.sliceable)
        elif op.name == "reshape" and op.source in formulas.flat and _may_move_elements(op):
            result = _reshape(builder, op)
        else:
            formulas.note(op)
            return None
        for each in builder.ops[first:]:
            formulas.note(each)
        context.did(op, f"the {op.name} costs nothing: its elements are worked out anew", "free")
        return [result]

    rewrite(context.kernel.body, rebuild)
    context.refresh()
    sweep(context)


def _may_move_elements(reshape: Op) -> bool:
    return not keeps_axes(reshape) and not is_legal(reshape.result.type.shape)


class _Formulas:
    def __init__(self) -> None:
        self.sliceable: Recipes = {}  # a broadcast counts, since what it repeats is less to slice
        self.flat: Recipes = {}  # each element depends on its index alone, and not on the axes

    def note(self, op: Op) -> None:
        is_plain = op.name in ELEMENTWISE and op.name not in ("asm", "map") and is_pure(op)
        is_source = op.name in ("constant", "arange")
        keeps_lines = is_plain or op.name == "permute" or (op.name == "reshape" and keeps_axes(op))
        if is_source or op.name == "broadcast" or (keeps_lines and all(x in self.sliceable for x in op.operands)):
            _add(self.sliceable, op)
        is_uniform = op.name == "broadcast" and not op.source.type.shape
        if is_source or is_uniform or ((is_plain or op.name == "reshape") and all(x in self.flat for x in op.operands)):
            _add(self.flat, op)


def _add(recipes: Recipes, op: Op) -> None:
    ops = frozenset([op]).union(*(recipes.get(operand, ()) for operand in op.operands if operand.type.shape))
    if len(ops) <= _LONGEST:
        recipes[op.result] = ops


def _like(builder: Builder, op: Op, operands: list[Value], shape: Shape) -> Value:
    if op.name == "hint":  # its promises are about places in the old block
        return operands[0]
    return builder.value(op.name, *operands, type=Type(op.result.type.element, shape), **op.attrs)


def _reshape(builder: Builder, reshape: Op) -> Value:
    shape = reshape.result.type.shape

    @functools.cache
    def build(value: Value) -> Value:
        op = value.op
        assert op is not None
        if op.name == "arange":
            total = builder.constant(op.attrs["start"], Type(value.type.element, shape))
            for axis in range(len(shape)):
                term = builder.binary("mul", line(builder, shape, axis), axis_stride(shape, axis))
                total = builder.value("add", total, term)
            return total
        if op.name == "reshape":
            return build(op.source)
        return _like(builder, op, op.operands if op.name == "broadcast" else list(map(build, op.operands)), shape)

    return build(reshape.source)


def _slice(builder: Builder, slice_: Op, formulas: Recipes) -> Value:
    @functools.cache
    def take(value: Value, window: Window) -> Value:
        if tuple(map(range, value.type.shape)) == window:
            return value
        block = Type(value.type.element, tuple(map(len, window)))
        op = value.op
        if op is None or value not in formulas:
            starts = tuple(taken.start for taken in window)
            return builder.value("slice", value, type=block, starts=starts, strides=tuple(x.step for x in window))
        if op.name == "arange":
            steps = builder.binary("mul", builder.value("arange", type=block, start=0), window[0].step)
            return builder.binary("add", steps, op.attrs["start"] + window[0].start)
        return _like(builder, op, [take(each, _window_of_operands(op, window)) for each in op.operands], block.shape)

    by_axis = zip(slice_.attrs["starts"], slice_.attrs["strides"], slice_.result.type.shape, strict=True)
    return take(slice_.source, tuple(range(start, start + stride * count, stride) for start, stride, count in by_axis))


def _window_of_operands(op: Op, window: Window) -> Window:
    if op.name == "permute":
        return tuple(window[axis] for axis in inverse_order(op.attrs["order"]))
    if op.name == "broadcast":
        return tuple(window[axis] if extent > 1 else range(1) for axis, extent in enumerate(op.source.type.shape))
    if op.name == "reshape":
        long = (taken for taken, extent in zip(window, op.result.type.shape, strict=True) if extent > 1)
        return tuple(next(long) if extent > 1 else range(1) for extent in op.source.type.shape)
    return window
