"""Hashes a function with all that it names: helpers, globals and closures. The hash is the same in every process.

The search is by syntax, so it includes branches that will not be taken. Those may be broken, and so nothing here
is an error: a name that is missing is left for the front end to report, if it is ever reached.
"""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import hashlib
import inspect
import math
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from minitri.errors import CompilationError
from minitri.lang.semantics.constants import constexpr

UsedGlobals = dict[tuple[str, int], tuple[Any, Mapping[str, Any]]]
_LARGEST_TABLE = 1 << 20


def _is_ours(module: str | None) -> bool:
    """minitri's own code is in the key of the whole cache. Under the alias, some of it claims to be Triton's."""
    return (module or "").partition(".")[0] in ("minitri", "triton")


def _is_installed(module: str) -> bool:
    """Whether it is Python's, minitri's or an installed package's, and so is not what a user edits between runs."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in sys.stdlib_module_names or _is_ours(module) or "site-packages" in file


def _is_data(value: Any) -> bool:
    """Whether it is a number, an array or the like, which a kernel is not meant to read from a global."""
    is_marked = isinstance(value, constexpr | types.ModuleType | enum.Enum) or _is_ours(type(value).__module__)
    return not (value is None or is_marked or callable(value))


def _is_table(value: Any) -> bool:
    """Whether it is an array that is small enough to hash by its elements."""
    if not all(hasattr(type(value), name) for name in ("tolist", "dtype", "shape")):
        return False
    return math.prod(value.shape) <= _LARGEST_TABLE and not getattr(value, "is_meta", False)


def local_names(tree: ast.FunctionDef) -> set[str]:
    """The names that a function assigns before it reads them, going through its text once."""
    uses: list[tuple[Any, Any, bool, str]] = []  # the line, the column, whether it is an assignment, and the name

    def assign(targets: Iterable[ast.expr], line: int | None, column: int | None) -> None:
        names = (each for target in targets for each in ast.walk(target) if type(each) is ast.Name)
        uses.extend((line, column, True, name.id) for name in names if type(name.ctx) is ast.Store)

    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                uses.append((node.lineno, node.col_offset, False, name))
            case ast.Assign(targets):
                assign(targets, node.end_lineno, node.end_col_offset)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value) | ast.NamedExpr(target, value):
                assign([target], value.end_lineno, value.end_col_offset)
            case ast.withitem(value, ast.expr() as target):
                assign([target], value.end_lineno, value.end_col_offset)
            case ast.ListComp(_, loops) | ast.GeneratorExp(_, loops):
                assign([loop.target for loop in loops], node.lineno, node.col_offset)
    first_is_store = {name: is_store for _, _, is_store, name in sorted(uses, reverse=True)}
    return {name for name, is_store in first_is_store.items() if is_store}


def _paths(tree: ast.FunctionDef) -> Iterator[tuple[str, ...]]:
    """The dotted names that a function's body reads, such as ("tl", "math", "exp"), less its parameters."""
    parameters = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    pending: list[Any] = list(tree.body)
    while pending:
        node = pending.pop()
        attributes = []
        while type(node) is ast.Attribute:
            attributes.append(node.attr)
            node = node.value
        if type(node) is ast.Name:
            if type(node.ctx) is ast.Load and node.id not in parameters:
                yield (node.id, *reversed(attributes))
        elif type(node) is ast.AugAssign and type(node.target) is ast.Name:  # which reads its target
            pending += [ast.Name(node.target.id, ast.Load()), node.value]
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
            if type(value) is not tuple:
                self._add_members(type(value))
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
        elif isinstance(value, functools.partial):
            self.add((value.func, value.args, value.keywords))
        elif isinstance(value, types.MethodType):
            self.add((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, type):
            self.add((value.__module__, value.__qualname__, getattr(value, "_fields", ())))
            self.add(getattr(value, "_field_defaults", None))
            self._add_all(member for member in vars(value).values() if hasattr(member, "namespaces"))
            self.add((getattr(value, "_written", None), tuple(map(str, getattr(value, "_annotations", {}).items()))))
            self._add_members(value)
        elif hasattr(type(value), "namespaces"):
            self._add_source_function(value)
        elif _is_table(value):  # an array's repr rounds its elements, and leaves most out
            self._words.append(repr((value.dtype, value.tolist())))
        # A user's own `repr` may leave fields out, and an address differs between processes.
        elif not _is_installed(type(value).__module__) or " at 0x" in repr(value):
            self._words.append(re.sub(r" at 0x\w+", "", repr(value)))  # for state that is kept in C
            slots = [name for name in dir(type(value)) if inspect.ismemberdescriptor(getattr(type(value), name, None))]
            self.add((type(value), getattr(value, "__dict__", None)))
            self._add_all(getattr(value, name, None) for name in slots if not name.startswith("__"))
        else:
            self._words.append(repr(value))
            self._add_members(type(value))

    def _add_members(self, kind: type) -> None:
        """The methods and attributes that a user wrote in a class, which a `constexpr_function` may use."""
        for base in kind.__mro__:
            if _is_installed(base.__module__):
                continue
            fields = getattr(base, "_fields", ())
            for name, member in vars(base).items():
                if isinstance(member, types.FunctionType):  # dataclasses and namedtuples add methods of their own
                    is_generated = member.__code__.co_filename == "<string>" or name == "__repr__"
                    is_written = not (is_generated or _is_installed(member.__module__ or ""))
                else:
                    is_written = not (name in fields or name.startswith("_" if fields else "__"))
                if is_written:
                    self.add((name, member))

    def _add_source_function(self, function: Any) -> None:
        if type(function).__name__ == "ConstexprFunction":  # Python runs it, so it needs no source
            self.add(function.fn)
            with contextlib.suppress(CompilationError):
                self.add(function.src)
            return
        self.add(function.src)
        self.add((function.fn.__defaults__, function.fn.__kwdefaults__))
        namespaces = function.namespaces()
        assigned = functools.cache(lambda: local_names(function.tree))
        for name, *attributes in sorted(set(_paths(function.tree))):
            namespace = next((each for each in namespaces if name in each), None)
            # A script's own `x` or `i` is nothing to a kernel that has a variable of that name.
            if namespace is not None and not (_is_data(namespace[name]) and name in assigned()):
                self._add_path(namespace, name, attributes)

    def _add_path(self, namespace: Mapping[str, Any], name: str, attributes: list[str]) -> None:
        value = namespace[name]
        is_aggregate = isinstance(value, type) and hasattr(
            value, "_written"
        )  # whose methods reach each other by `self`
        if isinstance(value, types.ModuleType | type) and attributes and not is_aggregate:
            if _is_ours(value.__name__ if isinstance(value, types.ModuleType) else value.__module__):
                self._words += [name, value.__name__]
                return
            self.used_globals[name, id(namespace)] = value, namespace
            if attributes[0] in vars(value):
                self._add_path(vars(value), attributes[0], attributes[1:])
            else:
                self.add((value, getattr(value, attributes[0], None)))
            return
        self._words.append(name)
        self.add(value)
        if not isinstance(value, types.ModuleType):
            self.used_globals[name, id(namespace)] = value, namespace
        elif not _is_installed(value.__name__):  # `getattr` may take anything from it that a kernel can read
            for attribute, member in sorted(vars(value).items()):
                if isinstance(member, constexpr) or hasattr(type(member), "namespaces"):
                    self._add_path(vars(value), attribute, [])

    def _add_python_function(self, function: types.FunctionType) -> None:
        self.add((function.__defaults__, function.__kwdefaults__))
        self._add_all(cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())
        codes = [function.__code__]
        names = set[str]()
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
