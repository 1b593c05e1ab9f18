"""Reads a kernel's instructions into a tree of loops and branches, whose leaves are stretches between barriers.

A stretch has two kinds of cost. Its *demand* is the work that it gives each unit, which other warps must queue for. Its
*waits* are what one warp could not avoid on an empty GPU: trips to memory, and chains of dependent instructions.
"""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from minitri.analysis.access_cost import LINE, SECTOR
from minitri.cost.traffic import BY_THREADS, BY_TMA, WRITES, Traffic
from minitri.cost.units import Demand, Unit, add_to, instruction
from minitri.ir import Buffer, Kernel, Op, Region, transfers
from minitri.ir.declarations import BUFFER
from minitri.ir.fragments import iterations_along_depth, operand_layout, wgmma_steps
from minitri.ir.layout import replicated
from minitri.ir.ops import ASYNC_DOTS, CONTROL, LOOPS, MULTIPLYING
from minitri.ir.storage import allocation_of
from minitri.ptxgen.sinking import SELDOM
from minitri.ptxgen.writer import Line
from minitri.target import DOT_DEPTH_BYTES, TENSOR_LANES, Feature

_TRIP = 1 << 24  # on the clock of a stretch, a trip to memory counts for more than any number of cycles
_SHAPE = re.compile(r"\.m(\d+)n(\d+)k(\d+)")
_WGMMA_LATENCY = 70  # cycles, besides the time that the tensor cores are busy
_MMA_SHARE_BESIDE_WGMMA = 0.62  # of the tensor cores' peak that mma.sync reaches, on a GPU that was built for wgmma
_CARRIED_AHEAD = 0.9  # of an iteration, between a load that the loop carries and its store. It is a guess
_SYNCHRONISING = "barrier", "role_sync", "cluster_barrier"
_INLINE_OPCODE = re.compile(r"(?:^|[;{])\s*(?:@\S+\s+)?([a-z][\w.:]*)")


@attrs.define(eq=False)
class Step:
    """One op's part in a stretch."""

    op: Op
    demand: Demand  # of the whole block
    flops: float = 0.0  # of the whole block


@attrs.define(eq=False)
class Stretch:
    warps: int
    steps: list[Step] = attrs.Factory(list)
    demand: Demand = attrs.Factory(dict)
    awaited: list[tuple[Op, float]] = attrs.Factory(list)  # for each trip to memory, its op and its chance of a miss
    fetched: float = 0.0  # the bytes that those trips wait for
    chain: float = 0.0  # cycles
    dots: float = 0.0  # cycles in which a warp has nothing to do but wait for its wgmmas
    barrier: Op | None = None  # that it ends with


@attrs.define(eq=False)
class Loop:
    op: Op
    body: list[Node]
    ahead: float = 0.0  # the iterations that pass between the start of an asynchronous copy and its wait
    is_pipelined: bool = False
    may_unroll: bool = False  # ptxas can start the loads of several iterations together


@attrs.define(eq=False)
class Fork:
    """An `if`, which runs one of its arms, or `roles`, which runs them side by side."""

    op: Op
    arms: list[list[Node]]


Node = Stretch | Loop | Fork


@attrs.frozen(eq=False)
class Work:
    """What one block does."""

    kernel: Kernel
    body: list[Node]
    instructions: float  # in the text, with the loops within dots written out


