"""Works out a program's addresses and masks by running the kernel's integer arithmetic, and nothing else, in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minitri.analysis.def_use import DefUse
from minitri.driver.device import Grid
from minitri.driver.dtypes import numpy_type
from minitri.explain.arrays import Array
from minitri.ir import Kernel, Op, Pointer, Region, Value
from minitri.ir.ops import ACCESSES
from minitri.ir.types import BOOL, U64, DType

Known = dict[Value, Any]
"""Each block has its type's rank or is a scalar, and is not repeated along the axes where it is constant."""

# Where an array lies changes from run to run, so each gets a made-up address, whose high bits tell which it is.
_ARRAY_BITS = 52
_COST_OF_AN_OP = 4000  # Python's, in elements that NumPy would do in that time


def _quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _quotient, "rem": np.fmod, "min": np.minimum,
    "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift,
    "shr": np.right_shift, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "abs": np.abs, "select": np.where,
    "cast": np.asarray, "bitcast": np.asarray, "hint": np.asarray, "broadcast": np.asarray,
}  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Any]] = {"add": np.sum, "min": np.min, "max": np.max}


class OutOfWork(Exception):
    """The programs have run for as long as they were allowed."""


def split(addresses: Any) -> tuple[Any, Any]:
    """The position of each address's parameter, and its distance from that. A pointer from memory has -1."""
    arrays = (addresses + (1 << _ARRAY_BITS - 1)) >> _ARRAY_BITS
    return arrays - 1, addresses - (arrays << _ARRAY_BITS)


