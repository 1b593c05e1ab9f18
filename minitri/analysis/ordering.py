"""Which ops order a program's accesses against those of other programs."""

from __future__ import annotations

import functools

from minitri.analysis import inline
from minitri.analysis.def_use import DefUse
from minitri.ir import Op
from minitri.ir.ops import Trait, traits


def releases(op: Op) -> bool:
    """Whether an op may tell another program that this one's earlier accesses are over."""
    return op.attrs.get("sem") in ("release", "acq_rel") or inline.orders_memory(op)


class Ordering:
    def __init__(self, def_use: DefUse) -> None:
        self._def_use = def_use

    @functools.cached_property
    def listens(self) -> bool:
        """Whether the program can learn what another has done: from an atomic, a poll, or a branch on a flag."""
        users = self._def_use.users
        ordering = (op for op in self._def_use.position if Trait.ORDERS in traits(op))
        return self._def_use.kernel.launch.listens or any(users[result] for op in ordering for result in op.results)

    def acquires(self, op: Op) -> bool:
        """Whether the program's later accesses must follow this op.

        `acq_rel` is the default, and is given to every atomic that only adds to a total, as a split-K matmul's do. A
        program that never listens cannot know whose release such an atomic has read, so it can rely on none.
        """
        sem = op.attrs.get("sem")
        return sem == "acquire" or (sem == "acq_rel" and self.listens) or inline.orders_memory(op)
