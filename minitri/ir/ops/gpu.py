"""The ops of a block of threads: layouts, shared memory, tensor cores and asynchronous copies.

Asynchronous work gives a token, which its wait takes. The hardware waits by count: for all but the last `pending`
pieces of work of one kind. So a copy's token stands for all the copies before it too, and each start takes the last
one's. A wgmma's token is its pending sum.
"""

from __future__ import annotations

from typing import Any

from minitri.ir.declarations import (
    A_PENDING_SUM,
    A_RING,
    A_TOKEN,
    ANY_BUFFER,
    BARRIER,
    BLOCK,
    BUFFER,
    Effect,
    Stage,
    Trait,
    define,
)
from minitri.ir.kinds import FLAG, MARK, NATURAL, NUMBER, either, integer, one_of, power_of_two, row, tuple_of
from minitri.ir.ops import type_rules as rules
from minitri.ir.ops.tile import ANCHOR, AXIS, NOTHING, SCALES, SCALING, SCOPE, USED, VECTORS
from minitri.ir.schedule import MOST_DEPTH
from minitri.target import LARGEST_CLUSTER, Feature

SLOTS = integer(1, MOST_DEPTH)
RANK_BITS = integer(1, LARGEST_CLUSTER - 1)
_COPIES = {"copies": RANK_BITS}
_BASES = tuple_of(NATURAL)
# The kind of instruction that moves a block between registers and a buffer, and the register bases that one covers.
TRANSFER = row(one_of("vector", "matrix", "transposed"), _BASES)
_PENDING = {"pending": integer(0, MOST_DEPTH)}
_UPDATES = "add", "min", "max", "and", "or", "xor"
_MEMORY = ANY_BUFFER | BARRIER


def statement(since: Stage, traits: Trait = Trait.NONE) -> dict[str, Any]:
    """The details of an op that has an effect and no result."""
    return {"since": since, "results": NOTHING, "traits": Trait.PINNED | traits}


define(
    "convert",
    "The same block in another layout.",
    rules.convert,
    operands={"source": BLOCK},
    traits=Trait.REARRANGES,
    since=Stage.LAID_OUT,
)
define(
    "warp_reaches",
    "Whether any element that the warp holds is at least `bound`. Each warp has its own answer.",
    rules.warp_reaches,
    operands={"source": BLOCK},
    required={"bound": NUMBER},
    traits=Trait.CONVERGES,
    since=Stage.LAID_OUT,
)
define(
    "any_held",
    "Whether any element that the thread holds is true. Each thread has its own answer.",
    rules.any_held,
    operands={"source": BLOCK},
    since=Stage.LAID_OUT,
)

# Shared memory

define(
    "allocate",
    "Buffers of this type, from the byte `offset` on: one, or `slots`, or one for each slot of a ring. "
    "One that is `lasting` keeps its bytes for the whole kernel.",
    rules.allocate,
    operands={"ring": A_RING.repeated(0, 1)},
    results=_MEMORY,
    optional={"slots": SLOTS, "offset": NATURAL, "lasting": MARK},
    traits=Trait.ALLOCATES,
    since=Stage.BUFFERED,
)
_VIEW: dict[str, Any] = {"results": _MEMORY, "traits": Trait.VIEWS, "since": Stage.BUFFERED}
define("slot", "One of an allocation's buffers.", rules.slot, operands={"buffer": _MEMORY, "slot": BLOCK}, **_VIEW)
define(
    "view",
    "The same memory with another type, less the first `skip` bytes, and as many more as the distance says.",
    rules.view,
    operands={"buffer": _MEMORY, "distance": BLOCK.repeated(0, 1)},
    optional={"skip": NATURAL},
    **_VIEW,
)
define(
    "address",
    "Where a buffer starts in shared or tensor memory, as a number for the user's inline PTX.",
    rules.gives_i32,
    operands={"buffer": _MEMORY},
    since=Stage.BUFFERED,
)
define(
    "keep_alive",
    "Until here, no other buffer may have the bytes of these.",
    rules.anything,
    operands={"buffers": ANY_BUFFER.repeated()},
    **statement(Stage.BUFFERED),
)
define(
    "shared_store",
    "From registers to a buffer.",
    rules.shared_store,
    operands={"buffer": BUFFER.that(Effect.WRITE), "value": BLOCK},
    optional=ANCHOR | {"transfer": TRANSFER},
    **statement(Stage.BUFFERED),
)
define(
    "shared_load",
    "From a buffer to registers, in any layout.",
    rules.shared_load,
    operands={"buffer": BUFFER.that(Effect.READ)},
    optional=ANCHOR | {"same": NATURAL, "transfer": TRANSFER},
    traits=Trait.SHARED,
    since=Stage.BUFFERED,
)
define(
    "shared_gather",
    "The elements of a row-major buffer that have these flat indices. With `ranks`, each is in that block's buffer.",
    rules.shared_gather,
    operands={"buffer": BUFFER.that(Effect.READ), "indices": BLOCK, "ranks": BLOCK.repeated(0, 1)},
    optional=ANCHOR,
    traits=Trait.SHARED,
    since=Stage.BUFFERED,
)
define(
    "shared_update",
    "As `atomic`, at flat indices into a buffer, or into that of the block with each of the `ranks`. "
    "Blocks whose ranks differ only in the bits `copies` have a buffer each, so all of them make the update.",
    rules.shared_update,
    operands={
        "buffer": BUFFER.that(Effect.WRITE),
        "indices": BLOCK,
        "mask": BLOCK,
        "value": BLOCK,
        "ranks": BLOCK.repeated(0, 1),
    },
    required={"kind": one_of(*_UPDATES, "exch", "store"), "sem": one_of("relaxed"), "scope": one_of("cta", "cluster")},
    optional=ANCHOR | _COPIES,
    traits=Trait.PINNED,
    since=Stage.BUFFERED,
)
define(
    "shared_count",
    "Atomically adds one at each index.",
    rules.shared_count,
    operands={"buffer": BUFFER.that(Effect.WRITE), "indices": BLOCK, "mask": BLOCK},
    **statement(Stage.BUFFERED),
)