class Addresses:
    """A value that is a float, or that comes from memory other than `arrays`' integers, is None."""

    def __init__(
        self, kernel: Kernel, numbers: Sequence[Any], grid: Grid | None, arrays: Mapping[int, Array] | None = None
    ) -> None:
        self.kernel = kernel
        self.grid = grid or (1, 1, 1)
        self.arrays = arrays or {}
        self.def_use = DefUse(kernel)
        self.work = 0
        self.parameters: Known = {}
        for at, parameter in enumerate(kernel.parameters):
            if isinstance(parameter.type.element, Pointer):
                self.parameters[parameter] = np.int64(at + 1 << _ARRAY_BITS)
            elif at < len(numbers) and parameter.type.element.is_integer and abs(numbers[at]) < 1 << 63:
                self.parameters[parameter] = np.int64(numbers[at])

    def first(self, access: Op, program: int = 0) -> tuple[Any, Any]:
        """An access's offsets and mask, on each loop's first iteration and whichever way a branch goes.

        Both are flat. The offsets are from a multiple of 16 bytes, with the array aligned as the compiler knows it.
        """
        known = dict(self.parameters)
        needed = set(self.def_use.slice([access.pointer, access.mask]))
        with np.errstate(all="ignore"):
            for op in self.kernel.body.walk():
                if op.name == "for":
                    firsts = [known.get(op.start), np.int64(0), *map(known.get, op.initial)]
                    known.update(zip(op.body.arguments, firsts, strict=True))
                elif op.name == "while":
                    known.update(zip(op.body.arguments, map(known.get, op.operands), strict=True))
                elif len(op.results) == 1 and op.result in needed:
                    known[op.result] = self._value(op, known, (program, 0, 0))
        addresses, mask = _flat(access, known)
        if addresses is None:
            return None, None
        positions, offsets = split(addresses)
        divisors = self.kernel.options.divisors
        return offsets + (divisors[positions[0]] % 16 if 0 <= positions[0] < len(divisors) else 0), mask

    def run(self, program: Grid, most_work: int) -> Iterator[tuple[Op, Any]]:
        """Each access that a program makes, with the addresses that its mask lets through, or None if not known."""
        known = dict(self.parameters)

        def assign(values: Sequence[Value], given: Sequence[Any]) -> None:
            known.update(zip(values, given, strict=True))

        def visit(region: Region, arguments: Sequence[Any]) -> Any:
            assign(region.arguments, arguments)
            for op in region.ops:
                self.work += _COST_OF_AN_OP
                if self.work > most_work:
                    raise OutOfWork
                if op.name in ACCESSES:
                    addresses, mask = _flat(op, known)
                    self.work += 4 * op.pointer.type.size
                    yield op, None if addresses is None or mask is None else addresses[mask != 0]
                if op.name in ("for", "while", "if"):
                    results = yield from follow(op, [known.get(operand) for operand in op.operands])
                    if results is None:
                        yield from ((inner, None) for inner in op.walk() if inner.name in ACCESSES)
                    assign(op.results, results or [None] * len(op.results))
                elif len(op.results) == 1:
                    with np.errstate(all="ignore"):
                        known[op.result] = self._value(op, known, program)
            return [known.get(value) for value in region.yielded]

        def follow(op: Op, given: list[Any]) -> Any:
            """Gives the results, or None where the way through is not known."""
            if op.name == "if":
                return None if given[0] is None else (yield from visit(op.regions[0 if given[0].all() else 1], []))
            if op.name == "while":
                while (goes_on := (yield from visit(op.regions[0], given))[0]) is not None and goes_on.all():
                    given = yield from visit(op.regions[1], given)
                return None if goes_on is None else given
            start, stop, step, *variables = given
            if start is None or stop is None or not step:
                return None
            for iteration, index in enumerate(range(int(start), int(stop), int(step))):
                variables = yield from visit(op.body, [np.int64(index), np.int64(iteration), *variables])
            return variables

        yield from visit(self.kernel.body, list(map(known.get, self.kernel.parameters)))

    def _value(self, op: Op, known: Known, program: Grid) -> Any:
        element = op.result.type.element
        operands = [known.get(operand) for operand in op.operands]
        if element.is_float or any(each is None for each in operands):
            return None
        if op.name in _ELEMENTWISE and op.operands[0].type.element == U64:
            operands = [np.asarray(each).astype(np.uint64) for each in operands]
        if (result := self._compute(op, operands, program)) is None:
            return None
        result = np.asarray(result)
        self.work += result.size
        if element == BOOL:
            result = result != 0 if op.name == "cast" else result & 1
        elif isinstance(element, DType):
            result = result.astype(numpy_type(element))
        return result.astype(np.int64, copy=False)

    def _compute(self, op: Op, operands: list[Any], program: Grid) -> Any:
        block = op.result.type
        match op.name:
            case "constant":
                return np.uint64(op.attrs["value"] % (1 << 64))
            case "arange":
                return op.attrs["start"] + np.arange(block.size)
            case "program_id":
                return program[op.attrs["axis"]]
            case "num_programs":
                return self.grid[op.attrs["axis"]]
            case "reshape":
                return np.reshape(np.broadcast_to(operands[0], op.source.type.shape), block.shape)
            case "permute":
                return np.transpose(np.broadcast_to(operands[0], op.source.type.shape), op.attrs["order"])
            case "offset" if isinstance(block.element, Pointer):
                return operands[0] + operands[1] * block.element.pointee.bytes
            case "reduce" if len(op.body.ops) == 2 and op.body.ops[0].name in _REDUCTIONS:
                whole = np.broadcast_to(operands[0], op.blocks[0].type.shape)
                return _REDUCTIONS[op.body.ops[0].name](whole, op.attrs["axes"]).reshape(block.shape)
            case "load" if isinstance(block.element, DType):
                return self._load(block.element, *np.broadcast_arrays(*operands))
        return _ELEMENTWISE[op.name](*operands) if op.name in _ELEMENTWISE else None

    def _load(self, element: DType, addresses: Any, mask: Any, other: Any) -> Any:
        result = np.array(other)
        positions, offsets = split(addresses[mask != 0])
        if not offsets.size:
            return result
        array = self.arrays.get(int(positions[0]))
        if array is None or array.integers is None or (positions != positions[0]).any():
            return None
        if offsets.min() < array.low or offsets.max() + element.bytes > array.high:
            return None
        read = array.integers[(offsets - array.low)[:, None] + np.arange(element.bytes)]
        result[mask != 0] = read.view(numpy_type(element)).ravel()
        return result


def _flat(access: Op, known: Known) -> list[Any]:
    blocks = known.get(access.pointer), known.get(access.mask)
    return [None if each is None else np.broadcast_to(each, access.pointer.type.shape).ravel() for each in blocks]
