"""Binds new arguments to a kernel that is already compiled, for `compiled[grid](...)` and its `run`.

What the compiler inferred from the first arguments is inferred again, and where that differs another kernel is
compiled. What the caller stated, in a signature or with `reinterpret`, stays, and an argument must suit it.
"""

from __future__ import annotations

import numbers
from typing import Any

import attrs
import numpy as np

from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import Argument, Constant, Descriptor, Parameter
from minitri.lang.semantics.constants import like
from minitri.runtime.specialise import Binding, KernelParam, least_divisor
from minitri.runtime.tensor_descriptor import TensorDescriptor


def is_ignored(param: KernelParam, compiled: Argument) -> bool:
    """Whether a relaunch takes no notice of an argument. Callers pass placeholders for the constants that they chose.

    A signature does not say why an argument is constant, but a 1 or a None is taken to have been specialised.
    """
    if not isinstance(compiled, Constant):
        return False
    is_specialised = compiled.value is None or (type(compiled.value) is int and compiled.value == 1)
    return param.is_constexpr or not (is_specialised or compiled.is_inferred)


def rebind(binding: Binding, param: KernelParam, compiled: Argument, value: Any) -> Argument:
    """The argument that a value makes in place of one that was compiled for. It has only the divisors of both.

    Callers who keep compiled kernels tell them apart by Triton's rule, to which 8 and 6 are alike.
    """
    if isinstance(compiled, Constant):
        return _rebind_constant(binding, param, compiled, value)
    if isinstance(compiled, Descriptor):
        if not isinstance(value, TensorDescriptor):
            raise TypeError(f"argument '{param.name}' must be a TensorDescriptor, not a {type(value).__name__}")
        return binding.descriptor(param, value)
    if isinstance(compiled, tuple):
        if not isinstance(value, tuple) or len(value) != len(compiled):
            raise TypeError(f"argument '{param.name}' must be a tuple of {len(compiled)} items")
        inner = KernelParam(param.num, param.name)
        binding.verbatim &= not any(is_ignored(inner, item) for item in compiled)  # a warm launch counts every number
        return like(compiled, [rebind(binding, inner, *pair) for pair in zip(compiled, value, strict=True)])
    return _rebind_parameter(binding, param, compiled, value)


def _rebind_constant(binding: Binding, param: KernelParam, compiled: Constant, value: Any) -> Argument:
    if value is None or is_ignored(param, compiled):
        return compiled
    if compiled.value is None and not compiled.is_inferred and type(value) is int:  # Inductor passes -1 for None
        binding.leaves += 1
        return compiled
    if isinstance(value, int) and type(compiled.value) is int and value == compiled.value == 1:
        binding.leaves += 1
        binding.verbatim &= value is not True  # a warm launch does not tell True from False
        return compiled
    return binding.specialise(param, value)


def _rebind_parameter(binding: Binding, param: KernelParam, compiled: Parameter, value: Any) -> Argument:
    kind = compiled.type
    is_number = isinstance(value, numbers.Number | np.generic)
    if kind.is_ptr() and not is_number and value is not None and not isinstance(value, tuple | TensorDescriptor):
        return _rebind_array(binding, param, compiled, value)
    if compiled.is_inferred and is_number and not kind.is_ptr() and not _holds(kind, value):
        return binding.specialise(param, value)
    if kind.is_bool() and is_number and not isinstance(value, bool):
        if not _holds(kind, value):
            raise TypeError(f"argument '{param.name}' must be a bool, not {value!r}")
        binding.verbatim = False  # a warm launch does not tell 0 from 16
    given = 0 if value is None and kind.is_ptr() else value
    actual = binding.specialise(KernelParam(param.num, param.name, type=kind), given)
    if not isinstance(actual, Parameter):
        raise TypeError(f"argument '{param.name}' must be of type {kind}, not {value!r}")
    return attrs.evolve(compiled, divisor=min(actual.divisor, compiled.divisor))


def _holds(kind: dtypes.dtype, number: Any) -> bool:
    """Whether a parameter of this type can take a number without changing its meaning."""
    if kind.is_floating():
        return True
    is_whole = isinstance(number, numbers.Integral | np.bool_)
    return is_whole and kind.get_int_min_value() <= int(number) <= kind.get_int_max_value()


def _rebind_array(binding: Binding, param: KernelParam, compiled: Parameter, value: Any) -> Parameter:
    annotation = param.type if param.type == compiled.type else None  # which takes any array, as in a first launch
    plain = KernelParam(param.num, param.name, is_const=compiled.type.is_const(), type=annotation)
    actual = binding.pointer(plain, value)
    stated = compiled.type.element_ty
    given = actual.type.element_ty
    if given != stated and compiled.is_inferred:
        return actual
    if given != stated and not _can_stand_for(given, stated):
        raise TypeError(
            f"argument '{param.name}' has elements of type {given}, but the kernel was compiled for {stated}. "
            "Compile it for this type, or pass `minitri.reinterpret(array, dtype)` to read the bytes as they are."
        )
    if binding.values[-1].address % (least := least_divisor(compiled.type)):
        raise ValueError(f"argument '{param.name}' is not aligned to the {least} bytes of its elements")
    return attrs.evolve(compiled, divisor=max(min(actual.divisor, compiled.divisor), least))


def _can_stand_for(given: dtypes.dtype, stated: dtypes.dtype) -> bool:
    """Whether an array is plainly mere storage: bytes, or integers for a type of their width that NumPy may lack."""
    if {given, stated} & {dtypes.int8, dtypes.uint8}:
        return True
    is_same_width = given.primitive_bitwidth == stated.primitive_bitwidth
    return is_same_width and given.is_int() and (stated.is_int() or stated == dtypes.bfloat16)
