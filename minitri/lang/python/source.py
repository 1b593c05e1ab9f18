"""Functions that are compiled from their source text: kernels, their helpers and the language's own library."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import tokenize
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, cast

from minitri.errors import CompilationError, Location
from minitri.lang.python.dependencies import Dependencies, UsedGlobals
from minitri.lang.python.interactive import typed_lines
from minitri.lang.semantics.constants import constexpr, unwrap
from minitri.lang.semantics.context import Function, call_at_prompt
from minitri.lang.semantics.dialect import Dialect

_DEFINITION = re.compile(r"([ \t\f]*)def\s")
_NO_SOURCE = (
    "Python has kept no source for `{name}`, and a kernel is compiled from its source. Define it with `def` in a "
    "file or a notebook cell, not through `exec` or standard input. The plain prompt keeps source from Python 3.13."
)


class _Closure(Mapping[str, Any]):
    """A function's free variables, as they are now."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:  # not assigned yet
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


def namespaces_of(function: Callable[..., Any]) -> tuple[Mapping[str, Any], ...]:
    """Where a Python function looks up the names that are not its own, in order."""
    return (_Closure(function), function.__globals__) if function.__closure__ else (function.__globals__,)


def marks_constexpr(annotation: Any) -> bool:
    """Whether an annotation is `tl.constexpr`, which `from __future__ import annotations` leaves as a string."""
    return annotation is constexpr or "constexpr" in str(annotation)


class SourceFunction:
    """A Python function that kernels can call. What is compiled is `src`, which a caller may replace."""

    edits: ClassVar[int] = 0  # counts changes to any `src`, since one may be a helper of any other function
    is_library = False
    dialect: ClassVar[type[Dialect]] = Dialect  # the language of a kernel that starts from it

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not inspect.isfunction(inspect.unwrap(fn)):
            raise TypeError(f"only a Python function can be compiled, not {fn!r}")
        self.fn = fn
        self.__name__ = fn.__name__
        self.__qualname__ = fn.__qualname__
        self.__module__ = fn.__module__
        self.__doc__ = fn.__doc__
        written = inspect.unwrap(fn)
        self.__globals__: dict[str, Any] = written.__globals__
        self.file: str = written.__code__.co_filename
        self.starting_line_number: int = written.__code__.co_firstlineno
        self.indentation = ""
        self._src: str | None = None
        self._tree: ast.FunctionDef | None = None
        self._dependencies: tuple[int, str] | None = None
        self._used_globals: UsedGlobals = {}
        if not self.is_library:
            linecache.checkcache(self.file)
        # Take the file's lines now, in case it is edited later, but leave finding the function in them until needed.
        self._file_lines = [] if self.is_library else linecache.getlines(self.file, self.__globals__)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.fn)

    @functools.cached_property
    def arg_names(self) -> list[str]:
        return list(self.signature.parameters)

    @functools.cached_property
    def constexpr_names(self) -> frozenset[str]:
        """The parameters that are annotated `tl.constexpr`."""
        return frozenset(name for name, each in self.signature.parameters.items() if marks_constexpr(each.annotation))

    @functools.cached_property
    def raw_src(self) -> list[str]:
        """The lines that Python compiled, with their decorators. Code that generates kernels reads and assigns this."""
        return inspect.getsourcelines(self.fn)[0]

    @property
    def src(self) -> str:
        """The text from `def` on, without its indentation."""
        if self._src is None:
            self._src = self._read()
        return self._src

    @src.setter
    def src(self, text: str) -> None:
        if self._src is None and self._file_lines:
            self._read()  # for the line number
        self._src = text
        self._tree = None
        SourceFunction.edits += 1

    def _unsafe_update_src(self, text: str) -> None:
        """Triton's name for assigning to `src`."""
        self.src = text

    # Triton's names for the place of the `def`. Code that rewrites a kernel assigns them, so that messages name the
    # lines that it was made from. The text is read first, because reading both uses the place and settles it.

    @property
    def file_name(self) -> str:
        return self.file

    @file_name.setter
    def file_name(self, name: str) -> None:
        _ = self.src
        self.file = name

    @property
    def def_file_line_number(self) -> int:
        _ = self.src
        return self.starting_line_number

    @def_file_line_number.setter
    def def_file_line_number(self, line: int) -> None:
        _ = self.src
        self.starting_line_number = line

    @property
    def def_file_col_number(self) -> int:
        """It counts from 1."""
        _ = self.src
        return len(self.indentation) + 1

    @def_file_col_number.setter
    def def_file_col_number(self, column: int) -> None:
        _ = self.src
        self.indentation = " " * (column - 1)

    def _read(self) -> str:
        lines = self._file_lines or linecache.getlines(self.file, self.__globals__)
        lines = lines or typed_lines(inspect.unwrap(self.fn))
        place = Location(self.file, self.starting_line_number, function=self.__name__, text="")
        for first in range(self.starting_line_number - 1, len(lines) if self.__name__ != "<lambda>" else 0):
            if match := _DEFINITION.match(lines[first]):
                break
        else:
            raise CompilationError(_NO_SOURCE.format(name=self.__name__), place)
        try:
            block = inspect.getblock(lines[first:])
        except (SyntaxError, tokenize.TokenError):
            raise CompilationError(f"{self.file} has changed since Python read it: import it again", place) from None
        self.starting_line_number = first + 1
        self.indentation = match[1]
        self._file_lines = []
        return "".join(line.removeprefix(match[1]).rstrip("\r\n") + "\n" for line in block)

    @property
    def tree(self) -> ast.FunctionDef:
        """The syntax tree of `src`, parsed once. Its line numbers count from the first line of `src`."""
        if self._tree is None:
            self.lines = re.split(r"\r\n|\r|\n", self.src)
            try:
                statements = ast.parse(self.src).body
            except (SyntaxError, ValueError) as error:
                line = getattr(error, "lineno", None) or 1
                column = (getattr(error, "offset", None) or 1) - 1
                cause = getattr(error, "msg", error)
                raise CompilationError(f"invalid syntax: {cause}", self.locate(line, column, column + 1)) from None
            if len(statements) != 1 or not isinstance(statements[0], ast.FunctionDef):
                raise CompilationError("the source of a kernel must be one `def`", self.locate(1, 0, 1))
            self._tree = statements[0]
        return self._tree

    def parse(self) -> ast.Module:
        return ast.Module([self.tree], [])

    def locate(self, line: int, start: int, end: int | None, caller: Location | None = None) -> Location:
        """The place in the file of a span of `src`. Columns are given as `ast` gives them, in bytes."""
        text = self.lines[min(line, len(self.lines)) - 1]
        if not text.isascii():
            start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in (start, end))
        shift = len(self.indentation)
        return Location(
            self.file, self.starting_line_number + line - 1, start + shift, (len(text) if end is None else end) + shift,
            self.__name__, caller, self.indentation + text,
        )  # fmt: skip

    def namespaces(self) -> tuple[Mapping[str, Any], ...]:
        """Where names that are not local are looked up, in order."""
        return self._namespaces

    @functools.cached_property
    def _namespaces(self) -> tuple[Mapping[str, Any], ...]:
        return namespaces_of(inspect.unwrap(self.fn))

    def get_capture_scope(self) -> dict[str, Any]:
        return {name: space[name] for space in reversed(self.namespaces()) for name in space if name in space}

    @property
    def cache_key(self) -> str:
        """A hash of the source, and of every helper and global that it names. It stays the same if the function moves.

        It is for tuning choices and libraries. It cannot cover all that Python may read, so no code is kept under it.
        """
        if self._dependencies is None or self._dependencies[0] != SourceFunction.edits or self.changed_globals():
            edits = SourceFunction.edits
            found = Dependencies()
            found.add(self)
            self._used_globals = found.used_globals
            self._dependencies = (edits, found.digest())
        return self._dependencies[1]

    @property
    def used_global_vals(self) -> UsedGlobals:
        """The globals that `cache_key` covers: (name, id of its namespace) -> (its value then, the namespace)."""
        _ = self.cache_key
        return self._used_globals

    @used_global_vals.setter
    def used_global_vals(self, used: UsedGlobals) -> None:
        self._used_globals = used

    def changed_globals(self) -> list[str]:
        """The names of the globals and helpers that no longer are what `cache_key` took them to be."""
        return [
            name
            for (name, _), (then, namespace) in (self._used_globals or {}).items()  # Inductor sets it to None
            if (now := namespace.get(name)) is not then and fingerprint(now) != fingerprint(then)
        ]

    def forget_globals(self) -> None:
        """Have `cache_key` and `used_global_vals` look at the globals afresh."""
        self._dependencies = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        refusal = RuntimeError(f"`{self.__name__}` can be called only from a kernel")
        return call_at_prompt(self, arguments, keywords, refusal)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"


