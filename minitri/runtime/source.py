"""Triton's way to describe a specialisation with no arguments at hand: type strings, constants and attributes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from minitri.driver.dtypes import TRITON_NAMES
from minitri.lang.python.source import SourceFunction, fingerprint
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import Argument, Constant, Descriptor, Parameter
from minitri.lang.semantics.constants import like, unwrap
from minitri.runtime import store
from minitri.runtime.specialise import family_key, least_divisor

Path = tuple[int, ...]
"""A parameter's position, and then positions within its tuples."""
_INFERRED = "minitri.inferred"  # a launch took the type, or the constant, from a value
_DESCRIPTOR = "minitri.descriptor"


@dataclasses.dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


class ASTSource:
    """A function and its specialisation.

    ASTSource(add, {"x": "*fp32", "n": "i32", "BLOCK": "constexpr"}, {"BLOCK": 128}, {(0,): [["tt.divisibility", 16]]})
    """

    def __init__(
        self,
        fn: SourceFunction,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Path, Any] | None = None,
    ) -> None:
        self.fn = fn
        self.name = fn.__name__
        self.signature = signature
        self.attrs = attrs or {}
        self._own_attrs: dict[Path, list[Any]] = {}  # what a launch knew that Triton's attributes cannot say
        named = [*signature, *(key for key in constexprs or () if not isinstance(key, tuple))]
        if unknown := [name for name in named if name not in fn.arg_names]:
            raise TypeError(f"{self.name} has no parameter named {unknown[0]!r}")
        self.constants: dict[Path, Any] = {
            key if isinstance(key, tuple) else (fn.arg_names.index(key),): x for key, x in (constexprs or {}).items()
        }

    @classmethod
    def of(cls, fn: SourceFunction, arguments: Mapping[str, Argument]) -> ASTSource:
        source = cls(fn, {})
        source.signature = {name: source._spell(x, (at,)) for at, (name, x) in enumerate(arguments.items())}
        return source

    def all_attrs(self) -> dict[Path, list[Any]]:
        """With these as its `attrs`, a source of the same signature and constants is exactly this specialisation."""
        paths = dict.fromkeys([*self.attrs, *self._own_attrs])
        return {path: [*self.attrs.get(path, ()), *self._own_attrs.get(path, ())] for path in paths}

    def _spell(self, argument: Argument, path: Path) -> Any:
        if isinstance(argument, Constant | Parameter) and argument.is_inferred:
            self._own_attrs[path] = [[_INFERRED, 1]]
        if isinstance(argument, Constant):
            self.constants[path] = argument.value
            return "constexpr"
        if isinstance(argument, Descriptor):
            self._own_attrs[path] = [[_DESCRIPTOR, _describe(argument)]]
            return f"tensordesc<{type_string(argument.base.type.element_ty)}{list(argument.block_shape)}>"
        if isinstance(argument, tuple):
            return like(argument, [self._spell(item, (*path, at)) for at, item in enumerate(argument)])
        if argument.divisor > 1:
            self.attrs = {**self.attrs, path: [["tt.divisibility", argument.divisor]]}
        return type_string(argument.type)

    def arguments(self) -> dict[str, Argument]:
        result: dict[str, Argument] = {}
        for at, (name, parameter) in enumerate(self.fn.signature.parameters.items()):
            spelling = self.signature.get(name, "constexpr")
            if spelling == "constexpr" and (at,) not in self.constants and parameter.default is not parameter.empty:
                result[name] = Constant(unwrap(parameter.default))
            else:
                result[name] = self._read(name, spelling, (at,))
        return result

    def _read(self, name: str, spelling: Any, path: Path) -> Argument:
        given = [*self.attrs.get(path, ()), *self._own_attrs.get(path, ())]
        named = dict(given)
        if path in self.constants:
            return Constant(unwrap(self.constants[path]), _INFERRED in named)
        if isinstance(spelling, tuple):
            return like(spelling, [self._read(name, item, (*path, at)) for at, item in enumerate(spelling)])
        if spelling == "constexpr":
            raise TypeError(f"parameter '{name}' of {self.name} has neither a type nor a value")
        kind = dtypes.str_to_ty(spelling)
        if isinstance(kind, dtypes.tensor_descriptor_type):
            element = kind.block_type.element_ty
            block = tuple(kind.block_type.shape)
            if _DESCRIPTOR in named:
                return _described(element, block, **named[_DESCRIPTOR])
            strides = (Parameter(dtypes.int64, 16 // element.itemsize),) * (len(block) - 1) + (Constant(1),)
            base = Parameter(dtypes.pointer_type(element), 16)
            return Descriptor(base, (Parameter(dtypes.int32),) * len(block), strides, block)
        stated = [value & -value for attribute, value in given if attribute == "tt.divisibility"]
        return Parameter(kind, min(max([least_divisor(kind), *stated]), 16), _INFERRED in named)

    def hash(self) -> str:
        return store.key_of(
            self.fn.cache_key, [family_key(x, fingerprint) for x in self.arguments().values()], self.attrs
        )


def _describe(descriptor: Descriptor) -> dict[str, Any]:
    """All but a descriptor's type. A size or stride is given by its divisor, or by 0 where it is the constant 1."""
    shape, strides = (
        [each.divisor if isinstance(each, Parameter) else 0 for each in numbers]
        for numbers in (descriptor.shape, descriptor.strides)
    )
    base = [descriptor.base.divisor, descriptor.base.is_inferred]
    manner = {"padding": descriptor.padding, "tf32": descriptor.tf32}
    layout = {"layout": descriptor.layout} if descriptor.layout else {}
    window = {"window": descriptor.window} if descriptor.window else {}
    return {"base": base, "shape": shape, "strides": strides, **manner, **layout, **window}


def _described(
    element: dtypes.dtype, block: tuple[int, ...], base: list[Any], shape: list[int], strides: list[int], **rest: Any
) -> Descriptor:
    sizes, steps = (
        tuple(Parameter(kind, divisor, True) if divisor else Constant(1) for divisor in divisors)
        for kind, divisors in ((dtypes.int32, shape), (dtypes.int64, strides))
    )
    return Descriptor(Parameter(dtypes.pointer_type(element), *base), sizes, steps, block, **rest)


def type_string(kind: dtypes.dtype) -> str:
    if kind.is_ptr():
        return f"*{'k' if kind.is_const() else ''}{type_string(kind.element_ty)}"
    return kind.name if kind.is_floating() else TRITON_NAMES[kind.element.name]
