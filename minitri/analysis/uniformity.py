"""The values on which a program's threads could disagree.

A scalar, or a block smaller than the program, is held by many threads. If each loads it for itself while another
program writes it, some see the old value and some the new. Memory may be changing if the load is volatile, if it avoids
the L1 cache to read an integer, or if the kernel writes it anywhere: every program runs the same text. Impure asm may
give any answer.

Asm that reads `%tid` is the one way to ask for a scalar that differs between threads.
"""

from __future__ import annotations

from minitri.analysis import inline
from minitri.analysis.aliasing import Writes
from minitri.analysis.def_use import DefUse, controls
from minitri.ir import Op, Value
from minitri.ir.ops import is_volatile


class Uniformity:
    def __init__(self, def_use: DefUse, writes: Writes) -> None:
        self._writes = writes
        self._varying = _varying_scalars(def_use)

    def may_change(self, op: Op) -> bool:
        """Whether a load, or asm, may give threads different answers though they ask the same question."""
        if op.name == "asm":
            return bool(op.results) and (not op.attrs["pure"] or inline.reads_the_clock(op))
        is_like_a_flag = op.attrs.get("cache") == "cg" and op.result.type.element.is_integer
        return is_volatile(op) or is_like_a_flag or self._writes.may_reach(op)

    def depends_on_the_thread(self, op: Op) -> bool:
        """For a loop or a branch, whether its test does."""
        return not self._varying.isdisjoint(controls(op) or [*op.operands, *op.results])


def _varying_scalars(def_use: DefUse) -> set[Value]:
    """The scalars that depend on the thread's number. An atomic's result is one thread's, and is handed to all."""
    pending = [result for op in def_use.position if inline.names_its_thread(op) for result in op.results]
    if not pending:
        return set()
    dependents: dict[Value, list[Value]] = {}
    for value in def_use.region:
        if isinstance(value, Value) and not value.made_by("atomic"):
            for source in def_use.inputs(value):
                dependents.setdefault(source, []).append(value)
    varying: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in varying and value.type.size == 1:
            varying.add(value)
            pending += dependents.get(value, ())
    return varying
