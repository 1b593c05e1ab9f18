"""Finds everything outside a kernel that its compiled code depends on: helpers, globals and closures.

The search is by syntax, so it includes branches that will not be taken. Those may be broken, and so nothing here
is an error: a name that is missing is left for the front end to report, if it is ever reached.
"""

from __future__ import annotations

import ast
import enum
import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from minitri.lang.constants import constexpr

UsedGlobals = dict[tuple[str, int], tuple[Any, Mapping[str, Any]]]


def _is_ours(module: str | None) -> bool:
    """minitri's own code is in the key of the whole cache. Under the alias, some of it claims to be Triton's."""
    return (module or "").partition(".")[0] in ("minitri", "triton")


def _paths(tree: ast.FunctionDef) -> Iterator[tuple[str, ...]]:
    """The dotted names that a function's body reads, such as ("tl", "math", "exp"), less its parameters."""
    parameters = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    pending: list[Any] = list(tree.body)
    while pending:
        node, attributes = pending.pop(), []
        while type(node) is ast.Attribute:
            attributes.append(node.attr)
            node = node.value
        if type(node) is ast.Name:
            if type(node.ctx) is ast.Load and node.id not in parameters:
                yield (node.id, *reversed(attributes))
        elif type(node) is list:
            pending += node
        elif isinstance(node, ast.AST):
            pending += [getattr(node, field, None) for field in node._fields]


class Dependencies:
    """Hashes values and all that they refer to, and notes each global on the way."""

    def __init__(self) -> None:
        self.used_globals: UsedGlobals = {}
        self._words: list[str] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not given to another

    def digest(self) -> str:
        return hashlib.sha256(repr(self._words).encode(errors="backslashreplace")).hexdigest()

    def add(self, value: Any) -> None:
        self._words.append(type(value).__name__)
        if value is None or isinstance(value, int | float | str | bytes | enum.Enum):
            self._words.append(repr(value))
        elif isinstance(value, constexpr):
            self.add(value.value)
        elif isinstance(value, tuple):
            self._add_all([len(value), *getattr(value, "_fields", ()), *value])
        elif isinstance(value, types.ModuleType):
            self._words.append(value.__name__)
        elif callable(value) and _is_ours(getattr(value, "__module__", None)) and hasattr(value, "__qualname__"):
            self._words.append(f"{value.__module__}.{value.__qualname__}")
        elif id(value) in self._seen:
            self._words.append(str(self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.add(value)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, list | dict):
            self.add(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, set | frozenset):
            self.add(tuple(sorted(value, key=repr)))
        elif isinstance(value, types.FunctionType):
            self._add_python_function(value)
        elif isinstance(value, type):
            self.add((value.__module__, value.__qualname__, getattr(value, "_fields", ())))
            self.add(getattr(value, "_field_defaults", None))
            self._add_all(member for member in vars(value).values() if hasattr(member, "namespaces"))
        elif hasattr(type(value), "namespaces"):
            self._add_source_function(value)
        elif " at 0x" in repr(value):  # an address differs between processes
            self.add((type(value), getattr(value, "__dict__", None)))
        else:
            self._words.append(repr(value))

    def _add_source_function(self, function: Any) -> None:
        if type(function).__name__ == "ConstexprFunction":  # Python runs it, so it needs no source
            self.add(function.fn)
            return
        # The place is part of the code, through `.loc` lines and the messages of asserts.
        self.add((function.src, function.file, function.starting_line_number))
        self.add((function.fn.__defaults__, function.fn.__kwdefaults__))
        namespaces = function.namespaces()
        for name, *attributes in sorted(set(_paths(function.tree))):
            if (namespace := next((each for each in namespaces if name in each), None)) is not None:
                self._add_path(namespace, name, attributes)

    def _add_path(self, namespace: Mapping[str, Any], name: str, attributes: list[str]) -> None:
        value = namespace[name]
        if isinstance(value, types.ModuleType | type) and attributes:
            if _is_ours(value.__name__ if isinstance(value, types.ModuleType) else value.__module__):
                self._words += [name, value.__name__]
            elif attributes[0] in vars(value):
                self._add_path(vars(value), attributes[0], attributes[1:])
            else:
                self.add((value, getattr(value, attributes[0], None)))
            return
        self._words.append(name)
        self.add(value)
        if not isinstance(value, types.ModuleType):
            self.used_globals[name, id(namespace)] = value, namespace

    def _add_python_function(self, function: types.FunctionType) -> None:
        self.add((function.__defaults__, function.__kwdefaults__))
        self._add_all(cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())
        codes, names = [function.__code__], set[str]()
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            self.add((code.co_code, code.co_names, *(c for c in code.co_consts if not isinstance(c, types.CodeType))))
            names.update(code.co_names)
        for name in sorted(names & function.__globals__.keys()):
            value = function.__globals__[name]
            if not isinstance(value, types.ModuleType):
                self._add_path(function.__globals__, name, [])
            elif "site-packages" not in (getattr(value, "__file__", None) or "site-packages"):
                # Bytecode does not say whose attribute a name is, so take each that the module has.
                for attribute in sorted(names & vars(value).keys()):
                    self._add_path(vars(value), attribute, [])
