"""Runs the front end so that it leaves a `mark` op wherever Python would tell a debugger something.

A mark's operands are the tensors that are to be seen there, so whatever renames a value renames it in the marks too.
Its `number` leads to a `Mark`, which says what they are.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from minitri.ir import Region, Value
from minitri.lang.python.calls import call
from minitri.lang.python.context import PythonContext
from minitri.lang.python.frame import RESULT, STOP, Frame
from minitri.lang.python.python_builtins import BUILTINS
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import printing
from minitri.lang.semantics.arguments import BuildOptions
from minitri.lang.semantics.debugging import device_assert, expect_zero
from minitri.lang.semantics.tensor import map_tensors, tensor

# Other ways to write `breakpoint()`, by their package and their name.
_STOPPERS = {(package, "set_trace") for package in ("pdb", "ipdb", "pudb", "_pytest")} | {("debugpy", "breakpoint")}


class Kind(enum.Enum):
    ENTER = enum.auto()
    LINE = enum.auto()
    REPEAT = enum.auto()  # a loop's header again, unless the first value says that the loop was left
    LEAVE = enum.auto()  # the value is the function's result
    PRINT = enum.auto()
    DEVICE_PRINT = enum.auto()
    BREAK = enum.auto()  # the value is the function that starts a debugger, or None for `breakpoint()`

    @property
    def is_print(self) -> bool:
        return self is Kind.PRINT or self is Kind.DEVICE_PRINT


@attrs.frozen(eq=False)
class Mark:
    kind: Kind
    values: tuple[Any, ...]  # as the front end held them. The tensors in them are the op's operands, in order
    names: tuple[str, ...] = ()  # of the last of the values: variables, or a print's keywords
    line: int | None = None
    function: SourceFunction | None = None


class Text(tuple[Any, ...]):
    """A printed f-string: pieces of text, and a (value, format, conversion) for each run-time field."""

    _fields = ()  # so that the front end's walks over tuples keep the class

    @classmethod
    def _make(cls, pieces: Any) -> Text:
        return cls(pieces)


def handles_in(value: Any) -> list[Value]:
    """The IR's values of all the tensors in a value of the front end."""
    handles = []

    def note(x: tensor) -> tensor:
        handles.append(x.handle)
        return x

    map_tensors(note, value)
    return handles


def _as_text(value: Any) -> Any:
    if not isinstance(value, printing.Message):
        return value
    return Text(each if isinstance(each, str) else (each.value, each.spec, each.conversion) for each in value.pieces)


def _stops(function: Any) -> bool:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return (package, getattr(function, "__name__", "")) in _STOPPERS


class MarkingContext(PythonContext):
    is_for_debugger = True

    def __init__(self, options: BuildOptions) -> None:
        super().__init__(options, self._call, may_skip=False)
        self.marks: list[Mark] = []

    def _mark(self, mark: Mark) -> None:
        self.op("mark", handles_in(mark.values), number=len(self.marks))
        self.marks.append(mark)

    def _mark_variables(self, kind: Kind, frame: Frame, statement: ast.stmt | None, *first: Any) -> None:
        function = frame.function
        if not function.is_library:
            variables = {name: value for name, value in frame.scope.items() if name[0] != "$"}
            line = None if statement is None else function.starting_line_number + statement.lineno - 1
            self._mark(Mark(kind, (*first, *variables.values()), tuple(variables), line, function))

    def enter(self, frame: Frame) -> None:
        self._mark_variables(Kind.ENTER, frame, frame.function.tree)

    def reach(self, frame: Frame, statement: ast.stmt | None) -> None:
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_docstring:
            self._mark_variables(Kind.LINE, frame, statement)

    def repeat(self, frame: Frame, loop: ast.stmt) -> None:
        self._mark_variables(Kind.REPEAT, frame, loop, frame.scope[STOP])

    def leave(self, frame: Frame) -> None:
        if not frame.function.is_library:
            self._mark(Mark(Kind.LEAVE, (frame.scope.get(RESULT),)))

    def _call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is printing.print or function is printing.device_print:
            self._mark_print(function, arguments, keywords)
        elif function is BUILTINS["breakpoint"]:
            call(function, arguments, keywords)  # which checks the arguments
            self._mark(Mark(Kind.BREAK, (None,)))
        elif _stops(function):
            self._mark(Mark(Kind.BREAK, (function,)))
        elif function is device_assert or function is expect_zero:
            return self._call_asserting(function, arguments, keywords)
        else:
            return call(function, arguments, keywords)
        return None

    def _mark_print(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        is_pythons = function is printing.print
        if not is_pythons:
            with self.inside(Region()):  # the ops are dropped, but what the compiler refuses is refused here too
                call(function, arguments, keywords)
        values = (*map(_as_text, arguments), *keywords.values())
        self._mark(Mark(Kind.PRINT if is_pythons else Kind.DEVICE_PRINT, values, tuple(keywords)))

    def _call_asserting(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """The user's own assertions are always checked. `debug` itself would also refuse integers that wrap."""
        options = self.options
        self.options = attrs.evolve(options, debug=True)
        try:
            return call(function, arguments, keywords)
        finally:
            self.options = options
