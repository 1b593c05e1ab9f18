"""Records what either compiler compiles, tunes and launches, and makes their autotuners choose on equal terms."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo
import triton
from torch._inductor.runtime import benchmarking
from torch._inductor.runtime.triton_heuristics import CachingAutotuner, triton_hash_to_path_key

import timers
from gpu_lock import Mode, lock
from job import Job
from patching import slow_launches, wrap, wrapped

MINITRI = "minitri" in sys.modules
FLOAT_ATOMIC = re.compile(r"\b(atom|red)\.[\w.:]*\bb?f(16|32|64)|\bcp\.reduce\.async")

Function = Callable[..., Any]


@dataclasses.dataclass
class Records:
    """`compiled` grows for as long as the process lives, since a kernel may serve several workloads."""

    compiled: list[Any] = dataclasses.field(default_factory=list)
    tunings: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    compile_s: float = 0


records = Records()


def _holding(mode: Mode) -> Function:
    def wrapper(original: Function, *args: Any, **kwargs: Any) -> Any:
        with lock(mode):
            return original(*args, **kwargs)

    return wrapper


def _counting(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Add a call's time to `compile_s`. It replaces whatever the calls within it added."""
    start = time.monotonic() - records.compile_s
    try:
        return original(*args, **kwargs)
    finally:
        records.compile_s = time.monotonic() - start


def _compiling(original: Function, *args: Any, **kwargs: Any) -> Any:
    with lock(Mode.FREE):
        return _counting(original, *args, **kwargs)


