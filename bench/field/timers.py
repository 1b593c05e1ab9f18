"""Times a workload's call and its kernels, in the same way under both compilers."""

from __future__ import annotations

import collections
import functools
import statistics
from collections.abc import Sequence

import torch

import inputs
from gpu_lock import Mode, lock

REPEATS = 9
SLOW_CALL_MS = 20


@functools.cache
def _eviction_buffer() -> torch.Tensor:
    return inputs.zeros(96 << 20, dtype=torch.int16)


def _evict_l2() -> None:
    _eviction_buffer().fill_(1)


def _time_calls(call: inputs.Call, count: int) -> list[float]:
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    torch.cuda._sleep(800_000 * count)  # This lets the host run ahead, so that its time does not count.
    for start, end in events:
        if hasattr(call, "prepare"):  # minitri's autotuner restores the arrays that a kernel updates, untimed.
            call.prepare()
        _evict_l2()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def bench(call: inputs.Call, quantiles: Sequence[float] | None = None, repeats: int = 7) -> float | list[float]:
    """The median milliseconds with a cold L2 cache. Every autotuner is given this, and a slow call is timed once."""
    with lock(Mode.ALONE):
        call()
        times = _time_calls(call, 1)
        if times[0] <= SLOW_CALL_MS:
            times += _time_calls(call, repeats - 1)
    median = statistics.median(times)
    return [median] * len(quantiles) if quantiles else median


def profiler() -> torch.profiler.profile:
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def profile(call: inputs.Call) -> list[dict[str, list[float]]]:
    """For each repeat, the microseconds of each launch, by the kernel's name."""
    with profiler() as profiled, lock(Mode.ALONE):
        for _ in range(REPEATS + 1):
            _evict_l2()
            call()
        torch.cuda.synchronize()
    events = [each for each in profiled.profiler.kineto_results.events() if each.device_type().name == "CUDA"]
    repeats: list[dict[str, list[float]]] = []
    for event in sorted(events, key=lambda each: each.start_ns()):
        if "FillFunctor<short>" in event.name():  # The eviction begins each repeat.
            repeats.append(collections.defaultdict(list))
        elif repeats:
            repeats[-1][event.name()].append(event.duration_ns() / 1e3)
    return repeats[1:]
