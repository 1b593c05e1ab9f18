"""Keeps the advice from which the model expects a gain, and says how much.

A pass knows why it could not do better, but not whether that matters. A dot of 16 rows cannot use wgmma, and yet one of
64 rows is four times the work for a kernel that has only 16. So each advised change is compiled and estimated.
"""

from __future__ import annotations

import collections
import contextlib
import io
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from minitri.cost import LATENCY, Estimate
from minitri.explain.speed.launches import Occasion
from minitri.explain.speed.remedies import REMEDIES, SPILLS, Change, ops_at
from minitri.explain.speed.wording import duration, percent
from minitri.explain.summary import Finding
from minitri.explain.trace import FRONT_END, Trace
from minitri.ir import Kernel, parse
from minitri.ir.remarks import Remark, switched_off
from minitri.runtime import compiler
from minitri.runtime.lowering import lower

# Any less is lost in the model's own error.
_LEAST_GAIN = 1.05
_A_TIE = 1.01
_LEAST_SAVING = 1e-6  # seconds
_MUCH_WASTE = 0.2  # of the time
_SAME_DATA = 0.95  # of the bytes, which a smaller grid must still move if it is to be doing the same job
_NOT_PIPELINED = "depends-on-op", "depends-on-load", "would-be-cached"  # only the author can make these changes


class Version(NamedTuple):
    kernel: Kernel
    report: str | None  # ptxas's
    remarks: Sequence[Remark]


class _Outcome(NamedTuple):
    change: Change
    cured: list[Finding]
    before: Estimate
    after: Estimate
    is_for_this_launch: bool

    @property
    def gain(self) -> float:
        return self.before.seconds / self.after.seconds

    @property
    def helps(self) -> bool:
        return self.gain >= _LEAST_GAIN and self.before.seconds - self.after.seconds >= _LEAST_SAVING


def _best(outcomes: list[_Outcome]) -> _Outcome | None:
    """The usual remedy comes first, and keeps its place unless another is clearly better."""
    top = max((each.gain for each in outcomes), default=0)
    return max(
        outcomes, key=lambda each: (each.helps, each.is_for_this_launch, min(each.gain, top / _A_TIE)), default=None
    )


def spill_findings(spilled: int | None, estimate: Estimate) -> list[Finding]:
    """`spilled` is in bytes, for each thread."""
    if not spilled:
        return []
    message = f"each thread has {spilled} bytes that do not fit in its registers, and are spilled to memory"
    share = max(estimate.spill_seconds, 0) / estimate.seconds
    details = (f"That is {percent(share)} of the estimated time",)
    return [Finding("other", False, None, SPILLS, message, details, "smaller blocks, or more warps.", code=SPILLS)]


