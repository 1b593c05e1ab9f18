"""What the compiler is told about a launch's arguments: each one's type, and a power of two that divides it.

Knowing that an address and a stride are multiples of 16 bytes is what lets a kernel move 16 bytes at once. Smaller
divisors are kept too, so a width of 4104 still gets wide loads.
"""

from __future__ import annotations

import inspect
import numbers
import re
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from minitri.driver.device import Device
from minitri.driver.dtypes import TRITON_NAMES, float_bits
from minitri.driver.operands import Operand, describe
from minitri.ir.types import DType
from minitri.lang.python.snapshots import snapshot
from minitri.lang.python.source import SourceFunction, marks_constexpr
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import Argument, Constant, Descriptor, Parameter
from minitri.lang.semantics.constants import const, constexpr, like, unwrap
from minitri.runtime.tensor_descriptor import TensorDescriptor

DIVISORS = tuple((low | 16) & -(low | 16) for low in range(16))
"""The largest power of two, up to 16, that divides a number with these four low bits."""
_INTEGER_TYPES = dtypes.int32, dtypes.int64, dtypes.uint64


@attrs.frozen
class KernelParam:
    """A parameter of a kernel, with Triton's names for what is declared about it."""

    num: int
    name: str
    default: Any = inspect.Parameter.empty
    is_constexpr: bool = False
    is_const: bool = False
    type: dtypes.dtype | None = None  # from an annotation
    do_not_specialize: bool = False
    do_not_specialize_on_alignment: bool = False

    @classmethod
    def declared(cls, num: int, parameter: inspect.Parameter, plain: bool, unaligned: bool) -> KernelParam:
        note = parameter.annotation
        is_constexpr = marks_constexpr(note)
        is_const = not is_constexpr and (note is const or (isinstance(note, str) and "const" in note))
        kind = None if is_constexpr else _annotated_type(note)
        return cls(num, parameter.name, parameter.default, is_constexpr, is_const, kind, plain, unaligned)

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty


def _annotated_type(annotation: Any) -> dtypes.dtype | None:
    """The type that an annotation names. It is text under `from __future__ import annotations`."""
    if isinstance(annotation, dtypes.dtype):
        return annotation
    text = annotation.__name__ if annotation is bool else annotation
    if not isinstance(text, str):
        return None
    if pointer := re.fullmatch(r"[\w.]*pointer_type\((.*)\)|\*k?(.*)|(?:const )?(.*)\*", text.strip()):
        pointee = _annotated_type(pointer[1] or pointer[2] or pointer[3])
        return pointee and dtypes.pointer_type(pointee, const=text.startswith(("*k", "const ")))
    name = text.strip().rpartition(".")[2].removesuffix("_t")
    found = dtypes.int1 if name == "bool" else dtypes.SHORT_NAMES.get(name) or getattr(dtypes, name, None)
    return found if isinstance(found, dtypes.dtype) else None


def integer_type(value: int) -> dtypes.dtype | None:
    return next(
        (each for each in _INTEGER_TYPES if each.get_int_min_value() <= value <= each.get_int_max_value()), None
    )


