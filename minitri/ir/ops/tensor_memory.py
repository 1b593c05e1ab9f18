"""The ops of tensor memory, and of the tensor cores that keep their sums there: Blackwell's tcgen05.

One thread starts a dot for the whole block. Nothing awaits it by count. Instead that thread commits its dots so far to
an mbarrier, at which they arrive when they are over.
"""

from __future__ import annotations

from typing import Any

from minitri.ir.core import Op, Value
from minitri.ir.declarations import ANY_BUFFER, BARRIER, BLOCK, BUFFER, IN_TENSOR_MEMORY, Effect, Stage, Trait, define
from minitri.ir.formats import FORMATS, SPACED
from minitri.ir.fragments import panels_of
from minitri.ir.kinds import MARK, one_of, power_of_two, row, tuple_of
from minitri.ir.ops import type_rules as rules
from minitri.ir.ops.gpu import RANK_BITS, statement
from minitri.ir.ops.tile import ANCHOR, USED
from minitri.ir.ops.type_rules import require
from minitri.ir.tensor_layouts import (
    MOST_WORDS,
    can_be_scaled,
    dot_tile,
    is_folded,
    share_their_lanes,
    suits_scales,
    tensor_copy,
)
from minitri.ir.types import BOOL, F16, F32, I8, I32, U8, Buffer, Type
from minitri.target import DOT_DEPTH_BYTES, TENSOR_LANES, Feature

_STATEMENT: dict[str, Any] = {"feature": Feature.TCGEN05, **statement(Stage.SELECTED)}
_BY_ALL: dict[str, Any] = {"feature": Feature.TCGEN05, **statement(Stage.SELECTED, Trait.CONVERGES)}
_MOVE = ANCHOR | {"words": power_of_two(1, MOST_WORDS)}
_READ_BY_THE_CORES = Effect.STARTS_READ | Effect.BY_ASYNC_PROXY


def _holds_an_address(op: Op) -> bool:
    return (op.buffer.type.element, op.buffer.type.size) == (I32, 1)


def _multiplies(op: Op) -> bool:
    a, b, total = (operand.type for operand in (op.a, op.b, op.accumulator))
    assert isinstance(a, Buffer) and isinstance(b, Buffer) and isinstance(total, Buffer)
    if {len(each.shape) for each in (a, b, total)} != {2} or a.shape[1] != b.shape[0]:
        return False
    if total.shape != (a.shape[0], b.shape[1] * (2 if "paired" in op.attrs else 1)):
        return False
    rows, columns = dot_tile(total)
    if "paired" in op.attrs:
        is_whole = columns == total.shape[1] >= 16 and (rows == TENSOR_LANES or is_folded(total))
        require(is_whole, "can be `paired` only with sums that fill all the lanes, in one block of 16 to 256 columns")
    else:
        require(not is_folded(total), "must be `paired` for sums that lie like these")
    require(a.shape[1] * a.element.bytes >= DOT_DEPTH_BYTES, f"needs at least {DOT_DEPTH_BYTES} bytes along K")
    require(columns >= 8, "needs a sum whose blocks have 64 or 128 rows, and 8 or more elements in successive columns")
    if a.space == "tensor":
        is_packed = dot_tile(a, a.element.bytes)[1] * a.element.bytes >= DOT_DEPTH_BYTES
        require(is_packed, f"needs an A in tensor memory to be packed, in runs of {DOT_DEPTH_BYTES} bytes")
        require(share_their_lanes(a, total), "needs each row of an A in tensor memory in the same lane as its sums")
    else:
        require(panels_of(a, 1, turns_bytes=True), "cannot read an A with this layout")
    panels = panels_of(b, 0, turns_bytes=True)
    require(panels, "cannot read a B with this layout")
    is_turned = panels and panels.is_transposed and b.element.bytes == 1
    require(
        min(columns, b.shape[1]) >= 16 or not is_turned,
        "needs 16 or more columns for a B of bytes that does not run along K",
    )
    if op.scales or "formats" in op.attrs:
        _check_scaling(op, (a, b), dot_tile(total))
    elif not ({a.element, b.element} <= {I8, U8} and total.element is I32):
        rules.check_dot_elements(op)
    return total.element in (F16, F32, I32) and op.condition.type == Type(BOOL)