class Adviser:
    def __init__(self, trace: Trace, report: str | None, occasion: Occasion, estimate: Estimate) -> None:
        source = trace.after(FRONT_END)
        assert source is not None and trace.finished is not None
        self.request = trace.request
        self.source = source
        self.version = Version(trace.finished, report, trace.remarks)
        self.occasion = occasion
        self.estimate = estimate
        self.given_up = [switched_off(switch).text for switch in self.request.options.given_up]  # by the launcher

    def weighed(self, findings: Sequence[Finding]) -> list[Finding]:
        """Places with the same trouble are changed together, since one alone may gain nothing."""
        groups = collections.defaultdict(list)
        for finding in findings:
            if finding.advice and finding.section != "fault":
                switches = [
                    each for each in self.request.options.disabled if switched_off(each).text in finding.message
                ]
                groups[finding.code, *switches].append(finding)
        judged: dict[Finding, Finding] = {}
        for group in groups.values():
            judged |= dict(zip(group, self._judged(group), strict=True))
        return [judged.get(finding, finding) for finding in findings]

    def _judged(self, group: list[Finding]) -> list[Finding]:
        code = group[0].code
        if code in _NOT_PIPELINED:
            return list(map(self._by_its_waits, group))
        if group[0].origins and {each.name for each in self.request.options.inserted}.issuperset(group[0].origins):
            return group  # a user's pass speaks for itself
        can_try = code in REMEDIES and not any(text in group[0].message for text in self.given_up)
        changes = REMEDIES[code](self.request, group) if can_try else ()
        outcomes = [outcome for change in changes if (outcome := self._tried(change, group))]
        best = _best(outcomes)
        if code == SPILLS and not (best and best.helps):
            return [
                _up_to(group[0], self.estimate.spill_seconds / self.estimate.seconds, "smaller blocks.", "spilling")
            ]
        return [_told(each, best) if best and each in best.cured else attrs.evolve(each, advice="") for each in group]

    def _by_its_waits(self, finding: Finding) -> Finding:
        places = {op.location for op in ops_at(self.source, [finding]) if op.name == "load"}
        share = sum(cost.waiting for at, cost in self.estimate.places.items() if at in places) / self.estimate.seconds
        return _up_to(finding, share, finding.advice, "waiting for these loads")

    def _tried(self, change: Change, group: list[Finding]) -> _Outcome | None:
        version = _compiled(change)
        cured = [each for each in group if version and self._is_cured(each, version)]
        if not version or not cured:
            return None
        outcome = _Outcome(change, cured, self.estimate, self._estimated(change, version), bool(self.occasion.launch))
        is_small = self.occasion.launch and self.estimate.waves < 1 and self.estimate.bottleneck == LATENCY
        if outcome.helps or not is_small or change.growth > 1:
            return outcome
        # A script for the simulator has small launches, in which nothing matters but latency.
        large = attrs.evolve(self.occasion, launch=None)
        before, after = (large.estimate(each.kernel, each.report) for each in (self.version, version))
        at_scale = _Outcome(change, cured, before, after, False)
        return at_scale if at_scale.helps else outcome

    def _is_cured(self, finding: Finding, version: Version) -> bool:
        if finding.code in (SPILLS, "switched-off"):
            return True
        places = {op.location for op in ops_at(self.source, [finding])}
        return not any(each.code == finding.code and each.location in places for each in version.remarks)

    def _estimated(self, change: Change, version: Version) -> Estimate:
        launch = self.occasion.launch
        for each in [attrs.evolve(launch, grid=grid) for grid in change.grids(launch.grid)] if launch else [None]:
            estimate = attrs.evolve(self.occasion, launch=each).estimate(version.kernel, version.report)
            if estimate.dram_bytes >= _SAME_DATA * self.estimate.dram_bytes:
                break
        return estimate


def _compiled(change: Change) -> Version | None:
    options = change.request.options
    try:
        with compiler.python_lock(), contextlib.redirect_stdout(io.StringIO()):
            kernel, disabled = change.request.for_lowering()
            change.edit(kernel)
            lowered = lower(kernel, disabled, change.request.passes)
        assembly = compiler.assemble(lowered.program.ptx, options.build.target, options.ptxas)
    except Exception:  # the kernel, or a user's pass, was not written for this change
        return None
    return Version(parse(lowered.gpu_ir), assembly.log if assembly else None, lowered.remarks)


def _up_to(finding: Finding, share: float, advice: str, waste: str) -> Finding:
    """For a change that cannot be tried, and can at best save this share of the time."""
    if share < _MUCH_WASTE:
        return attrs.evolve(finding, advice="")
    gain = 1 / (1 - share)
    verdict = f"up to {gain:.2f} times as fast, since {waste} is {percent(share)} of the time."
    return attrs.evolve(finding, advice=advice, gain=gain, verdict=verdict)


def _told(finding: Finding, outcome: _Outcome) -> Finding:
    gain = outcome.gain
    if not outcome.helps:
        effect = f"be {1 / gain:.2f} times as slow" if gain < 1 / _LEAST_GAIN else "gain little or nothing"
        change = outcome.change.advice.rstrip(".") if outcome.change.advice.startswith("`") else "changing this"
        return attrs.evolve(finding, advice="", gain=gain, verdict=f"leave it, since {change} would {effect}.")
    verdict = f"{gain:.2f} times as fast"
    if outcome.is_for_this_launch:
        verdict += f", from {duration(outcome.before.seconds)} to {duration(outcome.after.seconds)}"
    else:
        verdict += " on a grid that fills the GPU"
    if len(outcome.cured) > 1:
        verdict += f", with all {len(outcome.cured)} such places changed"
    return attrs.evolve(finding, advice=outcome.change.advice or finding.advice, gain=gain, verdict=f"{verdict}.")
