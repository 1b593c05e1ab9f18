"""The kinds of Python literal that an op's attribute, or a field of a kernel's records, may hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

T = TypeVar("T")


@attrs.frozen
class Kind:
    description: str  # it ends the sentence "`x` must be ..."
    admits: Callable[[Any], bool]

    def complaint(self, name: str, value: Any) -> str:
        return f"`{name}` must be {self.description}, not {repr(value)[:60]}"


def integer(least: int = 0, most: int = (1 << 32) - 1) -> Kind:
    return Kind(f"an integer from {least} to {most}", lambda value: type(value) is int and least <= value <= most)


def power_of_two(least: int = 1, most: int = 1 << 64) -> Kind:
    bounds = f" from {least} to {most}" if most < 1 << 64 else ""
    is_in_range = integer(least, most).admits
    return Kind(f"a power of two{bounds}", lambda value: is_in_range(value) and value.bit_count() == 1)


def one_of(*choices: Any) -> Kind:
    def admits(value: Any) -> bool:
        return any(type(value) is type(choice) and value == choice for choice in choices)

    return Kind(" or ".join(map(repr, choices)), admits)


def either(first: Kind, second: Kind) -> Kind:
    return Kind(f"{first.description}, or {second.description}", lambda x: first.admits(x) or second.admits(x))


def tuple_of(item: Kind) -> Kind:
    """Any number of items."""
    description = f"a tuple in which each item is {item.description}"
    return Kind(description, lambda value: type(value) is tuple and all(map(item.admits, value)))


def row(*items: Kind) -> Kind:
    """A tuple with one item of each of these kinds."""

    def admits(value: Any) -> bool:
        if type(value) is not tuple or len(value) != len(items):
            return False
        return all(kind.admits(item) for kind, item in zip(items, value, strict=True))

    return Kind(f"({'; '.join(item.description for item in items)})", admits)


FLAG = one_of(True, False)
MARK = one_of(True)  # an attribute that is either there or not
TEXT = Kind("a string", lambda value: isinstance(value, str))
INTEGER = Kind("an integer", lambda value: type(value) is int)
NUMBER = Kind("a number", lambda value: isinstance(value, int | float))
NATURAL = Kind("a whole number", integer().admits)
POWER = power_of_two()


# A record is a frozen class whose fields have kinds. In the IR's text it is a dictionary.


def field(kind: Kind, default: Any = attrs.NOTHING, **options: Any) -> Any:
    """A field of a record. If its default is None, it may be None besides."""
    return attrs.field(default=default, metadata={"kind": kind}, **options)


def records(cls: type[Any]) -> Any:
    """A field that holds any number of records, each of which may be given as a dictionary."""

    def convert(items: Any) -> Any:
        if not isinstance(items, list | tuple):
            return items
        return tuple(from_literal(cls, item) if isinstance(item, Mapping) else item for item in items)

    return field(tuple_of(Kind(f"a {cls.__name__}", lambda value: isinstance(value, cls))), (), converter=convert)


def complaints(record: Any) -> Iterator[str]:
    for declared in attrs.fields(type(record)):
        value = getattr(record, declared.name)
        kind = declared.metadata["kind"]
        if not (value is None and declared.default is None) and not kind.admits(value):
            yield kind.complaint(declared.name, value)


def from_literal(cls: type[T], literal: Mapping[str, Any]) -> T:
    """Raises `ValueError` for a field that is unknown, missing or of the wrong kind."""
    declared = {each.name: each.default for each in attrs.fields(cls)}  # type: ignore[arg-type]
    for name in literal.keys() - declared.keys():
        raise ValueError(f"there is no `{name}` in {cls.__name__}, which has {', '.join(declared)}")
    for name, default in declared.items():
        if default is attrs.NOTHING and name not in literal:
            raise ValueError(f"a {cls.__name__} needs `{name}`")
    record = cls(**literal)
    for complaint in complaints(record):
        raise ValueError(complaint)
    return record


def to_literal(record: Any) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    literal = {}
    for declared in attrs.fields(type(record)):
        value = getattr(record, declared.name)
        if value != declared.default:
            holds_records = isinstance(value, tuple) and value and attrs.has(type(value[0]))
            literal[declared.name] = tuple(map(to_literal, value)) if holds_records else value
    return literal
