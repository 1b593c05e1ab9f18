"""The schedules that are one step from the planner's, for a tuner to time.

Each forces one more choice, and leaves the rest to the planner. It may not be legal, and is then set aside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from minitri.ir.schedule import LoopSchedule, Schedule
from minitri.schedule import policy
from minitri.schedule.memory import SHALLOWEST_RING
from minitri.target import MOST_THREADS, PORTABLE_CLUSTER

_FOR_A_PRODUCER = "blocks", "registers", "ring_depths", "store_bytes", "persistent", "cluster", "mma_role", "paired"
_LoopStep = Callable[[LoopSchedule], dict[str, Any]]


def neighbours(forced: Schedule, chosen: Schedule, has_idle_multiprocessors: bool = False) -> list[Schedule]:
    """`chosen` is what the planner made of the choices `forced`.

    The autotuner takes only the first few. They are in the order of what each gained over those before it, on the
    kernels of the field benchmark on an H200.
    """

    def for_the_kernel(steps: Iterable[dict[str, Any]]) -> list[Schedule]:
        return [attrs.evolve(forced, **step) for step in steps]

    def for_each_loop(steps: Iterable[_LoopStep]) -> list[Schedule]:
        return [_with_each_loop(forced, chosen, step) for step in steps]

    found = [
        *for_the_kernel([*_of_a_producer(chosen), *_of_warps(chosen, 2)]),
        *for_each_loop(_LIKELY_LOOP_STEPS),
        *for_the_kernel(_of_warps(chosen, 1 / 2, 1 / 4)),
        # It is None, and not False, for a kernel with no loop that a producer could feed.
        *for_the_kernel([{"producer": True}] if chosen.producer is False else []),
        *for_each_loop(_OTHER_LOOP_STEPS),
        *for_the_kernel(_of_cluster(chosen, has_idle_multiprocessors)),
        *for_the_kernel(_of_programs(chosen, has_idle_multiprocessors)),
    ]
    return [schedule for schedule in dict.fromkeys(found) if schedule != forced]


def _of_cluster(chosen: Schedule, has_idle_multiprocessors: bool) -> Iterator[dict[str, Any]]:
    def counts_near(blocks: int | None) -> list[int]:
        now = blocks or 1
        counts = (2 * now, 4 * now, now // 2) if now > 1 or has_idle_multiprocessors else ()
        return [count for count in counts if 1 <= count <= PORTABLE_CLUSTER]

    # The choice of a producer arises only for a loop of dots, which cannot be spread.
    if chosen.producer is None and (chosen.split or 1) == 1:
        yield from ({"spread": count} for count in counts_near(chosen.spread))
    if (chosen.loops or chosen.producer) and (chosen.spread or 1) == 1:
        yield from (
            {"split": count, **dict.fromkeys(("producer", *_FOR_A_PRODUCER))} for count in counts_near(chosen.split)
        )


def _of_programs(chosen: Schedule, has_idle_multiprocessors: bool) -> Iterator[dict[str, Any]]:
    now = chosen.programs or 1
    if chosen.producer is None and not has_idle_multiprocessors:
        counts = (2 * now, now // 2) if now > 1 else (4,)
        yield from ({"programs": count} for count in counts if count <= policy.MOST_COARSENED)


def _of_warps(chosen: Schedule, *factors: float) -> Iterator[dict[str, Any]]:
    counts = (int((chosen.warps or 0) * factor) for factor in factors)
    return ({"warps": count} for count in counts if 1 <= 32 * count <= MOST_THREADS)


def _of_a_producer(chosen: Schedule) -> Iterator[dict[str, Any]]:
    if not chosen.producer:
        return
    yield {"producer": False, **dict.fromkeys(_FOR_A_PRODUCER)}
    yield {"blocks": 1 if (chosen.blocks or 1) > 1 else 2}
    if chosen.ring_depths and max(chosen.ring_depths) > SHALLOWEST_RING:
        yield {"ring_depths": max(chosen.ring_depths) - 1}
    if chosen.store_bytes:
        yield {"store_bytes": 0}
    yield {"persistent": not chosen.persistent}
    if chosen.persistent and chosen.mma_role:
        yield {"paired": not chosen.paired}
    if chosen.persistent:
        yield {"cluster": 1 if chosen.cluster == 2 else 2}


def _with_depth(loop: LoopSchedule, change: int) -> dict[str, Any]:
    if loop.depth is None or loop.depth + change < SHALLOWEST_RING:
        return {}
    return {"loads": loop.loads, "depth": loop.depth + change}


def _with_loads(loop: LoopSchedule, loads: str) -> dict[str, Any]:
    return {} if loop.loads in (None, loads) else {"loads": loads, "depth": None}


def _negated(loop: LoopSchedule, name: str) -> dict[str, Any]:
    return {} if getattr(loop, name) is None else {name: not getattr(loop, name)}


_LIKELY_LOOP_STEPS: tuple[_LoopStep, ...] = (
    lambda loop: _with_loads(loop, "cp.async"),
    lambda loop: _with_loads(loop, "registers"),
    lambda loop: _with_depth(loop, 1),
)
_OTHER_LOOP_STEPS: tuple[_LoopStep, ...] = (
    lambda loop: _with_depth(loop, -1),
    lambda loop: _with_loads(loop, "plain"),
    lambda loop: _negated(loop, "refill") if loop.depth == SHALLOWEST_RING else {},
    lambda loop: _negated(loop, "rotate"),
    lambda loop: _negated(loop, "ping_pong"),
)


def _with_each_loop(forced: Schedule, chosen: Schedule, step: _LoopStep) -> Schedule:
    """All loops take the step together, so that a kernel with many has no more neighbours than a kernel with one."""
    for number, loop in enumerate(chosen.loops):
        if changes := step(loop):
            forced = forced.with_loop(number, attrs.evolve(forced.loop(number), **changes))
    return forced
