"""The ops of warp specialisation: roles, the rings between them, and the mbarriers that rings are made of."""

from __future__ import annotations

from typing import Any

from minitri.ir.declarations import A_RING, BARRIER, BLOCK, Effect, Stage, Trait, define
from minitri.ir.kinds import FLAG, MARK, NATURAL, integer, one_of, tuple_of
from minitri.ir.ops import type_rules as rules
from minitri.ir.ops.gpu import SLOTS, statement
from minitri.ir.options import WARPS
from minitri.ir.schedule import REGISTER_COUNT
from minitri.target import Feature

define(
    "roles",
    "Runs its regions side by side, each in `warps` of its own, and ends the kernel. The last role has the block's "
    "first threads, and the others follow in order. One that is `elected` runs in one thread.",
    rules.roles,
    required={"warps": tuple_of(WARPS), "elected": tuple_of(FLAG), "registers": tuple_of(REGISTER_COUNT)},
    regions=None,
    feature=Feature.ROLES,
    **statement(Stage.SELECTED),
)
define(
    "ping_pong",
    "Two warpgroups 'take' and 'give' the turn, after a 'start'.",
    rules.anything,
    required={"action": one_of("start", "take", "give")},
    **statement(Stage.ALLOCATED, Trait.CONVERGES),
)

# A ring is a queue of slots. The names are those of CUTLASS's pipelines.

_RINGS: dict[str, Any] = {"since": Stage.SELECTED, "until": Stage.ALLOCATED, "feature": Feature.ROLES}
_ON_A_RING: dict[str, Any] = {"operands": {"ring": A_RING}, **_RINGS}
_ON_A_SLOT: dict[str, Any] = {"operands": {"ring": A_RING, "slot": BLOCK}, **_RINGS}
_STATEMENT = statement(Stage.SELECTED)
define(
    "ring",
    "A ring whose slots are filled by so many `writers`. Its barriers lie at `offset`. "
    "One of `sums` has its slots in tensor memory.",
    rules.anything,
    results=A_RING,
    required={"slots": SLOTS, "writers": integer(1, 1024)},
    optional={"offset": NATURAL, "sums": MARK},
    traits=Trait.ALLOCATES,
    **_RINGS,
)
define(
    "producer_acquire",
    "Awaits the next empty slot, for which TMA will bring so many `bytes`. Gives its number.",
    rules.gives_i32,
    required={"bytes": integer(0, (1 << 20) - 1)},
    traits=Trait.PINNED,
    **_ON_A_RING,
)
define("full_barrier", "The mbarrier that tells when a slot is full.", rules.takes_slot, results=BARRIER, **_ON_A_SLOT)
define(
    "producer_commit",
    "The slot is full once each writer's copies and stores land. With no copies, the writers may be `warps`. "
    "With `by_dots`, it is full once the role's dots are over.",
    rules.takes_slot,
    optional={"warps": MARK, "by_dots": MARK},
    **_STATEMENT | _ON_A_SLOT,
)
define(
    "consumer_wait", "Awaits the next full slot. Gives its number.", rules.gives_i32, traits=Trait.PINNED, **_ON_A_RING
)
define(
    "consumer_release",
    "Hands a slot back. If `optional`, a negative slot stands for none. A warp that has `read_by_lanes` meets first. "
    "With `by_dots`, the slot goes back once the role's dots are over.",
    rules.takes_slot,
    optional={"optional": MARK, "read_by_lanes": MARK, "by_dots": MARK},
    **_STATEMENT | _ON_A_SLOT,
)
define(
    "role_sync",
    "The threads of all roles wait for each other, at a ring of one slot that they all write.",
    rules.anything,
    **statement(Stage.SELECTED, Trait.ORDERS | Trait.CONVERGES) | _ON_A_RING,
)

# An mbarrier counts arrivals, and bytes that TMA has yet to deliver. When both reach zero, its phase flips.

_SET_UP = {"barrier": BARRIER.that(Effect.WRITE)}
_SIGNALLED = {"barrier": BARRIER.that(Effect.STARTS_WRITE)}
_WATCHED = {"barrier": BARRIER.that(Effect.READ)}
_IN_A_BLOCK = {"rank": BLOCK.repeated(0, 1)}
_ON_AN_MBARRIER: dict[str, Any] = {"feature": Feature.MBARRIERS, **_STATEMENT}
_ARRIVALS = integer(1, (1 << 20) - 1)
define(
    "mbarrier_init",
    "One thread sets the `arrivals` that each phase takes.",
    rules.anything,
    operands=_SET_UP,
    required={"arrivals": _ARRIVALS},
    **_ON_AN_MBARRIER,
)
define(
    "mbarrier_invalidate", "One thread ends an mbarrier's life.", rules.anything, operands=_SET_UP, **_ON_AN_MBARRIER
)
define(
    "mbarrier_init_fence",
    "Shows the new mbarriers to the copy engine and the cluster.",
    rules.anything,
    feature=Feature.TMA,
    **_STATEMENT,
)
define(
    "mbarrier_expect",
    "One thread adds to the `bytes` that the phase waits for, and may `arrive` in the same step. "
    "If it does, that may be in the block with another `rank`.",
    rules.mbarrier_expect,
    operands=_SIGNALLED | _IN_A_BLOCK,
    required={"bytes": integer(0, (1 << 20) - 1), "arrive": FLAG},
    feature=Feature.TMA,
    **_STATEMENT,
)
define(
    "mbarrier_arrive",
    "Where the condition holds, each thread arrives, or one for each warp, or one for the role. "
    "Each counts as so many `arrivals`. With `cluster`, in each of its blocks, and with a `rank` in that one. "
    "With `releases`, that block then sees all that the role has done.",
    rules.mbarrier_arrive,
    operands=_SIGNALLED | {"condition": BLOCK} | _IN_A_BLOCK,
    required={"by": one_of("thread", "warp", "role")},
    optional={"cluster": MARK, "releases": MARK, "arrivals": _ARRIVALS},
    **_ON_AN_MBARRIER,
)
define(
    "mbarrier_wait",
    "Waits until the phase of this parity is over. With `cluster`, it then sees what other blocks have sent.",
    rules.mbarrier_wait,
    operands=_WATCHED | {"phase": BLOCK},
    optional={"cluster": MARK},
    **_ON_AN_MBARRIER,
)
define(
    "cp_async_arrive",
    "Each thread arrives when its copies so far have landed. If it is `extra`, the phase takes that arrival besides.",
    rules.anything,
    operands=_WATCHED,
    optional={"extra": MARK},
    **_ON_AN_MBARRIER,
)
define("cp_async_drain", "Awaits all of this thread's copies.", rules.anything, feature=Feature.CP_ASYNC, **_STATEMENT)
define("warp_barrier", "The lanes of each warp wait for each other.", rules.anything, **_STATEMENT)
