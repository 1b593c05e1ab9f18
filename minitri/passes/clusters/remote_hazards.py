"""Barriers between blocks: add those that a cluster needs when it is scheduled by hand.

There a `barrier` is for one block, and the author orders the copies and the dots that reach other blocks. What the
author cannot see is left: that all the blocks have started and have set up their mbarriers, that a buffer has taken
over another's bytes, that a reduction crosses blocks, and that no block ends while it may still be reached.

    mbarrier_init %full                          mbarrier_init %full
    tma_load %s, %full {copies=1}       =>       mbarrier_init_fence; cluster_barrier
    mbarrier_wait %full                          tma_load %s, %full {copies=1}
                                                 mbarrier_wait %full
                                                 cluster_barrier

Each barrier goes as far out of loops and branches as it can. So none is in a branch that only some blocks take.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from minitri.analysis.ordering import releases
from minitri.context import Context
from minitri.ir import Buffer, Builder, Op, Region, rewrite
from minitri.ir.ops import ACCESSES, CONTROL, LOOPS, VIEWS
from minitri.ir.ops.queries import remote_rank
from minitri.ir.remarks import Reason
from minitri.ir.storage import allocation_of, overlap

_SETTING_UP = Reason("set-up", "no block may signal another's mbarrier before it is set up")
_STARTING = Reason("start", "no block may reach another before that one has started")
_ENDING = Reason("end", "no block may end while another can still reach it")
_ALWAYS_REMOTE = "cluster_store", "cluster_send", "try_cancel"
_PAIRED_WORK = "tcgen05_mma", "tcgen05_copy"


class _Access(NamedTuple):
    name: str  # of the op, or for global memory "acquire", "release" or "global"
    allocation: Op | None = None
    is_remote: bool = False


_Accesses = frozenset[_Access]
_START = _Access("start")


def remote_hazards(context: Context) -> None:
    finder = _Finder(context)
    finder.visit(context.kernel.body, frozenset([_START]))

    def insert(op: Op, builder: Builder) -> None:
        reasons = finder.reasons.get(op, set())
        if _SETTING_UP in reasons:
            builder.op("mbarrier_init_fence")
        if reasons and op.name != "cluster_barrier":
            builder.op("cluster_barrier")
            reason = _SETTING_UP if _SETTING_UP in reasons else min(reasons, key=lambda each: each.text)
            context.did(op, f"a barrier of the cluster before `{op.name}`: {reason.text}", reason.code)

    rewrite(context.kernel.body, insert)


class _Finder:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.is_paired = context.kernel.launch.paired
        self.reasons: dict[Op, set[Reason]] = {}
        roles = context.analyses.find("roles")
        self.last = (roles[0].body if roles else context.kernel.body).ops[-1]
        workers = (op for each in roles for region in each.regions[:-1] for op in region.walk())
        self.of_workers = frozenset(access for op in workers for access in self._own(op) if access.is_remote)
        self.in_last_role = {op for each in roles for op in each.body.walk()}

    def visit(self, region: Region, pending: _Accesses) -> _Accesses:
        """`pending` are the accesses since the cluster last met."""
        for op in region.ops:
            if op.name == "roles":  # a worker starts only when the last role has called it
                for inner in op.regions:
                    self.visit(inner, pending if inner is op.body else frozenset())
            elif op.name == "cluster_barrier":
                pending = self._meet(op, pending)
            elif self.is_paired and op.name in ("tensor_reserve", "tensor_free"):  # which meet by themselves
                pending = frozenset()
            elif op is self.last and any(each.is_remote for each in pending):
                self.reasons[op] = {_ENDING}
            else:
                pending = self._pass(op, pending)
        return pending

    def _meet(self, op: Op, pending: _Accesses) -> _Accesses:
        """The cluster meets here, so this is also where any new mbarriers are shown to it."""
        if any(each.name == "mbarrier_init" for each in pending):
            self.reasons.setdefault(op, set()).add(_SETTING_UP)
        return frozenset()

    def _pass(self, op: Op, pending: _Accesses) -> _Accesses:
        is_open = op.name in CONTROL and "divergent" not in op.attrs
        accesses = frozenset(access for inner in op.walk() for access in self._accesses(inner))
        if reasons := {reason for old in pending for new in accesses if (reason := _hazard(old, new))}:
            self.reasons.setdefault(op, set()).update(reasons)
        if op in self.reasons:
            pending = self._meet(op, pending)
        if not is_open:
            return pending | accesses
        if op.name not in LOOPS:
            return frozenset[_Access]().union(*(self.visit(inner, pending) for inner in op.regions))
        while True:
            left = pending
            seen = pending
            for region in op.regions:
                left = self.visit(region, left)
                seen |= left
            if seen == pending:
                return pending
            pending = seen

    def _accesses(self, op: Op) -> _Accesses:
        """The barriers at which the last role meets the workers stand for all that those do."""
        calls_workers = op.name == "barrier" and "number" in op.attrs and op in self.in_last_role
        return self.of_workers if calls_workers else frozenset(self._own(op))

    def _own(self, op: Op) -> Iterator[_Access]:
        if op.name in ACCESSES:
            yield _Access("release" if releases(op) else "global")
            if self.context.analyses.ordering.acquires(op):
                yield _Access("acquire")
        elif op.name not in (*VIEWS, "keep_alive"):
            buffers = (each for each in op.operands if isinstance(each.type, Buffer))
            yield from (_Access(op.name, allocation_of(each), self._is_remote(op)) for each in buffers)

    def _is_remote(self, op: Op) -> bool:
        if op.name == "tma_load":
            return "copies" in op.attrs or "paired" in op.attrs
        if op.name in _PAIRED_WORK:
            return self.is_paired
        return op.name in _ALWAYS_REMOTE or "reach" in op.attrs or bool(remote_rank(op))


def _hazard(old: _Access, new: _Access) -> Reason | None:
    if old is _START:
        return _STARTING if new.is_remote else None
    if old.allocation is None or new.allocation is None:
        is_ordered = old.allocation is new.allocation and (old.name == "acquire" or new.name == "release")
        return Reason("ordered", "an atomic orders the accesses of all the blocks") if is_ordered else None
    if not (old.is_remote or new.is_remote):
        return None
    if old.allocation is not new.allocation:
        shares_bytes = overlap(old.allocation, new.allocation)
        return Reason("reused", f"other blocks' `{old.name}` of the same bytes must be over") if shares_bytes else None
    if old.name == "mbarrier_init":
        return _SETTING_UP
    names = {old.name, new.name}
    only_read = names <= {"shared_gather", "shared_load"}
    is_an_exchange = not only_read and not names.isdisjoint(("cluster_store", "shared_gather", "shared_update"))
    is_an_operand = old.name in ("shared_store", "tensor_store") and new.name in _PAIRED_WORK
    if is_an_exchange or is_an_operand or new.name in ("mbarrier_init", "mbarrier_invalidate"):
        return Reason("remote", f"other blocks' `{old.name}` must be over")
    return None
