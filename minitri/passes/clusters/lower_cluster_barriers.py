"""Lowering a role's cluster barriers: let one role meet across the blocks, while the others run on.

The hardware's barrier is for all the threads of a cluster. So each role that needs one gets an mbarrier instead, at
which the same role of every block arrives.

                                  barrier
    cluster_barrier      =>       mbarrier_arrive %met, %yes, %rank {releases=True}, to each rank
                                  mbarrier_wait %met, %phase {cluster=True}

One mbarrier is enough. A block may arrive for the next phase early, but no phase ends until every block has reached it.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.context import Context
from minitri.errors import OutOfResources
from minitri.ir import Builder, Op, Region, Type, Value
from minitri.ir.state import State, thread_state
from minitri.ir.types import BARRIER_BUFFER, BOOL, I32, MBARRIER


def lower_cluster_barriers(context: Context) -> None:
    kernel = context.kernel
    (roles,) = context.analyses.find("roles")
    top = Builder(location=roles.location)
    for role in roles.regions:
        if barriers := role.find("cluster_barrier"):
            met = _allocate(context, top)
            top.op("mbarrier_init", [met], arrivals=kernel.launch.spread)
            _lower(role, met, top.constant(0, Type(I32)), kernel.launch.spread)
            context.did(barriers[0], "the role meets across the cluster at an mbarrier")
    if top.ops:
        top.op("mbarrier_init_fence")
        top.op("cluster_barrier")
        kernel.body.ops[-2:-2] = top.ops


def _allocate(context: Context, top: Builder) -> Value:
    """Which roles need one is known only once the buffers have their places, so it goes after them all."""
    offset = -(-context.kernel.launch.shared // MBARRIER.bytes) * MBARRIER.bytes
    end = offset + MBARRIER.bytes
    if end > context.target.shared_limit:
        raise OutOfResources(end, context.target.shared_limit, "shared memory", "Reduce the block sizes.")
    context.kernel.plan_launch(shared=end)
    return top.value("allocate", type=BARRIER_BUFFER, offset=offset)


def _lower(role: Region, met: Value, first_phase: Value, blocks: int) -> None:
    def meet(op: Op, builder: Builder, state: State) -> Sequence[Value] | None:
        if op.name != "cluster_barrier":
            return None
        builder.op("barrier")
        always = builder.constant(True, Type(BOOL))
        for rank in range(blocks):
            builder.op("mbarrier_arrive", [met, always, builder.constant(rank, Type(I32))], by="role", releases=True)
        builder.op("mbarrier_wait", [met, state[met]], cluster=True)
        state[met] = builder.binary("xor", state[met], 1)
        return []

    thread_state(role, {met: first_phase}, lambda op: [met] if op.name == "cluster_barrier" else [], meet)
