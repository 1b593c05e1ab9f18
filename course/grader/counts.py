"""Counts what a launch does on the simulator. A count is not a time: the simulator does not model speed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from minitri.check.profile import Profile, Profiler
from minitri.sim.errors import Place
from minitri.sim.lanes import WARP
from minitri.sim.types import Array

_INSTRUCTION = re.compile(r"^ +(?:@\S+ +)?([a-z][\w.:]*) *(.*);")
_REGISTER = re.compile(r"%[a-z]+\d+")


@attrs.frozen
class Counts:
    """Of a whole launch. Whatever a warp does counts once, however many of its threads take part."""

    instructions: int = 0  # of PTX
    tensor_instructions: int = 0
    sectors: int = 0  # of global memory, read or written
    wavefronts: int = 0  # the turns that shared memory takes
    bank_conflicts: int = 0  # the wavefronts that are due to two words in one bank
    barriers: int = 0
    loads: int = 0  # from global memory
    exposed_loads: int = 0  # those that were never in flight while their warp used the tensor cores
    shared_bytes: int = 0  # that each program takes


def with_probes(ptx: str) -> str:
    """Put a `probe` before each instruction, on the same line. The simulator tells its observer of each probe."""
    return "\n".join(f"probe; {line}" if _INSTRUCTION.match(line) else line for line in ptx.split("\n"))


class _Warp:
    """The loads that one warp has in flight. Each is noted as the number of the warp's dots when it started."""

    def __init__(self) -> None:
        self.dots = 0
        self.loads = 0
        self.exposed = 0
        self.started: dict[int, int] = {}  # by the load's number
        self.awaiting: dict[str, set[int]] = {}  # for each register, the loads that it is waiting for
        self.groups: list[list[int]] = [[]]  # of cp.async; the last is not yet committed

    def execute(self, opcode: str, written: list[str], read: list[str]) -> None:
        needed = set().union(*(self.awaiting.get(register, ()) for register in read))
        # A move only gives a value another name, and ptxas takes most of them out. So it does not wait.
        if not opcode.startswith("mov"):
            self._wait_for(needed)
            needed = set()
        if opcode.startswith("ld.global"):
            needed = {self._start()}
        elif opcode.startswith(("cp.async.ca", "cp.async.cg")):
            self.groups[-1].append(self._start())
        elif opcode == "cp.async.commit_group":
            self.groups.append([])
        elif opcode.startswith("mma"):
            self.dots += 1
        for register in written:
            self.awaiting[register] = needed

    def wait_for_copies(self, pending: int) -> None:
        while len(self.groups) > pending + 1:
            self._wait_for(set(self.groups.pop(0)))

    def _start(self) -> int:
        self.loads += 1
        self.started[self.loads] = self.dots
        return self.loads

    def _wait_for(self, loads: set[int]) -> None:
        self.exposed += sum(self.started.pop(load, None) == self.dots for load in loads)


class Counter(Profiler):
    """Watches a launch of `with_probes(ptx)`."""

    def __init__(self, ptx: str, shared_bytes: int, arrays: Sequence[Any]) -> None:
        self._accesses = Profile("")
        super().__init__(self._accesses, arrays)
        self._lines = ptx.split("\n")
        self._shared_bytes = shared_bytes
        self._opcodes: defaultdict[str, int] = defaultdict(int)
        self._warps: defaultdict[int, _Warp] = defaultdict(_Warp)

    def probe(self, place: Place, threads: Array, values: Array) -> None:
        match = _INSTRUCTION.match(self._lines[place.line - 1])
        assert match is not None
        opcode, operands = match.groups()
        warps = [self._warps[number] for number in np.unique(threads // WARP).tolist()]
        self._opcodes[opcode.partition(".")[0]] += len(warps)
        # An instruction writes its first operand, which may be a list in braces, unless that is an address.
        first = re.match(r"\{.*?\}|%[^,]*|", operands)
        assert first is not None
        written = _REGISTER.findall(first[0])
        read = _REGISTER.findall(operands[first.end() :])
        for warp in warps:
            if opcode == "cp.async.wait_group":
                warp.wait_for_copies(int(operands))
            else:
                warp.execute(opcode, written, read)

    @property
    def counts(self) -> Counts:
        accesses = self._accesses.total
        return Counts(
            instructions=sum(self._opcodes.values()),
            tensor_instructions=self._opcodes["mma"],
            sectors=accesses.load_sectors + accesses.store_sectors,
            wavefronts=accesses.wavefronts,
            bank_conflicts=accesses.conflicts,
            barriers=self._opcodes["bar"] + self._opcodes["barrier"],
            loads=sum(warp.loads for warp in self._warps.values()),
            exposed_loads=sum(warp.exposed for warp in self._warps.values()),
            shared_bytes=self._shared_bytes,
        )
