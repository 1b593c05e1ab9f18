"""The front end's entry: a function and its specialised arguments in, a kernel of tile IR out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from minitri import ir
from minitri.collector import collector_paused
from minitri.errors import CompilationError
from minitri.ir.options import Options
from minitri.lang.python.calls import call
from minitri.lang.python.context import PythonContext
from minitri.lang.python.frame import ascii_name
from minitri.lang.python.source import SourceFunction
from minitri.lang.python.statements import inline
from minitri.lang.semantics.arguments import OPTIONS_OF_THE_IR, Argument, BuildOptions, Constant, Descriptor, Parameter
from minitri.lang.semantics.constants import like, unwrap
from minitri.lang.semantics.context import active, current
from minitri.lang.semantics.descriptors import make_tensor_descriptor
from minitri.lang.semantics.digits import FloatArgument
from minitri.lang.semantics.dtypes import float32
from minitri.lang.semantics.tensor import tensor
from minitri.lang.semantics.tf32_descriptors import tf32_descriptor

__all__ = ["Argument", "BuildOptions", "Constant", "Descriptor", "Parameter", "build_guarded", "build_kernel"]

# What ptxas does not take as a kernel's name, and the functions that a kernel may have to declare.
_RESERVED = frozenset(("_", "WARP_SZ", "function_name", "inlined_at", "vprintf", "__assertfail"))


def entry_name(name: str) -> str:
    name = ascii_name(name)
    return f"kernel_{name}" if not name or name[0].isdigit() or name in _RESERVED else name


class _Parameters:
    """Collects the kernel's parameters while turning arguments into the values that the body sees."""

    def __init__(self) -> None:
        self.values: list[ir.Value] = []
        self.divisors: list[int] = []
        self.floats: list[FloatArgument] = []

    def receive(self, name: str, argument: Argument) -> Any:
        if isinstance(argument, Constant):
            return unwrap(argument.value)
        if isinstance(argument, Parameter):
            self.values.append(ir.Value(ir.Type(argument.type.element), ascii_name(name)))
            self.divisors.append(argument.divisor)
            if argument.type is float32 and argument.is_inferred:
                self.floats.append(FloatArgument(self.values[-1]))
                return self.floats[-1].tensor
            return tensor(self.values[-1], argument.type)
        if isinstance(argument, Descriptor):
            base = self.receive(name, argument.base)
            shape = self.receive(f"{name}_shape", argument.shape)
            strides = self.receive(f"{name}_stride", argument.strides)
            block = (1,) * len(argument.window) + argument.block_shape
            descriptor = make_tensor_descriptor(base, shape, strides, block, argument.padding)
            descriptor = tf32_descriptor.like(descriptor) if argument.tf32 else descriptor
            return current().dialect.receive(descriptor, argument)
        fields = getattr(argument, "_fields", range(len(argument)))
        return like(argument, [self.receive(f"{name}_{f}", item) for f, item in zip(fields, argument, strict=True)])


def _split(function: SourceFunction, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments by name, as a call passes them. Those for `*args` and `**META` may come gathered under those names."""
    declared = function.tree.args
    positional = []
    if declared.kwarg and isinstance(values.get(declared.kwarg.arg), dict):
        values |= {name: unwrap(value) for name, value in values.pop(declared.kwarg.arg).items()}
    if declared.vararg and declared.vararg.arg in values:
        positional = [values.pop(each.arg) for each in declared.posonlyargs + declared.args]
        positional += values.pop(declared.vararg.arg)
    return positional, values


def build_kernel(function: SourceFunction, arguments: Mapping[str, Argument], options: BuildOptions) -> ir.Kernel:
    """Translate a kernel. Its IR parameters are the `Parameter`s of `arguments`, flattened in the mapping's order.

    A parameter with a default may be left out. Names that the function does not declare go to its `**META`.
    """
    return build_guarded(function, arguments, options)[0]


def build_guarded(
    function: SourceFunction, arguments: Mapping[str, Argument], options: BuildOptions
) -> tuple[ir.Kernel, Callable[[], bool]]:
    """The kernel, and a function that tells whether all that was read in building it is still as it was."""
    context = PythonContext(options, call, may_skip=True)
    kernel = build_in(function, arguments, context)
    if context.has_skipped:  # a long recursion was only counted, and has proved to be within the limits
        context = PythonContext(options, call, may_skip=False)
        kernel = build_in(function, arguments, context)
    return kernel, context.reads.guard(function.__name__, context.without_ops())


@collector_paused()
def build_in(function: SourceFunction, arguments: Mapping[str, Argument], context: PythonContext) -> ir.Kernel:
    """One run of the front end, in a fresh context."""
    options = context.options
    context.dialect = function.dialect()
    parameters = _Parameters()
    definition = function.locate(function.tree.lineno, 0, None)
    token = active.set(context)
    try:
        context.location = definition
        values = {name: parameters.receive(name, argument) for name, argument in arguments.items()}
        context.location = None  # a kernel has no caller
        inline(function, *_split(function, values))
    except CompilationError as error:
        # The front end's own frames would only bury the kernel's, which the error shows.
        raise type(error)(error.error_message, error.location or definition) from None
    finally:
        active.reset(token)
    context.location = definition
    context.finish()
    asked = {name: getattr(options, name) for name in OPTIONS_OF_THE_IR}
    body = ir.Region(parameters.values, context.ops)
    for argument in parameters.floats:
        argument.settle(body)
    name = entry_name(options.name or function.__name__)
    kernel = ir.Kernel(name, body, Options(**asked, divisors=tuple(parameters.divisors)))
    context.dialect.finish(kernel, options)
    return kernel
