"""One program's way through the IR. Each value is a NumPy array, which is never changed once it is made.

Evaluation is a generator. It gives each `mark` op that it reaches, and a `Pause` when others should have a turn.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from minitri.analysis import inline
from minitri.debug.arithmetic import storage
from minitri.debug.memory import Fault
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


Evaluation = Generator[Op | Pause, None, Sequence[Array]]


def _are_same(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(a is b or a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


class Program:
    def __init__(self, launch: Launch, position: Grid) -> None:
        self.launch = launch
        self.position = position
        self.values: dict[Value, Array] = {}
        self.paused_at: Location | None = None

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
            if op.regions:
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
