"""The IR's data structures: values in SSA form, ops, and the regions that ops such as loops contain.

An op's operands have the names that its declaration in `ops/` gives them, so a load has `op.pointer` and `op.mask`.
Values do not know their users, which keeps a change as simple as assigning to a list. `analysis/def_use.py` finds them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from minitri.errors import Location
from minitri.ir.declarations import POSITIONS, Stage
from minitri.ir.launch import LaunchPlan
from minitri.ir.layout import axis_mask
from minitri.ir.options import Options
from minitri.ir.schedule import Schedule
from minitri.ir.types import Type
from minitri.target import TARGETS, Target, registers_at_launch

_serial_numbers = itertools.count()


@attrs.define(eq=False, repr=False)
class Value:
    """An op's result or a region's argument. `name` is the user's variable, where there is one."""

    type: Type
    name: str = ""
    op: Op | None = None  # None for a region's argument
    serial: int = attrs.field(factory=_serial_numbers.__next__)

    def made_by(self, *names: str) -> Op | None:
        """The op that defines this value, if it is one of those named."""
        return self.op if self.op is not None and self.op.name in names else None

    @property
    def constant(self) -> Any:
        """The number that every element is known to equal, or None."""
        return self.op.attrs["value"] if self.op is not None and self.op.name == "constant" else None

    @property
    def repeated(self) -> Value | None:
        """The scalar that this block is a broadcast of, or None."""
        broadcast = self.made_by("broadcast")
        return broadcast.operands[0] if broadcast and not broadcast.operands[0].type.shape else None

    def __repr__(self) -> str:
        return f"%{self.name}.{self.serial}"


class _Named:
    """An operand that is found by its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.positions = POSITIONS.setdefault(name, {})

    def missing(self, op: Op) -> AttributeError:
        return AttributeError(f"`{op.name}` has no operand `{self.name}`")


class _Operand(_Named):
    def __get__(self, op: Op, owner: type) -> Value:
        try:
            return op.operands[self.positions[op.name]]
        except LookupError:
            raise self.missing(op) from None

    def __set__(self, op: Op, value: Value) -> None:
        if op.name not in self.positions:
            raise self.missing(op)
        op.operands[self.positions[op.name]] = value


class _Operands(_Named):
    """The last operand of an op that takes any number."""

    def __get__(self, op: Op, owner: type) -> list[Value]:
        try:
            return op.operands[self.positions[op.name] :]
        except LookupError:
            raise self.missing(op) from None


@attrs.define(eq=False, repr=False)
class Op:
    """One operation. `ops/` says what each name means. Attributes are Python literals."""

    name: str
    operands: list[Value]
    results: list[Value]
    attrs: dict[str, Any]
    regions: list[Region]
    location: Location | None

    # Arithmetic and shapes
    source = _Operand()
    lhs = _Operand()
    rhs = _Operand()
    addend = _Operand()
    extent = _Operand()
    pitch = _Operand()
    condition = _Operand()
    if_true = _Operand()
    if_false = _Operand()
    indices = _Operand()
    blocks = _Operands()
    parts = _Operands()
    ranks = _Operands()
    arguments = _Operands()
    values = _Operands()
    # Memory
    pointer = _Operand()
    address = _Operand()
    distance = _Operand()
    mask = _Operand()
    other = _Operand()
    value = _Operand()
    replacement = _Operand()
    buffer = _Operand()
    buffers = _Operands()
    slot = _Operand()
    rank = _Operand()
    coordinates = _Operands()
    # Dots
    a = _Operand()
    b = _Operand()
    accumulator = _Operand()
    scales = _Operands()
    # Loops
    start = _Operand()
    stop = _Operand()
    step = _Operand()
    initial = _Operands()
    # Synchronisation
    token = _Operand()
    awaited = _Operands()
    ring = _Operand()
    barrier = _Operand()
    phase = _Operand()

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise ValueError(f"`{self.name}` has {len(self.results)} results")
        return self.results[0]

    @property
    def body(self) -> Region:
        return self.regions[-1]

    @property
    def bounds(self) -> list[Value]:
        """A `for` loop's start, stop and step."""
        return [self.start, self.stop, self.step]

    @bounds.setter
    def bounds(self, bounds: Iterable[Value]) -> None:
        self.start, self.stop, self.step = bounds

    @property
    def index(self) -> Value:
        """A `for` loop's index, inside its body."""
        return self.body.arguments[0]

    @property
    def iteration(self) -> Value:
        """The number of iterations that a `for` loop has done, inside its body."""
        return self.body.arguments[1]

    @property
    def variables(self) -> list[Value]:
        """What a loop carries, inside its body."""
        return self.body.arguments[2 if self.name == "for" else 0 :]

    def walk(self) -> list[Op]:
        """This op, and then all inside it."""
        ops = [self]
        for region in self.regions:
            region.collect(ops)
        return ops

    def inputs(self) -> list[Value]:
        """The operands, and the values from outside that the regions use."""
        if not self.regions:
            return self.operands
        inside = self.inner_values()
        return list(dict.fromkeys(value for op in self.walk() for value in op.operands if value not in inside))

    def definitions(self) -> list[Value]:
        """The values that this op itself defines: its results, and its regions' arguments."""
        return [*self.results, *(argument for region in self.regions for argument in region.arguments)]

    def inner_values(self) -> set[Value]:
        """Every value that is defined inside this op's regions."""
        inside: set[Value] = set()
        for op in self.walk():
            inside.update(argument for region in op.regions for argument in region.arguments)
            if op is not self:
                inside.update(op.results)
        return inside

    def clone(self, mapping: dict[Value, Value]) -> Op:
        """A deep copy that uses `mapping`'s values in place of its keys. The copy's results are added to it."""
        operands = [mapping.get(operand, operand) for operand in self.operands]
        regions = [region.clone(mapping) for region in self.regions]
        copy = Op(self.name, operands, [], dict(self.attrs), regions, self.location)
        copy.results = [Value(result.type, result.name, copy) for result in self.results]
        mapping.update(zip(self.results, copy.results, strict=True))
        return copy

    def __repr__(self) -> str:
        return f"{self.results} = {self.name} {self.operands} {self.attrs}"