# Fences

define(
    "proxy_fence",
    "Orders this thread's accesses to shared memory, or to `space`, with those of wgmma and the copy engine.",
    rules.anything,
    optional={"space": one_of("global")},
    feature=Feature.TMA,
    **statement(Stage.SELECTED),
)
define(
    "fence",
    "Orders this thread's global accesses.",
    rules.anything,
    required={"scope": SCOPE},
    **statement(Stage.SELECTED, Trait.ORDERS),
)
define("schedule_fence", "ptxas may move no instruction across it.", rules.anything, **statement(Stage.SELECTED))

# Tensor cores. Pending sums that have the same `home` take turns in one set of registers, so that no loop or branch
# has to move one while it is in flight.

_HOME = {"home": NATURAL}
_ROLLED = {"unrolled": power_of_two(), "apart": NATURAL}
_READ_BY_THREADS = (BLOCK | BUFFER).that(Effect.READ)
_READ_BY_WGMMA = Effect.STARTS_READ | Effect.BY_ASYNC_PROXY
define(
    "mma",
    "A dot by each warp, with mma.sync, or by each thread, with multiply-adds. "
    "With `unrolled`, those are a loop that takes so many steps of K in an iteration. "
    "A thread's sums whose indices differ in the bits `apart` have separate loops.",
    rules.mma,
    operands={"a": _READ_BY_THREADS, "b": _READ_BY_THREADS, "accumulator": BLOCK, "scales": SCALES},
    required={"unit": one_of("mma", "fma")},
    optional=ANCHOR | SCALING | _ROLLED | {"transfers": row(*[either(TRANSFER, one_of(None))] * 2)},
    traits=Trait.MULTIPLIES | Trait.SHARED | Trait.CONVERGES,
    since=Stage.SELECTED,
)
define(
    "wgmma",
    "Starts a dot by each warpgroup, with instructions that are at most `columns` wide. "
    "Where there is a condition and it is false, the accumulator counts as zero. Scales come only after one.",
    rules.wgmma,
    operands={
        "a": (BLOCK | BUFFER).that(_READ_BY_WGMMA),
        "b": BUFFER.that(_READ_BY_WGMMA),
        "accumulator": BLOCK | A_PENDING_SUM,
        "condition": BLOCK.repeated(0, 1),
        "scales": SCALES,
    },
    results=A_PENDING_SUM,
    optional=ANCHOR | USED | SCALING | _HOME | {"columns": power_of_two(8, 256)},
    traits=Trait.MULTIPLIES | Trait.PINNED | Trait.SHARED | Trait.CONVERGES,
    since=Stage.SELECTED,
    feature=Feature.ASYNC_DOTS,
)
define(
    "wgmma_wait",
    "Awaits all but the last `pending` wgmmas. It takes their sums, to give as blocks, and then the buffers read.",
    rules.wgmma_wait,
    operands={"awaited": (A_PENDING_SUM | BUFFER).that(Effect.ENDS_READ).repeated()},
    results=BLOCK.repeated(),
    required=_PENDING,
    optional=ANCHOR,
    traits=Trait.PINNED | Trait.AWAITS | Trait.CONVERGES,
    since=Stage.SELECTED,
    feature=Feature.ASYNC_DOTS,
)
define(
    "as_pending",
    "A block as the sum of a wgmma that is already over. It starts a loop whose wgmma runs on into the next iteration.",
    rules.as_pending,
    operands={"source": BLOCK},
    results=A_PENDING_SUM,
    optional=ANCHOR | _HOME,
    traits=Trait.SHARED,
    since=Stage.SELECTED,
)

# Asynchronous copies

