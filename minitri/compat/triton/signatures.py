"""Triton's helpers for spelling the types of arguments, and for walking their tuples."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from minitri.driver.dtypes import TRITON_NAMES, element_type
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.constants import like
from minitri.runtime.source import type_string
from minitri.runtime.specialise import integer_type
from minitri.runtime.tensor_descriptor import TensorDescriptor

_OTHER_NAMES = {
    "u1": "bool int1 uint1 i1",
    "fp8e4b15": "float8e4b15",
    "fp8e4b8": "float8e4b8 float8_e4m3fnuz",
    "fp8e4nv": "float8e4nv float8_e4m3fn",
    "fp8e5": "float8e5 float8_e5m2",
    "fp8e5b16": "float8e5b16 float8_e5m2fnuz",
    "fp16": "float16 half",
    "bf16": "bfloat16",
    "fp32": "float32 float",
    "fp64": "float64 double",
    "void": "",
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 64)},
    "i32": "int32 int",
}
type_canonicalisation_dict = {name: short for short, names in _OTHER_NAMES.items() for name in (short, *names.split())}
"""For each name that Python, torch or the language has for a type, the one that a signature uses."""


def canonicalize_dtype(dtype: Any) -> str:
    return type_canonicalisation_dict[str(dtype).rpartition(".")[2]]


def mangle_type(arg: Any, specialize: bool = False) -> Any:
    """An argument's type as a signature spells it."""
    if isinstance(arg, tuple):
        return like(arg, [mangle_type(item, specialize) for item in arg])
    if isinstance(arg, bool):
        return "u1"
    if isinstance(arg, numbers.Integral):
        if (kind := integer_type(int(arg))) is None:
            raise OverflowError(f"{arg} does not fit in 64 bits")
        return "constexpr" if specialize and arg == 1 else type_string(kind)
    if isinstance(arg, numbers.Real):
        return "fp32"
    if isinstance(arg, TensorDescriptor):
        return f"tensordesc<{mangle_type(arg.base)[1:]}{list(arg.block_shape)}>"
    if not hasattr(arg, "data_ptr"):
        return "constexpr"
    if isinstance(arg.dtype, dtypes.dtype):
        return f"*{type_string(arg.dtype)}"
    if (element := element_type(arg.dtype)) is None:
        raise TypeError(f"kernels have no elements of type {arg.dtype}")
    return f"*{TRITON_NAMES[element.name]}"


def native_specialize_impl(backend: Any, arg: Any, is_const: bool, specialize_value: bool, align: bool) -> Any:
    """An argument's type, and "D" if it is a multiple of 16."""
    kind = mangle_type(arg, specialize_value)
    number = arg.data_ptr() if hasattr(arg, "data_ptr") else arg
    if kind == "constexpr" or type(number) is not int or not specialize_value:
        return kind, None
    return kind.replace("*", "*k") if is_const else kind, "D" if align and number % 16 == 0 else ""


def find_paths_if(iterable: Any, pred: Callable[[tuple[int, ...], Any], bool]) -> list[tuple[int, ...]]:
    """Where the leaves of nested lists and tuples are that pass a test."""

    def search(path: tuple[int, ...], item: Any) -> list[tuple[int, ...]]:
        if isinstance(item, list | tuple):
            return [found for at, inner in enumerate(item) for found in search((*path, at), inner)]
        return [path] if pred(path, item) else []

    return search((), iterable)


def get_iterable_path(iterable: Any, path: Sequence[int]) -> Any:
    return get_iterable_path(iterable[path[0]], path[1:]) if path else iterable
