"""The exceptions that minitri raises, and the source locations that they point at."""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from typing import Any

import attrs


@attrs.frozen(cache_hash=True)
class Location:
    """A span of one line of source, and the call that led there. Lines count from 1, columns from 0."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    function: str = ""
    caller: Location | None = None
    # The line itself, where the file cannot be trusted to hold it (an edited `.src`, a notebook cell).
    text: str | None = attrs.field(default=None, eq=False)

    def chain(self) -> Iterator[Location]:
        """This location, then each caller's, ending in the kernel."""
        location: Location | None = self
        while location is not None:
            yield location
            location = location.caller

    def source_line(self) -> str:
        return (linecache.getline(self.file, self.line) if self.text is None else self.text).rstrip()

    def traceback(self) -> str:
        """The call chain as Python would print it: outermost first, with carets."""
        lines = []
        for frame in reversed(list(self.chain())):
            lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
            source = frame.source_line()
            if code := source.lstrip():
                start = max(frame.column - (len(source) - len(code)), 0)
                carets = "^" * max(min(frame.end_column, len(source)) - frame.column, 1)
                lines += [f"    {code}", f"    {' ' * start}{carets}"]
        return "\n".join(lines)


class TritonError(Exception):
    """The base of all minitri's errors. It has Triton's name, which libraries catch."""


class CompilationError(TritonError):
    """A kernel that cannot be compiled rightly, with the place and the cause."""

    def __init__(self, error_message: str, location: Location | None = None) -> None:
        super().__init__(error_message, location)
        self.error_message = error_message
        self.location = location

    def __str__(self) -> str:
        return f"\n{self.location.traceback()}\n{self.error_message}" if self.location else self.error_message


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` that does not hold. The autotuner skips a configuration that raises it."""


class OutOfResources(TritonError):
    """A kernel that needs more of something (`name`) than the GPU has."""

    def __init__(self, required: int, limit: int, name: str, advice: str = "") -> None:
        super().__init__(required, limit, name, advice)
        self.required = required
        self.limit = limit
        self.name = name
        self.advice = advice

    def __str__(self) -> str:
        return f"out of {self.name}: the kernel needs {self.required} and the limit is {self.limit}. {self.advice}"


class IRError(TritonError):
    """IR that is malformed: text that does not parse, or a kernel that breaks an op's rules."""

    def __init__(self, message: str, *details: Any) -> None:
        super().__init__(message, *details)

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class PTXASError(TritonError):
    """ptxas is missing, or did not assemble a kernel. The autotuner skips a configuration that raises it."""


class LinkError(TritonError, ValueError):
    """A library of external functions that cannot be read, or does not fit the kernel or the device."""


class NoSuchStage(TritonError, KeyError):
    """A form of a kernel, such as LLVM IR, that minitri does not make or cannot make here."""

    def __str__(self) -> str:
        return str(self.args[0])


class DriverError(TritonError, RuntimeError):
    """A call to the CUDA driver failed. `code` is the driver's name for the failure, where it gave one."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class OutOfDeviceMemory(DriverError, MemoryError):
    """The device has no room for an allocation."""


class AutotunerError(TritonError):
    """The autotuner has no configuration to choose."""


class InterpreterError(TritonError):
    """A kernel that runs in the debugger has faulted, or has reached something that cannot be evaluated there."""
