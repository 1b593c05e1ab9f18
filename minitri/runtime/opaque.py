"""Keeps torch.compile from compiling minitri.

Where Dynamo cannot put a launch in its graph, it lets Python run it, and then traces each function that is called on
the way. Those would be the launcher and the whole compiler, which it takes minutes over or fails on.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
_unmarked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def opaque(function: Function) -> Function:
    """Dynamo is not to look into this function, or any that it calls. That adds nothing to the cost of a call."""
    vars(function)["_torchdynamo_disable"] = True
    _unmarked[id(function)] = function
    tell_torch()
    return function


def tell_torch() -> None:
    """minitri never imports torch, so this has to wait until the program has."""
    with contextlib.suppress(KeyError, AttributeError):  # no torch, an old one, or another thread
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        while _unmarked:
            frames.set_code_exec_strategy(_unmarked.popitem()[1].__code__, frames._FrameExecStrategy(skip, skip))
