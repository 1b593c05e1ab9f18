"""Role synchronisation: has the producer wait while the consumers run a section that is theirs alone.

                                        producer                          consumers
    tile = atomic_add(next, 1)          role_sync                         role_sync
    for k in ...:               =>                                        tile = atomic_add(next, 1)
        a = load(p(tile, k))                                              shared_store %s, tile
        ...                             role_sync                         role_sync
                                        tile = shared_load %s
                                        for k in ...: copy p(tile, k)     for k in ...: ...

When the consumers reach a section they have waited for every tile before it. So the producer is already there, and no
copy is in flight. The roles meet at an mbarrier, because compute-sanitizer cannot follow a named barrier that they
share.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.ir import Buffer, Builder, Op, Region, Type, Value, rewrite
from minitri.ir.transfers import row_major
from minitri.ir.types import RING
from minitri.schedule.sections import Sections


class RoleSync:
    def __init__(self, top: Builder, sections: Sections, threads: int) -> None:
        self.consumer_only = sections.consumer_only
        self.ring = top.value("ring", type=Type(RING), slots=1, writers=threads)
        self.firsts = {section[0] for section in sections.merged()}
        self.lasts = {section[-1] for section in sections.merged()}
        self.mailboxes = {value: _mailbox(top, value) for value in sections.handed}

    def in_consumers(self, region: Region) -> None:
        def run_alone(op: Op, builder: Builder) -> Sequence[Value] | None:
            if op not in self.consumer_only:
                return None
            if op in self.firsts:
                builder.op("role_sync", [self.ring])
            builder.ops.append(op)
            for value in op.results:
                if value in self.mailboxes:
                    builder.op("shared_store", [self.mailboxes[value], value])
            if op in self.lasts:
                builder.op("role_sync", [self.ring])
            return op.results

        rewrite(region, run_alone)

    def in_producer(self, region: Region, clones: dict[Op, Op], uses_tma: bool) -> None:
        """`clones` has the producer's copy of each of the consumers' ops."""
        originals = {clones[op]: op for op in self.consumer_only}

        def stand_still(clone: Op, builder: Builder) -> Sequence[Value] | None:
            op = originals.get(clone)
            if op is None:
                return None
            if op in self.lasts:
                builder.op("role_sync", [self.ring])
                builder.op("role_sync", [self.ring])
                if uses_tma:  # the copy engine may be about to read what ordinary stores wrote
                    builder.op("proxy_fence", space="global")
            return [
                builder.value("shared_load", self.mailboxes[value], type=value.type)
                if value in self.mailboxes
                else unused
                for value, unused in zip(op.results, clone.results, strict=True)
            ]

        rewrite(region, stand_still)


def _mailbox(builder: Builder, value: Value) -> Value:
    element = value.type.element
    mailbox = builder.value(
        "allocate", type=Buffer(element, (), shared_layout=row_major(1, element.bytes)), lasting=True
    )
    mailbox.name = value.name
    return mailbox
