"""Gathers the passes' remarks round what a kernel's author thinks of: each access, each dot and each loop."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence

import attrs

from minitri.analysis.def_use import is_innermost
from minitri.errors import Location
from minitri.explain.accesses import Access, accesses_of
from minitri.explain.source import users_frame
from minitri.explain.trace import FRONT_END, Trace
from minitri.ir import Buffer, Kernel, Op, transfers
from minitri.ir.ops import LOOPS, MULTIPLYING
from minitri.ir.remarks import Reason, Remark, switched_off
from minitri.ir.tensor_layouts import tensor_copy, tensor_transfer
from minitri.passes.memory.coalesce import VERBS
from minitri.schedule.choices import REPLAN
from minitri.target import WIDEST_ACCESS

SECTIONS = {
    "fault": "Faults",
    "shape": "Sizes of blocks, and slices",
    "access": "Loads and stores",
    "dot": "Dots",
    "loop": "Loops",
    "other": "Between threads, and the rest",
}
_MOVE_LOADS = ("specialize", "pipeline", "tma-stores")
# Their remarks are too many, or of no concern to authors.
_LEFT_TO_THE_PASSES = "allocate", "columns", "barriers", "licm", "induction", "simplify", "lower-rings"


@attrs.frozen
class Finding:
    section: str  # a key of SECTIONS
    is_good: bool
    location: Location | None
    label: str  # the outcome in a word or two: "16 B", "wgmma", "3 stages"
    message: str
    details: tuple[str, ...] = ()
    advice: str = ""
    origins: tuple[str, ...] = ()  # the passes that decided it
    code: str = ""  # of the reason that the advice answers
    gain: float | None = None  # how many times as fast the model expects the kernel to be, if the advice is taken
    verdict: str = ""  # the same in words, also where the advice was withheld for gaining nothing

    @property
    def place(self) -> str:
        frame = self.location and users_frame(self.location)
        return f"{os.path.basename(frame.file)}:{frame.line}" if frame else "kernel"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def with_values(remark: Remark, integers: Mapping[str, int]) -> Remark:
    """The compiler knows only that `stride` is odd. The launch knows that it is 1001."""
    reason = remark.reason
    for name in integers.keys() & remark.facts.get("arguments", ()):
        reason = reason.replace(f"`{name}`", f"`{name}` ({integers[name]})")
    return attrs.evolve(remark, message=remark.message.replace(remark.reason, reason), reason=reason)


def summarise(trace: Trace, remarks: Sequence[Remark]) -> list[Finding]:
    pool = _Pool(remarks, {each.name for each in trace.request.options.inserted})
    findings = [_access(access, pool, trace) for access in accesses_of(trace) if trace.after("interface")]
    if trace.finished and trace.finished.options.by_hand:
        findings += _as_written(trace.finished, remarks)
    elif kernel := trace.after(FRONT_END, "interface"):
        findings += [*_dots(kernel, pool, trace), *(_loop(loop, pool, trace) for loop in kernel.body.find(*LOOPS))]
    for remark in remarks:
        was_only_weighed = remark.origin == REPLAN and not remark.applied  # a schedule that would have been no faster
        if id(remark) not in pool.taken and remark.origin not in _LEFT_TO_THE_PASSES and not was_only_weighed:
            findings.append(_remarked(remark))
    # A helper that is called twice says the same thing twice.
    return list({(each.place, each.label, each.message, each.details): each for each in findings}.values())


def _remarked(remark: Remark) -> Finding:
    section = "shape" if remark.origin == "legalize" else "other"
    label = remark.origin
    details: tuple[str, ...] = ()
    if section == "shape" and remark.code == "cut" and "pieces" in remark.facts:
        whole = sum(remark.facts["pieces"])
        padding = whole - remark.facts["extent"]
        label = "padded" if padding else "split"
        if padding:
            details = (f"{padding} of the {whole} are padding, which takes room but is never loaded or stored",)
    origins = (remark.origin,)
    return _advised(
        Finding(section, remark.applied, remark.location, label, remark.message, details, "", origins), remark
    )


def extents(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


class _Pool:
    """The remarks, and which of them some finding has used."""

    def __init__(self, remarks: Sequence[Remark], users_passes: set[str]) -> None:
        self.remarks = remarks
        self.users_passes = users_passes  # their remarks may lack the facts that those of minitri's own have
        self.taken = set[int]()

    def take(self, op: Op, *origins: str) -> list[Remark]:
        found = [remark for remark in self.remarks if remark.origin in origins and remark.location == op.location]
        self.taken.update(map(id, found))
        return found


def _messages(remarks: Sequence[Remark]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(remark.message for remark in remarks))


def _advised(finding: Finding, *causes: Remark | Reason) -> Finding:
    """With the advice of the first cause that has any, unless all is well."""
    cause = next((each for each in causes if each.advice and not finding.is_good), None)
    return attrs.evolve(finding, advice=cause.advice, code=cause.code) if cause else finding


def _origins(remarks: Sequence[Remark]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(remark.origin for remark in remarks))


def _access(access: Access, pool: _Pool, trace: Trace) -> Finding:
    finding = _width(access, pool)
    written = trace.as_written(access.op, access.op.name)
    if written is None:
        return finding
    tiles = ", ".join(dict.fromkeys(extents(tile.pointer.type.shape) for tile in access.tiles))
    how = (
        f"is cut into tiles. This is about those of {tiles}"
        if "tile_of" in access.op.attrs
        else f"is padded to {tiles}"
    )
    detail = f"The block of {extents(written.pointer.type.shape)} {how}"
    return attrs.evolve(finding, details=(*finding.details, detail), origins=(*finding.origins, "legalize"))


def _width(access: Access, pool: _Pool) -> Finding:
    op = access.op
    block = op.pointer.type
    subject = f"{access.pointer} is {VERBS[op.name]}"
    moves = pool.take(op, *_MOVE_LOADS)
    said = [remark for remark in pool.take(op, "coalesce") if remark.facts.get("pointer") == access.pointer]
    hindrances = [remark for remark in moves if not remark.applied or remark.code == "producer-waits"]
    details = _messages(hindrances)
    origins = "coalesce", *_origins(moves)
    if access.by_tma:
        message = f"{subject} by TMA, the copy engine, a whole {extents(block.shape)} tile at a time"
        return Finding("access", True, op.location, "TMA", message, origins=_origins(moves))
    if block.size == 1:
        message = f"{subject} as a single element"
        return Finding("access", True, op.location, "scalar", message, details, origins=origins)

    allowed = next((remark for remark in said if remark.facts.get("bytes") == access.bytes), None)
    if allowed:
        message = allowed.message
        is_good = allowed.applied
        causes: list[Remark | Reason] = [allowed]
        if is_good and access.bytes < WIDEST_ACCESS:
            message += f": the block is only {block.shape[op.attrs['axis']]} elements wide"
    else:
        # If the addresses allow more, something later took less. That is seldom worth a change.
        why = _narrowed(access, pool) if said else switched_off("coalesce")
        if not said and "coalesce" in pool.users_passes:
            why = Reason("replaced", "your own `coalesce` left it so")
        message = f"{subject} {access.bytes} bytes at a time because {why.text}"
        is_good = all(remark.applied for remark in said) if said else access.bytes == WIDEST_ACCESS
        causes = [*said, why]
        details = (*(f"At best, {text}" for text in _messages([each for each in said if not each.applied])), *details)
    if access.final and access.final.name == "cp_async":
        details = ("It goes straight to shared memory, by cp.async", *details)
    finding = Finding("access", is_good, op.location, f"{access.bytes} B", message, details, origins=origins)
    return _advised(finding, *causes, *hindrances)


def _narrowed(access: Access, pool: _Pool) -> Reason:
    size = access.op.pointer.type.size
    threads = 32 * access.kernel.warps
    for remark in pool.take(access.op, "instructions"):
        if not remark.applied:
            return Reason(remark.code, remark.reason)
    if size <= threads * access.vector:
        return Reason("small-block", f"the block has only {size} elements for {threads} threads")
    if access.final and access.final.name == "cp_async":
        return Reason("mask-edge", "cp.async needs each vector to lie on one side of the mask's edge")
    return Reason("keeps-layout", "it keeps the layout of the values round it, which costs less than converting")


def _product(dot: Op) -> str:
    return f"{dot.a.type!r} @ {dot.b.type!r}"


def _dots(kernel: Kernel, pool: _Pool, trace: Trace) -> Iterator[Finding]:
    dots = kernel.body.find("dot")
    for dot in dots:
        written = trace.as_written(dot, "dot")
        sizes = [f"{_product(written or dot)}, summed in {dot.result.type.element.name}"]
        if written:
            tiles = dict.fromkeys(_product(other) for other in dots if other.location == dot.location)
            sizes.append(f"In powers of two, it is done as {', '.join(tiles)}")
        for remark in pool.take(dot, "dots")[:1]:
            is_slow = remark.facts.get("unit") == "fma"
            label = "fma" if is_slow else remark.facts.get("instruction", "dots")
            later = pool.take(dot, "sink-waits", "tensor-memory", "mma-role", "pair-dots", "instructions")
            details = *sizes, *_messages(later)
            origins = "dots", *_origins(later), *(["legalize"] if written else [])
            finding = Finding("dot", remark.applied, dot.location, label, remark.message, details, origins=origins)
            yield _advised(finding, remark)


def _as_written(kernel: Kernel, remarks: Sequence[Remark]) -> Iterator[Finding]:
    """The schedule is the author's. What is left to tell is which instructions carry it out, and what they cost."""
    moves = "tma_load", "tma_store", "shared_load", "shared_store", "tensor_load", "tensor_store", "tcgen05_copy"
    for op in kernel.body.find(*moves, *MULTIPLYING):
        if op.name.startswith("tma"):
            box = kernel.launch.tensor_maps[op.attrs["map"]].box
            verb = VERBS["atomic" if "kind" in op.attrs else op.name.removeprefix("tma_")]
            count = op.buffer.type.size // math.prod(box)
            message = f"a {extents(op.buffer.type.shape)} tile is {verb} by TMA, in {count} box{'es' * (count > 1)}"
            yield Finding("access", True, op.location, "TMA", message)
        elif op.name.startswith("shared"):
            yield _shared_access(op)
        elif op.name in moves:
            yield _tensor_access(op)
        else:
            unit = {"mma": "mma.sync", "fma": "multiply-adds"}.get(op.attrs.get("unit", ""), op.name.replace("_", "."))
            sides = " @ ".join(f"{each.type.element.name}{list(each.type.shape)}" for each in (op.a, op.b))
            yield Finding("dot", True, op.location, op.attrs.get("unit", unit), f"{sides} runs on {unit}")
    for remark in remarks:
        if remark.origin == "barriers" and remark.applied:
            yield _remarked(remark)


