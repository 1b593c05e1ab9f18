"""`warp_specialize`, and how it becomes the IR's `roles`.

The IR's roles part at the kernel's start, and never join. So the whole of the author's kernel goes into the last role,
and each worker gets a role that waits at a barrier until its function is called:

    the kernel's own warps                      a worker
    ...
    barrier of all                              barrier of all
    the first function                          its function
    barrier of all, if anything follows         barrier of all
    ...

A worker works out its arguments for itself where it can, and else is passed them through shared memory. If there are
several calls, or the call is in a loop or a branch, the workers go round, and are told each time which it is.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import attrs

from minitri.analysis.def_use import operands_first
from minitri.errors import CompilationError
from minitri.ir import Buffer, Builder, Kernel, Op, Region, Type, Value
from minitri.ir.layout import SharedLayout, bits_of, is_legal
from minitri.ir.ops import ELEMENTWISE, has_effect
from minitri.ir.storage import space_of
from minitri.ir.types import I32
from minitri.lang.gluon.state import require_feature, state
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.tensor import describe, emit_op, map_tensors, tensor
from minitri.target import MOST_REGISTERS, MOST_THREADS, WARPGROUP, Feature

_OF_ALL = 0  # the number of the one named barrier that no role has for itself
_MOST_WORKERS = 9  # with two that fill up a warpgroup, and the kernel's own, they are the most roles that the IR has
_IN_A_GROUP = WARPGROUP // 32
_FEWEST_REGISTERS = 24
_RECOMPUTED = ELEMENTWISE - {"asm", "map"} | {"constant", "program_id", "num_programs"}
_NEEDING_NO_WORKER = "mbarrier_invalidate", "keep_alive", "mark", "assert", "yield"


@attrs.frozen
class Specialisation:
    """One call of `warp_specialize`."""

    fork: Op  # the barriers before and after the first function
    join: Op
    workers: list[Region]
    warps: tuple[int, ...]
    registers: tuple[int, ...]  # or () if all keep what they start with


def _only_scalars(x: tensor) -> tensor:
    checks.require(not x.shape, f"a worker has warps of its own, so it cannot be given the block {x}")
    return x


@builtin
def warp_specialize(
    functions_and_args: Sequence[tuple[Any, Sequence[Any]]],
    worker_num_warps: Sequence[int],
    worker_num_regs: Sequence[int] | None = None,
) -> Any:
    """Run functions side by side: the first in these warps, each other in its own. Gives the first's result."""
    gluon = state()
    context = current()
    require_feature(Feature.ROLES, "`warp_specialize`")
    checks.require(gluon.partition_warps is None, "`warp_specialize` cannot be called from one of its own functions")
    for pair in checks.sequence(functions_and_args):
        is_call = isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], tuple)
        checks.require(
            is_call, f"`warp_specialize` takes pairs of a function and a tuple of arguments, not {describe(pair)}"
        )
    checks.require(functions_and_args, "`warp_specialize` needs at least one function")
    (first, arguments), *others = functions_and_args
    warps = tuple(checks.integer(each, "each of `worker_num_warps`") for each in checks.sequence(worker_num_warps))
    registers = tuple(
        checks.integer(each, "each of `worker_num_regs`") for each in checks.sequence(worker_num_regs or ())
    )
    _check_sizes(gluon.warps, len(others), warps, registers)

    workers = [Region() for _ in others]
    for region, count, (function, given) in zip(workers, warps, others, strict=True):
        gluon.partition_warps = count
        with context.inside(region):
            context.call(function, map_tensors(_only_scalars, given), {})
    meeting = {"number": _OF_ALL, "threads": 32 * (context.options.num_warps + sum(warps))}
    gluon.partition_warps = context.options.num_warps
    fork = emit_op("barrier", [], (), **meeting)
    result = context.call(first, arguments, {})
    join = emit_op("barrier", [], (), **meeting)
    gluon.partition_warps = None
    # Until the end the workers' ops stay with the barrier, where whatever renames a value finds them.
    fork.regions = workers
    gluon.specialisations.append(Specialisation(fork, join, workers, warps, registers))
    return result


