"""Find the values on which a program's threads could disagree.

A scalar, or a block smaller than the program, is held by many threads, and each of them loads it for itself. If
another program writes it meanwhile, some see the old value and some the new. They then take different branches, and
no longer meet at the same barriers. So such a load is marked: one thread makes it and hands the value to the others
(`exchange.py`), and no pass may make it twice.

    %flag = load %p, %true, %zero         =>      %flag = load %p, %true, %zero {changing=True}
    store %q, %true, %one                         store %q, %true, %one

Memory may be changing if the load is volatile, if it avoids the L1 cache to read an integer, or if the kernel writes
it anywhere: every program runs the same text. Impure asm may give any answer, and gets the same mark.

Asm that reads `%tid` is the one way to ask for a scalar that differs between threads. What follows from it is left to
each thread, and a branch or a loop that depends on it is marked `divergent`, so that no barrier is put inside.
"""

from __future__ import annotations

from minitri.ir import Kernel, Op, Value
from minitri.ir.ops import CONTROL, is_volatile
from minitri.passes.analysis import inline
from minitri.passes.analysis.aliasing import Writes
from minitri.passes.analysis.structure import Structure, controls
from minitri.passes.analysis.waiting import may_wait
from minitri.passes.context import Context


def mark_uniformity(context: Context) -> None:
    kernel = context.kernel
    structure = Structure(kernel)
    writes = Writes(structure)
    varying = _varying_scalars(kernel, structure)
    for op in kernel.body.find("load", "asm", *CONTROL):
        around = list(structure.ancestors(op))
        # The function of a reduction or a map runs on each element by itself.
        if any(outer.name not in CONTROL for outer in around):
            continue
        is_varying = not varying.isdisjoint(controls(op) or [*op.operands, *op.results])
        if op.name in CONTROL:
            if is_varying:
                op.attrs["divergent"] = True
        elif _may_change(op, writes) and not is_varying and not any("divergent" in each.attrs for each in around):
            op.attrs["changing"] = True
    # These are settled now, while a value can still be followed back to its load. Later it goes through shared memory.
    if may_wait(structure):
        kernel.attrs["waits"] = True
    deciding = structure.slice(value for op in kernel.body.find(*CONTROL) for value in controls(op))
    if any(value.op and "changing" in value.op.attrs for value in deciding):
        kernel.attrs["listens"] = True


def _may_change(op: Op, writes: Writes) -> bool:
    if op.name == "asm":
        return bool(op.results) and (not op.attrs["pure"] or inline.reads_the_clock(op))
    is_like_a_flag = op.attrs.get("cache") == "cg" and op.result.type.element.is_integer
    return is_volatile(op) or is_like_a_flag or writes.may_reach(op)


def _varying_scalars(kernel: Kernel, structure: Structure) -> set[Value]:
    """The scalars that depend on the thread's number. An atomic's result is one thread's, and is handed to all."""
    pending = [result for op in kernel.body.find("asm") if inline.names_its_thread(op) for result in op.results]
    if not pending:
        return set()
    dependents: dict[Value, list[Value]] = {}
    for value in structure.region:
        if isinstance(value, Value) and not value.made_by("atomic"):
            for source in structure.inputs(value):
                dependents.setdefault(source, []).append(value)
    varying: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in varying and value.type.size == 1:
            varying.add(value)
            pending += dependents.get(value, ())
    return varying
