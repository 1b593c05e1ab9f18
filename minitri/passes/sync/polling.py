"""Polling loops: keep a loop that waits on memory reading it.

A plain load promises nothing about what other programs write. It may be served from the L1 cache for ever, and a loop
that only loads has no effect, so it would be removed. But a loop that reads one address until it changes can only be
meant to wait. Its load is made volatile.

    while (load %flag) == 0      =>      while (load %flag {volatile=True}) == 0
"""

from __future__ import annotations

from minitri.analysis.aliasing import Writes
from minitri.analysis.waiting import LoopTest
from minitri.context import Context
from minitri.ir.ops import is_volatile


def polling(context: Context) -> None:
    writes = Writes(context.analyses.def_use, context.analyses.aliasing.gone_through)
    for loop in context.analyses.find("while"):
        test = LoopTest(context.analyses.def_use, loop)
        for load in test.rereads():
            # A loop that ends by counting, and compares the count with a length in memory, is not waiting.
            is_waiting = not test.counts() or load.attrs.get("cache") == "cg" or writes.may_reach(load)
            if is_waiting and not is_volatile(load):
                load.attrs["volatile"] = True
                context.did(load, "the load is made volatile, since the loop may be waiting for it to change")
