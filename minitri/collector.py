"""Pauses Python's cycle collector. Nearly all that a compilation makes stays alive, so a search only takes time."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    # If another thread has stopped it, that thread may restart it at any moment, and to stop it then would be for good.
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
