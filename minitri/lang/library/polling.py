"""`tl.atomic_poll`: a loop of atomic loads, which the passes know for a wait like any other that a user writes."""

from __future__ import annotations

from typing import Any

from minitri.lang.python.source import library
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Operand, as_scalar, convert
from minitri.lang.semantics.dtypes import uint64
from minitri.lang.semantics.hardware import globaltimer
from minitri.lang.semantics.memory import atomic_load, polled_for
from minitri.lang.semantics.reductions import reduce_or
from minitri.lang.semantics.tensor import method, tensor


@builtin
def _nanoseconds(timeout_ns: Any) -> tensor:
    checks.require(not isinstance(timeout_ns, int) or timeout_ns >= 0, "`timeout_ns` must not be negative")
    timeout = as_scalar(timeout_ns, "`timeout_ns`")
    checks.require(timeout.dtype.is_int(), f"`timeout_ns` must be an integer, not {timeout.dtype}")
    return convert(timeout, uint64)


@method
@library
def atomic_poll(
    pointer: tensor,
    expected_value: Operand,
    sem: str | None = None,
    scope: str | None = None,
    timeout_ns: Operand | None = None,
) -> tensor:
    """Wait until each integer has been seen to equal `expected_value`. Gives false for those where time ran out.

    Args:
        pointer: A pointer to an integer of 16, 32 or 64 bits, or a block of them.
        expected_value: What to wait for.
        sem: The memory order: "acquire" (the default) or "relaxed".
        scope: Who sees it as atomic: "gpu" (the default), "cta" (this program) or "sys" (the host too).
        timeout_ns: How many nanoseconds to wait. By default there is no limit.

    Example::

        arrived = tl.atomic_poll(count_ptr, 1, timeout_ns=1_000_000)  # int1
    """
    expected = polled_for(pointer, expected_value)
    if timeout_ns is not None:
        timeout = _nanoseconds(timeout_ns)
        start = globaltimer()
    pending = atomic_load(pointer, None, sem, scope) != expected
    while reduce_or(pending, None) and (timeout_ns is None or (globaltimer() - start).to(uint64) < timeout):
        # An element that has matched is not read again, since it may have changed since. A scalar needs no such mask.
        pending &= atomic_load(pointer, pending if pointer.shape else None, sem, scope) != expected
    return ~pending
