"""Inline PTX, and calls of external functions.

Text that only computes runs as arithmetic does. Any other is compiled as a kernel of its own, which loads the operands
and stores the results, and that is launched on the device. What depends on the threads of the user's kernel is refused,
since here there are none.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from minitri.analysis import inline
from minitri.debug.arithmetic import Routine, storage
from minitri.debug.memory import Fault
from minitri.driver.device import Device, Start
from minitri.driver.program import Program as Code
from minitri.driver.simulated import SimulatedDevice
from minitri.ir import Builder, Kernel, Op, Pointer, Region, Type, Value
from minitri.ir.types import BOOL, I32, I64, U8, DType
from minitri.passes import SWITCHES
from minitri.ptxgen.constants import constant
from minitri.ptxgen.inline import inline_asm
from minitri.ptxgen.writer import Register, Writer
from minitri.runtime.compiler import assemble
from minitri.runtime.lowering import lower
from minitri.sim.types import Array

if TYPE_CHECKING:
    from minitri.debug.program import Program

_OF_THREADS = re.compile(
    r"%(tid|laneid|warpid|lanemask_\w+|n?cluster\w*)\b|\.shared\b"
    r"|\b(shfl|vote|match|redux|activemask|elect|mbarrier|mma|wmma|wgmma|(ld|st|mov)matrix|exit|ret)\b"
)
_WRITE = re.compile(r"\b(st|atom|red|cp|call)\b")
_LOOP = re.compile(r"([\w$]+)\s*:.*\bbra(\.uni)?\s+\1\b", re.DOTALL)


def _position(axis: int, program: Program) -> int:
    return program.position[axis]


def _extent(axis: int, program: Program) -> int:
    return program.launch.grid[axis]


def _now(program: Program) -> int:
    program.launch.memory.version += 1  # a program that watches the clock is never stuck
    return time.time_ns()


# The special registers that are the same for all of a program's threads. Each becomes one more operand.
_SUPPLIED: dict[str, tuple[DType, Callable[[Program], int]]] = {
    **{f"%ctaid.{name}": (I32, functools.partial(_position, axis)) for axis, name in enumerate("xyz")},
    **{f"%nctaid.{name}": (I32, functools.partial(_extent, axis)) for axis, name in enumerate("xyz")},
    "%ntid.x": (I32, lambda program: program.launch.kernel.threads),
    "%globaltimer": (I64, _now),
    "%clock64": (I64, _now),
    **dict.fromkeys(("%globaltimer_lo", "%clock"), (I32, lambda program: I32.wrap(_now(program)))),
}


def _loaded(code: Code, device: Device) -> Start:
    if isinstance(device, SimulatedDevice):
        # Text that is run for its effect often leaves its result unwritten, and here every result is stored.
        return device.starter(code, poison=False)
    return device.load(code, lambda gpu: assemble(code.ptx, gpu, ())).start


class Assembly:
    """One `asm` op, ready to run."""

    def __init__(self, op: Op, kernel: Kernel) -> None:
        text = inline.COMMENT.sub(" ", op.attrs["text"])
        if found := _OF_THREADS.search(text):
            raise Fault(f"the debugger has no threads, so it cannot run inline PTX that uses `{found[0]}`")
        self.may_wait = inline.accesses_memory(op) and _LOOP.search(text) is not None
        self.may_write = "calls" in op.attrs or _WRITE.search(text) is not None
        self.kernel = kernel
        self.op = op.clone({})
        self.supplied = [name for name in _SUPPLIED if re.search(rf"{re.escape(name)}\b", text)]
        if self.supplied and op.attrs["pack"] > 1:
            raise Fault(f"the debugger cannot run inline PTX that uses `{self.supplied[0]}` with a `pack` above 1")
        for name in self.supplied:
            self._supply(name)
        self.routine = self._as_routine()
        self._starts: dict[tuple[Device, tuple[int, ...]], Start] = {}

    def _supply(self, name: str) -> None:
        given = self.op.attrs
        dtype = _SUPPLIED[name][0]
        constraints = [*filter(None, given["constraints"].split(","))]
        given["text"] = re.sub(rf"{re.escape(name)}\b", f"${len(constraints)}", given["text"])
        given["constraints"] = ",".join([*constraints, "r" if dtype is I32 else "l"])
        self.op.operands.append(Value(Type(dtype)))

    def _as_routine(self) -> Routine | None:
        op = self.op
        if "calls" in op.attrs or (op.attrs["pack"] > 1 and "apart" not in op.attrs):
            return None

        def write(writer: Writer, inputs: list[Register]) -> list[Register]:
            # The constraint `n` needs a constant.
            operands = [
                [register if value.constant is None else constant(writer, value.type.element, value.constant)]
                for value, register in zip(op.operands, inputs, strict=True)
            ]
            return [registers[0] for registers in inline_asm(writer, op, operands, 1)]

        taken, given = ([value.type.element for value in values] for values in (op.operands, op.results))
        routine = Routine(self.kernel.target, taken, given, write)
        return routine if routine.is_self_contained else None

    def __call__(self, program: Program, *operands: Array) -> Sequence[Array]:
        supplied = (np.array(_SUPPLIED[name][1](program), storage(_SUPPLIED[name][0])) for name in self.supplied)
        operands = (*operands, *supplied)
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        if self.routine is not None:
            return self.routine(*operands)
        return self._launch(program, shape, [np.broadcast_to(each, shape) for each in operands])

    def _launch(self, program: Program, shape: tuple[int, ...], operands: Sequence[Array]) -> list[Array]:
        if self.may_wait and program.launch.grid != (1, 1, 1):
            raise Fault(
                "this inline PTX has a loop that may wait for another program, and the debugger runs no other until "
                "it ends. Write the loop with `while`."
            )
        memory = program.launch.memory
        device = memory.device
        if (device, shape) not in self._starts:
            self._starts[device, shape] = _loaded(self._compile(shape), device)
        results = [np.zeros(shape, storage(each.type.element)) for each in self.op.results]
        buffers = [each.flatten().view(np.uint8) for each in operands]
        buffers += [each.reshape(-1).view(np.uint8) for each in results]
        memory.write_back()
        with contextlib.ExitStack() as loans:
            addresses = [loans.enter_context(device.borrow(each, memory.stream)) for each in buffers]
            self._starts[device, shape]((1, 1, 1), memory.stream, addresses, None)
            for address, buffer in list(zip(addresses, buffers, strict=True))[len(operands) :]:
                device.download(address, buffer, memory.stream)
        if self.may_write:
            memory.read_again()
            memory.version += 1
        return results

    def _compile(self, shape: tuple[int, ...]) -> Code:
        """A kernel with a pointer for each of the op's operands and results."""
        builder = Builder(location=self.op.location)
        values = [*self.op.operands, *self.op.results]
        stored = [U8 if each.type.element is BOOL else each.type.element for each in values]
        parameters = [Value(Type(Pointer(element)), f"block{at}") for at, element in enumerate(stored)]
        index = builder.reshape(builder.value("arange", type=Type(I32, (math.prod(shape),)), start=0), shape)
        mask = builder.constant(1, Type(BOOL, shape))
        pointers = [builder.value("offset", builder.broadcast(each, shape), index) for each in parameters]
        operands = []
        for value, element, pointer in zip(self.op.operands, stored, pointers, strict=False):
            if value.constant is not None:
                operands.append(builder.constant(value.constant, Type(value.type.element, shape)))
                continue
            zero = builder.constant(0, Type(element, shape))
            loaded = builder.value("load", pointer, mask, zero, type=zero.type)
            operands.append(builder.cast(loaded, value.type.element))
        types = [Type(each.type.element, shape) for each in self.op.results]
        results = builder.op("asm", operands, types, **self.op.attrs).results
        for result, element, pointer in zip(results, stored[len(operands) :], pointers[len(operands) :], strict=True):
            builder.op("store", [pointer, mask, builder.cast(result, element)])
        builder.finish()
        options = attrs.evolve(self.kernel.options, divisors=tuple(each.bytes for each in stored), pdl=False)
        # With every switch off, the kernel assumes nothing that a launcher would have to check.
        return lower(Kernel(self.kernel.name, Region(parameters, builder.ops), options), SWITCHES).program
