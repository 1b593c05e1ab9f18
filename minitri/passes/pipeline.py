"""Start a loop's loads some trips before their data is needed.

Global memory answers in about 600 cycles, longer than a trip of most loops takes. With cp.async the data lands in
shared memory while the warps work on earlier tiles, and takes no registers on its way. Each load gets `num_stages`
buffers, used in turn.

    for i in range(n):                  for i in range(2):  copy(i); commit
        x = load(p(i))           =>     for i in range(n):
        use(x)                              wait until one group at most is pending
                                            if i + 2 < n:  copy(i + 2)
                                            commit
                                            use(buffer[i % 3])

The arithmetic behind the addresses runs a second time, ahead, with its own copy of any variables that it needs.

The copies go at the end of the trip in two cases. A wgmma that runs on into the next trip frees its buffer only then.
And refilling the buffer just read takes a second barrier but saves a buffer, which may let another block fit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.core import carried
from minitri.ir.ops import is_pure
from minitri.ir.types import I32
from minitri.passes.analysis.affine import AffineAnalysis
from minitri.passes.analysis.buffers import footprint
from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.indices import counts_up
from minitri.passes.analysis.occupancy import blocks_that_fit
from minitri.passes.analysis.structure import Structure, is_innermost
from minitri.passes.bunch import TRIPS, is_light
from minitri.passes.coalesce import WIDEST
from minitri.passes.context import Context
from minitri.passes.loops import carry, constant_trips, counters_at, needed_for, replay, trip_count, types_of
from minitri.passes.staging import Overtaking, Staged, can_run_early, check_stages, is_plain_load

# A loop with no dot hides latency by sharing the multiprocessor with other blocks, so it must not crowd them out.
_BYTES_A_THREAD = 384
_BLOCKS_ENOUGH = 5  # on a multiprocessor: past this, registers are what limits them
_WORTH_STAGING = 256  # bytes: less than this is as well left to the cache
_NARROWEST_GAIN = 8  # bytes in one copy: it takes a load's instruction and a read's, and gives up the L1 cache
_FEWEST_TRIPS = 4  # with fewer, filling the pipeline is most of the work, and ptxas may start all the loads together


def pipeline_loops(context: Context) -> None:
    kernel = context.kernel
    loops = [loop for loop in kernel.body.find("for") if is_innermost(loop) and loop.body.find("load")]
    if not loops or kernel.body.find("specialize"):
        return
    overtaking, users = Overtaking(kernel, Structure(kernel)), kernel.body.users()
    plans = {loop: _Pipeline(context, overtaking, loop, users) for loop in loops}
    if not kernel.body.find("mma", "wgmma"):
        host = HostView(overtaking.structure)
        for loop, plan in plans.items():
            if plan.trips is None and ("bunch" in loop.attrs or (plan.staged and plan.is_optional)):
                _require_trips(context, host, loop)
    rewrite(kernel.body, lambda op, builder: plans[op].build(builder) if op in plans else None)


def _require_trips(context: Context, host: HostView, loop: Op) -> None:
    """A loop that covers a row in a few trips has little to overlap, and would only crowd out other blocks."""
    if counts_up(loop) and all(map(host.is_fixed, loop.operands[:3])):
        start, stop, step = map(host, loop.operands[:3])
        context.require(context.running, ("sub", ("sub", stop, start), ("mul", step, _FEWEST_TRIPS - 1)), 1, 1 << 64)


class _Pipeline:
    def __init__(self, context: Context, overtaking: Overtaking, loop: Op, users: dict[Value, list[Op]]) -> None:
        self.waits = "waits" in context.kernel.attrs  # buffers may then take only the room that the author allowed for
        self.context, self.structure, self.loop = context, overtaking.structure, loop
        self.stages: int = loop.attrs.get("num_stages", context.kernel.attrs["num_stages"])
        self.slots, self.copies_last = self.stages, False
        self.is_optional = "num_stages" not in loop.attrs and not loop.body.find("mma", "wgmma")
        self.staged: list[Staged] = []
        self.ahead: set[Op | Value] = set()  # the ops and variables that run ahead
        self.trips = trips = constant_trips(AffineAnalysis(self.structure), loop)
        if trips is not None and trips < 2:
            context.declined(loop, "not pipelined: it has one trip")
            return
        if any("divergent" in op.attrs for op in (loop, *self.structure.ancestors(loop))):
            context.declined(loop, "not pipelined: not all threads may run it, and a pipeline needs barriers")
            return
        if self.waits and self.is_optional:
            context.declined(loop, "not pipelined: its programs wait for each other, and fewer would run at once")
            return
        refused = self._take_loads(overtaking, users) if self.stages > 1 else {}
        if self._prefers_registers(overtaking, bool(refused)):
            self.staged, loop.attrs["bunch"] = [], min(TRIPS, trips or TRIPS)
            context.declined(loop, "not pipelined: its loads are so small that several trips' can wait in registers")
            return
        if self.stages < 2:
            context.declined(loop, "not pipelined: num_stages is 1")
        for load, why in refused.items():
            context.declined(load, f"the load is not pipelined: {why}")
        if self.staged and self.is_optional and (futility := self._futility(trips, refused)):
            self.staged = []
            context.declined(loop, f"not pipelined: {futility}")
        self._fit()

    def _futility(self, trips: int | None, refused: Iterable[Op]) -> str | None:
        if trips is not None and trips < _FEWEST_TRIPS:
            return f"it has no dot, and only {trips} trips"
        left = sum(load.result.type.size * load.result.type.element.bytes for load in refused)
        if left > sum(each.buffer.bytes for each in self.staged):
            return "most of its loads would still be waited for"
        # What a broadcast makes larger is shared by many threads, so the barrier has work to set against it.
        largest = max((each.buffer for each in self.staged), key=lambda buffer: buffer.bytes)
        is_shared = any(op.result.type.size > largest.size for op in self.loop.body.find("broadcast"))
        if largest.bytes < WIDEST * 32 * self.context.warps and not is_shared:
            return "a trip loads too little to repay a barrier"
        return None

    def _take_loads(self, overtaking: Overtaking, users: dict[Value, list[Op]]) -> dict[Op, str]:
        """Gives those that cannot be staged, and why. From the end, so that indices are met after what they address."""
        refused = {}
        for load in reversed(self.loop.body.ops):
            is_candidate = is_plain_load(load) and "axis" in load.attrs and load not in self.ahead
            if is_candidate and (why := self._take(Staged.of(load, users), overtaking)):
                refused[load] = why
        return refused

    def _take(self, staged: Staged, overtaking: Overtaking) -> str | None:
        if not staged.can_copy:
            return staged.why_no_copy
        if self.waits and not staged.stores and "num_stages" not in self.loop.attrs:
            return "its programs wait for each other, and fewer would run at once"
        if not staged.stores and staged.buffer.bytes < _WORTH_STAGING and not self.loop.body.find("mma", "wgmma"):
            return "it is too small to gain"
        if self.is_optional and staged.load.attrs["vector"] * staged.buffer.element.bytes < _NARROWEST_GAIN:
            return "its copies would be too narrow to gain"
        needed = needed_for(self.structure, self.loop, staged.load.operands[:2])
        if why := self._obstacle(staged.load, needed, overtaking):
            return why
        if any(other.load in needed for other in self.staged):
            return "its address depends on another pipelined load"
        self.staged.insert(0, staged)
        self.ahead.update(needed)
        return None

    def _obstacle(self, load: Op, needed: list[Op | Value], overtaking: Overtaking) -> str | None:
        """Why a load cannot start early, given what its address needs."""
        ops = [each for each in needed if isinstance(each, Op)]
        if slow := [op for op in ops if not (can_run_early(op) or (op.name == "if" and is_pure(op)))]:
            return f"its address depends on a `{slow[0].name}` in the loop"
        loads = {op: op for op in (load, *ops) if is_plain_load(op)}
        obstacles = overtaking.obstacles(loads, excused=lambda op: self.loop not in self.structure.ancestors(op))
        return next(iter(obstacles.values()), None)

    def _prefers_registers(self, overtaking: Overtaking, leaves_some: bool) -> bool:
        """Copies are no help if they leave a load to be waited for, or move under a vector for each thread."""
        context, loop, loads = self.context, self.loop, self.loop.body.find("load")
        staged = sum(each.buffer.bytes for each in self.staged)
        if not leaves_some and staged >= WIDEST * 32 * context.warps:
            return False
        if "num_stages" in loop.attrs or not context.enabled("bunch") or not is_light(context, loop):
            return False
        return all(
            is_plain_load(load)
            and self.structure.parent[load] is loop
            and not self._obstacle(load, needed_for(self.structure, loop, load.operands), overtaking)
            for load in loads
        )

    def _fit(self) -> None:
        if not self.staged:
            return
        context, loop = self.context, self.loop
        check_stages(context, self.structure, loop, self.staged, self.stages)
        room = context.target.shared_limit
        if loop.body.find("mma", "wgmma"):
            gone = {op for staged in self.staged for op in staged.replaced}
            regions = [self.structure.region[op] for op in (loop, *self.structure.ancestors(loop))] + [loop.body]
            others = [op for region in regions for op in region.ops if op.name == "allocate" and op not in gone]
            room -= sum(footprint(op) for op in others if self.structure.may_precede(op, loop.body.ops[-1]))
        elif self.is_optional:
            room = min(room // 2, _BYTES_A_THREAD * 32 * context.warps)
        stage_bytes = sum(staged.buffer.slot_bytes for staged in self.staged)
        fitting = room // stage_bytes
        if fitting < 2:
            context.declined(loop, "not pipelined: two stages would take too much shared memory")
            self.staged = []
            return
        shortened = f", not {self.stages}, for lack of shared memory" if fitting < self.stages else ""
        self.stages = self.slots = min(self.stages, fitting)
        dots = loop.body.find("mma", "wgmma")
        if loop.body.find("wgmma"):
            self.copies_last = len(dots) == 1 and dots[0].operands[2] in loop.body.arguments
        elif self.waits and self.stages > 2:
            self.copies_last = True
            self.slots -= 1
        elif dots and self.stages > 2:
            fewer, more = (blocks_that_fit(context, slots * stage_bytes) for slots in (self.stages, self.stages - 1))
            self.copies_last = fewer < min(more, _BLOCKS_ENOUGH)
            self.slots -= self.copies_last
        names = [staged.load.result.name for staged in self.staged]
        context.did(
            loop, f"pipelined with cp.async over {self.stages} stages{shortened}", stages=self.stages, loads=names
        )

    def build(self, builder: Builder) -> Sequence[Value] | None:
        if not self.staged:
            return None
        loop, lead = self.loop, self.stages - 1
        counter, variables = loop.operands[0].type, [each for each in carried(loop) if each[1] in self.ahead]
        self.count = trip_count(builder, loop)
        self.allocations = [staged.allocate(builder, slots=self.slots) for staged in self.staged]
        self.variables = [(variable, following) for _, variable, following, _ in variables]
        builder.location = loop.location

        # The proxy fence after a wait stalls for every copy in flight. So it goes before the next ones start, and the
        # first trip's are started with the rest, while their buffer is still free: they then wait for memory only once.
        is_fenced = self.copies_last and lead > 1 and bool(loop.body.find("wgmma"))
        early = lead + is_fenced
        initial = [first for first, *_ in variables]
        with builder.region(counter, counter, *types_of(initial)) as filling:
            trip = filling.arguments[0]
            builder.finish(*self._start_copies(builder, trip, builder.cast(trip, I32), filling.arguments[2:]))
        bounds = [builder.constant(number, counter) for number in (0, early, 1)]
        initial = builder.op("for", bounds + initial, types_of(initial), [filling]).results

        top, bottom = Builder(location=loop.location), Builder(location=loop.location)
        reading, _ = carry(loop, builder.constant(0, Type(I32)), "stage")
        writing, _ = carry(loop, builder.constant(lead % self.slots, Type(I32)), "free_stage")
        states = [carry(loop, first, first.name)[0] for first in initial]
        if is_fenced:
            builder.op("copy_wait", self.allocations, pending=early - 1)
            builder.op("barrier")
            bottom.op("copy_wait", self.allocations, pending=lead - 2)
        else:
            top.op("copy_wait", self.allocations, pending=lead - 1)
        place = bottom if self.copies_last else top
        ahead = place.binary("add", loop.body.arguments[1], lead)
        states = self._start_copies(place, ahead, writing, states, started=lead if is_fenced else None)
        wraps = top.binary("eq", reading, self.slots - 1)
        following = top.value("select", wraps, top.constant(0, reading.type), top.binary("add", reading, 1))
        loop.body.yielded.extend([following, reading if lead < self.slots else following, *states])
        self._read_from(top, reading)
        loop.body.ops[-1:-1] = bottom.ops
        loop.attrs.update(copies_last=self.copies_last, early=early)
        builder.ops.append(loop)
        builder.op("copy_wait", self.allocations, pending=0)
        return loop.results

    def _start_copies(
        self, builder: Builder, trip: Value, slot: Value, states: list[Value], started: int | None = None
    ) -> list[Value]:
        """Copy what a trip loads, if there is one and it is not `started`. Gives the variables' next values."""
        exists = builder.value("lt", trip, self.count)
        if started is not None:
            exists = builder.value("and", exists, builder.binary("ne", trip, started))
        with builder.region() as copying:
            mapping = counters_at(builder, self.loop, trip)
            mapping.update(zip((variable for variable, _ in self.variables), states, strict=True))
            ops = [op for op in self.loop.body.ops if op in self.ahead]
            following = replay(builder, ops, mapping, [following for _, following in self.variables])
            for staged, allocation in zip(self.staged, self.allocations, strict=True):
                staged.copy(builder, builder.value("slot", allocation, slot), mapping)
            builder.finish(*following)
        with builder.region() as idle:
            builder.finish(*states)
        states = builder.op("if", [exists], types_of(states), [copying, idle]).results
        builder.op("copy_commit")  # an empty group too, so that the count of pending groups stays the same
        return states

    def _read_from(self, builder: Builder, slot: Value) -> None:
        staging = {staged.load: (staged, buffer) for staged, buffer in zip(self.staged, self.allocations, strict=True)}
        gone = {op for staged in self.staged for op in staged.replaced}
        replaced: dict[Value, Value] = {}
        for op in self.loop.body.ops:
            if op in staging:
                staged, allocation = staging[op]
                buffer = builder.value("slot", allocation, slot)
                replaced.update((store.operands[0], buffer) for store in staged.stores)
                if staged.readers:
                    replaced[op.result] = staged.read(builder, buffer)
            elif op not in gone:
                builder.ops.append(op)
        self.loop.body.ops = builder.ops
        self.loop.body.substitute(replaced)