def _check_sizes(own: int, workers: int, warps: tuple[int, ...], registers: tuple[int, ...]) -> None:
    checks.require(own % _IN_A_GROUP == 0, f"`warp_specialize` needs `num_warps` to be a multiple of 4, not {own}")
    checks.require(workers <= _MOST_WORKERS, f"`warp_specialize` takes at most {_MOST_WORKERS} workers")
    checks.require(len(warps) == workers, f"`worker_num_warps` needs a number for each of the {workers} workers")
    checks.require(
        len(registers) in (0, workers), f"`worker_num_regs` needs a number for each of the {workers} workers"
    )
    checks.require(min(warps, default=1) > 0 and is_legal(warps), "each of `worker_num_warps` must be a power of two")
    checks.require(32 * (own + sum(warps)) <= MOST_THREADS, f"a block has at most {MOST_THREADS // 32} warps in all")
    are_possible = all(each % 8 == 0 and _FEWEST_REGISTERS <= each <= 256 for each in registers)
    checks.require(are_possible, "each of `worker_num_regs` must be a multiple of 8 from 24 to 256")


def make_roles(kernel: Kernel, specialisations: Sequence[Specialisation]) -> None:
    # A loop's body may have been built twice, and only the last is in the kernel.
    barriers = set(kernel.body.find("barrier"))
    calls = [each for each in specialisations if each.fork in barriers and each.workers]
    if not calls:
        return
    first = calls[0]
    for call in calls:
        call.fork.regions = []
        if (call.warps, call.registers) != (first.warps, first.registers):
            raise CompilationError(
                "each `warp_specialize` of a kernel needs the same warps and registers", call.fork.location
            )
    splitter = _Splitter(kernel, first)
    is_once = len(calls) == 1 and first.fork in kernel.body.ops and first.join in kernel.body.ops
    splitter.finish(splitter.once(first) if is_once else splitter.on_demand(calls))


