"""What each value of the IR became in a pass, so that a reader can follow it from one to the next.

A value that a pass keeps also keeps its number. A pass does not record what it copied or replaced, but a copy has the
name and the source location of its original, and a replacement stands where the original stood among an op's operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from minitri.explain.trace import Step
from minitri.ir import Op, Value


def _makers(step: Step) -> dict[int, tuple[Value, Op]]:
    """By number: each value that an op gives or that its regions take, and that op."""
    found = {}
    for op in step.kernel.body.walk() if step.kernel else ():
        for value in (*op.results, *(argument for region in op.regions for argument in region.arguments)):
            found[step.numbers[value]] = value, op
    return found


def _likenesses(value: Value, op: Op) -> list[Hashable]:
    """What a value has in common with those that are made from it, from the most to the least."""
    role = op.name if value.op else "argument"
    # Nameless values of one expression have only their attributes to tell them apart.
    exact = value.name, op.location, role, value.type.element, value.type.shape, value.name or repr(op.attrs)
    looser: list[Hashable] = [(value.name, op.location, role)] if value.name or value.op else []
    return [exact, *looser, *([(value.name, op.location)] if value.name else [])]


def heirs(before: Step, after: Step) -> dict[int, list[int]]:
    """For the numbers of values before a pass, those of their copies, their tiles or their replacements."""
    if not after.changed:
        return {}
    old = _makers(before)
    new = _makers(after)
    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number in sorted(new.keys() - old.keys()):
        for likeness in _likenesses(*new[number]):
            alike[likeness].append(number)
    found: dict[int, list[int]] = {}
    for number, maker in old.items():
        likenesses = _likenesses(*maker)[: 1 if number in new else None]
        if numbers := next((alike[likeness] for likeness in likenesses if likeness in alike), None):
            found[number] = numbers

    replacements: defaultdict[int, set[int]] = defaultdict(set)
    for number, (_, op) in old.items():
        for _, successor in (new[each] for each in (number, *found.get(number, ())) if each in new):
            if successor.name == op.name and len(successor.operands) == len(op.operands):
                for was, now in zip(op.operands, successor.operands, strict=True):
                    replacements[before.numbers[was]].add(after.numbers[now])
    lost = (old.keys() - new.keys() - found.keys()) & replacements.keys()
    return found | {number: sorted(replacements[number]) for number in lost}
