"""Tells warps that have different roles from warps that have lost step.

Both may meet at a named barrier from different places. But roles are dealt out by thread number, so between two roles
lies a branch whose condition comes from the thread's number and from nothing in memory. Warps that no such branch
separates run the same code, and have parted only because they disagree about some value.
"""

from collections import defaultdict
from functools import cached_property

from minitri.sim.program import Instruction, Program

_THREAD_NUMBERS = ("%tid", "%warpid", "%laneid")


class Roles:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._separated: dict[tuple[Instruction, Instruction], bool] = {}

    def separate(self, one: Instruction, other: Instruction) -> bool:
        """Whether the thread's number decides that a warp executes one of these and not the other."""
        if (one, other) not in self._separated:
            is_guarded = one.guard in self._conditions or other.guard in self._conditions
            self._separated[one, other] = is_guarded or any((one in side) != (other in side) for side in self._sides)
        return self._separated[one, other]

    @cached_property
    def _conditions(self) -> set[int]:
        """The registers that depend on the thread's number and not on memory."""
        program = self._program
        numbers = {slot for name, slot in program.specials.items() if name.startswith(_THREAD_NUMBERS)}
        loaded = {slot for each in program.instructions if each.accesses_memory for slot in each.writes}
        return self._computed_from(numbers) - self._computed_from(loaded)

    def _computed_from(self, sources: set[int]) -> set[int]:
        results: defaultdict[int, set[int]] = defaultdict(set)
        for instruction in self._program.instructions:
            for slot in instruction.reads:
                results[slot].update(instruction.writes)
        found = set(sources)
        fresh = sources
        while fresh:
            fresh = {result for slot in fresh for result in results[slot]} - found
            found |= fresh
        return found

    @cached_property
    def _sides(self) -> list[set[Instruction]]:
        """For each side of each branch on the thread's number, the code that the other side does not reach."""
        sides = []
        for index, branch in enumerate(self._program.instructions):
            if branch.step is None and branch.guard in self._conditions:
                taken = set() if branch.target is None else self._reached(branch.target, branch)
                passed = self._reached(index + 1, branch)
                sides += [taken - passed, passed - taken]
        return sides

    def _reached(self, start: int, barred: Instruction) -> set[Instruction]:
        reached = {barred}
        waiting = [start]
        while waiting:
            index = waiting.pop()
            instruction = self._program.instructions[index]
            if instruction not in reached:
                reached.add(instruction)
                if instruction.target is not None:
                    waiting.append(instruction.target)
                # A call is followed into the function and past it, so a return need not be followed to every caller.
                waiting += () if instruction.is_call else instruction.table
                comes_back = instruction.is_call and instruction.target is not None
                if instruction.step is not None or instruction.guard is not None or comes_back:
                    waiting.append(index + 1)
        return reached - {barred}
