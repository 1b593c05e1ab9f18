"""Whether a program's bits could change with the batch, if a schedule that changes them were chosen by an estimate.

A kernel is compiled anew where an integer argument is 1, or has another divisor. If that argument is the size of the
batch, the two kernels' estimates differ a little, and near a threshold they would get different warps.
"""

from __future__ import annotations

from minitri.ir import Kernel, Op, Value
from minitri.ir.ops import ACCESSES, COLLECTIVES, COMPARISONS

_EXACT = frozenset({"min", "max", "select", "constant"})
_TESTS = COMPARISONS | {"min", "max", "div", "rem", "for"}


def order_matters(kernel: Kernel) -> bool:
    """Whether a reduction or a scan rounds, so that its result depends on which threads hold the elements."""
    return any(map(_rounds, kernel.body.find(*COLLECTIVES)))


def _rounds(op: Op) -> bool:
    inside = op.body.walk() if op.name in COLLECTIVES else ()
    return any(each.name not in _EXACT and any(x.type.element.is_float for x in each.results) for each in inside)


def stores_separate_sums(loop: Op) -> bool:
    """Whether each iteration stores a rounded sum that owes nothing to the others, as in a loop over a batch's rows."""
    summed: set[Value] = set()
    carried = {variable for variable in loop.variables if variable.type.element.is_float}
    for op in loop.body.walk():
        if op.name == "store" and op.value in summed and op.value not in carried:
            return True
        inputs = op.inputs()
        summed.update(op.definitions() if any(map(_rounds, op.walk())) or not summed.isdisjoint(inputs) else ())
        carried.update(() if carried.isdisjoint(inputs) else op.definitions())
    return False


def may_be_a_batch_of_one(loop: Op) -> bool:
    """Whether a loop may end at an argument that was 1. It must then be compiled as for any other number."""
    return loop.stop.constant == 1 and stores_separate_sums(loop)


def may_know_the_batch(kernel: Kernel) -> bool:
    """Whether a program's number is tested against an argument, or against a 1 that may stand for one.

    A loop over rows that ends at either counts too. The kernel is as its front end left it.
    """
    placed: set[Value] = set()
    given = set(kernel.parameters)
    for op in kernel.body.walk():
        if op.name in ACCESSES:
            continue
        is_placed = op.name == "program_id" or not placed.isdisjoint(op.operands)
        is_given = op.name == "num_programs" or not given.isdisjoint(op.operands)
        if op.name in _TESTS and is_placed and (is_given or any(each.constant == 1 for each in op.operands[:2])):
            return True
        if op.name == "for" and (may_be_a_batch_of_one(op) or (op.stop in given and stores_separate_sums(op))):
            return True
        placed.update(op.definitions() if is_placed else ())
        given.update(op.definitions() if is_given else ())
    return False
