"""Tells each wait which buffers the work that it may end was using.

Gluon's waits only count. But the passes must know until when a buffer's bytes are taken, and after which wait the
threads need a barrier before they touch it.

    tma_store %t, %s                 tma_store %t, %s
    tma_store_wait %u         =>     tma_store_wait %u, %s

tcgen05's work ends at a wait for an mbarrier that it was committed to. Which of those waits depends on the phases, so
its buffers are kept until after each.

    tcgen05_mma %a, %b, %sum         tcgen05_mma %a, %b, %sum
    tcgen05_commit %done      =>     tcgen05_commit %done
    mbarrier_wait %done              mbarrier_wait %done
                                     keep_alive %a, %b, %sum
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from minitri.analysis.dataflow import flow_forward
from minitri.analysis.def_use import DefUse
from minitri.ir import Builder, Kernel, Op, Region, Type, Value, rewrite
from minitri.ir.storage import allocation_of, allocations_used
from minitri.ir.types import BARRIER_BUFFER, I32, TOKEN

_WAIT_FOR = {"cp_async": "cp_async_wait", "tma_store": "tma_store_wait", "wgmma": "wgmma_wait"}
_COMMITTED = "tcgen05_mma", "tcgen05_copy"
_InFlight = frozenset[tuple[str, Op]]  # the name of a wait, and an allocation
_Committed = frozenset[tuple[Op | None, Op]]  # the allocations of an mbarrier, or None before a commit, and of a buffer


def await_leftovers(kernel: Kernel, workers: Sequence[Region]) -> None:
    """Work that was never committed could still be running when the compiler gives tensor memory back."""
    for builder in _after_leftovers(kernel, workers, _COMMITTED, lambda op: op.name == "tcgen05_commit"):
        done = builder.value("allocate", type=BARRIER_BUFFER)
        builder.op("mbarrier_init", [done], arrivals=1)
        builder.op("tcgen05_commit", [done])
        builder.op("mbarrier_wait", [done, builder.constant(0, Type(I32))])
        builder.op("mbarrier_invalidate", [done])


def await_last_stores(kernel: Kernel, workers: Sequence[Region]) -> None:
    """A block must not end while a store still reads its memory. Triton's kernels for clusters leave the wait out."""

    def ends_them(op: Op) -> bool:
        return op.name == "tma_store_wait" and not op.attrs["pending"]

    for builder in _after_leftovers(kernel, workers, ["tma_store"], ends_them):
        builder.op("tma_store_wait", [builder.value("token", type=Type(TOKEN))], pending=0, written=False)


def _after_leftovers(
    kernel: Kernel, workers: Sequence[Region], names: Collection[str], ends_them: Callable[[Op], bool]
) -> Iterator[Builder]:
    """A builder for the end of each partition that may leave some such ops running."""
    of_workers = {op for worker in workers for op in worker.walk()}
    for region in (kernel.body, *workers):
        is_own = region is kernel.body
        if leftovers := _running_at_the_end(region, names, ends_them, of_workers if is_own else set()):
            builder = Builder(location=min(leftovers, key=region.walk().index).location)
            yield builder
            at = len(region.ops) - is_own
            region.ops[at:at] = builder.ops


def _running_at_the_end(
    region: Region, names: Collection[str], ends_them: Callable[[Op], bool], ignored: set[Op]
) -> set[Op]:
    end = Builder().op("yield")
    found = set[Op]()

    def step(op: Op, started: frozenset[Op]) -> frozenset[Op]:
        if op is end:
            found.update(started)
        if op in ignored:
            return started
        return frozenset() if ends_them(op) else started | {op} if op.name in names else started

    if region.find(*names):
        flow_forward(Region([], [*region.ops, end]), step)
    return found


def name_buffers_in_waits(kernel: Kernel) -> None:
    awaited = _awaited_by_count(kernel) | _awaited_at_mbarriers(kernel)
    def_use = DefUse(kernel)
    hoisted: dict[Op, None] = {}
    for wait, allocations in awaited.items():
        for allocation in sorted(allocations, key=def_use.position.__getitem__):
            wait.operands += [] if allocation.result in wait.operands else [allocation.result]
            if not _is_visible(def_use, allocation, wait):
                hoisted[allocation] = None
    for allocation in hoisted:
        _hoist(def_use, allocation)


def _awaited_by_count(kernel: Kernel) -> dict[Op, set[Op]]:
    awaited: defaultdict[Op, set[Op]] = defaultdict(set)

    def step(op: Op, in_flight: _InFlight) -> _InFlight:
        if op.name in _WAIT_FOR:
            return in_flight | {(_WAIT_FOR[op.name], allocation) for allocation in allocations_used(op)}
        if op.name not in _WAIT_FOR.values():
            return in_flight
        own = {each for each in in_flight if each[0] == op.name}
        awaited[op].update(allocation for _, allocation in own)
        return in_flight if op.attrs["pending"] else in_flight - own

    flow_forward(kernel.body, step)
    return awaited


def _awaited_at_mbarriers(kernel: Kernel) -> dict[Op, set[Op]]:
    """Adds a `keep_alive` after each wait that may end some work of tcgen05's, and gives the allocations for it."""
    awaited: defaultdict[Op, set[Op]] = defaultdict(set)
    kept: dict[Op, set[Op]] = {}

    def step(op: Op, in_flight: _Committed) -> _Committed:
        if op.name in _COMMITTED:
            return in_flight | {(None, allocation) for allocation in allocations_used(op)}
        if op.name == "tcgen05_commit":
            return in_flight | {(allocation_of(op.barrier), allocation) for _, allocation in in_flight}
        if op.name == "mbarrier_wait":
            barriers = allocation_of(op.barrier)
            awaited[op].update(allocation for barrier, allocation in in_flight if barrier is barriers)
        return in_flight

    def keep(op: Op, builder: Builder) -> Sequence[Value] | None:
        if not awaited.get(op):
            return None
        builder.ops.append(op)
        kept[builder.op("keep_alive")] = awaited[op]
        return op.results

    if kernel.body.find("tcgen05_commit"):
        flow_forward(kernel.body, step)
        rewrite(kernel.body, keep)
    return kept


def _is_visible(def_use: DefUse, allocation: Op, user: Op) -> bool:
    parent = def_use.parent[allocation]
    is_around = any(def_use.region[op] is def_use.region[allocation] for op in (user, *def_use.ancestors(user)))
    return parent is None or (is_around and def_use.position[allocation] < def_use.position[user])


def _hoist(def_use: DefUse, allocation: Op) -> None:
    """A buffer that is in flight when its loop or its branch ends must exist outside them."""
    outermost = [op for op in def_use.ancestors(allocation) if op.name != "roles"][-1]
    def_use.region[allocation].ops.remove(allocation)
    ops = def_use.region[outermost].ops
    ops.insert(ops.index(outermost), allocation)
