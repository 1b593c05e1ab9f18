"""Sums in tensor memory: turn the asynchronous dots into Blackwell's, which keep no sum in registers.

So far a dot has been planned as Hopper runs it: it starts, and its sum is pending until a wait. Blackwell's tensor
cores have a memory of their own for that time. A sum goes into a buffer there when it becomes pending, and is loaded
when it is awaited. So does an A that is in registers, such as attention's P, and so do any scales.

    %t = wgmma %a, %b, %acc                  %d = allocate; tensor_store %d, %acc
    %c = wgmma_wait %t {pending=0}    =>     tcgen05_mma %a, %b, %d; tcgen05_commit %done
                                             mbarrier_wait %done
                                             %c = tensor_load %d

Pending sums that flow into each other, through a chain of dots or round a loop, share one buffer. A matmul's sum thus
stays where it is until its loop ends.

Hopper waits for all but the last few dots. To do the same, the dots are counted, and commit to mbarriers in turn. There
are as many as dots can be in flight, so that none is used again before its last phase has been awaited.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.analysis.dataflow import flow_forward
from minitri.analysis.def_use import DefUse
from minitri.context import Context
from minitri.errors import CompilationError
from minitri.ir import Buffer, Builder, Op, Region, Type, Value
from minitri.ir.layout import log2, round_up
from minitri.ir.state import State, thread_state
from minitri.ir.tensor_layouts import for_dot, for_scales
from minitri.ir.types import BARRIER_BUFFER, BOOL, I32, Pending

_STARTED = "started"


def tensor_memory(context: Context) -> None:
    body = context.kernel.body
    role = next((roles.body for roles in context.analyses.find("roles")), body)
    lowering = _Lowering(context, role)
    top = Builder(location=context.analyses.find("wgmma")[0].location)
    state = lowering.set_up(top)
    thread_state(role, state, lambda op: [_STARTED] if op.name == "wgmma" else [], lowering.step)
    _drop_pending_variables(role)
    for place, allocation in lowering.allocations:
        ops = context.analyses.def_use.region[place].ops
        ops.insert(ops.index(lowering.first_of.get(place, place)), allocation)
    body.ops[:0] = top.ops


def _webs(def_use: DefUse, role: Region) -> list[list[Value]]:
    """The pending sums, in groups that flow into each other."""
    web_of: dict[Value, list[Value]] = {}
    for op in role.walk():
        for value in op.definitions():
            if isinstance(value.type, Pending):
                web_of[value] = [value]
    for value in web_of:
        sources = [dot.accumulator] if (dot := value.made_by("wgmma")) else def_use.assigned.get(value, [])
        for source in sources:
            if source in web_of and web_of[source] is not web_of[value]:
                joined = web_of[source] + web_of[value]
                web_of.update(dict.fromkeys(joined, joined))
    return list({id(web): web for web in web_of.values()}.values())


def _in_flight(role: Region) -> dict[Op, int]:
    """For each dot and each wait, the most dots that may have started, and not been awaited, when it is reached."""
    most: dict[Op, int] = {}
    # More than this can be under way only if some path goes round a loop, past a dot and past no wait.
    bound = len(role.find("wgmma")) + max((wait.attrs["pending"] for wait in role.find("wgmma_wait")), default=0)

    def step(op: Op, counts: frozenset[int]) -> frozenset[int]:
        if op.name not in ("wgmma", "wgmma_wait"):
            return counts
        most[op] = max(counts, default=0)
        if most[op] > bound:
            raise CompilationError("a loop starts dots without waiting for any, so they cannot be counted", op.location)
        return frozenset([most[op] + 1 if op.name == "wgmma" else min(most[op], op.attrs["pending"])])

    flow_forward(role, step)
    return most


def _turn(builder: Builder, number: Value, count: int) -> Value:
    return builder.binary("and", number, count - 1) if count > 1 else builder.constant(0, Type(I32))


class _Lowering:
    def __init__(self, context: Context, role: Region) -> None:
        def_use = context.analyses.def_use
        self.context = context
        self.in_flight = _in_flight(role)
        self.barriers = round_up(max(count for op, count in self.in_flight.items() if op.name == "wgmma") + 1)
        self.buffers: dict[Value, Value] = {}  # for each pending sum
        self.operands: dict[Value, list[Value]] = {}  # for each such buffer, those of the A's that are added to it
        self.scales: dict[Value, list[Value]] = {}  # and those of its dots' scales, which live as long as it does
        self.places: dict[Value, Op] = {}  # and the op before which its life begins
        self.allocations: list[tuple[Op, Op]] = []  # each with the op before which its life begins
        self.first_of: dict[Op, Op] = {}  # the first of the ops that have taken an op's place
        for web in _webs(def_use, role):
            makers = sorted((value.op for value in web if value.op), key=def_use.position.__getitem__)
            regions = (def_use.region[op] for op in (makers[0], *def_use.ancestors(makers[0])))
            region = next(each for each in regions if set(makers) <= set(each.walk()))
            allocation = Builder(location=makers[0].location).op("allocate", [], [for_dot(web[0].type)])
            named = (user.results[0] for value in web for user in def_use.users[value] if user.name == "wgmma_wait")
            allocation.result.name = next((value.name for value in (*web, *named) if value.name), "")
            self.places[allocation.result] = def_use.lifted(makers[0], region)
            self.allocations.append((self.places[allocation.result], allocation))
            self.buffers.update(dict.fromkeys(web, allocation.result))

    def set_up(self, top: Builder) -> State:
        self.done = top.value("allocate", type=BARRIER_BUFFER, slots=self.barriers)
        self.done.name = "done"
        for number in range(self.barriers):
            top.op("mbarrier_init", [top.value("slot", self.done, top.constant(number, Type(I32)))], arrivals=1)
        top.op("mbarrier_init_fence")
        started = top.constant(0, Type(I32))
        started.name = _STARTED
        return {_STARTED: started}

    def step(self, op: Op, builder: Builder, state: State) -> Sequence[Value] | None:
        if op.name == "wgmma_wait":
            return self._wait(op, builder, state[_STARTED])
        if op.name not in ("wgmma", "as_pending"):
            return None
        first = len(builder.ops)
        if op.name == "as_pending":
            builder.op("tensor_store", [self.buffers[op.result], op.source])
        else:
            self._start(op, builder, state[_STARTED])
            builder.op("tcgen05_commit", [self._barrier(builder, state[_STARTED])])
            state[_STARTED] = builder.binary("add", state[_STARTED], 1)
        self.first_of[op] = builder.ops[first]
        return op.results

    def _start(self, dot: Op, builder: Builder, number: Value) -> None:
        total = self.buffers[dot.result]
        a = dot.a
        from_zero = dot.accumulator.constant == 0
        if not isinstance(a.type, Buffer):
            a = builder.value("allocate", type=for_dot(a.type))
            a.name = dot.a.name
            builder.op("tensor_store", [a, dot.a])
            self.operands.setdefault(total, []).append(a)
        if not from_zero and not isinstance(dot.accumulator.type, Pending):
            builder.op("tensor_store", [total, dot.accumulator])
        keeps = dot.condition if dot.operands[3:] and not from_zero else builder.constant(not from_zero, Type(BOOL))
        scales = [self._store_scales(builder, dot, each, number) for each in dot.scales]
        kept = {name: value for name, value in dot.attrs.items() if name in ("used", "formats")}
        builder.op("tcgen05_mma", [a, dot.b, total, keeps, *scales], **kept)
        self.context.did(dot, "the dot's sum is in tensor memory" + ("" if a is dot.a else ", and so is its A"))

    def _store_scales(self, builder: Builder, dot: Op, scales: Value, number: Value) -> Value:
        """The last iteration's dot may still be reading its scales, so they take turns as the barriers do."""
        total = self.buffers[dot.result]
        slots = round_up(self.in_flight[dot] + 1)
        allocation = Builder(location=builder.location).op("allocate", [], [for_scales(scales.type)], slots=slots)
        allocation.result.name = scales.name
        self.allocations.append((self.places[total], allocation))
        self.scales.setdefault(total, []).append(allocation.result)
        buffer = builder.value("slot", allocation.result, _turn(builder, number, slots))
        builder.op("tensor_store", [buffer, scales])
        return buffer

    def _barrier(self, builder: Builder, number: Value) -> Value:
        return builder.value("slot", self.done, _turn(builder, number, self.barriers))

    def _wait(self, wait: Op, builder: Builder, started: Value) -> list[Value]:
        """Every phase must be awaited, so it takes each dot in turn. One from before the first counts as over."""
        for ago in range(self.in_flight[wait], wait.attrs["pending"], -1):
            number = builder.binary("sub", started, ago)
            lap = builder.binary("shr", number, log2(self.barriers)) if self.barriers > 1 else number
            builder.op("mbarrier_wait", [self._barrier(builder, number), builder.binary("and", lap, 1)])
        sums = [self.buffers[value] for value in wait.awaited if value in self.buffers]
        read = [value for value in wait.awaited if value not in self.buffers]
        scales = [each for total in sums for each in self.scales.get(total, ())]
        if in_use := [*read, *sums, *scales, *(a for total in sums for a in self.operands.pop(total, ()))]:
            builder.op("keep_alive", in_use)
        return [builder.value("tensor_load", total, type=x.type) for total, x in zip(sums, wait.results, strict=True)]


def _drop_pending_variables(role: Region) -> None:
    """A buffer needs no passing on."""
    for op in role.find("for", "if", "yield"):
        for values in (op.operands, op.results, *(region.arguments for region in op.regions)):
            values[:] = [value for value in values if not isinstance(value.type, Pending)]