def least_divisor(kind: dtypes.dtype) -> int:
    """What divides every value of a type: a pointer is aligned to its elements."""
    return max(kind.element_ty.primitive_bitwidth // 8, 1) if kind.is_ptr() else 1


def portable_key(value: Any) -> Any:
    """A literal's text, and only the class of any other constant. What a kernel takes from that shows in its IR."""
    if isinstance(value, tuple):
        return tuple(map(portable_key, value))
    is_literal = type(value) in (int, float, bool, str, type(None)) or isinstance(value, dtypes.dtype)
    return type(value).__name__, repr(value) if is_literal else ""


def parameters_of(argument: Argument) -> Iterator[Parameter]:
    """What an argument adds to the kernel's parameters, in order."""
    if isinstance(argument, Parameter):
        yield argument
    elif not isinstance(argument, Constant):
        for item in argument if isinstance(argument, tuple) else (argument.base, argument.shape, argument.strides):
            yield from parameters_of(item)


def with_parameters(argument: Any, change: Callable[[Parameter], Parameter]) -> Any:
    """A copy of an argument with each of its parameters changed, in order."""
    if isinstance(argument, Parameter):
        return change(argument)
    if isinstance(argument, Descriptor):
        base, shape, strides = with_parameters((argument.base, argument.shape, argument.strides), change)
        return attrs.evolve(argument, base=base, shape=shape, strides=strides)
    return (
        argument if isinstance(argument, Constant) else like(argument, [with_parameters(x, change) for x in argument])
    )


def family_key(argument: Argument, constant_key: Callable[[Any], Any] = snapshot) -> Any:
    """All of an argument but its divisors."""
    if isinstance(argument, Parameter):
        return argument.type.name, argument.is_inferred
    if isinstance(argument, Constant):
        return "constant", constant_key(argument.value)
    if isinstance(argument, Descriptor):
        fields = family_key((argument.base, argument.shape, argument.strides))
        return fields, argument.block_shape, argument.padding, argument.tf32, repr(argument.layout), argument.window
    # A named tuple's class counts as a constant, because a kernel can call its methods.
    return constant_key(type(argument)), *(family_key(item, constant_key) for item in argument)


def _is_cpu_tensor(array: Any) -> bool:
    """Whether it is a torch tensor on the CPU, or a stand-in for one."""
    return hasattr(array, "data_ptr") and str(getattr(array, "device", None)) == "cpu"


@attrs.define
class Binding:
    """The arguments of one launch, taken apart.

    A leaf is a number or an array, counted through tuples and descriptors. Most leaves become a parameter of the
    compiled kernel, but the integer 1 becomes a constant.
    """

    device: Device
    stream: int
    arguments: dict[str, Argument] = attrs.Factory(dict)
    values: list[Any] = attrs.Factory(list)  # for each parameter, a number or an `Operand`
    positions: list[int] = attrs.Factory(list)  # for each parameter, which leaf it is
    pinned: list[int] = attrs.Factory(list)  # the parameters that are tensors in the host's memory
    leaves: int = 0
    verbatim: bool = True  # whether each value is its leaf's number or address, with no conversion
    holds: Callable[[], bool] = lambda: True  # whether the kernel that was chosen is still the one to choose

    def add(self, param: KernelParam, value: Any) -> None:
        self.arguments[param.name] = Constant(unwrap(value)) if param.is_constexpr else self.specialise(param, value)

    def specialise(self, param: KernelParam, value: Any) -> Argument:
        if isinstance(value, numbers.Number | np.generic) and not isinstance(value, str):
            return self.number(param, value.item() if isinstance(value, np.generic) else value)
        if value is None or isinstance(value, str | dtypes.dtype | SourceFunction | constexpr):
            return Constant(unwrap(value), is_inferred=True)
        if isinstance(value, tuple):
            # As in Triton, a tuple's items are specialised whatever the parameter says.
            items = [self.specialise(KernelParam(param.num, f"{param.name}[{at}]"), x) for at, x in enumerate(value)]
            return like(value, items)
        if isinstance(value, TensorDescriptor):
            return self.descriptor(param, value)
        return self.pointer(param, value)

    def leaf(self, param: KernelParam, kind: dtypes.dtype, value: Any, number: int | None = None) -> Parameter:
        self.values.append(value)
        self.positions.append(self.leaves)
        self.leaves += 1
        least = least_divisor(kind)
        if number is not None and number % least:
            raise ValueError(f"argument '{param.name}' is not aligned to the {least} bytes of its elements")
        if number is None or param.do_not_specialize or param.do_not_specialize_on_alignment:
            return Parameter(kind, least, param.type is None)
        return Parameter(kind, DIVISORS[number & 15], param.type is None)

    def number(self, param: KernelParam, value: Any, width: dtypes.dtype | None = None) -> Parameter | Constant:
        if not isinstance(value, int | float):
            raise TypeError(f"argument '{param.name}' is a {type(value).__name__}, which kernels cannot take")
        is_integer = isinstance(value, int) and not isinstance(value, bool)
        if is_integer and value == 1 and not param.do_not_specialize and param.type is None:
            self.leaves += 1
            return Constant(1)
        natural = integer_type(int(value)) if is_integer else dtypes.int1 if isinstance(value, bool) else dtypes.float32
        kind = param.type or width or natural
        if kind is None:
            raise OverflowError(f"argument '{param.name}' is {value}, which does not fit in 64 bits")
        if kind.is_floating() and kind.primitive_bitwidth < 32:
            assert isinstance(kind.element, DType)
            self.verbatim = False
            return self.leaf(param, kind, float_bits(value, kind.element))
        if kind.is_floating() or kind.is_bool():
            return self.leaf(param, kind, value)
        if not isinstance(value, int):
            raise TypeError(f"argument '{param.name}' must be an integer for its type {kind}, not {value!r}")
        limits = dtypes.uint64 if kind.is_ptr() else kind
        if not limits.get_int_min_value() <= value <= limits.get_int_max_value():
            raise OverflowError(f"argument '{param.name}' is {value}, which does not fit in {kind}")
        self.verbatim &= not kind.is_ptr()  # nothing knows the extent of a bare address
        # A warm launch does not tell one bool from the other, so False must not count as a multiple of 16.
        return self.leaf(param, kind, value, 1 if isinstance(value, bool) else value)

    def pointer(self, param: KernelParam, value: Any) -> Parameter:
        operand: Operand | None = describe(param.name, value, self.device, self.stream)
        if operand is None:
            hint = " Pass a tuple." if isinstance(value, list) else " Annotate it `tl.constexpr` if it is a constant."
            raise TypeError(f"argument '{param.name}' is a {type(value).__name__}, which kernels cannot take.{hint}")
        if param.type is not None and not param.type.is_ptr():
            raise TypeError(f"argument '{param.name}' is an array, but its type is {param.type}")
        own = value.dtype if isinstance(getattr(value, "dtype", None), dtypes.dtype) else None  # as from `reinterpret`
        pointee = own or dtypes.SHORT_NAMES[TRITON_NAMES[operand.dtype.name]]
        self.verbatim &= operand.verbatim
        if _is_cpu_tensor(value):
            self.pinned.append(len(self.values))
        kind = param.type or dtypes.pointer_type(pointee, const=param.is_const)
        parameter = self.leaf(param, kind, operand, operand.address)
        return attrs.evolve(parameter, is_inferred=False) if own else parameter

    def descriptor(self, param: KernelParam, value: TensorDescriptor) -> Descriptor:
        base = self.pointer(KernelParam(param.num, param.name), value.base)
        shape, strides = (
            tuple(
                self.number(KernelParam(param.num, f"{param.name}.{field}"), int(x), kind)
                for x in getattr(value, field)
            )
            for field, kind in (("shape", dtypes.int32), ("strides", dtypes.int64))
        )
        block = tuple(map(int, value.block_shape))
        manner = value.padding, bool(value.round_f32_to_tf32), value.layout, value.window
        return Descriptor(base, shape, strides, block, *manner)
