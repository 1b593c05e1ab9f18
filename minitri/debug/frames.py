"""Python frames that stand for a program's calls, so that any tracer sees a kernel run as if Python were running it.

Each `@jit` function gets a *stand-in*: a Python function with its name, file, parameters and line numbers, which only
does as it is told. For a function with statements on lines 7 and 8 it is:

    def kernel(x_ptr, n):
        obey()                              # has no line
        while True:                         # has no line
            if orders.line < 8:             # has no line
                obey()                      # line 7
                if orders.line: continue    # line 7
                return orders.result        # line 7
            else:
                ...                         # the same, on line 8

`obey` takes actions from a generator and calls them, until it is given None. An action may be another stand-in,
`breakpoint`, or the raising of an error. The generator does all the work of the kernel, with tracing suspended. `obey`
itself is made of functions that are written in C, so no frame comes between a stand-in and the one that it calls.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import itertools
import operator
import sys
import threading
import types
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs

from minitri.lang.python.source import SourceFunction

Action = Callable[[], object] | None
Actions = Generator[Action, None, None]


def _python_api(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_this_thread = _python_api("PyThreadState_Get", ctypes.c_void_p)
_suspend_tracing = _python_api("PyThreadState_EnterTracing", None, ctypes.c_void_p)
_resume_tracing = _python_api("PyThreadState_LeaveTracing", None, ctypes.c_void_p)


class _Orders(threading.local):
    """What stand-ins read. They hold it as a constant, since a variable would show among the kernel's."""

    line: int | None = None  # where to go next, or None to return
    result: Any = None
    next: Callable[[], Action] | None = None
    map = map
    call = operator.call
    iter = iter


_orders = _Orders()
_ORDERS = "<orders>"
_OBEY = f"[*{_ORDERS!r}.map({_ORDERS!r}.call, {_ORDERS!r}.iter({_ORDERS!r}.next, None))]"


def is_stand_in(frame: types.FrameType) -> bool:
    return any(each is _orders for each in frame.f_code.co_consts)


def is_traced() -> bool:
    """Whether a debugger or a coverage tool may be watching this thread."""
    if sys.gettrace() is not None:
        return True
    monitoring = getattr(sys, "monitoring", None)
    return monitoring is not None and any(map(monitoring.get_tool, range(6)))


def _dispatch(lines: Sequence[int], indent: str) -> Iterator[tuple[str, int | None]]:
    """The text that goes to one of these lines, and for each line of that text the number that it is to have."""
    if len(lines) == 1:
        yield f"{indent}{_OBEY}", lines[0]
        # The jump back must have a line, since debugpy fails on one that has none at either end.
        yield f"{indent}if {_ORDERS!r}.line: continue", lines[0]
        yield f"{indent}return {_ORDERS!r}.result", lines[0]
        return
    middle = len(lines) // 2
    yield f"{indent}if {_ORDERS!r}.line < {lines[middle]}:", None
    yield from _dispatch(lines[:middle], f"{indent} ")
    yield f"{indent}else:", None
    yield from _dispatch(lines[middle:], f"{indent} ")


