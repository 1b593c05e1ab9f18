"""`autotune` and `heuristics`: decorators that choose some of a launch's keywords.

Libraries subclass `Autotuner` and Dynamo reads its attributes, so these have Triton's names.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any

from minitri import knobs, settings
from minitri.driver.backend import current_device
from minitri.errors import AutotunerError, CompileTimeAssertionFailure, OutOfResources, PTXASError
from minitri.lang.source import fingerprint
from minitri.runtime import parallel, store, timing
from minitri.runtime.jit import KernelInterface, innermost
from minitri.runtime.opaque import opaque
from minitri.runtime.readers import key_reader, namer

__all__ = ["Autotuner", "Config", "Heuristics", "OutOfResources", "PTXASError", "autotune", "heuristics"]

DOES_NOT_FIT = OutOfResources, CompileTimeAssertionFailure, PTXASError
trying = contextvars.ContextVar("trying", default=False)
"""Whether launches are now the autotuner's trials, which a tool that watches launches will want to pass over."""
_OPTIONS = "num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override"
_QUANTILES = 0.5, 0.2, 0.8
_WARMUP_MS, _MEASURE_MS = 5, 25


@dataclasses.dataclass(repr=False)
class Config:
    """Values for some of a kernel's parameters and options. `pre_hook` is given all arguments before each launch."""

    kwargs: dict[str, Any]
    num_warps: int | None = 4
    num_stages: int | None = 3
    num_ctas: int | None = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], object] | None = None
    ir_override: str | None = None

    def all_kwargs(self) -> dict[str, Any]:
        keywords = {
            **self.kwargs,
            "num_warps": self.num_warps,
            "num_ctas": self.num_ctas,
            "num_stages": self.num_stages,
        }
        if self.maxnreg is None is self.ir_override and self.num_warps and self.num_ctas and self.num_stages:
            return keywords  # the usual case, in the fewest steps
        return self.kwargs | {name: value for name in _OPTIONS if (value := getattr(self, name)) is not None}

    def __hash__(self) -> int:
        return hash((frozenset(self.kwargs.items()), self.num_warps, self.num_stages))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        return f"Config({self})"


class _Chooser(KernelInterface[Any]):
    """`run` passes the grid down as a keyword, and each level repacks them all. A warm launch goes a shorter way."""

    @opaque
    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        if _OWN_RUNS.get(type(self)) is type(self).run and "run" not in self.__dict__:
            return MethodType(self._launch_on, grid)
        return super().__getitem__(grid)

    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, grid=grid, warmup=False, **kwargs)