def _tensor_access(op: Op) -> Finding:
    buffer = op.buffer.type
    block = op.result.type if op.results else op.source.type if op.name == "tcgen05_copy" else op.value.type
    assert isinstance(buffer, Buffer)
    if isinstance(block, Buffer):
        copy = tensor_copy(block, buffer)
        assert copy is not None
        opcode = f"tcgen05.cp.{copy.shape}"
        count = 1 << len(copy.apart)
    else:
        way = block.layout and tensor_transfer(block.layout, buffer, op.attrs["words"])
        assert way
        opcode = f"tcgen05.{'ld' if op.results else 'st'}.{way.shape}.x{way.repeats}"
        count = 1 << len(way.apart)
    message = f"tensor memory is {'read' if op.results else 'written'} by {count} x {opcode}"
    return Finding("access", True, op.location, "tcgen05", message)


def _shared_access(op: Op) -> Finding:
    buffer = op.buffer.type
    block = (op.results or [op.value])[0].type
    assert isinstance(buffer, Buffer)
    is_load = op.name == "shared_load"
    way = block.layout and transfers.named(
        op.attrs["transfer"], block.layout, buffer.shared_layout, block.element.bytes
    )
    size = block.element.bytes << len(way.together if way else ())
    conflicts = way.conflicts(buffer.shared_layout) if way else 1
    message = f"shared memory is {'read' if is_load else 'written'} {size} bytes at a time"
    message += f" by {'ld' if is_load else 'st'}matrix" if way and way.kind != "vector" else ""
    message += f", with {conflicts}-way bank conflicts" if conflicts > 1 else ""
    advice = "swizzle or pad the buffer, or give the block another layout." if conflicts > 1 else ""
    return Finding("access", conflicts == 1, op.location, f"{size} B", message, advice=advice)


