"""cp.async and st.async, by which each thread starts to copy its share of a block into shared memory."""

from __future__ import annotations

from typing import Any

from minitri.ir import Type, transfers
from minitri.ir.types import TOKEN
from minitri.lang.gluon.blocks import as_block, convert_layout
from minitri.lang.gluon.mbarriers import own_barrier
from minitri.lang.gluon.memory import hints
from minitri.lang.gluon.shared import as_descriptor, shared_memory_descriptor
from minitri.lang.gluon.state import emit_checked, state, token
from minitri.lang.gluon.tracking import AUTO
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin
from minitri.lang.semantics.conversions import Operand, as_mask, common_shape, expand
from minitri.lang.semantics.tensor import tensor
from minitri.target import SENT_WORD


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


@builtin
def async_store(dst: shared_memory_descriptor, value: tensor, mbarrier: shared_memory_descriptor) -> None:
    """Start storing a block, to whichever of a cluster's blocks has each element's place. The bytes count there."""
    buffer = as_descriptor(dst, "what `async_store` fills")
    block = as_block(value, "what `async_store` sends")
    checks.require(state().blocks > 1, "`async_store` needs `num_ctas` to be 2 or more")
    checks.require((block.dtype, block.shape) == (buffer.dtype, buffer.shape), f"{buffer} cannot hold {block}")
    layouts = state().layouts
    if not layouts.bases(block.handle):
        block = convert_layout(block, buffer.within_reach(AUTO, is_store=True))
    bases = layouts.bases(block.handle)
    assert bases is not None
    way = transfers.plan(bases.in_ir, buffer.buffer.shared_layout, block.dtype.element.bytes, matrices=False)
    checks.require(
        way.width >= SENT_WORD,
        f"`async_store` needs each thread to hold {SENT_WORD} bytes that are neighbours in {buffer}, "
        f"and {layouts[block.handle]} gives it {way.width}",
    )
    operands = buffer.view(), block.handle, own_barrier(mbarrier, "`async_store`")
    emit_checked("`async_store`", "cluster_send", operands, transfer=way.name, each=True)
