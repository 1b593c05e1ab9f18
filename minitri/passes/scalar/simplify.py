"""Constant folding and canonicalisation: put ops in one canonical form.

Kernels are written for every size at once, so after specialisation they are full of `x * 1` and `if True`. Later
passes recognise patterns, and need to meet each in one spelling only. Each function below is one rule, and
`ir/patterns.py` applies them until none does.

    %y = mul (div 2, 2), %x
    if (gt 2, 1) {                  =>     print %x
      print %y
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from minitri.analysis.batches import may_be_a_batch_of_one
from minitri.context import Context
from minitri.ir import Builder, DType, Op, Region, Type, Value, rewrite
from minitri.ir.core import flows
from minitri.ir.fold import FOLDED, NEUTRAL, fold, is_absorbing, is_neutral
from minitri.ir.ops import COMMUTATIVE, CONTROL, ELEMENTWISE, MULTIPLYING
from minitri.ir.ops.tile import SHARING
from minitri.ir.patterns import CHANGED, Pattern, apply_patterns
from minitri.ir.types import BOOL

Replacement = Sequence[Value] | None
_PATTERNS: defaultdict[str, list[Pattern]] = defaultdict(list)
_EXACT_IN_EVERY_TYPE = 0, 1


def simplify(context: Context) -> None:
    fuse = _FuseIntoDot(context)
    _propagate_constants(context)
    apply_patterns(context.kernel.body, {**_PATTERNS, "add": [*_PATTERNS["add"], fuse]})


def spell_remainders(region: Region) -> None:
    """The one rule that changes no constant, for a pass that must come before the others."""
    apply_patterns(region, {"sub": [_remainder]})


# Control flow


def _propagate_constants(context: Context) -> None:
    """An integer variable that is only ever given one constant is that constant, as a descriptor's last stride is.

    Variables may be assigned from each other in a circle. So each is taken to be constant until it is seen to vary.
    """
    variables = [
        ([writer.operands[position] for writer, position in writers], readers)
        for op in context.analyses.find(*CONTROL)
        for writers, readers in flows(op)
        if readers[0].type.element.is_integer and not readers[0].type.shape
    ]
    numbers: dict[Value, set[int | None]] = {reader: set() for _, readers in variables for reader in readers}
    heirs = defaultdict[Value, list[Value]](list)
    for assigned, readers in variables:
        for value in assigned:
            heirs[value] += readers
    pending = [(value, value.constant) for value in heirs if value not in numbers]
    for value, number in pending:
        for heir in heirs.get(value, ()):
            if number not in numbers[heir] and len(numbers[heir]) < 2:
                numbers[heir].add(number)
                pending.append((heir, number))
    known = {variable: found.pop() for variable, found in numbers.items() if len(found) == 1 and None not in found}
    constants = {}

    def define_constants(op: Op, builder: Builder) -> None:
        for variable in op.definitions():
            if (number := known.get(variable)) is not None:
                constants[variable] = builder.constant(number, variable.type)

    if known:
        rewrite(context.kernel.body, define_constants)
        context.kernel.body.substitute(constants)


def _known_branch(op: Op, builder: Builder) -> Replacement:
    if op.condition.constant is None:
        return None
    taken = op.regions[0 if op.condition.constant else 1]
    builder.ops += taken.ops[:-1]
    return taken.yielded


def _single_iteration(loop: Op, builder: Builder) -> Replacement:
    """A loop of dots stays, since a producer can still run ahead from one program to the next."""
    start, stop, step = (bound.constant for bound in loop.bounds)
    if start is None or stop is None or not step or len(range(start, stop, step)[:2]) != 1:
        return None
    if loop.body.find(*MULTIPLYING) or "number" in loop.attrs or may_be_a_batch_of_one(loop):
        return None
    first = [loop.start, builder.constant(0, loop.iteration.type), *loop.initial]
    loop.body.substitute(dict(zip(loop.body.arguments, first, strict=True)))
    builder.ops += loop.body.ops[:-1]
    return loop.body.yielded


# Arithmetic


def _constant_to_the_right(op: Op, builder: Builder) -> Replacement:
    if op.lhs.constant is None or op.rhs.constant is not None:
        return None
    op.operands.reverse()
    return CHANGED


def _fold_integers(op: Op, builder: Builder) -> Replacement:
    numbers = [operand.constant for operand in op.operands]
    (element,) = {operand.type.element for operand in op.operands}
    if None in numbers or not isinstance(element, DType) or element.is_float:
        return None
    folded = fold(op.name, element, *numbers)
    return None if folded is None else [builder.constant(folded, op.result.type)]


def _fold_cast(op: Op, builder: Builder) -> Replacement:
    number = op.source.constant
    block = op.result.type
    between_integers = op.source.type.element.is_integer and block.element.is_integer
    if number is None or not (between_integers or number in _EXACT_IN_EVERY_TYPE):
        return None
    return [builder.constant(number != 0 if block.element is BOOL else number, block)]


def _neutral_or_absorbing(op: Op, builder: Builder) -> Replacement:
    """x + 0 is x, and x * 0 is 0. Of floats only x * 1 is x: -0.0 + 0.0 is 0.0."""
    varying, known = op.operands
    element = known.type.element
    if known.constant is None or not isinstance(element, DType):
        return None
    if element.is_float:
        return [varying] if op.name == "mul" and known.constant == 1 else None
    if is_neutral(op.name, element, known.constant):
        return [varying]
    return [known] if is_absorbing(op.name, element, known.constant) else None


def _known_selection(op: Op, builder: Builder) -> Replacement:
    if op.condition.constant == 1 or op.if_true is op.if_false:
        return [op.if_true]
    return [op.if_false] if op.condition.constant == 0 else None


def _same_type(op: Op, builder: Builder) -> Replacement:
    return [op.source] if op.source.type == op.result.type else None


def _merge_hints(op: Op, builder: Builder) -> Replacement:
    """Promises are read together."""
    inner = op.source.made_by("hint")
    if inner is None or ("layout" in inner.attrs and inner.attrs["layout"] != op.attrs.get("layout")):
        return None
    op.source = inner.source
    op.attrs = {**inner.attrs, **op.attrs}
    return CHANGED


def _remainder(op: Op, builder: Builder) -> Replacement:
    """a - a / b * b, whose range no analysis could tell from its parts, is a % b."""
    product = op.rhs.made_by("mul") if op.result.type.element.is_integer else None
    for quotient, divisor in (product.operands, product.operands[::-1]) if product else ():
        division = quotient.made_by("div")
        if division and division.operands == [op.lhs, divisor]:
            return [builder.value("rem", *division.operands)]
    return None


def _compute_before_broadcasting(op: Op, builder: Builder) -> Replacement:
    """broadcast(a) - broadcast(b) is broadcast(a - b)."""
    broadcasts = [operand.made_by("broadcast") for operand in op.operands if operand.constant is None]
    sources = [broadcast.source for broadcast in broadcasts if broadcast]
    shapes = {source.type.shape for source in sources}
    if not sources or len(sources) < len(broadcasts) or len(shapes - {()}) > 1 or op.result.type.layout:
        return None
    shape = max(shapes)
    remaining = iter(sources)
    operands = [
        builder.broadcast(next(remaining), shape)
        if operand.constant is None
        else builder.constant(operand.constant, Type(operand.type.element, shape))
        for operand in op.operands
    ]
    attributes = {name: value for name, value in op.attrs.items() if name not in SHARING}
    small = builder.value(op.name, *operands, type=Type(op.result.type.element, shape), **attributes)
    return [builder.broadcast(small, op.result.type.shape)]


class _FuseIntoDot:
    """c + dot(a, b, 0) is dot(a, b, c), which is a fusion like that of a multiply and an add."""

    def __init__(self, context: Context) -> None:
        self.context = context
        analyses = context.analyses
        dots = analyses.find("dot")
        self.used_once = {dot for dot in dots if len(analyses.users[dot.result]) == 1}
        self.regions = analyses.def_use.region if dots else {}

    def __call__(self, op: Op, builder: Builder) -> Replacement:
        if op.result.type.element.is_float and not self.context.kernel.options.fp_fusion:
            return None
        for product, addend in (op.operands[::-1], op.operands):
            dot = product.op
            if dot is None or dot not in self.used_once or dot.accumulator.constant != 0:
                continue
            # Tensor cores add fp8 products with few bits, so there a separate addition is the more exact.
            is_fp8 = dot.a.type.element.is_float and dot.a.type.element.bits == 8 and not dot.scales
            if not is_fp8 and self.regions[dot] is self.regions.get(op):
                self.context.did(op, "the addition is done by the dot's accumulator", "fused-into-dot")
                builder.location = dot.location
                return [builder.value("dot", dot.a, dot.b, addend, *dot.scales, type=product.type, **dot.attrs)]
        return None


# Shapes. Once there are layouts, these ops are as layout inference wants them.


def _rearranged_constant(op: Op, builder: Builder) -> Replacement:
    return None if op.source.constant is None else [builder.constant(op.source.constant, op.result.type)]


def _two_permutations(op: Op, builder: Builder) -> Replacement:
    order = op.attrs["order"]
    if list(order) == sorted(order):
        return [op.source]
    inner = op.source.made_by("permute")
    if inner is None:
        return None
    op.source = inner.source
    op.attrs["order"] = tuple(inner.attrs["order"][axis] for axis in order)
    return CHANGED


def _rearranged_broadcast(op: Op, builder: Builder) -> Replacement:
    inner = op.source.made_by("broadcast")
    if inner is None or (op.name != "broadcast" and inner.source.type.shape) or op.source.type.layout:
        return None
    return [builder.broadcast(inner.source, op.result.type.shape)]


def _two_reshapes(op: Op, builder: Builder) -> Replacement:
    inner = op.source.made_by("reshape")
    return [builder.reshape(inner.source, op.result.type.shape)] if inner and not op.result.type.layout else None


def _part_of_assembled(op: Op, builder: Builder) -> Replacement:
    inner = op.source.made_by("assemble")
    if inner is None or inner.attrs["bits"] != op.attrs["bits"] or op.source.type.layout:
        return None
    return [builder.reshape(inner.parts[op.attrs["index"]], op.result.type.shape)]


_SHAPES = "broadcast", "reshape", "permute", "part"
_TABLE: tuple[tuple[Iterable[str], Pattern], ...] = (
    (["if"], _known_branch),
    (["for"], _single_iteration),
    (COMMUTATIVE, _constant_to_the_right),
    (FOLDED, _fold_integers),
    (["cast"], _fold_cast),
    (NEUTRAL, _neutral_or_absorbing),
    (["select"], _known_selection),
    (["cast", "bitcast", "broadcast", "reshape"], _same_type),
    (["hint"], _merge_hints),
    (["sub"], _remainder),
    (ELEMENTWISE - {"asm", "hint", "map"}, _compute_before_broadcasting),
    (_SHAPES, _rearranged_constant),
    (["permute"], _two_permutations),
    (_SHAPES, _rearranged_broadcast),
    (["reshape"], _two_reshapes),
    (["part"], _part_of_assembled),
)
for _names, _pattern in _TABLE:
    for _name in _names:
        _PATTERNS[_name].append(_pattern)
