"""Tells someone who is waiting at a terminal what a tuner is doing."""

import sys


def show_progress(doing: str, done: int = 0, total: int = 0) -> None:
    """One line, written over itself. With nothing to say, it is rubbed out."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("\r\x1b[K" + (doing and f"minitri: {doing}, {done} of {total}"), end="", file=sys.stderr, flush=True)