def _line_table(lines: Iterator[int | None], first: int) -> bytes:
    """The `co_linetable` that gives each unit of bytecode its line, in the format of CPython's `locations.md`."""
    table = bytearray()
    for line, units in itertools.groupby(lines):
        count = len(list(units))
        for length in [8] * (count // 8) + [count % 8] * bool(count % 8):
            table.append(0x80 | (15 if line is None else 13) << 3 | length - 1)  # no place; a line with no columns
            if line is not None:
                change = abs(line - first) << 1 | (line < first)
                while change >= 64:
                    table.append(64 | change & 63)
                    change >>= 6
                table.append(change)
                first = line
    return bytes(table)


def stand_in(function: SourceFunction, parameters: Sequence[str], lines: Sequence[int]) -> types.FunctionType:
    """A stand-in that can go to each of these lines, which are in order."""
    first = inspect.unwrap(function.fn).__code__.co_firstlineno
    text = [(f"def f({', '.join(parameters)}):", first), (f" {_OBEY}", None), (" while True:", None)]
    text += _dispatch(lines, "  ")
    module = compile("\n".join(each for each, _ in text), function.file, "exec", dont_inherit=True)
    code = next(each for each in module.co_consts if isinstance(each, types.CodeType))
    numbers = (text[line - 1][1] if line else None for line, *_ in code.co_positions())
    code = code.replace(
        co_name=function.__name__,
        co_qualname=function.__qualname__,
        co_firstlineno=first,
        co_linetable=_line_table(numbers, first),
        co_consts=tuple(_orders if each == _ORDERS else each for each in code.co_consts),
    )
    return types.FunctionType(code, function.__globals__)


class Call(Protocol):
    """A call that a program is in."""

    line: int
    visits: int  # grows whenever Python would report a line, which may be the same one

    @property
    def result(self) -> Any: ...

    @property
    def stand_in(self) -> types.FunctionType: ...

    def variables(self) -> dict[str, Any]: ...


@attrs.define
class _Shown:
    call: Call
    frame: types.FrameType
    visits: int = -1
    variables: dict[str, Any] = attrs.Factory(dict)

    def refresh(self) -> None:
        """Variables other than the parameters are only entries in the frame's mapping, as a debugger's own are."""
        in_frame = self.frame.f_locals
        for name, value in self.variables.items():
            if in_frame.get(name) is not value:
                print(f"minitri: the kernel does not see the new value of `{name}`, so it is undone", file=sys.stderr)
        self.variables |= self.call.variables()
        _assign(self.frame, in_frame, self.variables)


def _assign(frame: types.FrameType, in_frame: dict[str, Any], variables: Mapping[str, Any]) -> None:
    in_frame.update(variables)
    if sys.version_info < (3, 13):  # until then the mapping is a copy
        _write_locals()(frame, 0)


@functools.cache
def _write_locals() -> Callable[..., Any]:
    return _python_api("PyFrame_LocalsToFast", None, ctypes.py_object, ctypes.c_int)


class Stack:
    """The stand-ins that are running. They need to match a program's calls only when someone looks."""

    def __init__(self) -> None:
        self._shown: list[_Shown] = []

    def show(self, calls: Sequence[Call]) -> Actions:
        """The actions after which the frames are these calls, each at its line and with its variables."""
        shown = self._shown
        while shown and (len(shown) > len(calls) or shown[-1].call is not calls[len(shown) - 1]):
            shown[-1].refresh()
            _orders.line = None
            _orders.result = shown.pop().call.result
            yield None
        for depth in range(max(len(shown) - 1, 0), len(calls)):
            call = calls[depth]
            if depth == len(shown):
                code = call.stand_in.__code__
                yield functools.partial(call.stand_in, *map(call.variables().get, code.co_varnames))
                frame = sys._getframe()
                while frame.f_code is not code and frame.f_back:
                    frame = frame.f_back
                shown.append(_Shown(call, frame))
            shown[depth].refresh()
            if shown[depth].visits != call.visits:
                shown[depth].visits = call.visits
                _orders.line = call.line
                yield None


def raising(error: BaseException) -> Action:
    """An action that raises an error, and adds no frame to its traceback."""
    finished = (None for _ in range(0))
    finished.close()
    return functools.partial(finished.throw, error)


def _endless(actions: Actions) -> Actions:
    """Tracing is resumed only if the generator yields, so it must neither end nor fail."""
    try:
        yield None  # `perform` starts it here, so that even the first interrupt arrives inside the `try`
        yield from actions
        yield None
    except GeneratorExit:
        raise
    except BaseException as error:
        yield raising(error)


def perform(actions: Actions) -> None:
    """Call each action that a generator gives, up to its end. The generator's own code is not traced."""
    thread = _this_thread()
    endless = _endless(actions)
    next(endless)
    suspend = iter(functools.partial(_suspend_tracing, thread), True)
    resume = iter(functools.partial(_resume_tracing, thread), True)
    outer = _orders.next, _orders.line  # a kernel may be launched from the prompt of another
    _orders.next = map(operator.itemgetter(1), zip(suspend, endless, resume, strict=False)).__next__
    try:
        list(map(operator.call, iter(_orders.next, None)))
    finally:
        _orders.next, _orders.line = outer
        _orders.result = None