define("token", "Stands for no copies.", rules.anything, results=A_TOKEN, traits=Trait.SHARED, since=Stage.SELECTED)
define(
    "cp_async",
    "Starts a copy by each thread. Masked elements become zero. "
    "With `edge`, the mask may end within a vector, after any multiple of so many elements.",
    rules.cp_async,
    operands={"pointer": BLOCK, "mask": BLOCK, "buffer": BUFFER.that(Effect.STARTS_WRITE)},
    optional=ANCHOR | {name: VECTORS[name] for name in ("axis", "run", "vector")} | {"edge": VECTORS["vector"]},
    feature=Feature.CP_ASYNC,
    **statement(Stage.SELECTED, Trait.READS),
)
define(
    "cp_async_commit",
    "Makes the copies since the last commit one piece of work.",
    rules.anything,
    operands={"token": A_TOKEN},
    results=A_TOKEN,
    traits=Trait.PINNED,
    since=Stage.SELECTED,
    feature=Feature.CP_ASYNC,
)
define(
    "cp_async_wait",
    "Awaits this thread's copies, but for the last `pending` commits.",
    rules.anything,
    operands={"token": A_TOKEN, "buffers": BUFFER.that(Effect.ENDS_WRITE).repeated()},
    required=_PENDING,
    feature=Feature.CP_ASYNC,
    **statement(Stage.SELECTED, Trait.AWAITS),
)

# The copy engine moves boxes of the tensor map with the number `map`. `axes` has the buffer's axis for each of its own.
# To gather or scatter, the second of two coordinates is a block of rows. Each thread starts the fours that it holds.
# If the map has a `window`, the first pixel's coordinates are followed by an offset for each axis of the image.
# Blocks whose ranks differ only in the bits `copies` have the same box. The first of them moves it for all.
_BOX = {"map": NATURAL, "axes": tuple_of(AXIS)}
_COORDINATES = BLOCK.repeated(1, 8)
define(
    "tma_load",
    "Starts a load, whose bytes count at the barrier. With `multicast`, both blocks of a cluster get them. "
    "If it is `paired`, they count at the barrier of the pair's first block. "
    "With a `width`, it fills only so much of each row, and uses `last_map` for a last box that is narrower.",
    rules.tma,
    operands={
        "buffer": BUFFER.that(Effect.STARTS_WRITE | Effect.BY_ASYNC_PROXY),
        "barrier": BARRIER,
        "coordinates": _COORDINATES,
    },
    required=_BOX,
    optional=ANCHOR | _COPIES | {"multicast": MARK, "paired": MARK, "width": NATURAL, "last_map": NATURAL},
    feature=Feature.TMA,
    **statement(Stage.SELECTED, Trait.READS),
)
define(
    "tma_store",
    "Starts a store, or with a `kind` a relaxed atomic update. One thread counts it, or it is counted `by_all`.",
    rules.tma,
    operands={
        "token": A_TOKEN,
        "buffer": BUFFER.that(Effect.STARTS_READ | Effect.BY_ASYNC_PROXY),
        "coordinates": _COORDINATES,
    },
    results=A_TOKEN,
    required=_BOX,
    optional=ANCHOR | _COPIES | {"kind": one_of(*_UPDATES), "by_all": MARK},
    traits=Trait.PINNED | Trait.WRITES,
    since=Stage.SELECTED,
    feature=Feature.TMA,
)
define(
    "tma_store_wait",
    "Waits until all but the last `pending` stores have read their buffers, or have `written` their boxes.",
    rules.anything,
    operands={"token": A_TOKEN, "buffers": BUFFER.that(Effect.ENDS_READ).repeated()},
    required=_PENDING,
    optional={"written": FLAG, "by_all": MARK},
    feature=Feature.TMA,
    **statement(Stage.SELECTED, Trait.AWAITS),
)
define(
    "tensor_map_prefetch",
    "Brings a tensor map into its cache.",
    rules.anything,
    required={"map": NATURAL},
    feature=Feature.TMA,
    **statement(Stage.SELECTED),
)

# Where only the kernel knows a tensor's width or pitch, one thread keeps copies of its map in global memory.
_ON_A_MAP: dict[str, Any] = {"required": {"map": NATURAL}, "feature": Feature.ROLES, **statement(Stage.SELECTED)}
define("tensor_map_claim", "Takes room for the copies of a tensor map.", rules.anything, **_ON_A_MAP)
define(
    "tensor_map_update",
    "From here on the map has this innermost extent, and this pitch in bytes. If they are new, it is the next copy.",
    rules.tensor_map_update,
    operands={"extent": BLOCK, "pitch": BLOCK},
    **_ON_A_MAP,
)
define("tensor_map_free", "Gives the room back. No load through the map may be in flight.", rules.anything, **_ON_A_MAP)
define(
    "copy_box",
    "The threads do what a `tma_load` cannot, an element at a time. `pitch` is in bytes. For each axis, `bounds` has "
    "the first index that is read and the number of them. All else becomes zero.",
    rules.copy_box,
    operands={"buffer": BUFFER, "address": BLOCK, "pitch": BLOCK, "bounds": BLOCK.repeated(4, 4)},
    required=_BOX,
    feature=Feature.TMA,
    **statement(Stage.SELECTED, Trait.READS),
)
