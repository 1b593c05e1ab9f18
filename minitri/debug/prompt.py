"""The language at the debugger's prompt. `tl.sum(x * 2)` is built by the front end, and evaluated there and then."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minitri.analysis.aliasing import Aliasing, Origins
from minitri.analysis.def_use import DefUse
from minitri.debug.blocks import Block, map_blocks, with_blocks
from minitri.debug.calls import print_at
from minitri.debug.marking import MarkingContext, handles_in
from minitri.debug.program import Blocked, Pause, Program
from minitri.debug.shared import address_of
from minitri.errors import CompilationError
from minitri.ir import Kernel, Op, Region, Type, Value
from minitri.lang.semantics.constants import unwrap
from minitri.lang.semantics.context import active
from minitri.lang.semantics.tensor import tensor

shown: contextvars.ContextVar[Program | None] = contextvars.ContextVar("the program that is shown", default=None)


def evaluate(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The result of a function of the language, or NotImplemented where there is no program to evaluate it in."""
    inputs: dict[Value, Block] = {}

    def as_tensor(block: Block) -> tensor:
        handle = Value(Type(block.dtype.element, block.shape))
        inputs[handle] = block
        return tensor(handle, block.dtype)

    arguments = unwrap(map_blocks(as_tensor, arguments))
    keywords = {name: unwrap(map_blocks(as_tensor, value)) for name, value in keywords.items()}
    # A block knows its program even when the launch is over, as it is after an error.
    stopped = next((block._program for block in inputs.values()), shown.get())
    if stopped is None or active.get(None) is not None:
        return NotImplemented
    context = MarkingContext(stopped.launch.source.options)
    context.dialect = stopped.launch.source.function.dialect()
    token = active.set(context)
    try:
        result = context.call(function, arguments, keywords)
    except CompilationError as error:
        raise error.with_traceback(None) from None
    finally:
        active.reset(token)
    outputs = handles_in(result)
    context.finish()
    body = Region(list(inputs), context.ops)
    program = Program(stopped.launch, stopped.position)
    program.origins = _origins_in(body, list(inputs.values()))
    program.shared = stopped.shared
    allocations = stopped.launch.source.kernel.body.find("allocate")
    program.values |= {op.result: address_of(number) for number, op in enumerate(allocations)}
    with np.errstate(all="ignore"):
        for event in program.run(body, [block._data for block in inputs.values()]):
            if event is Pause.STUCK:
                raise program.error("this waits for another program, and none runs at the prompt", None)
            if isinstance(event, Blocked):
                raise program.refusal(event)
            if isinstance(event, Op) and (mark := context.marks[event.attrs["number"]]).kind.is_print:
                print_at(program, mark, event)
    return with_blocks(result, outputs, program)


def _origins_in(body: Region, inputs: Sequence[Block]) -> Callable[[Value], Origins]:
    """Leads from a pointer of an expression, through the blocks that went into it, to the kernel's arguments."""
    aliasing = Aliasing(DefUse(Kernel("prompt", body)))

    def origins(pointer: Value) -> Origins:
        each = [inputs[at]._origins for at in aliasing.origins(pointer) or ()]
        return frozenset[int]().union(*filter(None, each)) if each and None not in each else None

    return origins
