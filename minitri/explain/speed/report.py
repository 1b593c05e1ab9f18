"""The estimate as people read it: the time, the bottleneck, a roofline, the filling of the chip, and each line."""

from __future__ import annotations

import collections
import math
import os
from collections.abc import Iterator, Mapping

import attrs

from minitri.cost import LATENCY, Estimate, PlaceCost, Unit
from minitri.cost.timing import CONSTANTS
from minitri.errors import Location
from minitri.explain.source import users_frame
from minitri.explain.speed.launches import Occasion
from minitri.explain.speed.notes import notes_on
from minitri.explain.speed.padding import padding_shares
from minitri.explain.speed.wording import duration, html_table, percent, rate, rounded, text_table
from minitri.explain.trace import Trace
from minitri.ir import Kernel
from minitri.ir.ops import MULTIPLYING

MEMORY = "global memory"
KINDS = {
    MEMORY: "bytes to and from DRAM and L2, and atomics",
    "shared memory and L1": "turns of the banks, and the cache lines that scattered accesses touch",
    "tensor cores": "dots",
    "special functions": "exponentials, logarithms, roots, division and most conversions",
    "arithmetic": "all other instructions",
    "waiting": "for loads and barriers, with no other warp to run",
    "padding": "work on the elements that fill a block out",
    "spills": "registers that are kept in memory",
    "start-up": "the launch itself",
}
"""What a line's time is spent on."""
_KIND_OF = {
    Unit.DRAM: MEMORY,
    Unit.L2: MEMORY,
    Unit.ATOMIC: MEMORY,
    Unit.L1: "shared memory and L1",
    Unit.TENSOR: "tensor cores",
    Unit.SPECIAL: "special functions",
}
_WORTH_PRINTING = 0.03  # of the time
_F64_DOTS = 1 / 16  # of the tensor cores' rate for 16-bit numbers


@attrs.frozen
class LineCost:
    location: Location | None  # of the line's costliest expression. None for what belongs to no line
    parts: dict[str, float]  # seconds, by the keys of KINDS, and the largest first

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def place(self) -> str:
        frame = self.location and users_frame(self.location)
        return f"{os.path.basename(frame.file)}:{frame.line}" if frame else "kernel"

    @property
    def text(self) -> str:
        return users_frame(self.location).source_line().strip() if self.location else ""


@attrs.frozen(repr=False)
class Speed:
    """An estimate for one launch on one GPU, with a cold L2 cache."""

    estimate: Estimate
    lines: tuple[LineCost, ...]  # the costliest first
    blocks: int  # a persistent block counts once for each program that it runs
    arithmetic: str  # the units that do most of it
    flops: float  # that they do
    peak_flops: float  # that they can do in a second
    notes: tuple[str, ...]

    @classmethod
    def of(cls, trace: Trace, estimate: Estimate, occasion: Occasion) -> Speed:
        assert occasion.launch is not None and trace.finished is not None
        blocks = math.prod(occasion.launch.grid) if trace.finished.launch.resident else estimate.blocks
        lines = _lines(estimate, padding_shares(trace))
        notes = tuple(notes_on(trace.finished, estimate, occasion))
        return cls(estimate, lines, blocks, *_arithmetic(trace, estimate), notes)

    @property
    def gpu(self) -> str:
        return self.estimate.gpu.name

    @property
    def seconds(self) -> float:
        return self.estimate.seconds

    @property
    def bottleneck(self) -> str:
        return str(self.estimate.bottleneck)

    @property
    def share_of_bandwidth(self) -> float:
        return self.estimate.dram_bytes / self.seconds / self.estimate.gpu.dram_rate

    @property
    def share_of_arithmetic(self) -> float:
        return self.flops / self.seconds / self.peak_flops

    @property
    def share_of_peak(self) -> float:
        """Of the roofline: the least time that its bytes and its arithmetic allow, over its time."""
        return max(self.share_of_bandwidth, self.share_of_arithmetic)

    @property
    def multiprocessors_used(self) -> int:
        return min(self.estimate.blocks, self.estimate.gpu.multiprocessors)

    def why(self) -> str:
        estimate = self.estimate
        busiest = max(estimate.bounds, key=estimate.bounds.__getitem__, default=None)
        busy = percent(min(estimate.bounds[busiest] / self.seconds, 1)) if busiest else ""
        if self.bottleneck != LATENCY:
            return f"The bottleneck is {busiest}: busy for {busy} of the time."
        detail = f": the busiest unit, {busiest}, works for {busy} of the time" if busiest else ""
        return f"The bottleneck is latency{detail}."

    def roofline(self) -> str:
        moving = rate(self.estimate.dram_bytes / self.seconds, "B")
        rates = f"{moving} of DRAM's {rate(self.estimate.gpu.dram_rate, 'B')}"
        if self.flops:
            doing = rate(self.flops / self.seconds, "FLOP")
            rates += f", and {doing} of the {self.arithmetic}' {rate(self.peak_flops, 'FLOP')}"
        return f"It reaches {percent(self.share_of_peak)} of the roofline: {rates}."

    def filling(self) -> str:
        estimate = self.estimate
        count = estimate.gpu.multiprocessors
        blocks = f"{self.blocks:,} {'block' if self.blocks == 1 else 'blocks'}"
        if self.blocks < count:
            return f"With {blocks}, {count - self.blocks} of the {count} multiprocessors have nothing to do."
        waves = self.blocks / (count * estimate.resident)
        room = f"{count} multiprocessors hold {estimate.resident} each"
        if waves <= 1:
            return f"All {blocks} run at once, in {percent(waves)} of the room: {room}."
        last = waves - math.ceil(waves) + 1
        if self.blocks > estimate.blocks:
            blocks = f"The blocks are persistent, and their {self.blocks:,} programs"
        return f"{blocks} make {rounded(waves)} waves, the last {percent(last)} full: {room}."

    def sentences(self) -> list[str]:
        return [f"{duration(self.seconds)}. {self.why()}", self.roofline(), self.filling(), *self.notes]

    def _rows(self, least: float) -> Iterator[list[str]]:
        for line in self.lines:
            if line.seconds >= least * self.seconds:
                kinds = [kind for kind, seconds in line.parts.items() if seconds >= 0.15 * line.seconds]
                yield [
                    percent(line.seconds / self.seconds),
                    duration(line.seconds),
                    line.place,
                    ", ".join(kinds),
                    line.text,
                ]

    def table(self) -> list[str]:
        """The lines that matter, as text."""
        return text_table(
            [[*row, text if len(text) < 48 else f"{text[:44]}..."] for *row, text in self._rows(_WORTH_PRINTING)], 2
        )

    def __repr__(self) -> str:
        return "\n".join([f"Estimated for the {self.gpu}", *self.sentences(), *self.table()])

    def _repr_html_(self) -> str:
        rows = [["Share", "Time", "Line", "Spent on", "Source"], *self._rows(0.005)]
        return html_table([f"Estimated for the {self.gpu}", *self.sentences()], rows, 2)


