"""Triton's private names, which minitri's modules get only when they are imported as `triton`."""

from __future__ import annotations

import contextvars
import importlib
import inspect
import numbers
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import minitri
from minitri.compat.torch import inductor
from minitri.compat.torch.accesses import make_ir
from minitri.compat.triton.allocation import NullAllocator, set_allocator
from minitri.driver.dtypes import TRITON_NAMES, element_type
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.constants import like
from minitri.runtime import jit
from minitri.runtime.source import ASTSource, type_string
from minitri.runtime.specialise import integer_type
from minitri.runtime.tensor_descriptor import TensorDescriptor

_LANGUAGE = (".core", ".math", ".standard", ".random", ".extra.cuda.libdevice", ".extra.cuda", ".target_info", "")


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


_NO_ALLOCATOR = NullAllocator()


def _add_module(name: str, **members: Any) -> None:
    module = sys.modules[f"triton.{name}"] = ModuleType(f"triton.{name}")
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(module.__name__, None))  # for `find_spec`
    parent, _, last = name.rpartition(".")
    setattr(importlib.import_module(f"triton.{parent}") if parent else minitri, last, module)


def _claim_for_triton() -> None:
    """Inductor copies a user's kernel into a module of its own. It imports there the names that the kernel uses bare,
    such as `rsqrt`, but only if their `__module__` begins with "triton"."""
    for path in _LANGUAGE:
        module = importlib.import_module(f"minitri.language{path}")
        for name, member in vars(module).items():
            can_move = inspect.isfunction(member) or isinstance(member, type | SourceFunction)
            if can_move and member.__module__.startswith("minitri.") and not name.startswith("__"):
                if getattr(module, member.__name__, None) is member:
                    member.__module__ = f"triton.language{path}"
                else:
                    member.__module__ = member.__module__.replace("minitri", "triton", 1)


def install() -> None:
    vars(jit).update(mangle_type=mangle_type, native_specialize_impl=native_specialize_impl, JITCallable=SourceFunction)
    vars(minitri).update(compile=inductor.compile)
    ASTSource.make_ir = make_ir  # type: ignore[attr-defined]
    _add_module("_utils", find_paths_if=find_paths_if, get_iterable_path=get_iterable_path)
    allocator = contextvars.ContextVar("_allocator", default=_NO_ALLOCATOR)
    _add_module("runtime._allocation", NullAllocator=NullAllocator, _allocator=allocator, set_allocator=set_allocator)
    _add_module("_C")
    _add_module("_C.libtriton")
    # torch makes an MLIR context and hands it back to `make_ir`, which has no use for one.
    _add_module("_C.libtriton.ir", context=object, load_dialects=lambda context: None)
    _claim_for_triton()
    inductor.hide_oversized_configurations()
