"""A program that runs in several blocks: their ranks, and the last steps that make it a spread program of the IR.

The author writes for the cluster as a whole. Work that two blocks do as one is started by the first of them:

    tcgen05_mma %a, %b, %sum {paired=True}                 if the rank is even:
    tcgen05_commit %done                          =>           tcgen05_mma %a, %b, %sum {paired=True}
                                                           if the rank is even:
                                                               tcgen05_commit %done {reach=(1,)}
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from minitri.errors import CompilationError
from minitri.ir import Buffer, Builder, Kernel, Op, Type, Value, rewrite
from minitri.ir.layout import Shape, shape_without
from minitri.ir.storage import allocation_of
from minitri.ir.types import I32
from minitri.lang.gluon.layouts import as_vectors
from minitri.lang.gluon.state import emit_checked
from minitri.lang.semantics.context import current
from minitri.target import PAIR, Feature


def own_rank() -> Value:
    return emit_checked("a program of several blocks", "cluster_rank", [], [Type(I32)]).result


@contextlib.contextmanager
def in_first_block(bits: int) -> Iterator[None]:
    """The ops that are emitted in here run in the first of the blocks whose ranks differ only in these bits."""
    builder = current()
    with builder.only_if(_is_first(builder, own_rank(), bits)) if bits else contextlib.nullcontext():
        yield


def _is_first(builder: Builder, rank: Value, bits: int) -> Value:
    return builder.binary("eq", builder.binary("and", rank, bits), 0)


def at_own_piece(corner: Sequence[Value], blocks: Sequence[int], shape: Shape) -> list[Value]:
    """Move the corner of a buffer to that of this block's piece."""
    builder = current()
    moved = list(corner)
    for position, vector in enumerate(as_vectors(blocks, shape)):
        if distance := max(vector):
            axis = vector.index(distance)
            bit = builder.binary("and", builder.binary("shr", own_rank(), position), 1)
            moved[axis] = builder.binary("add", moved[axis], builder.binary("mul", bit, distance))
    return moved


def require_pieces_of_a_dot(
    what: str,
    blocks: Sequence[int],
    shape: Shape,
    factors: Sequence[Buffer | None],
    scales: Sequence[Buffer] = (),
    is_paired: bool = False,
) -> None:
    """Each block must have the rows of A and the columns of B that its piece of the sum takes, and their scales.

    `blocks` and `shape` are the sum's. The blocks of a pair each have half of those columns.
    """
    pieces = as_vectors(blocks, shape)
    of_a = [[row, 0] for row, _ in pieces]
    of_b = [[0, column] for _, column in pieces]
    wanted = {"A": of_a, "B": of_b, "A's scales": of_a, "B's scales": [vector[::-1] for vector in of_b]}
    if is_paired:
        of_b[0] = [0, shape_without(shape, sum(blocks))[1] // 2]
    for (name, vectors), buffer in zip(wanted.items(), (*factors, *scales), strict=False):
        if buffer and (found := as_vectors(buffer.shared_layout.blocks, buffer.shape)) != vectors:
            raise CompilationError(
                f"the `cga_layout` of {name} does not suit the sum of {what}. Counted in elements, its bases must be "
                f"{vectors}, and they are {found}"
            )


def spread_over(kernel: Kernel, blocks: int) -> None:
    if not kernel.target.has(Feature.CLUSTERS):
        raise CompilationError(f"`num_ctas={blocks}` needs clusters, which {kernel.target.name} lacks")
    for op in kernel.body.find("gather", "histogram"):
        raise CompilationError(f"`{op.name}` needs a program of one block", op.location)
    dots = kernel.body.find("tcgen05_mma")
    is_paired = any("paired" in dot.attrs for dot in dots)
    for dot in (dot for dot in dots if is_paired and "paired" not in dot.attrs):
        raise CompilationError("if one dot of a kernel has `two_ctas`, all must have", dot.location)
    for load in (load for load in kernel.body.find("tma_load") if "paired" in load.attrs and not is_paired):
        message = "a load can count at a pair's mbarrier only in a kernel whose dots have `two_ctas`"
        raise CompilationError(message, load.location)
    # What another block has sent is seen only by a wait with the cluster's scope.
    signalled = {allocation_of(send.barrier) for send in kernel.body.find("cluster_send")}
    for wait in (wait for wait in kernel.body.find("mbarrier_wait") if allocation_of(wait.barrier) in signalled):
        wait.attrs["cluster"] = True
    kernel.plan_launch(cluster=blocks, spread=blocks, paired=is_paired)
    if is_paired:
        rewrite(kernel.body, _leave_to_the_leader)


def _leave_to_the_leader(op: Op, builder: Builder) -> Sequence[Value] | None:
    if op.name not in ("tcgen05_mma", "tcgen05_copy", "tcgen05_commit"):
        return None
    if op.name == "tcgen05_commit":
        op.attrs["reach"] = tuple(sorted({bits | PAIR for bits in op.attrs.get("reach", (0,))}))
    with builder.only_if(_is_first(builder, builder.value("cluster_rank", type=Type(I32)), PAIR)):
        builder.ops.append(op)
    return []
