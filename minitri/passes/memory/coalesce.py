"""Memory coalescing: find how wide each access to global memory can be, and along which axis.

Memory is served in 32-byte sectors, and a thread's widest access is 16 bytes. So a block is moved fastest if each
thread takes 16 adjacent bytes and its neighbours take the next. This pass records what the addresses allow; layout
inference then deals the elements out to match.

    %x = load %p, %mask, %zero       =>      %x = load %p, %mask, %zero {axis=1, run=64, vector=8}

`run` elements are adjacent along `axis`, and `vector` of them are also aligned and share a mask bit. Where the mask
alone would cut a load's or a store's vectors to under 8 bytes, the access is `ragged`: a thread uses whole vectors
unless the mask's edge cuts one of its own. Elements of a load whose indices differ only in the bits `same` have one
address, and a thread reads it once.
"""

from __future__ import annotations

import math

from minitri.analysis.access_cost import LINE, SECTOR, element_bytes
from minitri.analysis.prefixes import keeps_prefixes
from minitri.context import Context
from minitri.ir import Op, Pointer, Value
from minitri.ir.layout import axis_stride
from minitri.ir.ops import ACCESSES, is_volatile
from minitri.ir.remarks import Reason
from minitri.target import WIDEST_ACCESS

VERBS = {"load": "loaded", "store": "stored", "atomic": "updated", "cp_async": "copied"}
_PAD_THE_MASK = "round the mask's bound up to a multiple of 16 bytes, and pad the array to match."
_PAD_THE_ROWS = (
    "pad the rows so that each starts at a multiple of 16 bytes. If they do already, say so with `tl.multiple_of`."
)
_NOT_NEIGHBOURS = Reason(
    "not-neighbours",
    "neighbouring elements are not known to be neighbours in memory",
    "make one axis of the block step through memory by one element: pass a contiguous array, or a stride of 1. "
    "If it does already, say so with `tl.max_contiguous`.",
)


def coalesce(context: Context) -> None:
    for op in context.analyses.find(*ACCESSES, "cp_async"):
        if op.pointer.type.size > 1:
            _coalesce(context, op)


def _coalesce(context: Context, op: Op) -> None:
    facts = context.analyses.axis_info
    pointer = facts[op.pointer]
    shape = op.pointer.type.shape
    size = element_bytes(op)
    # Of the axes along which addresses are neighbours, the one with the longest runs.
    run, _, axis = max((pointer.run(shape, each, size), shape[each] > 1, each) for each in range(len(shape)))
    if run == 1:
        axis = _likeliest_axis(context, op.pointer)

    # A vector must fit an instruction, be made of neighbours, be aligned, and lie on one side of the mask's edge.
    most = min(shape[axis], WIDEST_ACCESS // size)
    adjacent = min(run, most)
    aligned = adjacent
    while aligned > 1 and pointer.divisor_without((aligned - 1) * axis_stride(shape, axis)) < aligned * size:
        aligned //= 2
    vector = min(aligned, facts[op.mask].run(shape, axis, 0))

    op.attrs.update(axis=axis, run=run, vector=vector)
    # A dot's result would be stored as the threads hold it, if no other layout seemed to fill more of a sector.
    stores_a_dot = op.name == "store" and run * size < SECTOR and "dot" in context.analyses.names
    # A load of short runs would seem to need its own layout, though most of those runs follow each other.
    # So do the single elements of programs that were put side by side for that reason.
    shortest = 1 if context.kernel.launch.programs > 1 else 2
    loads_short_runs = op.name == "load" and shortest <= run < min(LINE // size, shape[axis])
    if (stores_a_dot or loads_short_runs) and (likely := context.analyses.strides[op.pointer].run(shape, axis)) > run:
        op.attrs["likely_run"] = likely
    if op.name == "load" and not is_volatile(op) and facts[op.result].equal_bits:
        op.attrs["same"] = facts[op.result].equal_bits
    may_be_ragged = op.name in ("load", "store") and context.enabled("ragged")
    is_ragged = may_be_ragged and vector < aligned and vector * size < WIDEST_ACCESS // 2
    if is_ragged:
        make_ragged(context, op, aligned)
        vector = aligned

    why = None
    culprits = {}
    if vector < aligned:
        culprits = _culprits(context, op.mask, aligned)
        why = Reason("mask-edge", f"the mask may change within a vector{_listed(culprits)}", _PAD_THE_MASK)
    elif aligned < adjacent:
        culprits = _culprits(context, op.pointer, adjacent)
        why = Reason("misaligned", f"the address may not be aligned{_listed(culprits)}", _PAD_THE_ROWS)
    elif adjacent < most:
        why = _NOT_NEIGHBOURS
    aliasing = context.analyses.aliasing
    name = aliasing.describe(aliasing.origins(op.pointer))
    message = f"{name} is {VERBS[op.name]} {vector * size} bytes at a time"
    if why:
        message += f" because {why.text}"
        context.remark(op, False, message, why, pointer=name, bytes=vector * size, arguments=list(culprits))
    elif is_ragged:
        context.did(op, f"{message}, except at the mask's edge", "ragged", pointer=name, bytes=vector * size)
    else:
        context.did(op, message, pointer=name, bytes=vector * size)


def make_ragged(context: Context, access: Op, width: int) -> None:
    """If the mask can only cut off a vector's end, its last element tells whether all of it is wanted."""
    access.attrs["ragged"] = width
    access.attrs.pop("prefix", None)
    if keeps_prefixes(context.analyses.axis_info, access.mask, access.attrs["axis"], width):
        access.attrs["prefix"] = True


def _likeliest_axis(context: Context, pointer: Value) -> int:
    """The axis along which addresses probably lie closest. Lanes that run along it share the most sectors."""
    shape = pointer.type.shape
    strides = context.analyses.strides[pointer]
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    return min(axes, key=lambda axis: strides.along(shape, axis) or math.inf)


def _culprits(context: Context, value: Value, elements: int) -> dict[str, int]:
    """The arguments behind a value that are not multiples of a vector, each with its divisor."""
    kernel = context.kernel
    sources = context.analyses.def_use.parameters_behind(value)
    found = {}
    for parameter, divisor in zip(kernel.parameters, kernel.options.divisors, strict=True):
        element = parameter.type.element
        needed = elements * element.pointee.bytes if isinstance(element, Pointer) else elements
        if parameter in sources and not element.is_float and divisor < min(needed, WIDEST_ACCESS):
            found[parameter.name] = divisor
    return found


def _listed(culprits: dict[str, int]) -> str:
    found = [
        f"`{name}` is " + ("odd" if each == 1 else f"a multiple of only {each}") for name, each in culprits.items()
    ]
    return ": " + " and ".join(found) if found else ""
