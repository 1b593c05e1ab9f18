"""One inlined call: its variables, and where in the source the builder is.

The front end is an interpreter. It runs the function's syntax tree with Python values for constants and tensors for
all else, and what is done to a tensor leaves an op behind.
"""

from __future__ import annotations

import ast
import enum
import re
import types
from collections.abc import Container, Mapping
from typing import Any

from minitri.errors import CompilationError, Location
from minitri.lang.python.context import PythonContext
from minitri.lang.python.dependencies import local_names
from minitri.lang.python.python_builtins import BUILTINS
from minitri.lang.python.reads import MISSING
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.context import is_builtin
from minitri.lang.semantics.conversions import decay
from minitri.lang.semantics.dtypes import dtype
from minitri.lang.semantics.tensor import map_tensors, tensor

# The IR has no jumps, so `continue`, `break` and `return` set hidden variables, which branches join like any other.
# Each flag is True, False or a run-time bool, and each implies those above it.
SKIP = "$skip"  # the rest of the loop's body, or of the function, is not to run
STOP = "$stop"  # nor are the loop's later iterations
RETURNED = "$returned"  # nor is what follows the loop
RESULT = "$result"  # the value returned
RUNNING = {SKIP: False, STOP: False, RETURNED: False}


def ascii_name(name: str) -> str:
    """A name that IR text and PTX can hold."""
    return re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):04x}" if match[0].isalpha() else "_", name)


def walrus_names(node: ast.AST) -> list[str]:
    """The names that `:=` assigns anywhere under a node."""
    return [each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr)]


def _is_readable(value: Any) -> bool:
    """Whether a kernel may read a global. Plain data is refused, as in Triton: it looks like an input, and is not."""
    if value is None or isinstance(value, constexpr | types.ModuleType | SourceFunction | dtype | enum.Enum | type):
        return True
    return is_builtin(value) or str(getattr(value, "__module__", "")).startswith(("minitri", "triton."))


def _hides_builtin(namespace: Mapping[str, Any], name: str) -> bool:
    return _is_readable(namespace[name])


class Frame:
    def __init__(self, function: SourceFunction, context: PythonContext, variables: dict[str, Any]) -> None:
        self.function = function
        self.context = context
        self.caller = context.location
        self.scope = variables | RUNNING
        self.lost: dict[str, str] = {}  # why a name is no longer bound
        self.carried: Container[str] | None = None  # the names that outlive an iteration of the innermost loop
        self.branch_depth = 0
        self.meta_names: set[str] = set()  # a `**META` parameter, and the constants taken from it
        self._namespaces = function.namespaces()
        self._locations: dict[ast.AST, Location] = {}  # an unrolled loop comes back to its nodes

    def locate(self, node: ast.expr | ast.stmt) -> Location | None:
        if self.function.is_library:
            return self.caller
        if (location := self._locations.get(node)) is None:
            end = node.end_col_offset if node.end_lineno == node.lineno else None
            location = self._locations[node] = self.function.locate(node.lineno, node.col_offset, end, self.caller)
        return location

    def at(self, node: ast.expr | ast.stmt) -> None:
        """Put the ops that follow down to this node."""
        self.context.location = self.locate(node)

    def blame(self, error: Exception, node: ast.expr | ast.stmt) -> CompilationError:
        """Any failure under a node, as an error that points at it, unless one already points deeper."""
        if isinstance(error, CompilationError):
            if error.location is not None:
                return error
            return type(error)(error.error_message, self.locate(node))
        if isinstance(error, RecursionError):
            return CompilationError("expressions, branches and calls nest too deeply here", self.locate(node))
        return CompilationError(f"{type(error).__name__}: {error}", self.locate(node))

    def bind(self, name: str, value: Any) -> None:
        self.scope[name] = value
        self.label(name, value)

    def declare_constant(self, name: str) -> None:
        """Let the next assignment to a name keep a constant. The note is a hidden variable, so each arm has its own."""
        self.scope[f"$declared {name}"] = True

    def assign(self, name: str, value: Any) -> None:
        """Bind as `=` does: numbers become tensors, unless the name has been declared a constexpr."""
        self.bind(name, value if self.scope.pop(f"$declared {name}", False) else decay(value))

    def label(self, name: str, value: Any) -> None:
        """Give the user's name to the IR values that have none yet."""

        def label_one(x: tensor) -> tensor:
            x.handle.name = x.handle.name or (name.lstrip("$") if name.isascii() else ascii_name(name))
            return x

        if not self.function.is_library:
            map_tensors(label_one, value)

    def lose(self, name: str, reason: str) -> None:
        self.scope.pop(name, None)
        self.lost[name] = reason

    def look_up(self, name: str) -> Any:
        if name in self.scope:
            return self.scope[name]
        value = self._outer(name)
        if value is not MISSING:
            if self.function.is_library or _is_readable(value):
                return unwrap(value)
            if name not in self.lost:
                return self._plain_global(name, value)
        if name in BUILTINS:
            return BUILTINS[name]
        raise CompilationError(f"`{name}` is not defined" + (f" here: {self.lost[name]}" if name in self.lost else ""))

    def _outer(self, name: str) -> Any:
        """A free variable or a global, or MISSING."""
        namespace = next((each for each in self._namespaces if name in each), None)
        if self.function.is_library:
            return MISSING if namespace is None else namespace[name]
        if name in BUILTINS and namespace is not None and not _is_readable(namespace[name]):
            # A script's own `min` or `max` may change all the time, and is nothing to the kernel.
            self.context.reads.note(False, _hides_builtin, namespace, name)
            return MISSING
        return self.context.reads.find(self._namespaces, name)

    def _plain_global(self, name: str, value: Any) -> Any:
        if self.context.options.allow_plain_globals and name not in local_names(self.function.tree):
            return unwrap(value)
        if callable(value):
            raise CompilationError(f"`{name}` is a plain Python function: mark it with @jit or @constexpr_function")
        raise CompilationError(
            f"cannot access the global variable `{name}` from a kernel: pass it as an argument, "
            f"or define it as `{name} = tl.constexpr(...)` (an annotation is not enough)"
        )
