"""Aggregates: a user's classes whose instances hold tensors and constants, and whose methods kernels can call."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from minitri.errors import CompilationError
from minitri.lang.python.source import ConstexprFunction, SourceFunction, marks_constexpr
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.context import builtin, current, foreign_builtin
from minitri.lang.semantics.tensor import Struct, is_constant, type_of


class Aggregate(Struct):
    """The base of every class that `aggregate` makes. Its parts are its fields, in the order of their annotations."""

    __triton_builtin__ = __triton_aggregate__ = True
    __repr__ = object.__repr__  # which has a cache key look at the fields, and not at their text
    _annotations: ClassVar[dict[str, Any]]
    _written: ClassVar[dict[str, Any]]  # the methods as the user wrote them

    def __init__(self, *arguments: Any, _semantic: Any = None, _generator: Any = None, **keywords: Any) -> None:
        if (initialise := self._written.get("__init__")) is not None:
            wanted = inspect.signature(getattr(initialise, "fn", initialise)).parameters
            extra = {"_semantic": _semantic, "_generator": _generator}
            keywords |= {name: value for name, value in extra.items() if name in wanted}
            initialise(self, *arguments, **keywords)
        if missing := [name for name in self._annotations if name not in vars(self)]:
            raise CompilationError(f"the `__init__` of `{type(self).__name__}` does not set `{missing[0]}`")
        vars(self)["_is_built"] = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._annotations:
            raise CompilationError(f"`{type(self).__name__}` has no field `{name}`: annotate it in the class")
        if "_is_built" in vars(self):  # branches and loops see that a variable has changed only if it is assigned
            raise CompilationError(f"a `{type(self).__name__}` cannot be changed in place: return a new one")
        value = unwrap(value)
        # Methods that Python runs are written for Triton, and read `self.field.value`.
        is_wrapped = marks_constexpr(self._annotations[name]) and is_constant(value)
        vars(self)[name] = constexpr(value) if is_wrapped else value

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.parts))})"

    @property
    def parts(self) -> tuple[Any, ...]:
        return tuple(unwrap(vars(self)[name]) for name in self._annotations)

    @property
    def type(self) -> Any:
        return type(self), type_of(self.parts)

    @property
    def fixed(self) -> Any:
        return type(self)

    def with_parts(self, parts: Sequence[Any]) -> Self:
        made = object.__new__(type(self))
        for name, part in zip(self._annotations, parts, strict=True):
            setattr(made, name, part)
        vars(made)["_is_built"] = True
        return made


def _as_method(member: Any) -> Any:
    """A member in a form that Python binds, and can call for an operator."""
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_as_method(member.__func__))
    if isinstance(member, ConstexprFunction):
        return member
    if inspect.isfunction(member):
        foreign_builtin(member)
        if "_semantic" not in inspect.signature(member).parameters:
            return member

    def forward(*arguments: Any, **keywords: Any) -> Any:
        return current().call(member, arguments, keywords)

    forward.__name__ = member.__name__
    return builtin(forward)


def aggregate(cls: type) -> type:
    """Let kernels make instances of a class. Its fields are those that it annotates, and its `__init__` sets them."""
    bases = [base for base in reversed(cls.__mro__[:-1]) if not issubclass(base, Aggregate) and base is not Struct]
    annotations = {name: kind for base in bases for name, kind in inspect.get_annotations(base).items()}
    written = {
        name: member
        for base in bases
        for name, member in vars(base).items()
        if inspect.isfunction(member) or isinstance(member, SourceFunction | staticmethod | classmethod)
    }
    if taken := (annotations.keys() | written.keys()) & {"parts", "type", "fixed", "with_parts"}:
        raise TypeError(f"an aggregate has its own `{min(taken)}`: give that of `{cls.__name__}` another name")
    namespace = {name: _as_method(member) for name, member in written.items() if name != "__init__"}
    namespace |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {"_annotations": annotations, "_written": written, "__init__": Aggregate.__init__}
    return type(cls.__name__, (cls,) if issubclass(cls, Aggregate) else (cls, Aggregate), namespace)