@attrs.define(eq=False, repr=False)
class Region:
    """A list of ops that ends in `yield`."""

    arguments: list[Value] = attrs.Factory(list)
    ops: list[Op] = attrs.Factory(list)

    @property
    def yielded(self) -> list[Value]:
        return self.ops[-1].operands

    def walk(self) -> list[Op]:
        """All the ops, in the order of the text."""
        ops: list[Op] = []
        self.collect(ops)
        return ops

    def collect(self, ops: list[Op]) -> None:
        for op in self.ops:
            ops.append(op)
            for region in op.regions:
                region.collect(ops)

    def find(self, *names: str) -> list[Op]:
        return [op for op in self.walk() if op.name in names]

    def clone(self, mapping: dict[Value, Value]) -> Region:
        arguments = [Value(argument.type, argument.name) for argument in self.arguments]
        mapping.update(zip(self.arguments, arguments, strict=True))
        return Region(arguments, [op.clone(mapping) for op in self.ops])

    def substitute(self, mapping: dict[Value, Value]) -> None:
        """Use `mapping`'s values in place of its keys, everywhere in this region."""
        for op in self.walk():
            op.operands = [mapping.get(operand, operand) for operand in op.operands]


@attrs.define(eq=False, repr=False)
class Kernel:
    """A whole program, with all that the passes and the launcher need. The body's arguments are its parameters."""

    name: str
    body: Region
    options: Options = Options()
    schedule: Schedule = Schedule()
    launch: LaunchPlan = LaunchPlan()
    stage: Stage = Stage.SOURCE
    after: str | None = None  # for a kernel that was saved part of the way, the last pass that it has been through

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    @property
    def warps(self) -> int:
        """Those that run the program, in all the blocks that it is spread over. A producer's come on top."""
        return (self.schedule.warps or self.options.num_warps) * self.launch.spread

    @property
    def threads(self) -> int:
        """In a block, of all roles."""
        return self.launch.threads or 32 * self.warps // self.launch.spread

    @property
    def registers_at_launch(self) -> int:
        """The most that each thread starts with."""
        return self.register_bound or registers_at_launch(self.threads, self.launch.blocks or 1)

    @property
    def register_bound(self) -> int | None:
        """For each thread. The author's `maxnreg` comes before the schedule's.

        Threads that start with no more, beside a producer, need none: the planner keeps their trade within it.
        """
        bound = self.options.maxnreg or self.schedule.register_bound
        blocks = self.schedule.producer and self.launch.blocks
        return None if bound and blocks and registers_at_launch(self.threads, blocks) <= bound else bound

    def plan_launch(self, **changes: Any) -> None:
        self.launch = attrs.evolve(self.launch, **changes)

    def clone(self) -> Kernel:
        return attrs.evolve(self, body=self.body.clone({}))


def carried(loop: Op) -> Iterable[tuple[Value, Value, Value, Value]]:
    """For each value that a `for` loop carries: (initial value, argument in the body, next value, result)."""
    return zip(loop.initial, loop.variables, loop.body.yielded, loop.results, strict=True)


def carry(loop: Op, initial: Value, name: str = "") -> tuple[Value, Value]:
    """Add a variable to a `for` loop: gives it inside and after. The caller appends its next value to the `yield`."""
    loop.operands.append(initial)
    loop.body.arguments.append(Value(initial.type, name))
    loop.results.append(Value(initial.type, name, loop))
    return loop.body.arguments[-1], loop.results[-1]


def flows(op: Op) -> Iterator[tuple[list[tuple[Op, int]], list[Value]]]:
    """How values pass through a loop or a branch.

    Each item is one variable: the (op, operand position) pairs that assign to it, and the values that read it.
    """
    ends = [region.ops[-1] for region in op.regions]
    for position, result in enumerate(op.results):
        if op.name == "if":
            yield [(end, position) for end in ends], [result]
        elif op.name == "for":
            yield [(op, position + 3), (ends[0], position)], [op.body.arguments[position + 2], result]
        elif op.name == "while":
            readers = [region.arguments[position] for region in op.regions]
            yield [(op, position), (ends[1], position)], [*readers, result]


def broadcast_mask(op: Op) -> int:
    """The index bits of a broadcast's result that its operand lacks."""
    small = op.source.type.shape
    large = op.result.type.shape
    return axis_mask(large, *(axis for axis in range(len(large)) if not small or small[axis] == 1))
