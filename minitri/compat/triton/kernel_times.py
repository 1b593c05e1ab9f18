"""Triton's timers that count only the time that kernels run. It asks Proton for that, and minitri torch's profiler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from minitri.collector import collector_paused
from minitri.driver.backend import current_device
from minitri.runtime import timing

_MOST_RUNS = 500
_EVICTION = "FillFunctor<c10::complex<double>"  # no function that is being timed is likely to fill such a tensor


def _summarize_statistics(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> Any:
    return timing.summary(quantiles, return_mode)(times)


def kernel_milliseconds(events: Iterable[Any]) -> list[float]:
    """The kernels' time in each run, from the profiler's events. Every run begins by evicting the L2 cache."""
    runs: list[float] = []
    on_gpu = [event for event in events if event.device_type().name == "CUDA"]
    for event in sorted(on_gpu, key=lambda each: each.start_ns()):
        if _EVICTION in event.name():
            runs.append(0.0)
        elif runs and not event.name().startswith(("Memcpy", "Memset")):
            runs[-1] += event.duration_ns() / 1e6
    if not runs:
        raise RuntimeError("torch's profiler saw no kernel. Another profiler may be running; `do_bench` needs none.")
    return runs


def do_bench_proton(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Like `do_bench`, but without the gaps between kernels, copies and fills. On a GPU it needs torch."""
    summarise = timing.summary(quantiles, return_mode)
    times = timing.do_bench(fn, warmup, rep / 4, grad_to_none, return_mode="all")
    if current_device().is_simulated:
        return summarise(times)
    import torch

    eviction = torch.empty(timing.EVICTION_BYTES // 16, dtype=torch.complex128, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiled:
        for _ in range(min(4 * len(times), _MOST_RUNS)):
            timing.drop_gradients(grad_to_none)
            eviction.fill_(1)
            fn()
        torch.cuda.synchronize()
    return summarise(kernel_milliseconds(profiled.profiler.kineto_results.events()))


def do_bench_cudagraph_proton(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """A graph would change only the gaps between kernels, which are not counted, so none is made."""
    return do_bench_proton(fn, rep / 4, rep, grad_to_none, quantiles, return_mode)


@contextlib.contextmanager
def cuda_graph_without_gc(*arguments: Any, **keywords: Any) -> Iterator[Any]:
    """`torch.cuda.graph`, with no collection to free memory in the middle of the capture."""
    import torch

    with collector_paused(), torch.cuda.graph(*arguments, **keywords) as graph:
        yield graph