class _Splitter:
    def __init__(self, kernel: Kernel, first: Specialisation) -> None:
        self.kernel = kernel
        self.first = first
        self.own = Region([], kernel.body.ops)
        self.top = Builder(location=first.fork.location)
        self.region_of = {op: inner for inner in self._regions() for op in inner.ops}
        self.mailboxes: dict[tuple[Op, Value], Value] = {}

    def _regions(self) -> list[Region]:
        return [self.own, *(region for op in self.own.walk() for region in op.regions)]

    def _builder(self) -> Builder:
        return Builder(location=self.first.fork.location)

    def _meet(self, builder: Builder) -> None:
        builder.op("barrier", **self.first.fork.attrs)

    def _mailbox(self, scalar: Type) -> Value:
        return self.top.value("allocate", type=Buffer(scalar.element, shared_layout=SharedLayout(())), lasting=True)

    def _before(self, op: Op, builder: Builder) -> None:
        ops = self.region_of[op].ops
        ops[ops.index(op) : ops.index(op)] = builder.ops

    def _share(self, allocation: Op) -> None:
        """All the roles may be using it at any time."""
        if allocation not in self.top.ops:
            self.region_of[allocation].ops.remove(allocation)
            self.top.ops.append(allocation)
            allocation.attrs["lasting"] = True

    def _post(self, call: Specialisation, value: Value) -> Value:
        if (call.fork, value) not in self.mailboxes:
            sender = self._builder()
            self.mailboxes[call.fork, value] = self._mailbox(value.type)
            sender.op("shared_store", [self.mailboxes[call.fork, value], value])
            self._before(call.fork, sender)
        return self.mailboxes[call.fork, value]

    def _run(self, builder: Builder, call: Specialisation, worker: Region) -> None:
        """A worker's function, with what it takes from the kernel's own warps."""
        mapping = {parameter: parameter for parameter in self.kernel.parameters}
        for wanted in Op("worker", [], [], {}, [worker], None).inputs():
            for value in operands_first(wanted, _RECOMPUTED, mapping):
                if allocation := value.made_by("allocate"):
                    self._share(allocation)
                    mapping[value] = value
                elif op := value.made_by(*_RECOMPUTED):
                    builder.clone(op, mapping)
                else:
                    mapping[value] = builder.value("shared_load", self._post(call, value), type=value.type)
        worker.substitute(mapping)
        builder.ops += worker.ops

    def once(self, call: Specialisation) -> list[Region]:
        ops = self.own.ops
        after = Region([], ops[ops.index(call.join) + 1 :])
        joins = any(has_effect(op) and op.name not in _NEEDING_NO_WORKER for op in after.walk())
        # Tensor memory is given back at the end, when no role may be using it.
        allocations = (op for region in (self.own, *call.workers) for op in region.find("allocate"))
        # And a block of a cluster must outlive all that its workers do to the others.
        joins = joins or self.kernel.launch.spread > 1 or any(space_of(op) == "tensor" for op in allocations)
        if not joins:  # and with nothing left to do, there is no need to invalidate what the workers may be using
            for op in (call.join, *after.find("mbarrier_invalidate")):
                self.region_of[op].ops.remove(op)
        roles = []
        for worker in call.workers:
            builder = self._builder()
            self._meet(builder)
            self._run(builder, call, worker)
            if joins:
                self._meet(builder)
            builder.finish()
            roles.append(Region([], builder.ops))
        return roles

    def on_demand(self, calls: Sequence[Specialisation]) -> list[Region]:
        """The workers read the number of the call, from 1 on. A 0 tells them that the kernel is over."""
        order = self._mailbox(Type(I32))
        for number, op in enumerate([self.own.ops[-1], *(call.fork for call in calls)]):
            sender = self._builder()
            sender.op("shared_store", [order, sender.constant(number, Type(I32))])
            if not number:
                self._meet(sender)
            self._before(op, sender)
        return [self._serve(calls, position, order) for position in range(len(self.first.workers))]

    def _serve(self, calls: Sequence[Specialisation], position: int, order: Value) -> Region:
        builder = self._builder()
        with builder.region() as test:
            self._meet(builder)
            builder.finish(builder.binary("ne", builder.value("shared_load", order, type=Type(I32)), 0))
        with builder.region() as body:
            asked = builder.value("shared_load", order, type=Type(I32))
            for number, call in enumerate(calls, 1):
                with builder.region() as chosen:
                    self._run(builder, call, call.workers[position])
                    builder.finish()
                with builder.region() as otherwise:
                    builder.finish()
                builder.op("if", [builder.binary("eq", asked, number)], [], [chosen, otherwise])
            self._meet(builder)
            builder.finish()
        builder.op("while", [], [], [test, body])
        builder.finish()
        return Region([], builder.ops)

    def finish(self, workers: list[Region]) -> None:
        kernel = self.kernel
        own = kernel.options.num_warps
        # With the largest first, no role straddles two warpgroups.
        order = sorted(range(len(workers)), key=lambda at: -self.first.warps[at])
        regions = [workers[at] for at in order]
        warps = [self.first.warps[at] for at in order]
        idle = bits_of(-sum(warps) % _IN_A_GROUP)  # registers are traded by whole warpgroups
        kernel.plan_launch(threads=32 * (own + sum(warps + idle)))
        registers: list[int] = []
        if self.first.registers and kernel.registers_at_launch <= MOST_REGISTERS:
            regions += [Region([], [self._builder().op("yield")]) for _ in idle]
            warps += idle
            registers = self._traded(warps, [self.first.registers[at] for at in order])
        kernel.plan_launch(threads=32 * (own + sum(warps)), blocks=1 if registers else None)
        sizes = {"warps": (*warps, own), "elected": (False,) * (len(warps) + 1), "registers": tuple(registers)}
        self.top.op("roles", [], [], [*regions, self.own], **sizes)
        self.top.finish()
        kernel.body.ops = self.top.ops

    def _traded(self, warps: list[int], asked: list[int]) -> list[int]:
        """A warpgroup gets the most that any of its workers asks for, and the kernel's own warps get what is left."""
        kernel = self.kernel
        groups = [first // _IN_A_GROUP for first in itertools.accumulate(warps[:-1], initial=0)]
        most = {group: max(each for own, each in zip(groups, asked, strict=False) if own == group) for group in groups}
        counts = [min(most[group], MOST_REGISTERS) for group in groups]
        taken = sum(count * each for count, each in zip(counts, warps, strict=True))
        left = (kernel.registers_at_launch * kernel.threads // 32 - taken) // kernel.options.num_warps // 8 * 8
        if left < _FEWEST_REGISTERS:
            message = f"`worker_num_regs` leaves the kernel's own warps fewer than {_FEWEST_REGISTERS} registers each"
            raise CompilationError(message, self.first.fork.location)
        return [*counts, min(left, MOST_REGISTERS)]
