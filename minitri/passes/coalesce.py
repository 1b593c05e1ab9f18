"""Find how wide each access to global memory can be, and along which axis.

Memory is served in 32-byte sectors, and a thread's widest access is 16 bytes. So a block is moved fastest if each
thread takes 16 adjacent bytes and its neighbours take the next. This pass records what the addresses allow; layout
inference then deals the elements out to match.

    %x = load %p, %mask, %zero       =>      %x = load %p, %mask, %zero {axis=1, run=64, vector=8}

`run` elements are adjacent along `axis`, and `vector` of them are also aligned and share a mask bit. Where only the
mask is in the way, the access is `ragged`: a thread uses whole vectors unless the mask's edge cuts one of its own.
Elements of a load whose indices differ only in the bits `same` have one address, and a thread reads it once.
"""

from __future__ import annotations

from minitri.ir import Kernel, Op, Pointer, Value
from minitri.ir.layout import axis_stride
from minitri.ir.ops import is_volatile
from minitri.passes.analysis.indices import IndexAnalysis
from minitri.passes.analysis.structure import Structure, describe
from minitri.passes.context import Context

WIDEST = 16  # bytes
ACCESSES = ("load", "store", "atomic")
_VERBS = {"load": "loaded", "store": "stored", "atomic": "updated"}


def element_bytes(access: Op) -> int:
    pointer = access.operands[0].type.element
    assert isinstance(pointer, Pointer)
    return pointer.pointee.bytes


def coalesce(context: Context) -> None:
    kernel = context.kernel
    facts, structure = IndexAnalysis(kernel), Structure(kernel)
    for op in kernel.body.find(*ACCESSES):
        pointer, mask = op.operands[:2]
        shape, size = pointer.type.shape, element_bytes(op)
        if pointer.type.size == 1:
            continue
        run, _, axis = max((facts[pointer].run(shape, each, size), shape[each] > 1, each) for each in range(len(shape)))
        most = min(shape[axis], WIDEST // size)
        aligned = adjacent = min(run, most)
        while aligned > 1 and facts[pointer].divisor_without((aligned - 1) * axis_stride(shape, axis)) < aligned * size:
            aligned //= 2
        vector = min(aligned, facts[mask].run(shape, axis, 0))
        op.attrs.update(axis=axis, run=run, vector=vector)
        if op.name == "load" and not is_volatile(op) and (same := facts[op.result].equal_bits):
            op.attrs["same"] = same
        reason = ""
        if vector < aligned and op.name != "atomic" and vector * size < WIDEST // 2 and context.enabled("ragged"):
            op.attrs["ragged"], vector = aligned, aligned
            reason = ", except at the mask's edge"
        if vector < aligned:
            reason = f" because the mask may change within a vector{_culprits(kernel, structure, mask, aligned)}"
        elif aligned < adjacent:
            reason = f" because the address may not be aligned{_culprits(kernel, structure, pointer, adjacent)}"
        elif adjacent < most:
            reason = " because neighbouring elements are not known to be neighbours in memory"
        name = describe(kernel, structure.origins(pointer))
        report = context.did if vector == most else context.declined
        report(op, f"{name} is {_VERBS[op.name]} {vector * size} bytes at a time{reason}", bytes=vector * size)


def _culprits(kernel: Kernel, structure: Structure, value: Value, elements: int) -> str:
    """The arguments behind a value that are not multiples of a vector."""
    sources, found = structure.parameters_behind(value), []
    for parameter, divisor in zip(kernel.parameters, kernel.attrs["divisors"], strict=True):
        element = parameter.type.element
        needed = elements * element.pointee.bytes if isinstance(element, Pointer) else elements
        if parameter in sources and not element.is_float and divisor < min(needed, WIDEST):
            found.append(f"`{parameter.name}` is " + ("odd" if divisor == 1 else f"a multiple of only {divisor}"))
    return ": " + " and ".join(found) if found else ""
