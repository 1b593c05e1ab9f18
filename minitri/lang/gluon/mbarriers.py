"""mbarriers. One thread initialises one, or arrives at it, for all the warps that run the code. Each thread waits.

Blocks of a cluster may share one: those whose ranks differ only in the bits for which its layout has a zero. It then
lies in the first of them. All of them arrive there, and only the first waits.
"""

from __future__ import annotations

from typing import Any

from minitri.ir import Value
from minitri.ir.layout import bits_of, span
from minitri.lang.gluon.clusters import in_first_block, own_rank
from minitri.lang.gluon.shared import allocate_shared_memory, as_descriptor, keep_alive, shared_memory_descriptor
from minitri.lang.gluon.shared_layouts import MBarrierLayout
from minitri.lang.gluon.state import emit_checked, only_if, require_feature, state
from minitri.lang.semantics import checks
from minitri.lang.semantics.context import builtin, current
from minitri.lang.semantics.conversions import Operand, as_scalar, constant, convert
from minitri.lang.semantics.dtypes import int1, int32, int64
from minitri.target import Feature


def barrier_of(mbarrier: Any) -> Any:
    return as_descriptor(mbarrier, "an mbarrier").as_barrier()


def own_barrier(mbarrier: Any, what: str) -> Any:
    """For work that cannot signal another block."""
    barrier = barrier_of(mbarrier)
    checks.require(not mbarrier.copies, f"{what} needs an mbarrier in each block, and blocks share {mbarrier}")
    return barrier


def _signal(what: str, name: str, mbarrier: Any, from_cta: Any, *operands: Value, **attributes: Any) -> None:
    """With `from_cta`, a block gets the signal of the one whose rank has only these bits of its own."""
    barrier = barrier_of(mbarrier)
    every_bit = state().blocks - 1
    kept = every_bit if from_cta is None else checks.integer(from_cta, "`from_cta`")
    checks.require(0 <= kept <= every_bit, f"`from_cta` must be from 0 to {every_bit}, not {kept}")
    served = every_bit & ~kept
    checks.require(not (served and mbarrier.copies), f"`from_cta` needs an mbarrier in each block, not {mbarrier}")
    if not served:
        first = [current().binary("and", own_rank(), ~mbarrier.copies)] if mbarrier.copies else []
        emit_checked(what, name, [barrier, *operands, *first], **attributes)
        return
    with in_first_block(served):
        for other in span(tuple(bits_of(served))):
            emit_checked(what, name, [barrier, *operands, current().binary("or", own_rank(), other)], **attributes)


@builtin
def allocate_mbarrier(batch: int | None = None, two_ctas: bool = False) -> shared_memory_descriptor:
    """One mbarrier, or a ring of so many, for each block. With `two_ctas`, for each pair of blocks."""
    blocks = state().blocks
    is_shared = checks.flag(two_ctas, "`two_ctas`")
    checks.require(blocks > 1 or not is_shared, "`two_ctas` needs `num_ctas` to be 2 or more")
    count = blocks >> is_shared
    layout = MBarrierLayout.multicta(blocks, is_shared)
    return allocate_shared_memory(int64, (count,) if batch is None else (batch, count), layout)


@builtin
def init(mbarrier: shared_memory_descriptor, count: int) -> None:
    """Start the first phase. Each takes `count` arrivals from each block that shares the mbarrier."""
    barrier = barrier_of(mbarrier)
    arrivals = checks.integer(count, "`count`") << mbarrier.copies.bit_count()
    emit_checked("`mbarrier.init`", "mbarrier_init", [barrier], arrivals=arrivals)


@builtin
def invalidate(mbarrier: shared_memory_descriptor) -> None:
    """End an mbarrier's life."""
    emit_checked("`mbarrier.invalidate`", "mbarrier_invalidate", [barrier_of(mbarrier)])


@builtin
def wait(mbarrier: shared_memory_descriptor, phase: Operand, pred: Operand = True, deps: Any = ()) -> None:
    """Wait until the phase of this parity is over. The buffers in `deps` keep their memory until then."""
    parity = convert(as_scalar(phase, "`phase`"), int32)
    with only_if(pred), in_first_block(as_descriptor(mbarrier, "an mbarrier").copies):
        emit_checked("`mbarrier.wait`", "mbarrier_wait", [barrier_of(mbarrier), parity.handle])
    keep_alive(deps)


@builtin
def arrive(mbarrier: shared_memory_descriptor, *, count: int = 1, pred: Operand = True, from_cta: Any = None) -> None:
    """Arrive `count` times, once all the warps that run this code have come here."""
    arrivals: dict[str, Any] = {} if checks.integer(count, "`count`") == 1 else {"arrivals": count}
    require_feature(Feature.TMA if arrivals else None, "a `count` other than 1")
    with only_if(pred):
        always = constant(True, int1).handle
        _signal("`mbarrier.arrive`", "mbarrier_arrive", mbarrier, from_cta, always, by="role", **arrivals)


@builtin
def expect(
    mbarrier: shared_memory_descriptor,
    bytes_per_cta: int | None = None,
    pred: Operand = True,
    *,
    from_cta: Any = None,
    bytes: int | None = None,
) -> None:
    """Arrive once, and have the phase wait for so many bytes from the copy engine. Triton 3.6 calls them `bytes`."""
    count = checks.integer(bytes if bytes_per_cta is None else bytes_per_cta, "the bytes that an mbarrier expects")
    with only_if(pred):
        _signal("`mbarrier.expect`", "mbarrier_expect", mbarrier, from_cta, bytes=count, arrive=True)
