"""Axis info: which elements of an integer or pointer block are equal, adjacent or aligned.

A thread can move 16 bytes in one instruction only if they are adjacent, start at a multiple of 16 and share one mask
bit. All three follow from one description. For each bit of the element's index, keep the *step*: how much the value
grows when that bit is set, if that is the same constant everywhere. And keep a power of two that divides every
*base*, an element whose index has none of the bits with known steps.

    a = arange(0, 8)                            steps (1, 2, 4)           bases divisible by anything
    b = arange(0, 2)[:, None] * stride + a      steps (1, 2, 4, None)     bases divisible as `stride` is
    b < n, if 4 divides both stride and n       steps (0, 0, None, None)  the mask is the same for each four

A pointer's steps are in bytes. Integers wrap, so steps hold only modulo the range of the narrowest type that the value
has been through. What is concluded from them is safe all the same. No number wraps in the middle of an aligned run,
and a step of zero is always exact, since steps in 64 bits are not allowed to cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from minitri.ir import Buffer, DType, Kernel, Op, Pointer, Region, Type, Value
from minitri.ir.core import broadcast_mask, flows
from minitri.ir.layout import axis_bits, bits_of, log2, permutation
from minitri.ir.ops import CONTROL, ELEMENTWISE, data_operands
from minitri.ir.types import BOOL, I32, I64

HUGE = 1 << 64  # as a divisor, this says that a number is zero
Steps = tuple[int | None, ...]


def power_dividing(number: int) -> int:
    return min(number & -number, HUGE) or HUGE


@attrs.frozen
class AxisInfo:
    steps: Steps
    divisor: int = 1
    nonnegative: bool = False

    @property
    def equal_bits(self) -> int:
        """The index bits that make no difference to the value."""
        return sum(1 << position for position, step in enumerate(self.steps) if step == 0)

    def divisor_without(self, mask: int = 0) -> int:
        """A power of two that divides every element whose index has no bit of `mask`."""
        divisor = self.divisor
        for position, step in enumerate(self.steps):
            if step and not mask >> position & 1:
                divisor = min(divisor, power_dividing(step))
        return divisor

    def keeping(self, steps: Sequence[int | None]) -> int:
        """The divisor of the bases, if only the bits that are known in `steps` are to count as known."""
        return self.divisor_without(sum(1 << position for position, step in enumerate(steps) if step is not None))

    def run(self, shape: tuple[int, ...], axis: int, unit: int) -> int:
        """The length of the aligned runs along an axis in which each element is `unit` more than the last."""
        length = 1
        for bit in axis_bits(shape, axis):
            if self.steps[log2(bit)] != unit * length:
                break
            length *= 2
        return length

    def low_part(self, limit: int) -> tuple[int, int]:
        """Write the value as (a multiple of g) + (something from 0 to g - 1), for the largest g up to `limit`.

        Gives g, and the index bits that affect only the second term. No comparison with, or division by, a multiple
        of g can tell the elements apart that differ in those bits.
        """
        group = min(limit, self.divisor, 1 << 30)
        while group > 1:
            low = [(position, step) for position, step in enumerate(self.steps) if step and step % group]
            if all(step > 0 for _, step in low) and sum(step for _, step in low) < group:
                return group, sum(1 << position for position, _ in low)
            group //= 2
        return 1, 0


def _unknown(block: Type) -> AxisInfo:
    element = block.element
    return AxisInfo((None,) * log2(block.size), 1, element.is_integer and not element.is_signed)


def _equal_where_all_are(operands: Sequence[AxisInfo]) -> Steps:
    return tuple(
        0 if all(step == 0 for step in steps) else None for steps in zip(*(f.steps for f in operands), strict=True)
    )


def meet(a: AxisInfo, b: AxisInfo) -> AxisInfo:
    """What holds of a block that is either the one or the other."""
    steps = tuple(x if x == y else None for x, y in zip(a.steps, b.steps, strict=True))
    return AxisInfo(steps, min(a.keeping(steps), b.keeping(steps)), a.nonnegative and b.nonnegative)


def _sum(a: AxisInfo, b: AxisInfo, bits: int) -> AxisInfo:
    def step(x: int | None, y: int | None) -> int | None:
        # One of two 64-bit steps may be that of an i32 which has wrapped, and then they would not really cancel.
        return None if x is None or y is None or (bits == 64 and x * y < 0) else x + y

    steps = tuple(map(step, a.steps, b.steps))
    return AxisInfo(steps, min(a.keeping(steps), b.keeping(steps)), _fills_low_bits(a, b) or _fills_low_bits(b, a))


def _fills_low_bits(a: AxisInfo, b: AxisInfo) -> bool:
    """Whether `a` is not negative, and `b` lies in its low zero bits, so that their sum cannot overflow."""
    steps = [step for step in b.steps if step is not None and step >= 0]
    is_range = b.nonnegative and b.divisor == HUGE and len(steps) == len(b.steps)
    return a.nonnegative and is_range and sum(steps) < a.divisor_without()


def _scaled(a: AxisInfo, factor: int) -> AxisInfo:
    steps = tuple(step and step * factor for step in a.steps)
    return AxisInfo(steps, min(a.divisor * power_dividing(factor), HUGE))


def without_wrapping(a: AxisInfo, source: DType) -> AxisInfo:
    """Keep only the steps that hold even if the value wraps: those within an aligned run."""
    _, low = a.low_part(1 << source.bits - 1)
    steps = tuple(step if step == 0 or low >> position & 1 else None for position, step in enumerate(a.steps))
    return AxisInfo(steps, a.keeping(steps), a.nonnegative)


def _widened(a: AxisInfo, source: DType) -> AxisInfo:
    """An i32 seldom wraps, so its other steps are kept too: they say which axis lies along memory."""
    return a if source is I32 or source.bits == 64 else without_wrapping(a, source)


def _add(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    return _sum(a, b if op.name == "add" else _scaled(b, -1), op.result.type.element.bits)


def _multiply(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    for facts, other in ((a, op.rhs), (b, op.lhs)):
        if other.constant is not None:
            return _scaled(facts, other.constant)
    divisor = min(a.divisor_without() * b.divisor_without(), HUGE)
    return AxisInfo(_equal_where_all_are((a, b)), divisor)


def _shift_left(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    amount = op.rhs.constant
    if amount is not None and 0 <= amount < op.result.type.element.bits:
        return _scaled(a, 1 << amount)
    return AxisInfo(_equal_where_all_are((a, b)), a.divisor_without())


def _shift_right(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    amount = op.rhs.constant
    if amount is None or not 0 <= amount < op.result.type.element.bits - 1:
        return AxisInfo(_equal_where_all_are((a, b)), 1, a.nonnegative)
    _, low = a.low_part(1 << amount)
    return AxisInfo(_flattened(a, b, low), max(a.divisor_without() >> amount, 1), a.nonnegative)


def _flattened(a: AxisInfo, b: AxisInfo, low: int) -> Steps:
    """The steps of a function of `a` and `b` that cannot see `a`'s low bits."""
    pairs = enumerate(zip(a.steps, b.steps, strict=True))
    return tuple(0 if y == 0 and (x == 0 or low >> position & 1) else None for position, (x, y) in pairs)


