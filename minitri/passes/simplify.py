"""Fold constants and put ops in one canonical form.

Kernels are written for every size at once, so after specialisation they are full of `x * 1` and `if True`. Later
passes recognise patterns, and need to meet each in one spelling only.

    %b = broadcast %n : i32[128]             %m = sub %n, %k : i32
    %c = broadcast %k : i32[128]       =>    %d = broadcast %m : i32[128]
    %d = sub %b, %c : i32[128]

    %p = dot %a, %b, zero              =>    %s = dot %a, %b, %acc
    %s = add %acc, %p
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from minitri.ir import Builder, DType, Op, Region, Type, Value, rewrite
from minitri.ir.launch import truncating_divide
from minitri.ir.ops import COMMUTATIVE, ELEMENTWISE, REARRANGING, is_pure
from minitri.ir.types import BOOL
from minitri.passes.context import Context

_INTEGER_FOLDS: dict[str, Callable[..., int | None]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_, "or": operator.or_, "min": min, "max": max, "abs": abs,
    "div": lambda a, b: truncating_divide(a, b) if b else None,
    "rem": lambda a, b: a - b * truncating_divide(a, b) if b else None,
}  # fmt: skip
# x op neutral is x. For floats that is true only of `mul`: -0.0 + 0.0 is 0.0.
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "offset": 0, "mul": 1, "div": 1, "and": -1}
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
_EXACT_IN_EVERY_TYPE = (0, 1)


def simplify(context: Context) -> None:
    rewrite(context.kernel.body, _Simplifier(context).rewrite)


def spell_remainders(region: Region) -> None:
    """The one rule that changes no constant, for a pass that must come before the others."""
    rewrite(region, lambda op, builder: [found] if (found := _remainder(op, builder)) else None)


class _Simplifier:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.dot_uses = {
            value.op: len(users) for value, users in context.kernel.body.users().items() if value.made_by("dot")
        }
        self.regions = {
            inner: region for op in context.kernel.body.walk() for region in op.regions for inner in region.ops
        }

    def rewrite(self, op: Op, builder: Builder) -> Sequence[Value] | None:
        if op.name == "if" and op.operands[0].constant is not None:
            taken = op.regions[0 if op.operands[0].constant else 1]
            builder.ops += taken.ops[:-1]
            return taken.yielded
        if len(op.results) != 1 or op.regions:
            return None
        if op.name in ELEMENTWISE:
            if op.name in COMMUTATIVE and op.operands[0].constant is not None:
                op.operands.reverse()
            found = _fold(op, builder) or _identity(op) or _remainder(op, builder)
            found = found or self._accumulate(op, builder) or self._narrow(op, builder)
        else:
            found = _rearrangement(op, builder) if op.name in REARRANGING else None
        return None if found is None else [found]

    def _narrow(self, op: Op, builder: Builder) -> Value | None:
        """Compute before broadcasting."""
        varying = [operand for operand in op.operands if operand.constant is None]
        sources = [broadcast.operands[0] for operand in varying if (broadcast := operand.made_by("broadcast"))]
        shapes = {source.type.shape for source in sources}
        if len(sources) < len(varying) or len(shapes - {()}) > 1 or not sources or op.result.type.layout:
            return None
        if op.name in ("asm", "hint") or not is_pure(op):
            return None
        shape, remaining = max(shapes), iter(sources)
        operands = [
            builder.broadcast(next(remaining), shape)
            if operand.constant is None
            else builder.constant(operand.constant, Type(operand.type.element, shape))
            for operand in op.operands
        ]
        small = builder.value(op.name, *operands, type=Type(op.result.type.element, shape), **op.attrs)
        return builder.broadcast(small, op.result.type.shape)

    def _accumulate(self, op: Op, builder: Builder) -> Value | None:
        # The addend joins the dot's own sum, which is a fusion like that of a multiply and an add.
        if op.name != "add" or (op.result.type.element.is_float and not self.context.kernel.attrs["fp_fusion"]):
            return None
        for product, addend in (op.operands[::-1], op.operands):
            dot = product.made_by("dot")
            if dot is None or dot.operands[2].constant != 0 or self.dot_uses.get(dot) != 1:
                continue
            # Tensor cores add fp8 products with few bits, so there a separate addition is the more exact.
            is_fp8 = dot.operands[0].type.element.is_float and dot.operands[0].type.element.bits == 8
            if not is_fp8 and self.regions.get(dot) is self.regions.get(op):
                self.context.did(op, "the addition is done by the dot's accumulator")
                builder.location = dot.location
                return builder.value("dot", *dot.operands[:2], addend, type=product.type, **dot.attrs)
        return None


def _fold(op: Op, builder: Builder) -> Value | None:
    numbers, block = [operand.constant for operand in op.operands], op.result.type
    if None in numbers or not numbers:
        return None
    is_integer = op.operands[0].type.element.is_integer
    if op.name == "cast" and (numbers[0] in _EXACT_IN_EVERY_TYPE or (is_integer and block.element.is_integer)):
        return builder.constant(numbers[0] != 0 if block.element is BOOL else numbers[0], block)
    folded = _INTEGER_FOLDS[op.name](*numbers) if is_integer and op.name in _INTEGER_FOLDS else None
    return None if folded is None else builder.constant(folded, block)


def _identity(op: Op) -> Value | None:
    if op.name == "select":
        condition, a, b = op.operands
        return a if condition.constant == 1 or a is b else b if condition.constant == 0 else None
    if op.name in ("cast", "bitcast") and op.operands[0].type == op.result.type:
        return op.operands[0]
    if op.name == "hint" and (inner := op.operands[0].made_by("hint")):  # promises are read together
        op.operands, op.attrs = list(inner.operands), {**inner.attrs, **op.attrs}
    if op.name not in _NEUTRAL or (number := op.operands[1].constant) is None:
        return None
    element = op.operands[1].type.element
    if not isinstance(element, DType) or element.is_float:
        return op.operands[0] if op.name == "mul" and number == 1 else None
    if number == element.wrap(_NEUTRAL[op.name]):
        return op.operands[0]
    return op.operands[1] if op.name in _ABSORBING and number == element.wrap(_ABSORBING[op.name]) else None


def _remainder(op: Op, builder: Builder) -> Value | None:
    """a - a / b * b, whose range no analysis could tell from its parts, is a % b."""
    product = op.operands[1].made_by("mul") if op.name == "sub" and op.result.type.element.is_integer else None
    for quotient, divisor in (product.operands, product.operands[::-1]) if product else ():
        if (division := quotient.made_by("div")) and division.operands == [op.operands[0], divisor]:
            return builder.value("rem", *division.operands)
    return None


def _rearrangement(op: Op, builder: Builder) -> Value | None:
    source, block = op.operands[0], op.result.type
    inner = source.op
    if op.name == "assemble" or block.layout or source.type.layout:
        return None
    if source.constant is not None:
        return builder.constant(source.constant, block)
    if op.name == "permute":
        order = op.attrs["order"]
        if inner is not None and inner.name == "permute":
            source, order = inner.operands[0], tuple(inner.attrs["order"][axis] for axis in order)
            op.operands, op.attrs = [source], {"order": order}
        if list(order) == sorted(order):
            return source
    elif op.name != "part" and source.type == block:
        return source
    if inner is None:
        return None
    if inner.name == "broadcast" and (op.name == "broadcast" or not inner.operands[0].type.shape):
        return builder.broadcast(inner.operands[0], block.shape)
    if inner.name == op.name == "reshape":
        return builder.reshape(inner.operands[0], block.shape)
    if op.name == "part" and inner.name == "assemble" and inner.attrs["bits"] == op.attrs["bits"]:
        return builder.reshape(inner.operands[op.attrs["index"]], block.shape)
    return None
