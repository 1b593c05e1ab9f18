"""Gathers the passes' remarks round what a kernel's author thinks of: each access, each dot and each loop."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from minitri.errors import Location
from minitri.explain.accesses import Access, accesses_of
from minitri.explain.advice import advice_for
from minitri.explain.source import users_frame
from minitri.explain.trace import FRONT_END, Trace
from minitri.ir import Kernel, Op
from minitri.passes import Remark
from minitri.passes.analysis.structure import LOOPS, is_innermost
from minitri.passes.coalesce import WIDEST

SECTIONS = {"access": "Loads and stores", "dot": "Dots", "loop": "Loops", "other": "Between threads, and the rest"}
_VERBS = {"load": "loaded", "store": "stored", "atomic": "updated"}
_MOVE_LOADS = ("specialize", "pipeline", "box-stores")
_LEFT_TO_THE_PASSES = ("allocate", "barriers", "licm", "induction", "simplify")  # too many, or of no concern to authors


@attrs.frozen
class Finding:
    section: str  # a key of SECTIONS
    is_good: bool
    location: Location | None
    label: str  # the outcome in a word or two: "16 B", "wgmma", "3 stages"
    message: str
    details: tuple[str, ...] = ()
    advice: str = ""

    @property
    def place(self) -> str:
        frame = self.location and users_frame(self.location)
        return f"{os.path.basename(frame.file)}:{frame.line}" if frame else "kernel"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def with_values(message: str, integers: Mapping[str, int]) -> str:
    """The compiler knows only that `stride` is odd. The launch knows that it is 1001."""

    def valued(match: re.Match[str]) -> str:
        return f"{match[0]} ({integers[match[1]]})" if match[1] in integers else match[0]

    return re.sub(r"`(\w+)`(?= is (odd|a multiple|not a multiple))", valued, message)


def summarise(trace: Trace, remarks: Sequence[Remark]) -> list[Finding]:
    pool = _Pool(remarks)
    findings = [_access(access, pool, trace) for access in accesses_of(trace) if trace.after("interface")]
    if kernel := trace.after(FRONT_END, "interface"):
        findings += [*_dots(kernel, pool), *(_loop(loop, pool, trace) for loop in kernel.body.find(*LOOPS))]
    for remark in remarks:
        if id(remark) not in pool.taken and remark.origin not in _LEFT_TO_THE_PASSES:
            advice = "" if remark.applied else advice_for(remark.message)
            findings.append(
                Finding("other", remark.applied, remark.location, remark.origin, remark.message, (), advice)
            )
    # A helper that is called twice says the same thing twice.
    return list({(each.place, each.label, each.message, each.details): each for each in findings}.values())


class _Pool:
    """The remarks, and which of them some finding has used."""

    def __init__(self, remarks: Sequence[Remark]) -> None:
        self.remarks, self.taken = remarks, set[int]()

    def take(self, op: Op, *origins: str) -> list[Remark]:
        found = [remark for remark in self.remarks if remark.origin in origins and remark.location == op.location]
        self.taken.update(map(id, found))
        return found


def _messages(remarks: Sequence[Remark]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(remark.message for remark in remarks))


def _access(access: Access, pool: _Pool, trace: Trace) -> Finding:
    op, block = access.op, access.op.operands[0].type
    subject, moves = f"{access.pointer} is {_VERBS[op.name]}", pool.take(op, *_MOVE_LOADS)
    said = [remark for remark in pool.take(op, "coalesce") if remark.message.startswith(access.pointer)]
    declined = _messages([remark for remark in moves if not remark.applied or remark.facts.get("waits")])
    if access.by_tma:
        message = f"{subject} by TMA, the copy engine, a whole {' x '.join(map(str, block.shape))} tile at a time"
        return Finding("access", True, op.location, "TMA", message)
    if block.size == 1:
        return Finding("access", True, op.location, "scalar", f"{subject} as a single element", declined)
    allowed = next((remark for remark in said if remark.facts.get("bytes") == access.bytes), None)
    message, is_good = f"{subject} {access.bytes} bytes at a time", access.bytes == WIDEST
    if allowed:
        message, is_good = allowed.message, allowed.applied
        if is_good and access.bytes < WIDEST:
            message += f": the block is only {block.shape[op.attrs['axis']]} elements wide"
    elif not said:
        message += " because `coalesce` is switched off"
    else:
        # The addresses allow more, and something later took less. That is seldom worth a change.
        reason, is_good = _narrowed(access, trace), all(remark.applied for remark in said)
        message += f" because {reason}"
        declined = (*(f"At best, {text}" for text in _messages([each for each in said if not each.applied])), *declined)
    by_copy = (
        ("It goes straight to shared memory, by cp.async",) if access.final and access.final.name == "copy" else ()
    )
    advice = "" if is_good else advice_for(" ".join((message, *declined)))
    return Finding("access", is_good, op.location, f"{access.bytes} B", message, (*by_copy, *declined), advice)


def _narrowed(access: Access, trace: Trace) -> str:
    size, threads = access.op.operands[0].type.size, 32 * trace.request.options.build.num_warps
    if access.final and access.final.name == "atomic" and access.final.attrs.get("vector", 1) > access.vector:
        return "this GPU has no wider atomic of this kind"
    if size <= threads * access.vector:
        return f"the block has only {size} elements for {threads} threads"
    if access.final and access.final.name == "copy":
        return "cp.async needs each vector to lie on one side of the mask's edge"
    return "it keeps the layout of the values round it, which costs less than converting"


def _dots(kernel: Kernel, pool: _Pool) -> Iterator[Finding]:
    for dot in kernel.body.find("dot"):
        a, b, _ = (operand.type for operand in dot.operands)
        sizes = f"{a!r} @ {b!r}, summed in {dot.result.type.element.name}"
        for remark in pool.take(dot, "dots")[:1]:
            instruction = str(remark.facts.get("instruction", "dot"))
            is_slow = "mma" not in instruction
            is_good, details = remark.applied and not is_slow, (sizes, *_messages(pool.take(dot, "overlap")))
            advice = "" if is_good else advice_for(remark.message)
            yield Finding(
                "dot", is_good, dot.location, "fma" if is_slow else instruction, remark.message, details, advice
            )


def _loop(loop: Op, pool: _Pool, trace: Trace) -> Finding:
    staging = pool.take(loop, "specialize", "pipeline")
    origins = {remark.origin for remark in pool.remarks} - {"specialize", "pipeline", *_LEFT_TO_THE_PASSES}
    others = _messages(pool.take(loop, *origins))
    if done := next((remark for remark in staging if remark.applied), None):
        label = f"{done.facts['stages']} stages" if "stages" in done.facts else "specialised"
        details = (*_messages([remark for remark in staging if not remark.applied]), *others)
        return Finding("loop", True, loop.location, label, done.message, details)
    loads = {load.location for load in loop.body.find("load")}
    refusals = [remark for remark in pool.remarks if remark.origin in _MOVE_LOADS and remark.location in loads]
    declined = [remark for remark in (*staging, *refusals) if not remark.applied]
    reasons = _messages(sorted(declined, key=lambda remark: remark.origin != "pipeline"))
    is_good = True
    if not loads:
        why = "it loads nothing"
    elif not is_innermost(loop):
        why, reasons = "only innermost loops are", ()
    elif loop.name == "while":
        why = "the number of a `while` loop's trips is not known when it starts"
    elif "pipeline" in (trace.context.disabled if trace.context else ()):
        why, is_good = "`pipeline` is switched off", False
    elif not trace.after("pipeline"):
        why = "the compilation stopped first"
    elif reasons:
        # Without a dot there is little to overlap the loads with, and other blocks hide their latency.
        why, is_good = reasons[0].removeprefix("not pipelined: "), not loop.body.find("dot")
        why, reasons = why.removeprefix("the load is not pipelined: "), reasons[1:]
    elif trace.finished and trace.finished.body.find("specialize"):
        why = "a specialised kernel loads ahead only for loops with a wgmma"
    else:
        why = "it has no plain load of a block"
    advice = "" if is_good else advice_for(" ".join((why, *reasons)))
    return Finding("loop", is_good, loop.location, "plain", f"not pipelined: {why}", (*reasons, *others), advice)