def survey(kernel: Kernel, lines: Sequence[Line], traffic: Mapping[Op, Traffic]) -> Work:
    surveyor = _Surveyor(kernel, lines, traffic)
    body = surveyor.region(kernel.body, kernel.warps // kernel.launch.spread)
    return Work(kernel, body, surveyor.instructions)


def _as_they_run(lines: Sequence[Line]) -> Iterator[Line]:
    """A loop that lies within one dot has its lines once for each iteration, since no op stands for that loop."""
    top = 0
    for at, line in enumerate(lines):
        yield line
        if line.op is None or "unrolled" not in line.op.attrs:
            continue
        if line.text.endswith(":"):
            top = at
        elif " bra " in line.text:
            for _ in range(iterations_along_depth(line.op) - 1):
                yield from lines[top + 1 : at + 1]


def _lines_by_op(kernel: Kernel, lines: Sequence[Line]) -> dict[Op | None, list[Line]]:
    """A reduction has those of its region. Code that is jumped over but for rare data is left out."""
    outer: dict[Op | None, Op] = {}
    for op in kernel.body.walk():
        if op.regions and op.name not in CONTROL and op.name != "roles" and op not in outer:
            outer.update(dict.fromkeys(op.walk(), op))
    found: dict[Op | None, list[Line]] = defaultdict(list)
    skipped_to = ""
    for line in _as_they_run(lines):
        text = line.text
        if skipped_to:
            skipped_to = "" if text == skipped_to else skipped_to
        elif text[0] not in ".$":
            found[outer.get(line.op, line.op)].append(line)
            jumps = "bra $skip" in text or f"bra ${SELDOM}" in text
            if jumps and line.op and line.op.name not in ("atomic", "tcgen05_mma"):
                skipped_to = f"{text.rpartition(' ')[2][:-1]}:"
    return found


class _Surveyor:
    """Keeps a clock on which each instruction starts as soon as its operands are ready, as ptxas tries to arrange."""

    def __init__(self, kernel: Kernel, lines: Sequence[Line], traffic: Mapping[Op, Traffic]) -> None:
        self.kernel = kernel
        self.lines = _lines_by_op(kernel, lines)
        self.traffic = traffic
        self.instructions = 0.0
        self.ready: dict[str, int] = {}
        self.products: set[str] = set()  # ptxas fuses each with the addition that takes it
        self.loads: dict[int, Op] = {}  # by the number of the trip to memory that they make
        self.carried: set[Op] = set()  # the loads that only the next iteration waits for
        self.now = 0  # the latest start so far
        self.earliest = 0  # no instruction passes a barrier or a branch
        self.stored = 0  # no load passes a store
        self.issued = 0.0  # a second clock, of cycles spent issuing, against which wgmmas run
        self.wgmmas: list[float] = []  # when each will be over, on that clock
        self.summed: dict[Op, float] = {}  # the same, for the last dot into each allocation of tensor memory

    def region(self, region: Region, warps: int) -> list[Node]:
        stretch = self._begin(warps)
        nodes: list[Node] = [stretch]
        for op in region.ops:
            if lines := self.lines.get(op):
                self._step(stretch, op, lines)
            if op.name in LOOPS:
                nodes.append(self._loop(op, warps))
            elif op.name == "if":
                nodes.append(Fork(op, [self.region(arm, warps) for arm in op.regions]))
            elif op.name == "roles":
                counts = [1 if one else n for n, one in zip(op.attrs["warps"], op.attrs["elected"], strict=True)]
                nodes.append(Fork(op, [self.region(*role) for role in zip(op.regions, counts, strict=True)]))
            elif op.name in _SYNCHRONISING:
                stretch.barrier = op
            else:
                continue
            stretch = self._begin(warps)
            nodes.append(stretch)
        return [node for node in nodes if not isinstance(node, Stretch) or node.steps]

    def _begin(self, warps: int) -> Stretch:
        self.earliest = self.now
        return Stretch(warps)

    def _loop(self, op: Op, warps: int) -> Loop:
        self.wgmmas = []
        before = self.issued
        is_carried = "number" in op.attrs and self.kernel.schedule.loop(op.attrs["number"]).loads == "carried"
        if is_carried:
            self.carried.update(load for branch in op.body.find("if") for load in branch.regions[0].find("load"))
        loop = Loop(op, [node for region in op.regions for node in self.region(region, warps)])
        self.wgmmas = []
        names = [each.name for each in op.body.ops]
        if "cp_async_wait" in names and "cp_async_commit" in names:
            wait = names.index("cp_async_wait")
            commit = names.index("cp_async_commit")
            sizes = [len(self.lines.get(each, ())) + 50 * (each.name in ASYNC_DOTS) for each in op.body.ops]
            between = sum(sizes[commit:wait]) if commit < wait else sum(sizes) - sum(sizes[wait:commit])
            loop.ahead = op.body.ops[wait].attrs["pending"] + between / max(sum(sizes), 1)
            loop.is_pipelined = True
        elif "mbarrier_wait" in names and not MULTIPLYING.isdisjoint(names):
            loop.ahead = min(self.kernel.schedule.ring_depths or (2,)) - 1
            loop.is_pipelined = True
        elif is_carried:
            loop.ahead = _CARRIED_AHEAD
            loop.is_pipelined = True
        is_straight = len(loop.body) == 1 and not any(name in WRITES for name in names)
        loop.may_unroll = "counted" in op.attrs and is_straight and self.issued - before < 100
        return loop

    def _step(self, stretch: Stretch, op: Op, lines: list[Line]) -> None:
        counts: dict[str, int] = defaultdict(int)
        ready = self.ready
        for text, defined, registers, _ in lines:
            opcode = text.split(" ", 2)[text[0] == "@"].rstrip(";")
            if opcode[0] == "{":
                for inner in _INLINE_OPCODE.findall(text):
                    counts[inner] += 1
                opcode = "mov"
            start = max([self.earliest, *[ready.get(register, 0) for register in registers]])
            latency = instruction(opcode).latency
            if "global" in opcode and op.name in BY_THREADS:
                if op.name in WRITES:
                    self.stored = max(self.stored, start)
                if opcode.startswith(("ld", "atom")) and op not in self.carried:
                    start = max(start, self.stored)
                    latency = _TRIP
                    self.loads[start // _TRIP + 1] = op
            if start > self.now and (latency or op.name == "yield"):
                self._advance(stretch, start)
            if opcode == "mul.f32":
                self.products.add(registers[0])
            elif opcode in ("add.f32", "sub.f32") and not self.products.isdisjoint(registers):
                opcode = "mov"
                latency = 0
            for register in defined or [each for each in registers if each not in ready]:
                ready[register] = start + latency
            counts[opcode] += 1
        step = self._count(op, counts, stretch)
        add_to(stretch.demand, step.demand)
        stretch.steps.append(step)

    def _advance(self, stretch: Stretch, start: int) -> None:
        for trip in range(self.now // _TRIP + 1, start // _TRIP + 1):
            load = self.loads[trip]
            stretch.awaited.append((load, self.traffic[load].missed))
        stretch.chain += max(start % _TRIP - self.now % _TRIP, 0)
        self.now = start

    def _count(self, op: Op, counts: Mapping[str, int], stretch: Stretch) -> Step:
        warps = stretch.warps
        demand: Demand = defaultdict(float)
        step = Step(op, demand)
        for opcode, count in counts.items():
            issues, unit, uses, _ = instruction(opcode)
            demand[Unit.ISSUE] += issues * count * warps
            if unit:
                demand[unit] += uses * count * warps
            if unit in (Unit.FLOAT, Unit.DOUBLE) and "f" in opcode.rpartition(".")[2] and opcode[:3] != "cvt":
                step.flops += 32 * count * warps * (1 + (opcode[:3] == "fma")) * (1 + opcode.endswith("x2"))
            elif opcode.startswith(("mma", "wgmma.mma")):
                self._count_dots(step, opcode, count * warps)
            elif opcode.startswith(("ld.shared", "st.shared", "ldmatrix", "stmatrix")):
                demand[Unit.L1] += count * warps * _shared_cycles(op, opcode, warps)
            elif "global" in opcode and op.name in BY_THREADS:
                demand[Unit.L1] += count * warps * max(self.traffic[op].lines, 1)
        if op.name == "tcgen05_mma":
            self._count_tcgen05(step)
        if op.name in BY_THREADS or op.name in BY_TMA:
            _, moved, missed = self.traffic[op]
            moved /= self.kernel.launch.spread
            demand[Unit.L2] += moved
            demand[Unit.DRAM] += moved * missed
            stretch.fetched += moved if op.name == "load" and op not in self.carried else 0
            if op.name == "atomic":
                demand[Unit.ATOMIC] += moved / SECTOR
            elif op.name in BY_TMA:
                demand[Unit.L1] += moved / LINE
        self.instructions += demand[Unit.ISSUE] / warps
        self._run_wgmmas(stretch, step)
        return step

    def _count_dots(self, step: Step, opcode: str, count: int) -> None:
        """`count` is of instructions, summed over the warps."""
        shape = _SHAPE.search(opcode)
        if shape is None or step.op.name == "asm":
            return
        rows, columns, depth = map(int, shape.groups())
        target = self.kernel.target
        is_wgmma = step.op.name == "wgmma"
        rows //= 4 if is_wgmma else 1
        step.flops += 2 * rows * columns * depth * count
        halves = 16 if target.has(Feature.DEEP_MMA) else 8  # what each takes along K, whatever its type
        cost = 2.0 * rows * columns * (128 if "f64" in opcode else halves)
        if is_wgmma:
            read = (columns + (64 if isinstance(step.op.a.type, Buffer) else 0)) * 32 / LINE
            step.demand[Unit.L1] += read * count / 4
            cost = max(cost, read * target.dot_rate / 4)
        elif target.has(Feature.WGMMA):
            cost /= _MMA_SHARE_BESIDE_WGMMA
        step.demand[Unit.TENSOR] += cost * count

    def _count_tcgen05(self, step: Step) -> None:
        """By the data sheet alone. 64 rows take as long as 128."""
        dot = step.op
        rows, columns = dot.accumulator.type.shape
        steps = wgmma_steps(dot)
        step.flops += 2 * rows * columns * steps * DOT_DEPTH_BYTES // dot.a.type.element.bytes
        read = sum(each.type.size * each.type.element.bytes for each in (dot.a, dot.b) if BUFFER.admits(each.type))
        cost = 2.0 * max(rows, TENSOR_LANES) * columns * 16 * steps
        step.demand[Unit.TENSOR] += max(cost, read / LINE * self.kernel.target.dot_rate)

    def _run_wgmmas(self, stretch: Stretch, step: Step) -> None:
        demand = step.demand
        self.issued += max(demand[Unit.ISSUE], 8 * demand.get(Unit.SPECIAL, 0)) / stretch.warps
        if step.op.name == "wgmma":
            cycles = demand[Unit.TENSOR] / stretch.warps / (self.kernel.target.dot_rate / 4)
            self._start_dot(cycles)
        elif step.op.name == "wgmma_wait" and step.op.attrs["pending"] < len(self.wgmmas):
            self._wait_until(stretch, self.wgmmas[-1 - step.op.attrs["pending"]])
        elif step.op.name == "tcgen05_mma":
            self._start_dot(demand[Unit.TENSOR] / self.kernel.target.dot_rate)
            self.summed[allocation_of(step.op.accumulator)] = self.wgmmas[-1]
        elif step.op.name == "tensor_load" and self.wgmmas:
            self._wait_until(stretch, self.summed.get(allocation_of(step.op.buffer), 0))

    def _start_dot(self, cycles: float) -> None:
        """It begins when it has been issued and the dot before it is over."""
        self.wgmmas.append(max([self.issued, *self.wgmmas[-1:]]) + cycles)

    def _wait_until(self, stretch: Stretch, over: float) -> None:
        stall = max(over + _WGMMA_LATENCY - self.issued, 0)
        stretch.dots += stall
        self.issued += stall


def _operand_conflicts(dot: Op) -> Iterator[int]:
    """For each operand that the dot reads from shared memory."""
    assert dot.result.type.layout is not None
    for side, name in enumerate(dot.attrs["transfers"]):
        buffer = dot.operands[side].type
        if isinstance(buffer, Buffer):
            layout = operand_layout(dot, side, dot.result.type.layout)
            way = transfers.named(name, layout, buffer.shared_layout, buffer.element.bytes, name[1])
            yield way.conflicts(buffer.shared_layout) if way else 1


def _shared_cycles(op: Op, opcode: str, warps: int) -> float:
    """Of one instruction: a cycle for each word that a thread moves, times any conflicts between banks."""
    words = next((count for count in (4, 2) if f".v{count}" in opcode or f".x{count}" in opcode), 1)
    if op.name == "shared_gather":
        return 2.0
    if op.name == "mma":
        return words * statistics.fmean(_operand_conflicts(op))
    if op.name not in ("shared_load", "shared_store"):
        return words
    buffer = op.buffer.type
    assert isinstance(buffer, Buffer)
    layout = (op.result if op.name == "shared_load" else op.value).type.layout or replicated(warps)
    way = transfers.named(op.attrs["transfer"], layout, buffer.shared_layout, buffer.element.bytes)
    if way is None:
        return words
    # Lanes that read the same address share a cycle.
    distinct = words / (1 << layout.lanes.count(0)) if way.kind == "vector" else words
    return max(distinct, words / 2, 1) * way.conflicts(buffer.shared_layout)