def _loop(loop: Op, pool: _Pool, trace: Trace) -> Finding:
    staging = pool.take(loop, "specialize", "pipeline")
    origins = {remark.origin for remark in pool.remarks} - {"specialize", "pipeline", *_LEFT_TO_THE_PASSES}
    besides = pool.take(loop, *origins)
    others = _messages(besides)
    if done := next((remark for remark in staging if remark.applied), None):
        label = f"{done.facts['stages']} stages" if "stages" in done.facts else "specialised"
        label = done.origin if done.origin in pool.users_passes else label
        details = (*_messages([remark for remark in staging if not remark.applied]), *others)
        return Finding("loop", True, loop.location, label, done.message, details, "", _origins([done, *besides]))
    if "pipeline" in pool.users_passes:
        message = "your own `pipeline` decides whether it is pipelined"
        return Finding("loop", True, loop.location, "pipeline", message, _messages(staging), "", ("pipeline",))
    loads = {load.location for load in loop.body.find("load")}
    refusals = [remark for remark in pool.remarks if remark.origin in _MOVE_LOADS and remark.location in loads]
    declined = [remark for remark in (*staging, *refusals) if not remark.applied]
    declined.sort(key=lambda remark: remark.origin != "pipeline")
    is_good = True
    causes = list(declined)
    if not loads:
        why = "it loads nothing"
    elif not is_innermost(loop):
        why = "only innermost loops are"
        declined = []
    elif loop.name == "while":
        why = "the number of a `while` loop's iterations is not known when it starts"
    elif declined:
        # Without a dot there is little to overlap the loads with, and other blocks hide their latency.
        is_good = not loop.body.find("dot") and declined[0].code != "switched-off"
        first = declined.pop(0)
        why = first.reason if first.origin == "pipeline" else first.message
    elif not trace.after("pipeline"):
        why = "the compilation stopped first"
    elif trace.finished and trace.finished.schedule.producer:
        why = "a specialised kernel loads ahead only for the loops of dots that its producer feeds"
    else:
        why = "it has no plain load of a block"
    details = *_messages(declined), *others
    deciders = tuple(dict.fromkeys(("pipeline", *_origins([*staging, *besides]))))
    finding = Finding("loop", is_good, loop.location, "plain", f"not pipelined: {why}", details, origins=deciders)
    return _advised(finding, *causes)