def _with_all_of_b(op: Op) -> Op:
    """Each block of a pair has the scales of all B's columns."""
    b = Value(Type(op.b.type.element, (op.b.type.shape[0], op.accumulator.type.shape[1])))
    return Op(op.name, [op.a, b, *op.operands[2:]], [], op.attrs, [], op.location)


def _check_scaling(op: Op, operands: tuple[Buffer, Buffer], tile: tuple[int, int]) -> None:
    agree = rules.dot(_with_all_of_b(op) if "paired" in op.attrs else op)
    require(agree and can_be_scaled(tile), "with scales needs blocks of at least 128 rows and 32 columns")
    for side, (buffer, name, scale) in enumerate(zip(operands, op.attrs["formats"], op.scales, strict=True)):
        if name.startswith("e2m1"):
            runs_along = name != SPACED if buffer.space == "tensor" else panels_of(buffer, 1 - side)
            require(runs_along, "needs e2m1 to run along K, and in shared memory if it is spaced")
        assert isinstance(scale.type, Buffer)
        require(suits_scales(scale.type, tile[side]), "cannot read scales with this layout")


def _copies(op: Op) -> bool:
    source, target = (operand.type for operand in op.operands)
    assert isinstance(source, Buffer) and isinstance(target, Buffer)
    if (source.element, source.shape) != (target.element, target.shape):
        return False
    require(tensor_copy(source, target), "has no instruction for these two layouts")
    return True


define(
    "tensor_reserve",
    "Takes the launch's `columns` of tensor memory. Their address reaches all the threads through the buffer.",
    _holds_an_address,
    operands={"buffer": BUFFER.that(Effect.WRITE)},
    **_BY_ALL,
)
define("tensor_free", "The threads meet, and give the block's tensor memory back.", rules.anything, **_BY_ALL)
define(
    "tensor_store",
    "From registers to a buffer in tensor memory, in a layout that `tensor_layouts.py` allows. "
    "An instruction moves at most so many `words` of a thread.",
    rules.shared_store,
    operands={"buffer": IN_TENSOR_MEMORY.that(Effect.WRITE), "value": BLOCK},
    optional=_MOVE,
    **_BY_ALL,
)
define(
    "tensor_load",
    "From a buffer in tensor memory to registers, likewise.",
    rules.shared_load,
    operands={"buffer": IN_TENSOR_MEMORY.that(Effect.READ)},
    optional=_MOVE,
    traits=Trait.SHARED | Trait.CONVERGES,
    since=Stage.SELECTED,
    feature=Feature.TCGEN05,
)
define(
    "tcgen05_mma",
    "One thread starts a dot, in place. Where the condition is false, the accumulator counts as zero. "
    "One that is `paired` is for two neighbours in a cluster: each has its own A and sum, and half of B's columns.",
    _multiplies,
    operands={
        "a": ANY_BUFFER.that(_READ_BY_THE_CORES),
        "b": BUFFER.that(_READ_BY_THE_CORES),
        "accumulator": IN_TENSOR_MEMORY.that(Effect.STARTS_WRITE | Effect.BY_ASYNC_PROXY),
        "condition": BLOCK,
        "scales": IN_TENSOR_MEMORY.that(_READ_BY_THE_CORES).repeated(0, 2),
    },
    optional=USED | {"formats": row(*[one_of(*FORMATS, SPACED)] * 2), "paired": MARK},
    **_STATEMENT,
)
define(
    "tcgen05_copy",
    "One thread starts a copy from shared to tensor memory. Its later dots come after it, and a commit awaits it.",
    _copies,
    operands={
        "source": BUFFER.that(_READ_BY_THE_CORES),
        "buffer": IN_TENSOR_MEMORY.that(Effect.STARTS_WRITE | Effect.BY_ASYNC_PROXY),
    },
    **_STATEMENT,
)
define(
    "tcgen05_commit",
    "The role's dots so far arrive at the barrier when they are over. "
    "For each set of bits in `reach`, they also do in the blocks whose ranks differ only in those.",
    rules.anything,
    operands={"barrier": BARRIER.that(Effect.STARTS_WRITE)},
    optional={"reach": tuple_of(RANK_BITS)},
    **_STATEMENT,
)
