"""Triton's allocator of scratch memory, which programs set before they launch kernels that make descriptors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def set_allocator(allocator: Callable[[int, int, int | None], Any] | None) -> None:
    """Triton asks this function for scratch memory. minitri's kernels need none, so it is never called."""


class NullAllocator:
    """Libraries look for this to learn that no allocator is set. minitri's kernels need none."""
