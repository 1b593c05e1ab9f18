"""`autotune`: times a kernel's configurations, and launches the fastest.

Libraries subclass `Autotuner` and Dynamo reads its attributes, so these have Triton's names.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from minitri import knobs, settings
from minitri.driver.backend import current_device
from minitri.driver.backup import NoBackup
from minitri.errors import AutotunerError, CompilationError, CompileTimeAssertionFailure, OutOfResources, PTXASError
from minitri.ir.schedule import Schedule
from minitri.runtime import choices, parallel, refinement, timing, trials
from minitri.runtime.choices import Choice
from minitri.runtime.choosers import OWN_RUNS, Chooser, Heuristics, heuristics
from minitri.runtime.config import Config
from minitri.runtime.jit import deferring, innermost
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.opaque import opaque
from minitri.runtime.options import TUNED_SCHEDULE
from minitri.runtime.progress import show_progress
from minitri.runtime.readers import key_reader
from minitri.runtime.schedule_timer import PLANNERS
from minitri.runtime.tensor_descriptor import TensorDescriptor

__all__ = ["Autotuner", "Config", "Heuristics", "OutOfResources", "PTXASError", "autotune", "heuristics"]

DOES_NOT_FIT = OutOfResources, CompileTimeAssertionFailure, PTXASError
_CANNOT_START = (*DOES_NOT_FIT, CompilationError)
"""A launch that raises one of these has run nothing, so another configuration may take its place."""
trying = contextvars.ContextVar("trying", default=False)
"""Whether launches are now the autotuner's trials, which a tool that watches launches will want to pass over."""
_QUANTILES = 0.5, 0.2, 0.8
_WARMUP_MS = 5
_MEASURE_MS = 25
_FEWEST_RUNS = 5  # of each configuration, by a timer that really measures


