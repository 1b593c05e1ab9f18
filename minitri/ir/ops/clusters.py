"""The ops of a cluster, whose blocks run at the same time and can reach each other's shared memory."""

from __future__ import annotations

from typing import Any

from minitri.ir.declarations import BARRIER, BLOCK, BUFFER, Effect, Stage, Trait, define
from minitri.ir.kinds import MARK, NATURAL
from minitri.ir.ops import type_rules as rules
from minitri.ir.ops.gpu import TRANSFER, statement
from minitri.ir.ops.tile import ANCHOR
from minitri.target import Feature

define(
    "cluster_rank",
    "This block's number in its cluster.",
    rules.gives_i32,
    feature=Feature.CLUSTERS,
    since=Stage.BUFFERED,
)
define(
    "cluster_load",
    "From a buffer, as it lies in the block with this `rank`, to registers.",
    rules.shared_load,
    operands={"buffer": BUFFER.that(Effect.READ)},
    required={"rank": NATURAL},
    traits=Trait.SHARED,
    feature=Feature.CLUSTERS,
    since=Stage.BUFFERED,
)

define(
    "opaque",
    "The source, by a way that hides from ptxas that it is the same.",
    rules.same,
    operands={"source": BLOCK},
    traits=Trait.ELEMENTWISE,
    feature=Feature.CLUSTERS,
    since=Stage.LOWERED,
)

_REMOTE: dict[str, Any] = {"required": {"transfer": TRANSFER}, "feature": Feature.CLUSTERS}
define(
    "cluster_store",
    "From registers to each block of a distributed buffer that has a place for the element. "
    "With `first`, only the first of the threads that hold an element has its value.",
    rules.shared_store,
    operands={"buffer": BUFFER.that(Effect.WRITE), "value": BLOCK},
    optional={"first": MARK},
    **_REMOTE,
    **statement(Stage.LOWERED),
)
define(
    "cluster_send",
    "Starts a `cluster_store`, whose bytes count at the barrier of the block that gets them. "
    "With `each`, every block sends all that it holds. Of several blocks with one piece, only the nearest gets it.",
    rules.shared_store,
    operands={"buffer": BUFFER.that(Effect.STARTS_WRITE), "value": BLOCK, "barrier": BARRIER},
    optional=ANCHOR | {"first": MARK, "each": MARK},
    **_REMOTE,
    **statement(Stage.BUFFERED),
)

_MEETING: dict[str, Any] = {"feature": Feature.CLUSTERS, **statement(Stage.BUFFERED, Trait.ORDERS | Trait.CONVERGES)}
define(
    "cluster_barrier",
    "The threads of a cluster that have not ended wait for each other. "
    "In a role of a spread program, only those of that role do, until `lower-cluster-barriers`.",
    rules.anything,
    **_MEETING,
)
define("cluster_arrive", "The first half of a `cluster_barrier`, which orders no accesses.", rules.anything, **_MEETING)
define(
    "cluster_wait", "Waits until all of the cluster's threads have made a `cluster_arrive`.", rules.anything, **_MEETING
)
define(
    "try_cancel",
    "One thread starts to cancel a block that has not started. The reply's 16 bytes count at the barrier. "
    "A program that is spread cancels a whole cluster, and each of its blocks gets the reply.",
    rules.reply,
    operands={"buffer": BUFFER.that(Effect.STARTS_WRITE | Effect.BY_ASYNC_PROXY), "barrier": BARRIER},
    feature=Feature.TCGEN05,
    **statement(Stage.SELECTED),
)
