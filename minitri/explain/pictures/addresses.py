"""Works out the addresses of an access in one program, on each loop's first iteration, by running its arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitri.analysis.def_use import DefUse
from minitri.driver.device import Grid
from minitri.ir import Kernel, Op, Pointer, Value


def _quotient(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _quotient, "rem": np.fmod, "min": np.minimum,
    "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift,
    "shr": np.right_shift, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "abs": np.abs, "select": np.where,
    "cast": np.asarray, "bitcast": np.asarray, "hint": np.asarray, "broadcast": np.asarray,
}  # fmt: skip


class Addresses:
    def __init__(self, kernel: Kernel, numbers: Sequence[Any], grid: Grid | None) -> None:
        self.grid = grid or (1, 1, 1)
        self.known: dict[Value, Any] = {}
        for at, (parameter, divisor) in enumerate(zip(kernel.parameters, kernel.options.divisors, strict=True)):
            # Where an array lies changes from run to run, so only what the compiler knows of it is shown.
            if isinstance(parameter.type.element, Pointer):
                self.known[parameter] = np.int64(divisor % 16)
            elif at < len(numbers) and parameter.type.element.is_integer and abs(numbers[at]) < 1 << 63:
                self.known[parameter] = np.int64(numbers[at])
        self.kernel = kernel
        self.def_use = DefUse(kernel)

    def of(self, wanted: Value, program: int = 0) -> Any:
        """A flat array, in the order of the elements' indices. None if it depends on what is in memory."""
        known = dict(self.known)
        needed = set(self.def_use.slice([wanted]))
        with np.errstate(all="ignore"):
            for op in self.kernel.body.walk():
                if op.name == "for":
                    firsts = [known.get(op.start), np.int64(0), *map(known.get, op.initial)]
                    known.update(zip(op.body.arguments, firsts, strict=True))
                elif op.name == "while":
                    known.update(zip(op.body.arguments, map(known.get, op.operands), strict=True))
                elif len(op.results) == 1 and op.result in needed and not op.result.type.element.is_float:
                    operands = [known.get(operand) for operand in op.operands]
                    result = None if any(each is None for each in operands) else self._run(op, operands, program)
                    if result is not None:
                        known[op.result] = np.broadcast_to(np.asarray(result, np.int64), op.result.type.shape)
        return None if known.get(wanted) is None else np.ravel(known[wanted])

    def _run(self, op: Op, operands: list[Any], program: int) -> Any:
        block = op.result.type
        match op.name:
            case "constant":
                return np.uint64(op.attrs["value"] % (1 << 64)).astype(np.int64)
            case "arange":
                return op.attrs["start"] + np.arange(block.size)
            case "program_id":
                return program if op.attrs["axis"] == 0 else 0
            case "num_programs":
                return self.grid[op.attrs["axis"]]
            case "reshape":
                return np.reshape(operands[0], block.shape)
            case "permute":
                return np.transpose(operands[0], op.attrs["order"])
            case "offset" if isinstance(block.element, Pointer):
                return operands[0] + operands[1] * block.element.pointee.bytes
        return _ELEMENTWISE[op.name](*operands) if op.name in _ELEMENTWISE else None
