"""One program's way through the IR. Each value is a NumPy array, which is never changed once it is made.

Evaluation is a generator. It gives each `mark` op that it reaches, and a `Pause` when others should have a turn.
The roles of a kernel take turns within their program's, each until it has to wait.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minitri.analysis import inline
from minitri.analysis.aliasing import Origins
from minitri.debug.arithmetic import storage
from minitri.debug.memory import Fault
from minitri.debug.shared import SharedMemory
from minitri.driver.device import Grid
from minitri.errors import InterpreterError, LinkError, Location
from minitri.ir import Op, Region, Value
from minitri.ir.ops import ELEMENTWISE, is_volatile
from minitri.sim import SimulationError
from minitri.sim.types import Array

if TYPE_CHECKING:
    from minitri.debug.launch import Launch

_SHORT_TURN = 32  # iterations of a `while` that may be polling, before its program gives way
_LONG_TURN = 1024  # iterations of any other
_ON_MANY = (ELEMENTWISE - {"map", "asm"}) | {"constant", "program_id", "num_programs", "assert", "mark", "yield"}


class Pause(enum.Enum):
    BUSY = enum.auto()  # the program may be waiting for another
    STUCK = enum.auto()  # it will do just the same again, unless memory changes


class Turn(NamedTuple):
    """The marks that follow are this role's."""

    role: int


class Blocked(NamedTuple):
    """A role waits for another. It is the program's own affair, unless no role can go on."""

    op: Op
    reason: str


Evaluation = Generator[Op | Pause | Turn | Blocked, None, Sequence[Array]]


