"""The notes beside an estimate: what was sampled, what was guessed, and what the model leaves out."""

from __future__ import annotations

from collections.abc import Iterator

from minitri.analysis.access_cost import SECTOR
from minitri.analysis.aliasing import Aliasing
from minitri.analysis.def_use import DefUse
from minitri.cost import Array, Estimate, Launch
from minitri.cost.estimates import USUAL_TRIPS
from minitri.cost.sampling import behaviour_in
from minitri.errors import Location
from minitri.explain.source import users_frame
from minitri.explain.speed.launches import Occasion
from minitri.ir import Kernel, Op, Pointer

_CONTENDED = 0.1  # of the time


def _contended(kernel: Kernel, estimate: Estimate, launch: Launch) -> Iterator[Op]:
    """The atomics whose turns at one sector would take a good part of the time, even at one turn in every cycle."""
    if not (atomics := kernel.body.find("atomic")):
        return
    def_use = DefUse(kernel)
    aliasing = Aliasing(def_use)
    traffic = behaviour_in(def_use, launch, estimate.gpu).traffic
    sizes = {at: each.bytes for at, each in enumerate(launch.arguments) if isinstance(each, Array)}
    for op in atomics:
        origins = aliasing.gone_through(op)
        if origins and origins <= sizes.keys() and (missed := traffic[op].missed):
            # `missed` is the array's bytes over the bytes that are moved, which come in whole sectors.
            turns = min(sum(sizes[at] for at in origins) / SECTOR, 1) / missed
            if turns > _CONTENDED * estimate.seconds * estimate.gpu.clock:
                yield op


def notes_on(kernel: Kernel, estimate: Estimate, occasion: Occasion) -> Iterator[str]:
    def lines(places: list[Location | None]) -> str:
        numbers = sorted({users_frame(place).line for place in places if place})
        return f"{'line' if len(numbers) == 1 else 'lines'} {', '.join(map(str, numbers))}"

    if occasion.counted:
        where = lines([place for _, place in occasion.counted])
        yield f"The data decides what runs at {where}, so a few programs were simulated."
    if unknown := [op.location for op in estimate.guessed if op.location in occasion.unknown]:
        yield f"A guess: the length of the loop at {lines(unknown)} is not known, and is taken to be {USUAL_TRIPS}."
    assert occasion.launch is not None
    given = zip(kernel.parameters, occasion.launch.arguments, strict=False)
    if unsized := [f"`{x.name}`" for x, array in given if isinstance(x.type.element, Pointer) and array is None]:
        yield f"A guess: no size is known for {', '.join(unsized)}, and so neither is how much comes from L2."
    if contended := [op.location for op in _contended(kernel, estimate, occasion.launch)]:
        yield (
            f"Many atomics of {lines(contended)} fall on the same elements. The model leaves out their waiting for "
            "each other, so the kernel may take much longer."
        )