class LibraryFunction(SourceFunction):
    """A part of the language that is written in the language. Its ops and errors are put down to the line that calls
    it, and it may read plain Python globals."""

    is_library = True

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(fn)
        self.__wrapped__ = fn  # where `inspect` finds the signature

    def __get__(self, instance: Any, owner: Any = None) -> LibraryFunction:
        """It binds nothing. But `help` shows a signature only for what has this method, as functions do."""
        return self


def library(fn: Function) -> Function:
    """Make a Python function callable from kernels, as `jit` does, but not launchable. Editors see it as written."""
    return cast(Function, LibraryFunction(fn))


class ConstexprFunction(SourceFunction):
    """A function of constants, which Python itself runs: on the host, or while a kernel that calls it compiles."""

    def __call__(self, *arguments: Any, _semantic: Any = None, **keywords: Any) -> Any:
        plain = [each.value if isinstance(each, constexpr) else each for each in arguments]
        result = self.fn(*plain, **{name: unwrap(value) for name, value in keywords.items()})
        return result if _semantic is None else constexpr(result)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def constexpr_function(fn: Function) -> Function:
    """Let kernels call a plain Python function on constants. Its result is a constant too."""
    return cast(Function, ConstexprFunction(fn))


def fingerprint(value: Any) -> str:
    """A hash of a constant that is the same in every process. For a function it covers all that `cache_key` does."""
    found = Dependencies()
    found.add(value)
    return found.digest()
