"""A kernel's PTX, decoded once and launched many times."""

import math
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from minitri.sim.checks import Checks
from minitri.sim.decoder import literal
from minitri.sim.errors import Point, SimulationError
from minitri.sim.instructions import decode
from minitri.sim.machine import Launch, Machine
from minitri.sim.memory import Memory
from minitri.sim.observer import Observer
from minitri.sim.parser import Variable, parse
from minitri.sim.scheduler import Scheduler
from minitri.sim.shared import SHARED_START
from minitri.sim.specials import MULTIPROCESSORS, Geometry
from minitri.sim.spins import Watch
from minitri.sim.types import U8, UNSIGNED

_BATCH_LANES = 16384
"""Enough lanes to hide the cost of calling NumPy, and few enough for operands to stay in the cache."""
_BATCH_BYTES = 96 << 20
_RESIDENT_BLOCKS = 32 * MULTIPROCESSORS
"""A block may spin on one that starts this much later, as it could on the largest GPU."""
_MOST_SHARED = 227 * 1024
"""No GPU gives a block more. A matrix descriptor's address would wrap round not far above it."""
_ALL_CHECKS = Checks()


class Kernel:
    """The entry `name` of a PTX module; with no name, its only entry."""

    def __init__(self, ptx_text: str, name: str | None = None) -> None:
        entries = parse(ptx_text)
        if name is None and len(entries) == 1:
            (name,) = entries
        if name is None or name not in entries:
            raise SimulationError("launch", f"cannot choose the kernel {name!r} among the entries {list(entries)}")
        self.name = name
        self._directives = entries[name].directives
        self._program = program = decode(entries[name])
        self._parameter_bytes = max((offset + given.size for given, offset in program.parameters.items()), default=0)

        self._addresses = dict(program.parameters)
        variables = [variable for variable, _ in program.symbols if variable not in program.parameters]
        shared = [variable for variable in variables if variable.space == "shared"]
        self._static_shared = self._lay_out([variable for variable in shared if variable.size], SHARED_START)
        for variable in shared:
            if not variable.size:  # all dynamic arrays start at the same address
                self._static_shared = self._addresses[variable] = _aligned(self._static_shared, variable.alignment)
        local = [variable for variable in variables if variable.space in ("local", "param")]
        self._local_bytes = _aligned(self._lay_out(local, 0), 32)
        self._globals = {variable for variable in variables if variable.space in ("global", "const")}
        self._loaded: weakref.WeakKeyDictionary[Memory, dict[Variable, int]] = weakref.WeakKeyDictionary()

    def launch(
        self,
        memory: Memory,
        grid: Sequence[int] = (1, 1, 1),
        threads: int | Sequence[int] = 128,
        shared_bytes: int = 0,
        params: bytes | bytearray | memoryview = b"",
        checks: Checks = _ALL_CHECKS,
        observer: Observer | None = None,
    ) -> None:
        """Run the kernel to its end. `params` is the packed parameter buffer, as `cuLaunchKernel` takes it."""
        block = _point([threads] if isinstance(threads, int) else threads)
        geometry = Geometry(_point(grid), block, _point(self._directives.get("reqnctapercluster", [])), shared_bytes)
        self._validate(geometry, len(params))
        params = bytes(params)
        address = memory.allocate(len(params), "the kernel's parameters")
        memory.view(address, len(params))[:] = np.frombuffer(params, U8)
        addresses = self._addresses | self._load_globals(memory)
        shared_bytes += self._static_shared - SHARED_START
        try:
            with np.errstate(all="ignore"):  # overflow and NaN are results like any other
                sizes = shared_bytes, self._local_bytes
                _run(Launch(self._program, memory, geometry, checks, params, address, addresses, *sizes, observer))
        finally:
            memory.free(address)

    def _lay_out(self, variables: list[Variable], end: int) -> int:
        for variable in dict.fromkeys(variables):
            self._addresses[variable] = _aligned(end, variable.alignment)
            end = self._addresses[variable] + variable.size
        return end

    def _load_globals(self, memory: Memory) -> dict[Variable, int]:
        """A module's variables keep their values from one launch to the next."""
        if memory not in self._loaded:
            self._loaded[memory] = {}
            for variable in self._globals:
                values = np.zeros(variable.size // variable.dtype.itemsize, UNSIGNED[variable.dtype.itemsize])
                values[: len(variable.initial)] = [literal(text, variable.dtype) for text in variable.initial]
                address = self._loaded[memory][variable] = memory.allocate(variable.size, variable.name)
                memory.view(address, variable.size)[:] = values.view(U8)
        return self._loaded[memory]

    def _validate(self, geometry: Geometry, parameter_bytes: int) -> None:
        required = _point(self._directives.get("reqntid", geometry.block))
        most = math.prod(self._directives.get("maxntid", [1024]))
        shared = geometry.dynamic_shared_bytes + self._static_shared - SHARED_START
        rules = {
            f"a block may have {_MOST_SHARED} bytes of shared memory, not {shared}": shared <= _MOST_SHARED,
            f"the kernel requires blocks of {required} threads": geometry.block == required,
            f"a block must have 1 to {most} threads": 1 <= geometry.block_threads <= most,
            f"the grid must be whole clusters of {geometry.cluster} blocks": all(
                blocks >= 0 and blocks % size == 0 for blocks, size in zip(geometry.grid, geometry.cluster, strict=True)
            ),
            f"the parameters need {self._parameter_bytes} bytes, and {parameter_bytes} were given": (
                parameter_bytes >= self._parameter_bytes
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise SimulationError(
                    "launch", f"cannot launch {self.name} on {geometry.grid} x {geometry.block}: {rule}"
                )


def _run(launch: Launch) -> None:
    """Run one batch of blocks after another. More than one is under way only while some wait for later ones."""
    geometry = launch.geometry
    block_bytes = geometry.block_lanes * (4 * len(launch.program.types) + launch.local_bytes) + 8 * launch.shared_bytes
    batch = min(_BATCH_LANES // geometry.block_lanes, _BATCH_BYTES // max(block_bytes, 1))
    batch = max(batch // geometry.cluster_size, 1) * geometry.cluster_size
    started, blocks = 0, math.prod(geometry.grid)
    running: dict[Scheduler, Iterator[None]] = {}
    stalls = 0  # turns since a batch last started or ended
    while started < blocks or running:
        if started < blocks and len(running) * batch < _RESIDENT_BLOCKS:
            scheduler = Scheduler(Machine(launch, started, min(batch, blocks - started)))
            running[scheduler] = scheduler.run()
            started, stalls = started + batch, 0
        elif stalls.bit_count() == 1:  # ever more seldom, and for ever longer, since a cycle may have any length
            _look_for_cycle(launch.memory, running, turns=1 + stalls // 8)
        stalls = stalls + 1 if _take_turns(running) else 0


def _take_turns(running: dict[Scheduler, Iterator[None]]) -> bool:
    """Run each batch until it waits, and drop those that end. Gives whether all are still there."""
    ended = [scheduler for scheduler, turns in running.items() if next(turns, "ended")]
    for scheduler in ended:
        del running[scheduler]
    return not ended


def _look_for_cycle(memory: Memory, running: dict[Scheduler, Iterator[None]], turns: int) -> None:
    watch = Watch(memory, [scheduler.state() for scheduler in running])
    memory.on_access = watch.touch
    for scheduler in running:
        scheduler.watch = watch
    try:
        for _ in range(turns):
            if not _take_turns(running):
                return
            if watch.repeats([scheduler.state() for scheduler in running]):
                raise next(iter(running)).deadlock()
    finally:
        memory.on_access = None
        for scheduler in running:
            scheduler.watch = None


def _point(extents: Sequence[int]) -> Point:
    x, y, z = (*map(int, extents), 1, 1, 1)[:3]
    return x, y, z


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment
