"""What follows from an op's operands and attributes, for the verifier, the passes and the emitter to ask alike."""

from __future__ import annotations

from minitri.ir.core import Op, Value
from minitri.ir.types import BF16, F16, F32
from minitri.target import Target


def widest_atomic(target: Target, atomic: Op) -> int:
    """The most elements that one instruction updates."""
    element = atomic.result.type.element
    return target.widest_atomic // element.bytes if atomic.attrs["kind"] == "add" and element in (F16, BF16, F32) else 1


def rows_of(op: Op) -> Value | None:
    """The rows that an op of the copy engine gathers or scatters, if it does."""
    return op.coordinates[-1] if op.name in ("tma_load", "tma_store") and op.coordinates[-1].type.shape else None


def first_warps(roles: Op) -> list[int]:
    """The number, in the block, of each role's first warp."""
    *others, last = roles.attrs["warps"]
    return [*(last + sum(others[:at]) for at in range(len(others))), 0]


def remote_rank(op: Op) -> Value | None:
    """The rank of the block whose mbarrier or buffer an op reaches, if it names one."""
    positions = {"mbarrier_expect": 1, "mbarrier_arrive": 2, "shared_gather": 2, "shared_update": 4}
    position = positions.get(op.name, len(op.operands))
    return next(iter(op.operands[position:]), None)
