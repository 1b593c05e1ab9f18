"""From a small case to one that fills a GPU, while NumPy still runs only the small one.

The grid is repeated along its last axis. Each replica has a copy of its own of every array that the kernel writes:

    x = tl.load(source + at)                replica = tl.program_id(2) // depth
    tl.store(target + at, x)        =>      source += replica % 5 * pitch
                                            target += replica * pitch
                                            ...

Were all replicas alike, what one left in shared memory would be just what the next expects, and a missing wait could go
unnoticed. So there are two variants of the data. Which of them a replica has repeats with a period that does not divide
the number of multiprocessors.
"""

import ast

import attrs

from . import assembly
from .case import Descriptor, Sharing, array_of
from .reference import Undefined

PERIOD = 5  # copy number `c` of an array holds the variant `c % PERIOD % 2`


def second_variant(case, memories):
    """The memory that the case leaves with other data, and the arrays whose data that changes."""
    fixed = {argument.array for argument in case.arguments.values() if isinstance(argument, Descriptor)}
    varied = {array for array in case.arrays if array.low < array.high and array not in fixed}
    try:
        return case.reference(varied), varied
    except Undefined:
        return memories, set()


class _AddAxis(ast.NodeTransformer):
    """Gives the stores through these descriptors the replica as their first coordinate."""

    def __init__(self, descriptors):
        self.descriptors = descriptors

    def visit_Call(self, call):
        if isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) in self.descriptors:
            corner, value = call.args
            corner.elts.insert(0, ast.Name("replica"))
            call.args[1] = ast.parse(f"tl.expand_dims({ast.unparse(value)}, 0)", mode="eval").body
        return call


def replicate(case, count, pitches, written):
    """`pitches` has the elements from copy to copy, for each array that has copies. `written` ones have `count`."""
    width, height, depth = (*case.grid, 1, 1)[:3]
    arguments = dict(case.arguments)
    prologue = [f"replica = tl.program_id(2) // {depth}"]
    descriptors = set()
    for name, argument in case.arguments.items():
        array = array_of(argument)
        if array not in pitches or array.sharing is Sharing.COMMON:
            continue
        if isinstance(argument, Descriptor):
            descriptors.add(name)
            shape = count, *argument.shape
            strides = pitches[array], *argument.strides
            arguments[name] = attrs.evolve(argument, shape=shape, strides=strides, box=(1, *argument.box))
        else:
            prologue.append(f"{name} += {'replica' if array in written else f'replica % {PERIOD}'} * {pitches[array]}")
    body = "\n".join(case.lines)
    for place in "tl.program_id(2)", assembly.special("ctaid.z", True), assembly.special("ctaid.z", False):
        body = body.replace(place, f"({place} % {depth})")
    lines = ast.unparse(_AddAxis(descriptors).visit(ast.parse(body))).splitlines()
    return attrs.evolve(case, lines=(*prologue, *lines), arguments=arguments, grid=(width, height, depth * count))
