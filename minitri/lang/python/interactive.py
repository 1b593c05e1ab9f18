"""Finds the source of a function that is in no file: one typed at the prompt, or given to `python -c`."""

from __future__ import annotations

import contextlib
import inspect
import io
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_COMMAND = "<string>"  # the file name of a `-c` command


def typed_lines(function: Callable[..., Any]) -> list[str]:
    """The lines of the input that defined a function, or none if they were not kept."""
    for text in _candidates(function):
        if function.__code__.co_filename != _COMMAND or _defines(text, function.__code__):
            return io.StringIO(text, newline=None).readlines()
    return []


def _candidates(function: Callable[..., Any]) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError):
        yield "".join(inspect.findsource(function)[0])  # from 3.13, Python keeps each input for `inspect`
    if function.__code__.co_filename == _COMMAND:
        # Any version keeps its command line. The command may be joined to its option, as in `-uc...`.
        for argument in sys.orig_argv[1:]:
            yield argument.partition("c")[2] if argument.startswith("-") else argument


def _defines(text: str, code: types.CodeType) -> bool:
    """All that `exec` runs has a command's file name too, so a text counts only if it compiles to this code."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them once already
            pending = [compile(text, code.co_filename, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return False
    for each in pending:
        pending += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
    return code in pending
