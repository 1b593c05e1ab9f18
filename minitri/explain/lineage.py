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
        for value in op.definitions():
            found[step.numbers[value]] = value, op
    return found


def _likenesses(value: Value, op: Op) -> list[Hashable]:
    """What a value has in common with those that are made from it, from the most to the least."""
    role = op.name if value.op else "argument"
    # Nameless values of one expression have only their attributes to tell them apart.
    detail = value.name, op.location, role, value.type.element, value.name or op.attrs.get("value", repr(op.attrs))
    looser: list[Hashable] = [detail, (value.name, op.location, role)] if value.name or value.op else []
    return [(*detail, value.type.shape), *looser, *([(value.name, op.location)] if value.name else [])]


def heirs(before: Step, after: Step) -> dict[int, list[int]]:
    """For the numbers of values before a pass, those of their copies, their tiles or their replacements."""
    if not after.changed:
        return {}
    old = _makers(before)
    new = _makers(after)
    alike = {likeness for number in new.keys() - old.keys() for likeness in _likenesses(*new[number])}
    rivals: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, maker in old.items():
        likenesses = _likenesses(*maker)[: 1 if number in new else None]
        if likeness := next(filter(alike.__contains__, likenesses), None):
            rivals[likeness].append(number)

    # An unrolled loop has many values that are alike. A new one then belongs to those whose operands it has inherited.
    found: defaultdict[int, list[int]] = defaultdict(list)
    parents: defaultdict[int, set[int]] = defaultdict(set)
    operands = {number: {before.numbers[each] for each in op.operands} for number, (_, op) in old.items()}
    for number in (number for number in new if number not in old):
        given = [after.numbers[each] for each in new[number][1].operands]
        sources = set(given).union(*(parents[each] for each in given))
        candidates = [each for likeness in _likenesses(*new[number]) for each in rivals.get(likeness, ())]
        shared = {each: len(operands[each] & sources) for each in candidates}
        most = max(shared.values(), default=0)
        parents[number] = {each for each, count in shared.items() if count == most}
        for parent in parents[number]:
            found[parent].append(number)

    replacements: defaultdict[int, set[int]] = defaultdict(set)
    for number, (_, op) in old.items():
        for _, successor in (new[each] for each in (number, *found.get(number, ())) if each in new):
            if successor.name == op.name and len(successor.operands) == len(op.operands):
                for was, now in zip(op.operands, successor.operands, strict=True):
                    replacements[before.numbers[was]].add(after.numbers[now])
    lost = (old.keys() - new.keys() - found.keys()) & replacements.keys()
    return dict(found) | {number: sorted(replacements[number]) for number in lost}
