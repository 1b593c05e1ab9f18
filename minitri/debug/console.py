"""pdb, made to pass over minitri's own frames. A step then leads from a launch into its kernel, and back out."""

from __future__ import annotations

import itertools
import os
import pdb
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable
from typing import Any

from minitri.debug.frames import is_stand_in
from minitri.errors import TritonError
from minitri.sim import SimulationError

# Where the code lies that is not the user's own. Frozen and generated code has a name in angle brackets.
_LIBRARIES = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def _module(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_hidden(frame: types.FrameType) -> bool:
    """Whether it is minitri's, or a library's that works for minitri. A user's hook or grid function is neither."""
    file = frame.f_code.co_filename
    is_command = getattr(frame.f_globals.get("main"), "__module__", None) == "minitri.cli"
    if is_command or _module(frame) == "runpy" or _module(frame).startswith("minitri.") or "<launch of " in file:
        return not is_stand_in(frame)
    caller = frame if file.startswith(_LIBRARIES) else None
    while caller is not None and not is_stand_in(caller) and _module(caller) != "runpy":
        if _module(caller).startswith("minitri."):
            return True
        caller = caller.f_back
    return False


class Console(pdb.Pdb):
    def stop_here(self, frame: types.FrameType) -> bool:
        return super().stop_here(frame) and not _is_hidden(frame)

    def dispatch_return(self, frame: types.FrameType, arg: Any) -> Any:
        return self.trace_dispatch if _is_hidden(frame) else super().dispatch_return(frame, arg)

    def get_stack(self, f: Any, t: Any) -> tuple[list[tuple[types.FrameType, int]], int]:
        stack, current = super().get_stack(f, t)
        kept = [at for at, (frame, _) in enumerate(stack) if not _is_hidden(frame)]
        if not kept:
            return stack, current
        return [stack[at] for at in kept], max(sum(at <= current for at in kept) - 1, 0)


def stop() -> None:
    """Start pdb in the caller's frame."""
    Console().set_trace(sys._getframe(1))


def print_error(error: BaseException) -> None:
    """Print the traceback of a script that a command ran, without the frames that say nothing about the script."""
    report = traceback.TracebackException.from_exception(error)
    frames = list(zip(report.stack, (frame for frame, _ in traceback.walk_tb(error.__traceback__)), strict=False))
    if isinstance(error, TritonError | SimulationError):
        report.stack[:] = [summary for summary, frame in frames if not _is_hidden(frame)]
    else:  # it may be a fault in minitri itself, whose frames then matter
        after = itertools.dropwhile(lambda pair: _module(pair[1]).startswith(("minitri.cli", "runpy")), frames)
        report.stack[:] = [summary for summary, _ in after]
    print("".join(report.format()), end="", file=sys.stderr)


def post_mortem(error: BaseException) -> None:
    """Print an error, and start pdb in the last of the user's frames that it passed through."""
    print_error(error)
    console = Console()
    console.reset()
    console.interaction(None, error.__traceback__)


def has_default_debugger() -> bool:
    """False where an editor, pytest or PYTHONBREAKPOINT has said what `breakpoint()` is to do."""
    is_replaced = sys.breakpointhook is not sys.__breakpointhook__ or pdb.set_trace.__module__ != "pdb"
    return not is_replaced and not os.environ.get("PYTHONBREAKPOINT")


def breakpoint_action() -> Callable[[], object]:
    return stop if has_default_debugger() else breakpoint
