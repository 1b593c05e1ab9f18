"""Run-time values: tensors, and the structs of them that block pointers, descriptors and aggregates are."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from minitri.errors import CompilationError
from minitri.ir import Op, Region, Type, Value
from minitri.ir.layout import Shape
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.constants import constexpr_type, like
from minitri.lang.semantics.context import Function, current

if TYPE_CHECKING:
    from minitri.lang.semantics.digits import Formula


class tensor:
    """A scalar or a block that exists at run time. `handle` is its value in the IR.

    The modules that implement the operators and the methods add them to this class.
    """

    __slots__ = ("dtype", "formula", "handle", "shape")

    def __init__(self, handle: Value, type: dtypes.dtype) -> None:
        self.handle = handle
        self.dtype = type.scalar
        self.shape: Shape = handle.type.shape
        self.formula: Formula | None = None  # for the digits that a Python float has beyond float32's

    @property
    def type(self) -> dtypes.dtype:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]" if self.shape else str(self.dtype)

    def __bool__(self) -> bool:
        raise CompilationError(f"a constant is needed here, and this {self} is known only at run time")

    def __iter__(self) -> Any:
        raise CompilationError(f"a tensor ({self}) cannot be unpacked or iterated over")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> tensor: ...
        def __neg__(self) -> tensor: ...
        def __add__(self, other: Any) -> tensor: ...
        def __eq__(self, other: Any) -> Any: ...

        __invert__ = __pos__ = __neg__
        __ne__ = __eq__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __lshift__ = __rshift__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rlshift__ = __rrshift__ = __add__
        __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __lt__ = __le__ = __gt__ = __ge__ = __add__


class Struct:
    """Tensors that travel together. Loops and branches carry `parts`; `type` cannot change at run time."""

    @property
    def parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def type(self) -> Any:
        raise NotImplementedError

    @property
    def fixed(self) -> Any:
        """All that is known of it while compiling. Two structs can be joined only if they agree on this."""
        return self.type

    def with_parts(self, parts: Sequence[Any]) -> Self:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.type)


def method(function: Function) -> Function:
    """Let `function(x, ...)` be written `x.function(...)` too."""
    binds_itself = isinstance(function, types.FunctionType)
    setattr(tensor, function.__name__, function if binds_itself else property(lambda x: types.MethodType(function, x)))
    return function


def emit_op(name: str, operands: list[Value], results: Sequence[Type], *regions: Region, **attrs: Any) -> Op:
    context = current()
    context.op_count += 1
    op = Op(name, operands, [], attrs, list(regions), context.location)
    op.results = [Value(result, "", op) for result in results]
    context.ops.append(op)
    return op


def emit(name: str, dtype: dtypes.dtype, shape: Shape, /, *operands: tensor, **attrs: Any) -> tensor:
    """Append an op with one result."""
    op = emit_op(name, [operand.handle for operand in operands], (Type(dtype.element, shape),), **attrs)
    return tensor(op.results[0], dtype)


def map_tensors(function: Callable[[tensor], tensor], value: Any) -> Any:
    """A value with each tensor in it replaced, however deep in tuples and structs."""
    if isinstance(value, tensor):
        return function(value)
    if isinstance(value, tuple):
        return like(value, [map_tensors(function, item) for item in value])
    return value.with_parts(map_tensors(function, value.parts)) if isinstance(value, Struct) else value


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, tensor | Struct)


def type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return dtypes.tuple_type([type_of(item) for item in value], getattr(value, "_fields", None))
    return value.type if isinstance(value, tensor | Struct) else constexpr_type(value)


def describe(value: Any) -> str:
    """A value as an error message names it."""
    if isinstance(value, tensor | Struct):
        return f"a run-time {value}"
    if isinstance(value, tuple):
        return f"a tuple of length {len(value)}"
    if isinstance(value, dtypes.dtype):
        return f"the type {value}"
    if callable(value) or isinstance(value, types.ModuleType):
        return f"`{getattr(value, '__name__', type(value).__name__)}`"
    return "None" if value is None else f"the constant {value!r:.60}"
