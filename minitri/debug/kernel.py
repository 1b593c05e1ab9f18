"""What a launch gets, under TRITON_INTERPRET, in place of a compiled kernel."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import attrs

from minitri.context import Context
from minitri.debug import frames
from minitri.debug.launch import Launch
from minitri.debug.marking import Kind, MarkingContext
from minitri.debug.memory import Memory
from minitri.debug.operations import prepare
from minitri.driver.device import Device, Grid
from minitri.driver.extents import ArrayAssumptions
from minitri.driver.program import Program
from minitri.errors import InterpreterError
from minitri.ir.launch import NOALIAS
from minitri.lang.python.kernel import build_in
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics.arguments import Constant
from minitri.passes.memory.interface import interface
from minitri.passes.scalar.offsets import offsets
from minitri.runtime.compiler import Request, python_lock
from minitri.runtime.kernel import CompiledKernel, find_kernel
from minitri.runtime.opaque import opaque
from minitri.runtime.specialise import Binding, family_key

_REMEMBERED = 256  # for each function


class Source:
    """The front end's IR of a kernel, with its marks."""

    def __init__(self, request: Request) -> None:
        self.function: SourceFunction = getattr(request.function, "whole", request.function)
        self.options = request.options.build
        context = MarkingContext(self.options)
        with python_lock():
            self.kernel = build_in(self.function, request.arguments, context)
        if self.kernel.launch.spread > 1:
            raise InterpreterError(f"{self.kernel.name} runs in several blocks, and the debugger can follow only one")
        self.marks = context.marks
        self.holds = context.reads.guard(self.function.__name__, context.without_ops())
        self.stand_in = functools.cache(self._stand_in)
        self.variant = functools.cache(functools.partial(Variant, self))

    def _stand_in(self, function: SourceFunction) -> types.FunctionType:
        marks = [mark for mark in self.marks if mark.function is function]
        given = next(mark.names for mark in marks if mark.kind is Kind.ENTER)
        parameters = [name for name in function.arg_names if name in given]
        return frames.stand_in(function, parameters, sorted({mark.line for mark in marks if mark.line}))


class Variant:
    """The IR that is evaluated. Of the passes, only `offsets` changes what a kernel means, for a large array."""

    def __init__(self, source: Source, disabled: frozenset[str]) -> None:
        self.source = source
        self.kernel = source.kernel.clone()
        context = Context(self.kernel, disabled | {NOALIAS})
        for each in (offsets, interface):
            each(context)
            context.refresh()
        self.aliasing = context.analyses.aliasing
        self.program = Program.of(self.kernel, ptx="")
        self.step_of = functools.cache(functools.partial(prepare, kernel=self.kernel))


class InterpretedKernel:
    """It compiles the kernel only when asked for what only compiled code has, such as `asm` or `n_regs`."""

    def __init__(self, source: Source, request: Request, keywords: Mapping[str, Any]) -> None:
        self.source = source
        self.request = request
        self.name = source.kernel.name
        self.program = source.variant(frozenset()).program
        self._keywords = keywords

    def __repr__(self) -> str:
        return f"<interpreted kernel {self.name}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(find_kernel(self.request), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_kernel(self.request).__reduce__()

    @opaque
    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        """As with a compiled kernel, the constants at the end may be left out."""

        @opaque
        def launch(*arguments: Any, **keywords: Any) -> Any:
            rest = list(self.request.arguments.items())[len(arguments) :]
            constants = {name: each.value for name, each in rest if isinstance(each, Constant)}
            return cast(Any, self.source.function)[grid](*arguments, **{**self._keywords, **constants, **keywords})

        return launch

    def launch_metadata(self, grid: Any, stream: int, *arguments: Any) -> Any:
        loaded: Any = types.SimpleNamespace(name=self.name, function=0, request=self.request, metadata=None)
        return CompiledKernel.launch_metadata(loaded, grid, stream, *arguments)

    def launch(
        self, device: Device, grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]
    ) -> InterpretedKernel:
        if device.is_captured(stream):
            raise InterpreterError(f"{self.name} runs on the host under TRITON_INTERPRET, so no CUDA graph can hold it")
        disabled = frozenset[str]()
        while broken := ArrayAssumptions.of(self.source.variant(disabled).program).broken_by(arrays):
            disabled |= {broken}
        variant = self.source.variant(disabled)
        if 0 not in grid:
            Launch(variant, grid, Memory(device, stream, variant.program, values, arrays), values).run()
        return self


def interpreted(request: Request, binding: Binding, keywords: Mapping[str, Any]) -> CompiledKernel:
    """The debugger's kernel for a request. It does all that a launch asks of a compiled one."""
    binding.verbatim = False  # so that no launch is remembered as warm
    build = attrs.evolve(request.options.build, allow_breakpoints=True)
    request = attrs.evolve(request, options=attrs.evolve(request.options, build=build))
    known: dict[Any, Source] = vars(request.function).setdefault("interpreted", {})
    key = build, *((name, family_key(argument)) for name, argument in request.arguments.items())
    source = known.get(key)
    if source is None or not source.holds():
        if len(known) >= _REMEMBERED:
            del known[next(iter(known))]
        source = known[key] = Source(request)
    return cast(CompiledKernel, InterpretedKernel(source, request, keywords))
