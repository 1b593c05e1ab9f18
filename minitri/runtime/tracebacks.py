"""Short tracebacks in notebooks.

IPython prints several lines of source for each frame, so minitri's own frames would bury a one-line mistake under a
hundred lines. It lets an exception draw its own traceback, through `_render_traceback_`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_HIDDEN = "(minitri's own frames are left out. `import traceback; traceback.print_last()` shows them.)"


def _users_frames(error: BaseException) -> list[str]:
    def is_users(frame: traceback.FrameSummary) -> bool:
        is_plumbing = f"{os.sep}IPython{os.sep}" in frame.filename or frame.filename == contextlib.__file__
        return bool(frame.line) and not is_plumbing and not frame.filename.startswith(_PACKAGE)

    frames = list(filter(is_users, traceback.extract_tb(error.__traceback__)))
    return "".join(traceback.format_list(frames)).splitlines()


def _with_cell(line: str) -> str:
    """A cell's code has a made-up file name, and IPython knows which cell that is."""
    found = re.match(r'  File "(.*)"', line)
    compiler = getattr(sys.modules["IPython"].get_ipython(), "compile", None)
    name = compiler.format_code_name(found[1]) if found and hasattr(compiler, "format_code_name") and compiler else None
    return f"  {' '.join(name)}{line[found.end() :]}" if found and name else line


def _render(error: BaseException) -> list[str]:
    lines = ["Traceback (most recent call last):", *_users_frames(error)]
    # A compilation error's text opens with the frames in the kernel, which go on from those of the launch.
    location = getattr(error, "location", None)
    message = getattr(error, "error_message", str(error)) if location else str(error)
    lines += location.traceback().splitlines() if location else []
    lines += _users_frames(error.__cause__) if error.__cause__ else []
    return [*map(_with_cell, lines), f"{type(error).__name__}: {message}", *getattr(error, "__notes__", ()), _HIDDEN]


def brief_in_notebooks(function: Callable[P, T]) -> Callable[P, T]:
    """For where users' code enters minitri: what it raises shows only the user's frames."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if "IPython" in sys.modules:
                vars(error)["_render_traceback_"] = functools.partial(_render, error)
            raise

    return call