class Autotuner(Chooser):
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
        self.fn = fn
        self.arg_names = arg_names
        self.configs = configs or [Config({})]
        self.keys = key
        self._key_readers: dict[Any, Callable[..., Any]] = {}  # for each form of call, the one that last served
        self.base_fn = innermost(fn).fn
        self.reset_to_zero = list(reset_to_zero or ())
        self.restore_value = list(restore_value or ())
        self._check_names()
        self.user_defined_pre_hook = bool(pre_hook)
        self.user_defined_post_hook = bool(post_hook)
        self.pre_hook: Callable[..., object] = pre_hook or self._reset_and_save
        self.post_hook: Callable[..., object] = post_hook or self._restore
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups = warmup
        self.num_reps = rep
        self.use_cuda_graph = use_cuda_graph
        self._do_bench = do_bench
        self.cache_results = cache_results is not False
        self.cache: dict[tuple[Any, ...], Config] = {}
        self._replaced: dict[tuple[Any, ...], list[Config]] = {}  # choices that some other arguments did not fit
        # By a key and its configuration's identity. `cache` has only the user's own objects, which libraries look for.
        self._refined: dict[tuple[Any, int], Choice] = {}
        self.nargs: dict[str, Any] | None = None  # while tuning, the positional arguments by name
        self.restore_copies: dict[str, Any] = {}
        self.configs_timings: dict[Config, Any] = {}  # of the last tuning
        self._runs = 0  # that its timer made
        self._tuning = threading.RLock()

    def _check_names(self) -> None:
        """A misspelt key would silently share one choice among all its values.

        Triton 3.9 refuses one. But 3.6 does not, and a library that is written for it must still import.
        """
        function = innermost(self.fn)
        lists = {"key": self.keys, "reset_to_zero": self.reset_to_zero, "restore_value": self.restore_value}
        for keyword, names in lists.items():
            unknown = [name for name in names or () if name not in self.arg_names]
            if unknown and len(function.params) == len(function.arg_names):  # a `**META` takes any name
                warnings.warn(
                    f"`{keyword}` names {', '.join(map(repr, unknown))}, but the parameters of {function.__name__} "
                    f"are {', '.join(self.arg_names)}",
                    stacklevel=4,
                )

    @opaque
    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1:
            return self._launch(self.configs[0], args, kwargs)
        key = self._key(args, kwargs)
        unfit: list[Config] = []
        config = self.cache.get(key) or self._tune(key, unfit, args, kwargs)
        while config is not None:
            try:
                return self._launch(config, args, kwargs | self._schedule_for(key, config))
            except _CANNOT_START:  # the choice was made for arguments that differ in something outside the key
                unfit.append(config)
                if (config := self._tune(key, unfit, args, kwargs)) is None:
                    raise
        raise AutotunerError(f"pruning left no configuration of {self.base_fn.__name__}")

    @opaque
    def _launch_on(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        config = self.cache.get(key := self._key(args, kwargs)) if len(self.configs) > 1 else self.configs[0]
        if config is not None and config.pre_hook is None:
            self.best_config = config
            keywords = config.all_kwargs()
            if self._refined and len(self.configs) > 1:
                keywords = keywords | self._schedule_for(key, config)
            try:
                return self.fn[grid](*args, **kwargs, **keywords)
            except _CANNOT_START:
                pass  # `run` meets the failure again, and deals with it
        return super()._launch_on(grid, *args, **kwargs)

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

    def _schedule_for(self, key: Any, config: Config) -> dict[str, Schedule]:
        """As a keyword of the launch, if it is not the planner's."""
        choice = self._refined.get((key, id(config)))
        return {TUNED_SCHEDULE: choice.schedule} if choice else {}

    def _launch(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(self._named(config, args, kwargs))
        return self.fn.run(*args, **kwargs, **config.all_kwargs())

    @opaque
    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compile every configuration that pruning leaves."""
        return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in self.pruned_for(args, kwargs)]

    def pruned_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Config]:
        with self._tuning:
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            configs = self.prune_configs(kwargs)
            self.nargs = None
        return configs

    def prune_configs(self, kwargs: Mapping[str, Any]) -> list[Config]:
        configs = self.configs
        named = self.nargs or {}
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

    def _tune(self, key: Any, unfit: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config | None:
        """The configuration for a key, other than those that this launch has found unfit. None if there is none."""
        with self._tuning:
            if key in self.cache and self.cache[key] not in unfit:  # another thread has just done it
                return self.cache[key]
            for config in self.configs:
                if both := kwargs.keys() & config.kwargs.keys():
                    raise ValueError(f"{', '.join(sorted(both))} is both passed to the launch and autotuned")
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            token = trying.set(True)
            deferred = deferring.set(None)  # a choice needs each kernel, or its error, at once
            try:
                chosen = self._choose(key, unfit, args, kwargs)
            finally:
                deferring.reset(deferred)
                trying.reset(token)
                self.nargs = None
                show_progress("")
            if chosen is None or kwargs.get("warmup"):
                return chosen
            self.pre_hook(self._named(chosen, args, kwargs), reset_only=True)
            if self.reset_to_zero and kwargs.get("stream") is not None:  # the arrays were cleared on another stream
                current_device().synchronize()
            if unfit and key in self.cache and self.cache[key] not in self._replaced.setdefault(key, []):
                self._replaced[key].append(self.cache[key])
            self.cache[key] = chosen
            return chosen

    def _choose(self, key: Any, unfit: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config | None:
        configs = self.prune_configs(kwargs)
        candidates = [config for config in configs if config not in unfit]
        if not candidates:
            return None
        device = current_device()
        if kwargs.get("warmup"):
            return self._first_that_fits(candidates, args, kwargs)
        if knobs.runtime.interpret or (device.is_simulated and self._do_bench is None):  # nothing can be learnt
            return self._announce(key, self._first_that_fits(candidates, args, kwargs), {}, recalled=False)
        # Launches that take turns with two kinds of arguments must not tune each time.
        if unfit and (earlier := [config for config in self._replaced.get(key, ()) if config in candidates]):
            return earlier[0]
        measure = functools.partial(self._fastest, key, candidates, args, kwargs)
        before = self.configs_timings
        if device.is_simulated or not (self.cache_results and knobs.autotuning.cache):
            best = measure()
        else:
            entry = choices.entry_for(device, innermost(self.fn), key, configs)
            best = choices.recall_or_measure(entry, configs, unfit, measure)
        timings = {} if self.configs_timings is before else self.configs_timings
        recalled = best is not None and not timings
        best = best or Choice(self._first_that_fits(candidates, args, kwargs))
        self._refined.pop((key, id(best.config)), None)
        if best.schedule != PLANNERS:
            self._refined[key, id(best.config)] = best
        return self._announce(key, best.config, timings, recalled)

    def _announce(self, key: Any, chosen: Config, timings: dict[Config, Any], recalled: bool) -> Config:
        if (listener := knobs.autotuning.listener) is not None:
            listener(
                fn=innermost(self.fn), key=key, best_config=chosen, configs_timings=timings,
                duration=self.bench_time if timings else None, cache_hit=recalled,
            )  # fmt: skip
        return chosen

    def _keywords(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords with which to compile a configuration."""
        # A hook may change arrays, of which there is no copy yet. But a descriptor gets its block shape from it.
        if config.pre_hook is not None and _holds_descriptor((*args, *kwargs.values())):
            config.pre_hook(self._named(config, args, kwargs))
        return {**kwargs, **config.all_kwargs()}

    def _compile(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.fn.run(*args, **self._keywords(config, args, kwargs) | {"warmup": True})

    def _first_that_fits(self, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        for config in configs[:-1]:
            try:
                self._compile(config, args, kwargs)
            except DOES_NOT_FIT:
                continue
            return config
        self._compile(configs[-1], args, kwargs)  # if none fits, this says why
        return configs[-1]

    def _fastest(
        self, key: Any, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Choice | None:
        """None if no configuration can be timed."""
        name = self.base_fn.__name__
        start = time.perf_counter()
        requests = parallel.collect(functools.partial(self._compile, config, args, kwargs) for config in configs)
        parallel.compile_all(requests, current_device(), lambda *done: show_progress(f"compiling {name}", *done))
        self.configs_timings = {}
        self._runs = 0
        for count, config in enumerate(configs, 1):
            show_progress(f"timing {name}", count, len(configs))
            self.configs_timings[config] = self._bench(*args, config=config, **kwargs)
        medians = {each: _median(times) for each, times in self.configs_timings.items()}
        best = min(configs, key=medians.__getitem__)
        is_timed = medians[best] < math.inf
        schedule = self._refine(best, medians[best], configs, args, kwargs) if is_timed else PLANNERS
        self.bench_time = time.perf_counter() - start
        if not is_timed:
            return None
        if settings.print_autotuning() or knobs.autotuning.print:
            show_progress("")
            how = "" if schedule == PLANNERS else f" with {schedule}"
            print(f"minitri tuned {name} for {key} in {self.bench_time:.2f} s, and chose {best}{how}")
        return Choice(best, schedule)

    def _refine(
        self, best: Config, milliseconds: float, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Schedule:
        """The schedule for the winner. A user's timer that scarcely runs the kernel is scoring the configurations."""
        count = min(settings.autotune_schedules(), len(configs))
        only_scores = self.do_bench is self._do_bench and self._runs < _FEWEST_RUNS * len(configs)
        if not count or only_scores or _has_autotuner(self.fn):
            return PLANNERS
        kernel = self._compile(best, args, kwargs)
        if not isinstance(kernel, CompiledKernel) or not refinement.is_worth_refining(kernel, milliseconds):
            return PLANNERS

        def measure(other: CompiledKernel) -> float:
            keywords = {**kwargs, TUNED_SCHEDULE: other.request.options.schedule}
            return float(_median(self._bench(*args, config=best, **keywords)))

        timed = (each for each in configs if _median(self.configs_timings[each]) < math.inf)
        twins = (each for each in timed if (each.kwargs, each.num_stages) == (best.kwargs, best.num_stages))
        timed_warps = {self._compile(each, args, kwargs).schedule.warps for each in twins}
        # An author who gives every configuration the same warps may count on the same sums for every key.
        keeps_sums = len({each.num_warps for each in self.configs}) == 1
        candidates = refinement.candidates_for(kernel, timed_warps, keeps_sums)
        return refinement.best_schedule(kernel, candidates, count, current_device(), measure)

    @functools.cached_property
    def do_bench(self) -> Callable[..., Any]:
        budget = self.num_reps or _MEASURE_MS
        if self.use_cuda_graph:
            return self._do_bench or functools.partial(timing.do_bench_cudagraph, rep=budget)
        return self._do_bench or functools.partial(timing.do_bench, warmup=self.num_warmups or _WARMUP_MS, rep=budget)

    @opaque
    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> Any:
        """The median time, and the 20th and 80th percentiles. Libraries' own tuners call this too."""
        named = self._named(config, args, kwargs)
        keywords = self._keywords(config, args, kwargs)
        if "stream" not in self.arg_names:  # the timer and the hooks work on the current stream
            keywords.pop("stream", None)
        # The backup does the work of the default hooks, and is not timed.
        has_hooks = (self.pre_hook, self.post_hook) != (self._reset_and_save, self._restore)
        if not has_hooks:
            self._reset_and_save(named, reset_only=True)
        hooks = functools.partial(self.between_hooks, named) if has_hooks else contextlib.nullcontext

        def call() -> None:
            self._runs += 1
            if config.pre_hook is not None:
                config.pre_hook(named)
            with hooks():
                self.fn.run(*args, **keywords)

        try:
            try:
                program, binding = trials.compile_launch(self.fn, args, keywords)
            except Exception:
                with hooks():  # to `post_hook`, a failure to compile is a failed run
                    raise
            with trials.undoing(program, binding, {} if has_hooks else _arrays(named, self.restore_value)) as restores:
                return self.do_bench(timing.Trial(call, restores) if restores else call, quantiles=_QUANTILES)
        except NoBackup as error:
            warnings.warn(f"{self.base_fn.__name__} is not tuned, since {error}", RuntimeWarning, stacklevel=1)
        except DOES_NOT_FIT:
            pass
        return [math.inf] * len(_QUANTILES)

    @contextlib.contextmanager
    def between_hooks(self, named: Mapping[str, Any]) -> Iterator[None]:
        self.pre_hook(named)
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
            raise
        finally:
            self.post_hook(named, exception=failure)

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


OWN_RUNS[Autotuner] = Autotuner.run


def _median(times: Any) -> Any:
    """Of what a timer gives."""
    return times[0] if isinstance(times, Sequence) else times


def _has_autotuner(kernel: Any) -> bool:
    """Of two, the inner one chooses the schedule."""
    return isinstance(kernel, Autotuner) or (kernel is not innermost(kernel) and _has_autotuner(kernel.fn))


def _holds_descriptor(value: Any) -> bool:
    return any(map(_holds_descriptor, value)) if isinstance(value, tuple) else isinstance(value, TensorDescriptor)


def _arrays(named: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: named[name] for name in names if named[name] is not None}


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

    Timing runs the kernel many times, and then puts back the arrays that it wrote. The arrays named in `reset_to_zero`
    are cleared for each run and for the launch itself, and those in `restore_value` are put back after each run;
    `pre_hook` and `post_hook` replace these two steps. `prune_configs_by` may hold
    `early_config_prune(configs, named_args, **kwargs)`, and `perf_model(**arguments)` with `top_k`.
    """
    return lambda fn: Autotuner(
        fn, fn.arg_names, configs, key, reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by, warmup,
        rep, use_cuda_graph, do_bench, cache_results,
    )  # fmt: skip
