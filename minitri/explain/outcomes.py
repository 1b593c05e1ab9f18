"""What a pass did to this kernel, in a sentence. Its explanation says only what it does in general."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

import attrs

from minitri.explain.trace import BACK_END, FRONT_END, Step, Trace
from minitri.ir.remarks import Remark

# Passes that have one aim, which is to load ahead of a loop, in the order in which they get their chance.
_LOAD_AHEAD = {
    "specialize": "warp specialisation has done this work: a producer's warps already load ahead of the loop",
    "pipeline": "software pipelining has done this work: the loop's loads already start early",
    "prefetch": "",
}
_PLAINLY = {
    "roles": "producer and consumer warps",
    "ring": "ring of buffers",
    "for": "`for` loop",
    "while": "`while` loop",
}


@attrs.frozen
class Outcome:
    text: str
    instead: str | None = None  # the pass that did this one's work


def outcome_of(step: Step, trace: Trace) -> Outcome:
    if step.error or step.name in (FRONT_END, BACK_END):
        return Outcome("")
    if step.changed:
        kinds = Counter[str](row.kind for row in step.rows if row.kind != "moved" or row.new is None)
        verbs = (kind for kind in ("changed", "added", "removed", "moved", "renumbered") if kinds[kind])
        listed = ", ".join(f"{verb} {kinds[verb]} line{'s' * (kinds[verb] > 1)}" for verb in verbs)
        sharing = sharing_of(step.remarks) if step.name == "allocate" else ""
        return Outcome(f"{sharing} It {listed or 'changed only the indentation'}.".lstrip())
    if step.remarks:
        return Outcome("It left the IR as it was. Its remarks say what it found.")
    for rival in itertools.takewhile(step.name.__ne__, _LOAD_AHEAD) if step.name in _LOAD_AHEAD else ():
        if any(remark.origin == rival and remark.applied for remark in trace.remarks):
            return Outcome(f"It changed nothing, because {_LOAD_AHEAD[rival]}.", rival)
    if step.name == "legalize":
        return Outcome("It changed nothing: every extent is a power of two already, and no block is sliced.")
    wanted = next(each.acts_on for each in trace.request.passes if each.name == step.name)
    if wanted and step.kernel and not step.kernel.body.find(*wanted):
        names = " or ".join(_PLAINLY.get(name, f"`{name}`") for name in sorted(wanted))
        return Outcome(f"It changed nothing: the kernel has no {names}.")
    return Outcome("It found nothing to change.")


def sharing_of(remarks: Sequence[Remark]) -> str:
    """Whether any buffers share bytes, from what `allocate` said of each."""
    said = (each.facts for each in remarks if each.facts.keys() >= {"offset", "bytes"})
    placed = sorted((facts["offset"], facts["bytes"]) for facts in said)
    saved = end = 0
    for offset, size in placed:
        saved += max(min(end, offset + size) - offset, 0)
        end = max(end, offset + size)
    if saved:
        return f"Buffers that are never live together share their bytes, which saves {saved}."
    return "No bytes are reused: each buffer has its own." if placed else ""
