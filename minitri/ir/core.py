"""The IR's data structures: values in SSA form, ops, and the regions that ops such as loops contain.

There are no use lists. A pass walks the ops in order, which meets every definition before its uses, and
carries a dictionary of replacements along (see `rewrite`).
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from minitri.errors import Location
from minitri.ir.layout import axis_mask
from minitri.ir.types import Type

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


@attrs.define(eq=False, repr=False)
class Op:
    """One operation. `ops.py` says what each name means. Attributes are Python literals."""

    name: str
    operands: list[Value]
    results: list[Value]
    attrs: dict[str, Any]
    regions: list[Region]
    location: Location | None

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Region:
        return self.regions[-1]

    def walk(self) -> Iterator[Op]:
        """This op, and then all inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def inputs(self) -> list[Value]:
        """The operands, and the values from outside that the regions use."""
        if not self.regions:
            return self.operands
        inside = self.inner_values()
        return list(dict.fromkeys(value for op in self.walk() for value in op.operands if value not in inside))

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

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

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

    def users(self) -> defaultdict[Value, list[Op]]:
        """The ops that take each value as an operand, in order."""
        users = defaultdict(list)
        for op in self.walk():
            for operand in op.operands:
                users[operand].append(op)
        return users


@attrs.define(eq=False, repr=False)
class Kernel:
    """A whole program. The body's arguments are its parameters.

    `attrs` holds all else that the passes and the launcher need to know, so that the IR's text stands alone.

    The front end sets:
        target      a name from `targets.py`
        num_warps, num_stages, fp_fusion, maxnreg (or None), cooperative, pdl
        divisors    for each parameter, a power of two that divides it (a pointer's is in bytes)

    The passes add what the launcher reads, all optional:
        threads     in a block, where that is not 32 * num_warps
        shared      bytes of dynamic shared memory
        read        the positions of the pointer parameters that may be read through
        written     the positions of those that may be written through
        sensitive   the positions of the parameters whose divisors were of use
        listens     a program branches on memory that another may be changing
        waits       a program may wait for another, so as many as can be must fit on a multiprocessor
        requires, disjoint, overlapping, small, tensor_maps, resident, cluster: see `launch.py`
    """

    name: str
    body: Region
    attrs: dict[str, Any]

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments


def carried(loop: Op) -> Iterable[tuple[Value, Value, Value, Value]]:
    """For each value that a `for` loop carries: (initial value, argument in the body, next value, result)."""
    return zip(loop.operands[3:], loop.body.arguments[2:], loop.body.yielded, loop.results, strict=True)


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
    small, large = op.operands[0].type.shape, op.result.type.shape
    return axis_mask(large, *(axis for axis in range(len(large)) if not small or small[axis] == 1))
