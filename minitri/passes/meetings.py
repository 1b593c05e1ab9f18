"""Where a producer must not run ahead, have it wait.

A kernel may take its next tile from an atomic counter, find its matrix by a large reduction, or store through a pointer
that could be anywhere. The producer can neither do these nor load past them. But they come once a tile, not once a
trip, so it need not be given up. It stands still while the consumers run such an op *solo*, and is then handed the
scalars that it needs.

                                        producer                          consumers
    tile = atomic_add(next, 1)          barrier {roles=True}              barrier {roles=True}
    for k in ...:               =>                                        tile = atomic_add(next, 1)
        a = load(p(tile, k))                                              shared_store %s, tile
        ...                             barrier {roles=True}              barrier {roles=True}
                                        tile = shared_load %s
                                        for k in ...: copy p(tile, k)     for k in ...: ...

When the consumers reach a meeting they have waited for every tile before it. So the producer is already there, and no
copy is in flight. They meet at an mbarrier: compute-sanitizer cannot follow a named barrier that both roles share.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from minitri.ir import Buffer, Builder, Kernel, Op, Region, Value, rewrite
from minitri.ir.ops import CONTROL, is_pure
from minitri.ir.transfers import row_major
from minitri.passes.analysis.structure import Structure, controls
from minitri.passes.staging import Overtaking, can_run_early, is_plain_load

COLLECTIVES = ("reduce", "scan")
_FEW = 512  # elements: the producer has registers for no more


def _suits_producer(op: Op) -> bool:
    """Whether it can run an op for itself. That includes a search through a short table, such as the groups' ends."""
    if op.name in COLLECTIVES:
        return is_pure(op) and sum(operand.type.size for operand in op.operands) <= _FEW
    return can_run_early(op) or op.name in CONTROL


@attrs.frozen
class Needs:
    """What it takes for the producer to make a load."""

    ops: set[Op]  # that it must run itself
    solos: dict[Op, str]  # that it must wait for, each with the reason
    handed: list[Value]  # the results of those that it needs


class Meetings:
    def __init__(self, kernel: Kernel, structure: Structure, hot_loops: Sequence[Op]) -> None:
        self.structure, self.overtaking = structure, Overtaking(kernel, structure)
        self.hot_loops, self.end = set(hot_loops), kernel.body.ops[-1]
        self.shared = {op for loop in hot_loops for op in structure.ancestors(loop)}  # what both roles go through
        self.solos: dict[Op, str] = {}
        self.handed: dict[Value, None] = {}
        self.producing: set[Op] = set()

    def needs(self, load: Op, over: Op) -> Needs | str:
        """For a load that the consumers wait for at `over`. Gives the reason if no meetings would do."""
        solos = dict(self.solos)
        while True:
            ops, handed = self._sources(load, solos)
            slow = [op for op in ops if not _suits_producer(op)]
            # The consumers wait for a tile, but never for the producer's own loads of indices.
            loads = {load: over, **dict.fromkeys(filter(is_plain_load, ops), self.end)}
            obstacles = self.overtaking.obstacles(loads, excused=lambda op: self._solo_of(op) in solos)
            obstacles = {op: f"it depends on a `{op.name}`" for op in slow} or obstacles
            if not obstacles:
                break
            for op, why in obstacles.items():
                if (solo := self._solo_of(op)) is None:
                    return why
                solos.setdefault(solo, why)
        position = self.structure.position
        for solo, why in solos.items():
            if self._solo_of(load) is solo or position[load] < position[solo] <= position[over]:
                return why
        if makers := [value.op for value in handed if value.op and value.type.shape]:
            return f"it depends on a block from a `{makers[0].name}`"
        return Needs(set(ops), solos, handed)

    def _solo_of(self, op: Op) -> Op | None:
        """An op with all the branches and loops round it that the producer has no part in. None in a hot loop."""
        nest = self._nest(op)
        if op in self.shared or not self.hot_loops.isdisjoint(nest):
            return None
        return [each for each in nest if each not in self.shared][-1]

    def _sources(self, load: Op, solos: Collection[Op]) -> tuple[list[Op], list[Value]]:
        """The ops that take the producer to a load and to every meeting; and the values that they take from solos."""
        structure = self.structure
        around = [outer for op in (load, *solos) for outer in structure.ancestors(op)]
        wanted = [*load.operands[:2], *(value for op in around for value in controls(op))]

        def is_out_of_reach(value: Value) -> bool:
            op = value.op
            return op is not None and (op in solos or not _suits_producer(op))

        values = structure.slice(wanted, until=is_out_of_reach)
        definers = (value.op or structure.owner.get(value) for value in values)
        ops = dict.fromkeys(op for op in (*around, *definers) if op is not None and op not in solos)
        return list(ops), [value for value in values if value.op and value.op in solos]

    def accept(self, load: Op, needs: Needs) -> None:
        self.handed.update(dict.fromkeys(needs.handed))
        self.producing.update(each for op in (load, *filter(is_plain_load, needs.ops)) for each in self._nest(op))

    def _nest(self, op: Op) -> list[Op]:
        return [op, *self.structure.ancestors(op)]

    def count_before(self, op: Op) -> int:
        return sum(self.structure.position[solo] < self.structure.position[op] for solo in self.solos)

    def _sections(self) -> list[list[Op]]:
        """Solos with nothing for the producer to do between them share their two meetings."""
        sections: list[list[Op]] = []
        for solo in sorted(self.solos, key=self.structure.position.__getitem__):
            ops = self.structure.region[solo].ops
            last = sections[-1][-1] if sections else None
            if last in ops and self.handed.keys().isdisjoint(last.results):
                between = ops[ops.index(last) : ops.index(solo)]
                if self.producing.isdisjoint(between) and self.shared.isdisjoint(between):
                    sections[-1].append(solo)
                    continue
            sections.append([solo])
        return sections

    def arrange(self, top: Builder, place: Value, roles: Sequence[Region], twins: dict[Op, Op], uses_tma: bool) -> None:
        """Put the meetings into two copies of the program. `twins` has the producer's copy of each op."""
        producer, consumers = roles
        sections = self._sections()
        firsts, lasts = {section[0] for section in sections}, {section[-1] for section in sections}
        originals = {twins[solo]: solo for solo in self.solos}
        boxes = {value: _mailbox(top, value) for value in self.handed}

        def run_alone(op: Op, builder: Builder) -> Sequence[Value] | None:
            if op not in self.solos:
                return None
            if op in firsts:
                builder.op("barrier", [place], roles=True)
            builder.ops.append(op)
            for value in filter(boxes.__contains__, op.results):
                builder.op("shared_store", [boxes[value], value])
            if op in lasts:
                builder.op("barrier", [place], roles=True)
            return op.results

        def stand_still(twin: Op, builder: Builder) -> Sequence[Value] | None:
            if (op := originals.get(twin)) is None:
                return None
            if op in lasts:
                builder.op("barrier", [place], roles=True)
                builder.op("barrier", [place], roles=True)
                if uses_tma:  # the copy engine may be about to read what ordinary stores wrote
                    builder.op("proxy_fence", space="global")
            return [
                builder.value("shared_load", boxes[value], type=value.type) if value in boxes else unused
                for value, unused in zip(op.results, twin.results, strict=True)
            ]

        rewrite(consumers, run_alone)
        rewrite(producer, stand_still)


def _mailbox(builder: Builder, value: Value) -> Value:
    element = value.type.element
    box = builder.value("allocate", type=Buffer(element, (), arrangement=row_major(1, element.bytes)), lasting=True)
    box.name = value.name
    return box
