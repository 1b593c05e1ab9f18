"""cp.async, by which each thread copies its share of a block from global to shared memory."""

from __future__ import annotations

from typing import Any

from minitri.ir import Type
from minitri.ir.types import TOKEN
from minitri.lang.gluon.blocks import as_block
from minitri.lang.gluon.mbarriers import own_barrier
from minitri.lang.gluon.memory import hints
from minitri.lang.gluon.shared import as_descriptor, shared_memory_descriptor
from minitri.lang.gluon.state import emit_checked, state, token
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Operand, as_mask, common_shape, expand
from minitri.lang.semantics.tensor import tensor


@builtin
def async_load(
    smem: shared_memory_descriptor,
    pointer: tensor,
    mask: Operand | None = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
    cache_policy: Any = None,
) -> None:
    """Start a copy into a buffer. Where `mask` is false the buffer gets zeros. The hints for the caches are dropped."""
    buffer = as_descriptor(smem, "what a copy fills")
    pointers = as_block(pointer, "what a copy reads through")
    hints(cache_modifier, eviction_policy, cache_policy)
    shape = common_shape(pointers, mask)
    fits = pointers.dtype.is_ptr() and (pointers.dtype.element_ty, shape) == (buffer.dtype, buffer.shape)
    checks.require(fits, f"{buffer} cannot be filled through {pointers}")
    pointers = expand(pointers, shape)
    layout = state().layouts[pointers.handle]
    is_own = buffer.is_own(layout, is_store=True)
    checks.require(is_own, f"a copy stays in its block, so {buffer} needs pointers with its `cga_layout`, not {layout}")
    emit_checked("a copy", "cp_async", [pointers.handle, as_mask(mask, shape).handle, buffer.view()])


@builtin
def commit_group() -> None:
    """Make one group of the copies since the last commit."""
    emit_checked("`commit_group`", "cp_async_commit", [token()], [Type(TOKEN)])


@builtin
def wait_group(num_outstanding: int = 0) -> None:
    """Wait for all the groups but the last `num_outstanding`."""
    emit_checked(
        "`wait_group`", "cp_async_wait", [token()], pending=checks.integer(num_outstanding, "`num_outstanding`")
    )


@builtin
def mbarrier_arrive(mbarrier: shared_memory_descriptor, increment_count: bool = True) -> None:
    """Have each thread arrive once its copies so far have landed. With `increment_count` the phase waits for that."""
    extra: dict[str, Any] = {"extra": True} if checks.flag(increment_count, "`increment_count`") else {}
    emit_checked("`mbarrier_arrive`", "cp_async_arrive", [own_barrier(mbarrier, "`mbarrier_arrive`")], **extra)