class Autotuner(_Chooser):
    """Launches a kernel with the configuration that is fastest for the values of `key` and the arrays' dtypes."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: list[Config],
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None,
        restore_value: Iterable[str] | None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool | None = None,
    ) -> None:
        self.fn, self.arg_names, self.configs, self.keys = fn, arg_names, configs or [Config({})], key
        self._key_readers: dict[Any, Callable[..., Any]] = {}  # for each form of call, the one that last served
        self.base_fn = innermost(fn).fn
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.pre_hook: Callable[..., object] = pre_hook or self._reset_and_save
        self.post_hook: Callable[..., object] = post_hook or self._restore
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph, self._do_bench = warmup, rep, use_cuda_graph, do_bench
        self.cache_results = cache_results is not False
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.nargs: dict[str, Any] | None = None  # while tuning, the positional arguments by name
        self.restore_copies: dict[str, Any] = {}
        self._tuning = threading.RLock()

    @opaque
    def run(self, *args: Any, **kwargs: Any) -> Any:
        config = self.configs[0]
        if len(self.configs) > 1:
            key = self._key(args, kwargs)
            config = self.cache.get(key) or self._tune(key, args, kwargs)
        self.best_config = config
        return self._launch(config, args, kwargs)

    @opaque
    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        config = self.cache.get(self._key(args, kwargs)) if len(self.configs) > 1 else self.configs[0]
        if config is None or config.pre_hook is not None:
            return super()._launch_on(grid, *args, **kwargs)
        self.best_config = config
        return self.fn[grid](*args, **kwargs, **config.all_kwargs())

    def _key(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The values named in `keys`, and then the name of each array's dtype."""
        form, values = ((len(args), *kwargs), (*args, *kwargs.values())) if kwargs else (len(args), args)
        try:
            key: tuple[Any, ...] | None = self._key_readers[form](*values)
        except (KeyError, AttributeError):
            key = None
        if key is None:
            names = [*(self.arg_names[at] if at < len(self.arg_names) else None for at in range(len(args))), *kwargs]
            positions = [names.index(name) for name in self.keys if name in names and name in self.arg_names]
            classes: tuple[Any, ...] = tuple(None if hasattr(value, "dtype") else type(value) for value in values)
            reader = self._key_readers[form] = key_reader(tuple(positions), classes)
            return tuple(reader(*values))
        return key

    def _named(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self.arg_names, args, strict=False)), **kwargs, **config.all_kwargs()}

    def _launch(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if config.pre_hook is not None:
            config.pre_hook(self._named(config, args, kwargs))
        return self.fn.run(*args, **kwargs, **config.all_kwargs())

    @opaque
    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compile every configuration that pruning leaves."""
        with self._tuning:
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            configs, self.nargs = self.prune_configs(kwargs), None
        return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in configs]

    def prune_configs(self, kwargs: Mapping[str, Any]) -> list[Config]:
        configs, named = self.configs, self.nargs or {}
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, named, **kwargs))
            if not configs:
                raise AutotunerError(f"`early_config_prune` left no configuration of {self.base_fn.__name__}")
        if model := self.perf_model:
            keep = self.configs_top_k
            if isinstance(keep, float) and keep <= 1:
                keep = max(int(len(self.configs) * keep), 1)
            if not isinstance(keep, int):
                raise TypeError(f"top_k must be a count, or a fraction up to 1.0, not {keep!r}")
            if len(configs) > keep:
                configs = sorted(configs, key=lambda config: model(**named, **kwargs, **config.all_kwargs()))[:keep]
        return configs

    # Tuning

    def _tune(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        with self._tuning:
            if key in self.cache:  # another thread has just done it
                return self.cache[key]
            for config in self.configs:
                if both := kwargs.keys() & config.kwargs.keys():
                    raise ValueError(f"{', '.join(sorted(both))} is both passed to the launch and autotuned")
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            token = trying.set(True)
            try:
                if kwargs.get("warmup"):  # nothing may run, so nothing can be learnt
                    return self._first_that_fits(self.prune_configs(kwargs), args, kwargs)
                config = self._choose(key, self.prune_configs(kwargs), args, kwargs)
            finally:
                trying.reset(token)
                self.nargs = None
                _show_progress("")
            self.pre_hook(self._named(config, args, kwargs), reset_only=True)
            self.cache[key] = config
            return config

    def _choose(self, key: Any, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        device = current_device()
        if device.is_simulated and self._do_bench is None:
            return self._first_that_fits(configs, args, kwargs)

        def measure() -> bytes:
            return store.encode(configs.index(self._fastest(key, configs, args, kwargs)))

        if device.is_simulated or not (self.cache_results and knobs.autotuning.cache):
            return configs[int(measure())]
        kernel = store.code_version(), innermost(self.fn).cache_key, settings.arch(), sorted(settings.disable())
        choices = fingerprint((key, [config.all_kwargs() for config in configs]))
        return configs[int(store.fetch("tuning", store.key_of(device.properties, kernel, choices), measure))]

    def _compile(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._launch(config, args, {**kwargs, "warmup": True})

    def _first_that_fits(self, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        for config in configs[:-1]:
            try:
                self._compile(config, args, kwargs)
            except DOES_NOT_FIT:
                continue
            return config
        self._compile(configs[-1], args, kwargs)  # if none fits, this says why
        return configs[-1]

    def _fastest(self, key: Any, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        name, start = self.base_fn.__name__, time.perf_counter()
        requests = parallel.collect(functools.partial(self._compile, config, args, kwargs) for config in configs)
        parallel.compile_all(requests, current_device(), lambda *done: _show_progress(f"compiling {name}", *done))
        self.configs_timings = {}
        for count, config in enumerate(configs, 1):
            _show_progress(f"timing {name}", count, len(configs))
            self.configs_timings[config] = self._bench(*args, config=config, **kwargs)
        medians = {
            each: times[0] if isinstance(times, Sequence) else times for each, times in self.configs_timings.items()
        }
        best, self.bench_time = min(configs, key=medians.__getitem__), time.perf_counter() - start
        if medians[best] == math.inf:
            return self._first_that_fits(configs, args, kwargs)
        if settings.print_autotuning() or knobs.autotuning.print:
            _show_progress("")
            print(f"minitri tuned {name} for {key} in {self.bench_time:.2f} s, and chose {best}")
        return best

    @functools.cached_property
    def do_bench(self) -> Callable[..., Any]:
        budget = self.num_reps or _MEASURE_MS
        if self.use_cuda_graph:
            return self._do_bench or functools.partial(timing.do_bench_cudagraph, rep=budget)
        return self._do_bench or functools.partial(timing.do_bench, warmup=self.num_warmups or _WARMUP_MS, rep=budget)

    @opaque
    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> Any:
        """The median time, and the 20th and 80th percentiles."""
        named, keywords = self._named(config, args, kwargs), {**kwargs, **config.all_kwargs()}

        def call() -> None:
            if config.pre_hook is not None:
                config.pre_hook(named)
            self.pre_hook(named)
            failure = None
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                failure = error
                raise
            finally:
                self.post_hook(named, exception=failure)

        try:
            return self.do_bench(call, quantiles=_QUANTILES)
        except DOES_NOT_FIT:
            return [math.inf] * len(_QUANTILES)

    # The default hooks. Arrays have either torch's methods or NumPy's.

    def _reset_and_save(self, named: Mapping[str, Any], reset_only: bool = False) -> None:
        for array in _arrays(named, self.reset_to_zero).values():
            array.zero_() if hasattr(array, "zero_") else array.fill(0)
        if not reset_only:
            saved = _arrays(named, self.restore_value).items()
            self.restore_copies = {name: x.clone() if hasattr(x, "clone") else x.copy() for name, x in saved}

    def _restore(self, named: Mapping[str, Any], exception: Exception | None) -> None:
        for name, saved in self.restore_copies.items():
            named[name].copy_(saved) if hasattr(saved, "copy_") else named[name].__setitem__(..., saved)
        self.restore_copies = {}


def _arrays(named: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: named[name] for name in names if named[name] is not None}


def _show_progress(doing: str, done: int = 0, total: int = 0) -> None:
    """One line on a terminal, written over itself. With nothing to say, it is rubbed out."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("\r\x1b[K" + (doing and f"minitri: {doing}, {done} of {total}"), end="", file=sys.stderr, flush=True)


def autotune(
    configs: list[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool | None = None,
) -> Callable[[Any], Autotuner]:
    """Time each configuration whenever the parameters named in `key` have new values, and keep the fastest.

    Timing runs the kernel many times. The arrays named in `reset_to_zero` are cleared before each run, and those in
    `restore_value` put back after it; `pre_hook` and `post_hook` replace these two steps. `prune_configs_by` may hold
    `early_config_prune(configs, named_args, **kwargs)`, and `perf_model(**arguments)` with `top_k`.
    """
    return lambda fn: Autotuner(
        fn, fn.arg_names, configs, key, reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by, warmup,
        rep, use_cuda_graph, do_bench, cache_results,
    )  # fmt: skip


class Heuristics(_Chooser):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[Any], Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values
        self._namers: dict[int, Callable[..., dict[str, Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_namers": {}}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self._choose(dict(zip(self.arg_names, args), **kwargs), kwargs)  # noqa: B905 (`strict` would double the cost)
        return self.fn.run(*args, **kwargs)

    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (count := len(args)) not in self._namers:
            self._namers[count] = namer(self.arg_names, count)
        self._choose(self._namers[count](grid, args, kwargs), kwargs)
        return self.fn[grid](*args, **kwargs)

    def _choose(self, named: dict[str, Any], kwargs: dict[str, Any]) -> None:
        for name, rule in self.values.items():
            named[name] = kwargs[name] = rule(named)


# A subclass, or a tool that replaces `run`, expects every launch to go through it.
_OWN_RUNS: dict[type, object] = {each: each.run for each in (Autotuner, Heuristics)}


def heuristics(values: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], Heuristics]:
    """Compute some parameters from the others: `heuristics({"EVEN": lambda args: args["n"] % 2 == 0})`."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
