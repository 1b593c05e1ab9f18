"""Timing a function on the device, as `testing.do_bench` and the autotuner do."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minitri.driver.array import DeviceArray
from minitri.driver.backend import current_place
from minitri.driver.streams import warn_of_simulated_time
from minitri.errors import OutOfDeviceMemory

EVICTION_BYTES = 256 << 20  # several times any GPU's L2 cache
_MOST_RUNS = 2000
_FEWEST_TRIALS = 5  # restoring large arrays may use up the time that was meant for many runs
_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


class Trial:
    """A function whose inputs must be restored before each call. `do_bench` does that outside the time it measures."""

    def __init__(self, run: Callable[[], object], restores: Sequence[Callable[[], object]]) -> None:
        self._run = run
        self._restores = restores
        self._is_ready = True

    def prepare(self) -> None:
        if not self._is_ready:
            for restore in self._restores:
                restore()
            self._is_ready = True

    def __call__(self) -> None:
        self.prepare()
        self._is_ready = False
        self._run()


def summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    return lambda times: np.quantile(times, quantiles[0] if len(quantiles) == 1 else quantiles).tolist()


def drop_gradients(tensors: Iterable[Any] | None) -> None:
    for tensor in tensors or ():
        tensor.grad = None


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes with a cold L2 cache, over about `rep` ms of runs after `warmup` ms of others.

    On the simulator it is the time of one simulation, and comes with a warning.
    """
    summarise = summary(quantiles, return_mode)
    fn()
    device, stream = current_place()  # only now: `fn` may be what starts torch's use of the GPU
    eviction = None

    def prepare() -> None:
        drop_gradients(grad_to_none)
        if isinstance(fn, Trial):
            fn.prepare()
        if eviction is not None:
            eviction.zero_()

    if device.is_simulated:
        warn_of_simulated_time()
        return summarise(device.time([fn], prepare, stream))
    with contextlib.suppress(OutOfDeviceMemory):  # on a full GPU, a warm cache is better than no figure
        eviction = DeviceArray(EVICTION_BYTES, np.uint8)

    def whole_run() -> None:
        prepare()
        fn()

    estimate = max(min(device.time([whole_run] * 3, lambda: None, stream)), 1e-3)
    unmeasured, measured = (min(max(round(budget / estimate), 1), _MOST_RUNS) for budget in (warmup, rep))
    if isinstance(fn, Trial):
        measured = max(measured, _FEWEST_TRIALS)
    return summarise(device.time([fn] * (unmeasured + measured), prepare, stream)[unmeasured:])


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Like `do_bench`, but replays a CUDA graph of `rep` ms of calls, so that no launch is timed. It needs torch."""
    summarise = summary(quantiles, return_mode)
    if current_place()[0].is_simulated or isinstance(fn, Trial):  # a graph's time would include the restoring
        return do_bench(fn, rep / 4, rep, grad_to_none, quantiles, return_mode)
    import torch

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        calls = min(max(round(rep / max(do_bench(fn, 0, 1, grad_to_none), 1e-3)), 1), _MOST_RUNS)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                drop_gradients(grad_to_none)
                fn()
        device, stream = current_place()
        return summarise([total / calls for total in device.time([graph.replay] * 10, lambda: None, stream)])
