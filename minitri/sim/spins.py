"""Tells a loop that will never end from one that is only long.

A launch that comes back to an earlier state will do so for ever. But a spin that counts its tries never comes back to
quite the same state. So only what *steers* is compared: the registers and the bytes of global memory from which some
branch, barrier or shared access was computed, among the instructions that ran in between.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minitri.sim.machine import Machine
from minitri.sim.memory import Memory
from minitri.sim.program import Instruction
from minitri.sim.types import Array

_MOST_BYTES = 1 << 16
"""A loop that touches more global memory than this is at work, and too costly to follow."""


class State(NamedTuple):
    """Of one batch."""

    registers: list[Array]
    rest: tuple[object, ...]

    @classmethod
    def of(cls, machine: Machine, groups: dict[int, int]) -> "State":
        phases = [(each.phase, each.missing, each.bytes_missing) for each in machine.mbarriers.values()]
        rest = dict(groups), machine.shared.data.tobytes(), machine.local.tobytes(), phases
        return cls(list(machine.registers.values), rest)


class Watch:
    """Follows all the running batches, one instruction at a time, from the states that it is given."""

    def __init__(self, memory: Memory, states: Sequence[State]) -> None:
        self._memory = memory
        self._states = states
        self._touched: dict[Instruction, set[int]] = {}  # for each instruction that has run, its bytes of global memory
        self._lanes: defaultdict[Machine, dict[Instruction, int]] = defaultdict(dict)
        self._originals: dict[int, int] = {}  # what each of those bytes held at the start
        self._current: set[int] = set()
        self.has_given_up = False

    def enter(self, machine: Machine, instruction: Instruction, bits: int) -> None:
        self._current = self._touched.setdefault(instruction, set())
        self._lanes[machine][instruction] = self._lanes[machine].get(instruction, 0) | bits

    def touch(self, addresses: Array, size: int) -> None:
        """The instruction last entered is about to access global memory."""
        if self.has_given_up:
            return
        starts = np.unique(addresses).tolist()
        if len(self._originals) + len(starts) * size > _MOST_BYTES:
            self.has_given_up = True
            return
        for address in (start + offset for start in starts for offset in range(size)):
            self._current.add(address)
            if address not in self._originals:
                self._originals[address] = self._byte(address)

    def repeats(self, states: Sequence[State]) -> bool:
        pairs = list(zip(self._states, states, strict=True))
        if self.has_given_up or any(old.rest != new.rest for old, new in pairs):
            return False
        _, slots, addresses = self._steering()
        return all(self._originals[address] == self._byte(address) for address in addresses) and all(
            old.registers[slot].tobytes() == new.registers[slot].tobytes() for old, new in pairs for slot in slots
        )

    def polls(self, machine: Machine) -> list[tuple[Instruction, int]]:
        """The reads of global memory that steer a batch, each with its lanes."""
        steering = self._steering()[0]
        lanes = self._lanes[machine]
        return [(each, lanes[each]) for each in lanes if each in steering and each.writes and self._touched[each]]

    def only_waits(self, machines: Sequence[Machine]) -> bool:
        """Whether every block has been polling memory that did not change, though perhaps counting its tries."""
        if self.has_given_up or any(self._originals[address] != self._byte(address) for address in self._steering()[2]):
            return False
        for machine in machines:
            polling = 0
            for instruction, bits in self.polls(machine):
                polling |= bits if instruction.is_strong else 0
            if machine.lanes(machine.registers.live).beside(polling, machine.block_lanes) != machine.registers.live:
                return False
        return True

    def _steering(self) -> tuple[set[Instruction], set[int], set[int]]:
        """The instructions, the registers and the bytes that decide what runs next."""
        instructions = set[Instruction]()
        slots = set[int]()
        addresses = set[int]()
        while fresh := [
            each
            for each, touched in self._touched.items()
            if each not in instructions
            and (not (each.pure or touched) or not slots.isdisjoint(each.writes) or not addresses.isdisjoint(touched))
        ]:
            instructions.update(fresh)
            slots.update(*(each.reads for each in fresh))
            addresses.update(*(self._touched[each] for each in fresh))
        return instructions, slots, addresses

    def _byte(self, address: int) -> int:
        allocation = self._memory.near(address)
        if allocation is None or not allocation.address <= address < allocation.end:
            return 0
        return int(allocation.data[address - allocation.address])
