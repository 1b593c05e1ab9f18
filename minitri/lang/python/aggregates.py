"""Aggregates: a user's classes whose instances hold tensors and constants, and whose methods kernels can call."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

from minitri.errors import CompilationError
from minitri.lang.python.source import ConstexprFunction, SourceFunction, marks_constexpr
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.context import builtin, current, foreign_builtin
from minitri.lang.semantics.conversions import decay
from minitri.lang.semantics.tensor import Struct, describe, is_constant, tensor, type_of

Class = TypeVar("Class", bound=type)


class Aggregate(Struct):
    """The base of every class that `aggregate` makes. Its parts are its fields, in the order of their annotations."""

    __triton_builtin__ = __triton_aggregate__ = True
    __repr__ = object.__repr__  # which has a cache key look at the fields, and not at their text
    _annotations: ClassVar[dict[str, Any]]
    _defaults: ClassVar[dict[str, Any]]
    _written: ClassVar[dict[str, Any]]  # the methods as the user wrote them

    def __init__(self, *arguments: Any, _semantic: Any = None, _generator: Any = None, **keywords: Any) -> None:
        if (initialise := self._written.get("__init__")) is not None:
            wanted = inspect.signature(getattr(initialise, "fn", initialise)).parameters
            extra = {"_semantic": _semantic, "_generator": _generator}
            keywords |= {name: value for name, value in extra.items() if name in wanted}
            initialise(self, *arguments, **keywords)
        else:
            self._set_fields(arguments, keywords)
        if missing := [name for name in self._annotations if name not in vars(self)]:
            raise CompilationError(f"the `__init__` of `{type(self).__name__}` does not set `{missing[0]}`")
        vars(self)["_is_built"] = True

    def _set_fields(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        """The `__init__` of a class that has none of its own. Its parameters are the fields."""
        title = f"`{type(self).__name__}`"
        if len(arguments) > len(self._annotations):
            raise CompilationError(f"{title} was given {len(arguments)} values for the fields {[*self._annotations]}")
        given = dict(zip(self._annotations, arguments, strict=False))
        if repeated := given.keys() & keywords.keys():
            raise CompilationError(f"{title} was given `{min(repeated)}` twice")
        for name, value in (self._defaults | given | keywords).items():
            annotation = self._annotations.get(name)
            if marks_constexpr(annotation) and isinstance(value, tensor):
                raise CompilationError(f"the field `{name}` of {title} is a constexpr, and was given {describe(value)}")
            # A number in a tensor's place must be a tensor, or no loop could change it.
            is_tensor = annotation is tensor or str(annotation).rpartition(".")[2] == "tensor"
            setattr(self, name, decay(unwrap(value)) if is_tensor else value)
        if missing := [name for name in self._annotations if name not in vars(self)]:
            raise CompilationError(f"{title} was given no `{missing[0]}`, and that field has no default")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._annotations:
            raise CompilationError(f"`{type(self).__name__}` has no field `{name}`: annotate it in the class")
        if "_is_built" in vars(self):  # branches and loops see that a variable has changed only if it is assigned
            raise CompilationError(f"a `{type(self).__name__}` cannot be changed in place: use `tl.aggregate_replace`")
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


@dataclass_transform(eq_default=False, frozen_default=True)
def aggregate(cls: Class) -> Class:
    """Let kernels make instances of a class. Its fields are those that it and its bases annotate.

    Unless it has an `__init__`, it takes the fields in order or by name, and a value in the class is a field's default.
    """
    # A parent aggregate appears twice among the bases: as it was written, and as this function remade it.
    bases = [base for base in reversed(cls.__mro__) if base not in Aggregate.__mro__ and "_written" not in vars(base)]
    annotations = {name: kind for base in bases for name, kind in inspect.get_annotations(base).items()}
    written = {
        name: member
        for base in bases
        for name, member in vars(base).items()
        if inspect.isfunction(member) or isinstance(member, SourceFunction | staticmethod | classmethod)
    }
    if inspect.getattr_static(cls, "__init__") is Aggregate.__init__:  # a parent's would not set the fields added here
        written.pop("__init__", None)
    defaults = {name: vars(base)[name] for base in bases for name in annotations if name in vars(base)}
    if taken := (annotations.keys() | written.keys()) & {"parts", "type", "fixed", "with_parts"}:
        raise TypeError(f"an aggregate has its own `{min(taken)}`: give that of `{cls.__name__}` another name")
    namespace = {name: _as_method(member) for name, member in written.items() if name != "__init__"}
    namespace |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {"_annotations": annotations, "_defaults": defaults, "_written": written}
    namespace["__init__"] = Aggregate.__init__
    return cast(Class, type(cls.__name__, (cls,) if issubclass(cls, Aggregate) else (cls, Aggregate), namespace))


@foreign_builtin
def aggregate_replace(instance: Any, /, *, _semantic: Any = None, _generator: Any = None, **changes: Any) -> Any:
    """A new aggregate with some fields changed. It is made by calling the class with every field by name.

    Args:
        instance: An instance of a class marked `@minitri.aggregate`. It is not changed.
        **changes: The new values, by the names of their fields.

    Example::

        @minitri.aggregate
        class Cursor:
            at: tl.tensor

        moved = tl.aggregate_replace(Cursor(at), at=at + 64)
    """
    if not isinstance(instance, Aggregate):
        raise CompilationError(f"`aggregate_replace` needs an aggregate, not {describe(unwrap(instance))}")
    fields = {name: vars(instance)[name] for name in instance._annotations}
    if unknown := changes.keys() - fields.keys():
        raise CompilationError(f"`{type(instance).__name__}` has no field `{min(unknown)}`")
    return type(instance)(**fields | changes, _semantic=_semantic, _generator=_generator)
