"""pdb, made to pass over minitri's own frames. A step then leads from a launch into its kernel, and back out."""

from __future__ import annotations

import os
import pdb
import sys
import types
from collections.abc import Callable
from typing import Any

from minitri.debug.frames import is_stand_in


def _module(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_hidden(frame: types.FrameType) -> bool:
    """Whether it is minitri's, or works for one that is. A kernel and a script that minitri runs are the user's."""
    is_command = getattr(frame.f_globals.get("main"), "__module__", None) == "minitri.cli"
    is_written_by_runtime = frame.f_code.co_filename.startswith("<launch of ")
    if is_command or is_written_by_runtime or _module(frame) == "runpy":
        return True
    caller: types.FrameType | None = frame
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
        kept = [at for at, (frame, _) in enumerate(stack) if at == current or not _is_hidden(frame)]
        return [stack[at] for at in kept], kept.index(current) if kept else current


def stop() -> None:
    """Start pdb in the caller's frame."""
    Console().set_trace(sys._getframe(1))


def post_mortem(error: BaseException) -> None:
    """Start pdb in the last of the user's frames that an error passed through."""
    console = Console()
    console.reset()
    console.interaction(None, error.__traceback__)


def has_default_debugger() -> bool:
    """False where an editor, pytest or PYTHONBREAKPOINT has said what `breakpoint()` is to do."""
    is_replaced = sys.breakpointhook is not sys.__breakpointhook__ or pdb.set_trace.__module__ != "pdb"
    return not is_replaced and not os.environ.get("PYTHONBREAKPOINT")


def breakpoint_action() -> Callable[[], object]:
    return stop if has_default_debugger() else breakpoint
