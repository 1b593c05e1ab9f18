"""Start the small loads of several trips together.

A recurrence that reads a few bytes and stores a few on each trip waits the whole latency of memory every time: ptxas
moves no load above a store. Such loads are too small or too narrow for cp.async, but those of four trips fit in
registers, and then the loop waits once for all four.

    for i in range(n):                  for i in range(0, n - n % 4, 4):
        x = load(p(i))                      x0, x1, x2, x3 = load(p(i)), load(p(i + 1)), ...
        h = h * a + x           =>          h = h * a + x0; store(q(i), h)
        store(q(i), h)                      h = h * a + x1; store(q(i + 1), h) ...

`pipeline` chooses these loops, and proves that their loads may pass their stores. The unrolling waits until here, so
that layouts are inferred and reductions deferred for one trip's body.
"""

from __future__ import annotations

from minitri.ir import Builder, Op, rewrite
from minitri.passes.analysis.occupancy import registers_for
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context
from minitri.passes.loops import needed_for, unroll

TRIPS = 4
_MOST_LOADED, _MOST_IN_FLIGHT = 8, 64  # registers: of one trip, and of all
_MOST_WARPS = 4  # a larger block hides the wait by itself, and the registers would cost it its neighbours
_MOST_WORK = 600  # elements that a thread computes in a trip: with more, the wait is not what takes the time


def is_light(context: Context, loop: Op) -> bool:
    """Whether a loop stores, and so holds its loads back, and is small enough to have several trips in flight."""
    threads, results = 32 * context.warps, [(op.name, x.type) for op in loop.body.walk() for x in op.results]
    loaded = sum(-(-block.size * block.element.bytes // (4 * threads)) for name, block in results if name == "load")
    work = sum(-(-block.size // threads) for name, block in results if name not in ("broadcast", "reshape", "constant"))
    has_dots, has_stores = loop.body.find("mma", "wgmma"), loop.body.find("store", "atomic")
    is_small = context.warps <= _MOST_WARPS and loaded <= _MOST_LOADED and work <= _MOST_WORK
    return bool(has_stores and not has_dots and is_small)


def bunch_loads(context: Context) -> None:
    if not any("bunch" in loop.attrs for loop in context.kernel.body.find("for")):
        return
    structure = Structure(context.kernel)

    def bunch(loop: Op, builder: Builder) -> None:
        if "bunch" not in loop.attrs:
            return
        loaded = [op.result for op in loop.body.ops if op.name == "load"]
        # A row that is broadcast may be held by many threads, and so take more registers than its size would say.
        registers = sum(max(registers_for(block, context.warps), 1) for block in loaded)
        if (trips := min(loop.attrs.pop("bunch"), _MOST_IN_FLIGHT // max(registers, 1))) < 2:
            context.declined(loop, "the loads of two trips would take too many registers")
            return
        unroll(builder, loop, trips, first=set(needed_for(structure, loop, loaded)))
        context.did(loop, f"the loads of {trips} trips start together")

    rewrite(context.kernel.body, bunch)