def _arithmetic(trace: Trace, estimate: Estimate) -> tuple[str, float, float]:
    gpu = estimate.gpu
    cycles = gpu.multiprocessors * gpu.clock
    if estimate.tensor_flops:
        return "tensor cores", estimate.tensor_flops, cycles * gpu.target.dot_rate * _dot_speed(trace.finished)
    if estimate.bounds.get(Unit.DOUBLE, 0) > estimate.bounds.get(Unit.FLOAT, 0):
        return "f64 units", estimate.other_flops, cycles * 2 * gpu.double_rate
    return "f32 units", estimate.other_flops, cycles * 2 * gpu.target.float_rate


def _dot_speed(kernel: Kernel | None) -> float:
    """Of the quickest type that a dot has, against 16-bit numbers."""
    sizes = [op.a.type.element.bytes for op in kernel.body.find(*MULTIPLYING)] if kernel else []
    return max((_F64_DOTS if size == 8 else 2 / size for size in sizes), default=1)


def _parts(cost: PlaceCost, estimate: Estimate, padding: float) -> Iterator[tuple[str, float]]:
    """As in the model, the use of a unit counts for more the busier that unit is."""
    busiest = max(estimate.bounds.values())
    power = CONSTANTS.units_overlap - 1
    weights = {unit: used * (estimate.bounds[unit] / busiest) ** power for unit, used in cost.bounds.items()}
    yield "waiting", cost.waiting
    for unit, weight in weights.items():
        kind = _KIND_OF.get(unit, "arithmetic")
        seconds = (cost.seconds - cost.waiting) * weight / sum(weights.values())
        wasted = 0 if kind == MEMORY else seconds * padding  # padding is never loaded or stored
        yield kind, seconds - wasted
        yield "padding", wasted


def _lines(estimate: Estimate, padding: Mapping[Location | None, float]) -> tuple[LineCost, ...]:
    """The model shares all the time out among the places. Spills and the launch are taken back from them."""
    apart = {"spills": max(estimate.spill_seconds, 0), "start-up": CONSTANTS.launch / estimate.gpu.clock}
    scale = 1 - sum(apart.values()) / estimate.seconds
    sums: dict[tuple[str, int] | None, dict[str, float]] = collections.defaultdict(dict, {None: apart})
    firsts: dict[tuple[str, int] | None, Location | None] = {None: None}
    for place, cost in sorted(estimate.places.items(), key=lambda item: -item[1].seconds):
        frame = place and users_frame(place)
        line = (frame.file, frame.line) if frame else None
        firsts.setdefault(line, place)
        for kind, seconds in _parts(cost, estimate, padding.get(place, 0)):
            sums[line][kind] = sums[line].get(kind, 0) + seconds * scale
    lines = (
        LineCost(
            firsts[line], {kind: parts[kind] for kind in sorted(parts, key=lambda k: -parts[k]) if parts[kind] > 0}
        )
        for line, parts in sums.items()
    )
    return tuple(sorted(lines, key=lambda line: -line.seconds))