def _are_same(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(a is b or a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


class Program:
    def __init__(self, launch: Launch, position: Grid) -> None:
        self.launch = launch
        self.position = position
        # The prompt replaces this, since its expressions have pointers that the kernel's IR does not.
        self.origins: Callable[[Value], Origins] = launch.origins
        self.values: dict[Value, Array] = {}
        self.paused_at: Location | None = None
        self.shared = SharedMemory(launch.allocations, launch.memory.note_change)
        self.warps = launch.kernel.warps  # of the role whose turn it is
        self._arrived = 0  # threads, at the barrier that all the roles share, since the program began

    def refusal(self, blocked: Blocked) -> InterpreterError:
        return self.error(f"this wait never ends: {blocked.reason}", blocked.op.location)

    def error(self, reason: str, location: Location | None) -> InterpreterError:
        place = f"\n{location.traceback()}\n" if location else ""
        return InterpreterError(f"{place}in program {self.position}, {reason}")

    def run(self, region: Region, arguments: Sequence[Array]) -> Evaluation:
        """Gives what the region yields."""
        values = self.values
        step_of = self.launch.step_of
        values.update(zip(region.arguments, arguments, strict=True))
        for op in region.ops[:-1]:
            if op.name == "mark":
                yield op
                continue
            operands = [values[operand] for operand in op.operands]
            if op.regions or op.name == "mbarrier_wait" or (op.name == "barrier" and "threads" in op.attrs):
                results = yield from getattr(self, f"_{op.name}")(op, *operands)
            else:
                try:
                    results = step_of(op)(self, *operands)
                except (Fault, LinkError) as fault:
                    raise self.error(str(fault), op.location) from None
                except SimulationError as error:
                    raise self.error(f"the simulator stops at this PTX: {error.reason}", op.location) from None
            values.update(zip(op.results, results, strict=True))
        return [values[value] for value in region.yielded]

    def _if(self, op: Op, condition: Array) -> Evaluation:
        return self.run(op.regions[0 if condition else 1], ())

    def _for(self, op: Op, start: Array, stop: Array, step: Array, *initial: Array) -> Evaluation:
        variables: Sequence[Array] = initial
        for done, index in enumerate(range(int(start), int(stop), int(step)) if step else ()):
            counters = np.array(index, start.dtype), np.array(done).astype(start.dtype)
            variables = yield from self.run(op.body, (*counters, *variables))
        return variables

    def _while(self, op: Op, *initial: Array) -> Evaluation:
        memory = self.launch.memory
        polls = any(each.name == "atomic" or is_volatile(each) or inline.accesses_memory(each) for each in op.walk())
        turn = _SHORT_TURN if polls else _LONG_TURN
        variables: Sequence[Array] = initial
        iterations = 0
        while True:
            version = memory.version
            (goes_on,) = yield from self.run(op.regions[0], variables)
            if not goes_on:
                return variables
            before = variables
            variables = yield from self.run(op.body, before)
            iterations += 1
            self.paused_at = op.location
            if memory.version == version and _are_same(before, variables):
                yield Pause.STUCK
            elif iterations % turn == 0:
                yield Pause.BUSY

    # Roles

    def _roles(self, op: Op) -> Evaluation:
        """The last role, which is the kernel's own, has the first turn."""
        memory = self.launch.memory
        roles = {role: self.run(op.regions[role], ()) for role in reversed(range(len(op.regions)))}
        while roles:
            progress = memory.version, len(roles)
            stops: list[tuple[int, Pause | Blocked]] = []
            for role, evaluation in list(roles.items()):
                self.warps = op.attrs["warps"][role]
                yield Turn(role)
                for event in evaluation:
                    if isinstance(event, Pause | Blocked):
                        stops.append((role, event))
                        break
                    yield event
                else:
                    del roles[role]
            if pauses := [event for _, event in stops if isinstance(event, Pause)]:
                is_stuck = progress == (memory.version, len(roles)) and Pause.BUSY not in pauses
                yield Pause.STUCK if is_stuck else Pause.BUSY
            elif progress == (memory.version, len(roles)):
                role, blocked = min(stops, key=lambda stop: getattr(stop[1], "op", op).name == "barrier")
                yield Turn(role)
                yield blocked
        return ()

    def _until(self, op: Op, is_over: Callable[[], bool], reason: Callable[[], str]) -> Evaluation:
        while not is_over():
            yield Blocked(op, reason())
        return ()

    def _barrier(self, op: Op) -> Evaluation:
        threads = op.attrs["threads"]
        full = (self._arrived // threads + 1) * threads
        self._arrived += 32 * self.warps
        self.shared.changed()
        return self._until(op, lambda: self._arrived >= full, lambda: "another role does not come to it")

    def _mbarrier_wait(self, op: Op, address: Array, phase: Array) -> Evaluation:
        try:
            barrier = self.shared.mbarrier(address)
        except Fault as fault:
            raise self.error(str(fault), op.location) from None
        return self._until(op, lambda: barrier.phase % 2 != phase % 2, barrier.__str__)

    # Functions of scalars

    def _apply(self, region: Region, arguments: Sequence[Array]) -> Evaluation:
        """A region of scalars, for each position in some arrays of one shape: at once, unless it branches or loops."""
        shape = arguments[0].shape
        if all(op.name in _ON_MANY and not any(each.type.shape for each in op.results) for op in region.ops):
            results = yield from self.run(region, arguments)
            return [each if each.shape == shape else np.broadcast_to(each, shape) for each in results]
        columns = [np.empty(shape, storage(value.type.element)) for value in region.yielded]
        for index in np.ndindex(shape):
            scalars = yield from self.run(region, [each[(*index, ...)] for each in arguments])
            for column, scalar in zip(columns, scalars, strict=True):
                column[index] = scalar
        return columns

    def _map(self, op: Op, *blocks: Array) -> Evaluation:
        return self._apply(op.body, blocks)

    def _reduce(self, op: Op, *blocks: Array) -> Evaluation:
        """Neighbours are combined in pairs, until one is left."""
        axes = op.attrs["axes"]
        count = math.prod(blocks[0].shape[axis] for axis in axes)
        shape = op.results[0].type.shape
        rows = [np.moveaxis(block, axes, range(len(axes))).reshape(count, *shape) for block in blocks]
        while (count := len(rows[0])) > 1:
            pairs = [each[: count - 1 : 2] for each in rows] + [each[1::2] for each in rows]
            combined = yield from self._apply(op.body, pairs)
            rows = [np.concatenate([new, old[count - count % 2 :]]) for new, old in zip(combined, rows, strict=True)]
        return [each[0, ...] for each in rows]

    def _scan(self, op: Op, *blocks: Array) -> Evaluation:
        """Each round doubles the number of elements that a result covers."""
        axis = op.attrs["axis"]
        direction = -1 if op.attrs["reverse"] else 1
        rows = [np.moveaxis(block, axis, 0)[::direction] for block in blocks]
        reach = 1
        while reach < len(rows[0]):
            combined = yield from self._apply(op.body, [x[:-reach] for x in rows] + [x[reach:] for x in rows])
            rows = [np.concatenate([old[:reach], new]) for new, old in zip(combined, rows, strict=True)]
            reach *= 2
        return [np.moveaxis(each[::direction], 0, axis) for each in rows]