def _watch_compiler() -> None:
    if MINITRI:
        from minitri.runtime import compiler, parallel

        wrap(compiler, "compile_request", _compiling)
        wrap(compiler, "assemble", _compiling)
        if hasattr(compiler, "translate"):  # Where the front end runs by itself, it is too quick to give up the lock.
            wrap(compiler, "translate", _counting)
        wrap(parallel, "collect", _holding(Mode.FREE))
        wrap(parallel, "compile_all", _holding(Mode.FREE))
    else:
        from triton.backends.nvidia import driver

        wrap(triton, "compile", _compiling)
        wrap(triton.compiler, "compile", _compiling)
        wrap(driver, "compile_module_from_src", _compiling)

    def note_kernel(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> None:
        original(kernel, *args, **kwargs)
        records.compiled.append(kernel)

    wrap(triton.compiler.CompiledKernel, "__init__", note_kernel)


def _describe(config: triton.Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.all_kwargs().items() if name != "num_ctas")


def _finite_us(milliseconds: list[float]) -> float | None:
    return 1e3 * milliseconds[0] if milliseconds[0] < math.inf else None


def _level_autotuners(job: Job) -> None:
    def prune_configs(original: Function, tuner: Any, kwargs: Any) -> list[triton.Config]:
        configs = list(original(tuner, kwargs))
        kept = random.Random(job.seed).sample(range(len(configs)), min(job.most_configs, len(configs)))
        tuner.untimed = [configs[at] for at in sorted(kept)]
        tuner.do_bench = timers.bench
        tuner.cache_results = False
        return list(tuner.untimed)

    def bench(original: Function, tuner: Any, *args: Any, config: triton.Config, **kwargs: Any) -> Any:
        """Compile all configurations and then time them all, so that the lock is taken once."""
        if "tuned_schedule" in kwargs:  # minitri goes on to other schedules of its winner, with the same timer.
            times = original(tuner, *args, config=config, **kwargs)
            records.tunings[-1].setdefault("schedules_us", {})[str(kwargs["tuned_schedule"])] = _finite_us(times)
            return times
        if configs := vars(tuner).pop("untimed", None):
            with lock(Mode.FREE):
                for each in configs:
                    with contextlib.suppress(Exception):  # It will fail again when it is timed.
                        tuner.fn.run(*args, **{**kwargs, **each.all_kwargs(), "warmup": True})._init_handles()
            with lock(Mode.ALONE):
                tuner.timed = {id(each): original(tuner, *args, config=each, **kwargs) for each in configs}
            finite = {_describe(each): _finite_us(tuner.timed[id(each)]) for each in configs}
            records.tunings.append({"kernel": tuner.base_fn.__name__, "us": finite})
        return tuner.timed[id(config)]

    wrap(triton.runtime.Autotuner, "prune_configs", prune_configs)
    wrap(triton.runtime.Autotuner, "_bench", bench)
    if MINITRI:
        from minitri.runtime.schedule_timer import ScheduleTimer

        wrap(ScheduleTimer, "compile", _holding(Mode.FREE))
        wrap(ScheduleTimer, "time", _holding(Mode.ALONE))


def _watch_inductor() -> None:
    modes = []

    def start_compiling(_: Any) -> None:
        modes.append(lock.mode)
        lock.switch(Mode.FREE)

    wrap(CachingAutotuner, "benchmark_all_configs", _holding(Mode.ALONE))
    wrap(type(benchmarking.benchmarker), "benchmark_gpu", lambda original, self, call, **_: timers.bench(call))
    torch._dynamo.callback_handler.register_start_callback(start_compiling)
    torch._dynamo.callback_handler.register_end_callback(lambda _: lock.switch(modes.pop()))


def install(job: Job) -> None:
    _watch_compiler()
    _level_autotuners(job)
    _watch_inductor()


@contextlib.contextmanager
def watching_launches() -> Iterator[dict[Any, dict[str, Any]]]:
    """Gives a dictionary that fills with the compiled kernels that run, each with what its launch tells of it."""
    launched: dict[Any, dict[str, Any]] = {}

    def launch_metadata(original: Function, kernel: Any, grid: Any, *args: Any) -> Any:
        launched.setdefault(kernel, {"grid": list(grid or ())})
        return original(kernel, grid, *args)

    def run(original: Function, tuner: CachingAutotuner, *args: Any, **kwargs: Any) -> Any:
        """Inductor launches Triton's kernels from C++, so they have to be found by their hash."""
        result = original(tuner, *args, **kwargs)
        chosen = tuner.launchers[0]
        if not MINITRI:
            for kernel in records.compiled:
                if triton_hash_to_path_key(kernel.hash) == chosen.cache_hash:
                    launched[kernel] = {"registers": chosen.n_regs, "spills": chosen.n_spills}
        return result

    with (
        wrapped(triton.compiler.CompiledKernel, "launch_metadata", launch_metadata),
        wrapped(CachingAutotuner, "run", run),
        slow_launches(),
    ):
        yield launched


def with_float_atomics(kernels: Any) -> list[str]:
    """The names of the kernels that add floats atomically, and so in an order that changes from call to call."""
    return sorted({kernel.name for kernel in kernels if FLOAT_ATOMIC.search(kernel.asm["ptx"])})


def constants_of(kernel: Any) -> str:
    names = kernel.src.fn.arg_names
    return " ".join(f"{names[at[0]] if isinstance(at, tuple) else at}={x}" for at, x in kernel.src.constants.items())


def facts_of(kernel: Any) -> dict[str, Any]:
    metadata = kernel.metadata
    stages = (stage for stage in ("ptx", "ttir", "ttgir") if stage in kernel.asm)  # Triton's Gluon has no "ttir"
    texts = {stage: kernel.asm[stage] for stage in stages} | {"py": kernel.src.fn.src}
    if MINITRI:
        texts["remarks"] = "\n".join(f"{'+' if each.applied else '-'} {each}" for each in kernel.remarks)
    return {
        "warps": metadata.num_warps,
        "stages": metadata.num_stages,
        "shared": metadata.shared,
        "threads": getattr(metadata, "threads", 32 * metadata.num_warps),
        "registers": getattr(kernel, "n_regs", None),
        "spills": getattr(kernel, "n_spills", None),
        "constants": constants_of(kernel),
        "texts": texts,
    }