def _wrapped(a: AxisInfo, b: AxisInfo, group: int, low: int, nonnegative: bool) -> AxisInfo:
    """The facts of a function that keeps `a`'s low part, and makes another multiple of `group` of the rest."""
    steps = tuple(step if step is None else a.steps[position] for position, step in enumerate(_flattened(a, b, low)))
    return AxisInfo(steps, min(group, a.keeping(steps)), nonnegative)


def low_part_for_division(op: Op, a: AxisInfo, b: AxisInfo) -> tuple[int, int]:
    return a.low_part(min(b.divisor_without(), 1 << op.lhs.type.element.bits - 1))


def _divide(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    by = op.rhs.constant or 0
    positive = a.nonnegative or bool(op.attrs.get("nonnegative") or op.attrs.get("unsigned"))
    # Dividing would turn a wrap into an error that is no multiple of the type's range. Two i32 that are not negative
    # cannot lie on opposite sides of one, but an i64 may have been made from i32 that do.
    if not (a.nonnegative or op.attrs.get("unsigned") or (positive and op.result.type.element is I32)):
        a = without_wrapping(a, op.result.type.dtype)
    is_exact = 0 < by <= a.divisor_without() and by.bit_count() == 1
    if op.name == "div" and is_exact and op.result.type.element in (I32, I64):
        return AxisInfo(tuple(step and step // by for step in a.steps), a.divisor // by, a.nonnegative)
    # Truncation splits the runs of a negative dividend differently: -8 / 8 is -1, but -7 / 8 is 0.
    group, low = low_part_for_division(op, a, b) if positive else (1, 0)
    if op.name == "div" and low and group == by and op.result.type.element in (I32, I64):
        steps = tuple(0 if low >> position & 1 else step and step // by for position, step in enumerate(a.steps))
        return AxisInfo(steps, a.divisor // by, True)
    if op.name == "div":
        return AxisInfo(_flattened(a, b, low), 1, positive and b.nonnegative)
    if low:
        facts = _wrapped(a, b, group, low, True)
        whole_turns = (
            0 if by and step and step % by == 0 else own for step, own in zip(a.steps, facts.steps, strict=True)
        )
        return attrs.evolve(facts, steps=tuple(whole_turns)) if op.attrs.get("unsigned") else facts
    return AxisInfo(_equal_where_all_are((a, b)), min(a.divisor_without(), b.divisor_without()), positive)


def _and(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    mask = op.rhs.constant
    nonnegative = a.nonnegative or b.nonnegative
    if mask is not None and mask & 1:
        return _wrapped(a, b, *a.low_part(power_dividing(mask + 1)), nonnegative)
    return AxisInfo(_equal_where_all_are((a, b)), max(a.divisor_without(), b.divisor_without()), nonnegative)


def _one_of(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    nonnegative = (a.nonnegative or b.nonnegative) if op.name == "max" else (a.nonnegative and b.nonnegative)
    return AxisInfo(_equal_where_all_are((a, b)), min(a.divisor_without(), b.divisor_without()), nonnegative)


def _compare(op: Op, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    if op.name in ("gt", "le"):
        a, b = b, a
    return AxisInfo(_flattened(a, b, low_part_for_division(op, a, b)[1]))


def _select(op: Op, condition: AxisInfo, a: AxisInfo, b: AxisInfo) -> AxisInfo:
    either = meet(a, b)
    steps = tuple(step if same == 0 else None for step, same in zip(either.steps, condition.steps, strict=True))
    return AxisInfo(steps, either.keeping(steps), either.nonnegative)


def _cast(op: Op, a: AxisInfo) -> AxisInfo:
    source = op.source.type.dtype
    target = op.result.type.dtype
    if target.bits > source.bits:
        return _widened(a, source)
    return AxisInfo(a.steps, a.divisor)


def _offset(op: Op, pointer: AxisInfo, elements: AxisInfo) -> AxisInfo:
    element = op.result.type.element
    assert isinstance(element, Pointer)
    return _sum(pointer, _scaled(_widened(elements, op.distance.type.dtype), element.pointee.bytes), element.bits)


_ARITHMETIC: dict[str, Callable[..., AxisInfo]] = {
    "add": _add, "sub": _add, "mul": _multiply, "shl": _shift_left, "shr": _shift_right, "div": _divide,
    "rem": _divide, "and": _and, "or": _one_of, "xor": _one_of, "min": _one_of, "max": _one_of, "lt": _compare,
    "le": _compare, "gt": _compare, "ge": _compare, "select": _select, "cast": _cast, "offset": _offset,
    "bitcast": lambda op, a: AxisInfo(a.steps, a.divisor),
}  # fmt: skip


def _hint(op: Op, a: AxisInfo) -> AxisInfo:
    block = op.result.type
    steps = list(a.steps)
    unit = block.element.pointee.bytes if isinstance(block.element, Pointer) else 1
    for name, step in (("contiguity", unit), ("constancy", 0)):
        for axis, length in enumerate(op.attrs.get(name, ())[: len(block.shape)]):
            for position, bit in enumerate(axis_bits(block.shape, axis)[: log2(power_dividing(length))]):
                steps[log2(bit)] = step << position
    facts = attrs.evolve(a, steps=tuple(steps))
    promised = [power_dividing(number) for number in op.attrs.get("divisibility", ())]
    if not promised or not block.shape:
        return attrs.evolve(facts, divisor=max([a.divisor, *promised]))
    # The promise is about the first element of each contiguous run, and the runs may be longer than we can tell.
    run, axis = max((facts.run(block.shape, axis, unit), axis) for axis in range(len(block.shape)))
    trusted = run == block.shape[axis] or op.source.made_by("load") is not None
    return attrs.evolve(facts, divisor=max(a.divisor, promised[axis] if trusted else min(promised[axis], run * unit)))


def _broadcast(op: Op, a: AxisInfo) -> AxisInfo:
    repeated = broadcast_mask(op)
    kept = iter(a.steps)
    return attrs.evolve(a, steps=tuple(0 if bit & repeated else next(kept) for bit in bits_of(op.result.type.size - 1)))


def _permute(op: Op, a: AxisInfo) -> AxisInfo:
    moved = dict(zip(permutation(op.source.type.shape, op.attrs["order"]), a.steps, strict=True))
    return attrs.evolve(a, steps=tuple(moved[bit] for bit in sorted(moved)))


def _part(op: Op, a: AxisInfo) -> AxisInfo:
    steps = tuple(step for position, step in enumerate(a.steps) if not op.attrs["bits"] >> position & 1)
    return AxisInfo(steps, a.divisor_without(~op.attrs["bits"]) if op.attrs["index"] else a.divisor, a.nonnegative)


def _constant(op: Op) -> AxisInfo:
    value = op.attrs["value"]
    steps = (0,) * log2(op.result.type.size)
    return AxisInfo(steps, power_dividing(value), value >= 0) if isinstance(value, int) else AxisInfo(steps)


_ANY_TYPE: dict[str, Callable[..., AxisInfo]] = {
    "constant": _constant,
    "arange": lambda op: AxisInfo(
        tuple(bits_of(op.result.type.size - 1)), power_dividing(op.attrs["start"]), op.attrs["start"] >= 0
    ),
    "program_id": lambda op: AxisInfo((), 1, True),
    "num_programs": lambda op: AxisInfo((), 1, True),
    "broadcast": _broadcast,
    "reshape": lambda op, a: a,
    "convert": lambda op, a: a,
    "permute": _permute,
    "part": _part,
    "hint": _hint,
    "load": lambda op, *operands: AxisInfo(_equal_where_all_are(operands)),
}


class AxisAnalysis:
    """The facts of every value in a kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts: dict[Value, AxisInfo] = {}
        self._promised = _promised_nonnegative(kernel.body)
        for parameter, divisor in zip(kernel.parameters, kernel.options.divisors, strict=True):
            self._set(parameter, AxisInfo((), divisor))
        self._visit(kernel.body)

    def __getitem__(self, value: Value) -> AxisInfo:
        return self.facts.get(value) or _unknown(value.type)

    def _set(self, value: Value, facts: AxisInfo) -> None:
        element = value.type.element
        known_sign = element.is_integer and (not element.is_signed or value in self._promised)
        if known_sign or (facts.nonnegative and element.bits < 32):  # narrow arithmetic may wrap
            facts = AxisInfo(facts.steps, facts.divisor, known_sign)
        self.facts[value] = facts

    def _visit(self, region: Region) -> None:
        for op in region.ops:
            if op.name in CONTROL:
                self._control(op)
            elif op.name == "roles":
                for inner in op.regions:
                    self._visit(inner)
            elif len(op.results) == 1 and not isinstance(op.results[0].type, Buffer):
                self._set(op.results[0], self._transfer(op))

    def _transfer(self, op: Op) -> AxisInfo:
        operands = [self[operand] for operand in op.operands]
        if rule := _ANY_TYPE.get(op.name):
            return rule(op, *operands)
        if op.name not in ELEMENTWISE or op.name == "asm" or not operands:
            return _unknown(op.result.type)
        # A comparison's result and a selection's condition are bools; any other is outside integer arithmetic.
        numbers = data_operands(op) + (op.results if op.name in ("cast", "bitcast") else [])
        if op.name in _ARITHMETIC and not any(v.type.element.is_float or v.type.element is BOOL for v in numbers):
            return _ARITHMETIC[op.name](op, *operands)
        return AxisInfo(_equal_where_all_are(operands))

    def _control(self, op: Op) -> None:
        """Assume that variables keep their initial facts, and weaken those until they hold."""
        if op.name == "for":
            start, _, step = (self[operand] for operand in op.bounds)
            index = op.index
            iterations = op.iteration
            self._set(index, AxisInfo((), min(start.divisor, step.divisor), start.nonnegative and counts_up(op)))
            self._set(iterations, AxisInfo((), 1, True))
        variables = list(flows(op))
        if op.name != "if":
            for ((_, position), _), readers in variables:
                # An outer loop only weakens what comes in, so an inner one resumes where it stood. To start afresh
                # would double the work with each level.
                initial = self[op.operands[position]]
                self.facts.update(dict.fromkeys(readers, meet(initial, self.facts.get(readers[0], initial))))
        settled = False
        while not settled:
            settled = True
            for region in op.regions:
                self._visit(region)
            for writers, readers in variables:
                facts = meet(*(self[writer.operands[position]] for writer, position in writers))
                if op.name != "if":
                    facts = meet(facts, self[readers[0]])
                    settled &= facts == self[readers[0]]
                self.facts.update(dict.fromkeys(readers, facts))


def counts_up(loop: Op) -> bool:
    return bool((loop.step.constant or 0) >= 0)


def _promised_nonnegative(body: Region) -> set[Value]:
    """What `tl.assume` says at the top level, where it is sure to be reached."""
    promised = set()
    conditions = [op.condition for op in body.ops if op.name == "assume"]
    for condition in conditions:
        if both := condition.made_by("and"):
            conditions += both.operands
        elif test := condition.made_by("ge", "gt", "le", "lt"):
            greater, lesser = test.operands if test.name in ("ge", "gt") else reversed(test.operands)
            if lesser.constant is not None and lesser.constant >= 0:
                promised.add(greater)
    return promised
