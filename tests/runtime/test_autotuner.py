"""`autotune` and `heuristics`. Timings come from a table, never from a clock."""

import io
import sys

import numpy as np
import pytest
from support.kernels import afresh, load_module, write_module

import minitri
import minitri.language as tl
from minitri import Config, settings
from minitri.errors import AutotunerError, CompileTimeAssertionFailure
from minitri.runtime import compiler, parallel, store, timing


@minitri.jit
def accumulate(total_ptr, n, STEP: tl.constexpr):
    tl.static_assert(STEP < 100, "STEP is too large")
    tl.store(total_ptr, tl.load(total_ptr) + STEP)


def steps(*values, **keywords):
    return [Config({"STEP": value}, **keywords) for value in values]


def scripted(*times):
    """A `do_bench` that runs the kernel twice, and answers with the next of these."""
    answers = iter(times)

    def do_bench(call, quantiles, **budgets):
        call()
        call()
        return [next(answers)] * len(quantiles)

    return do_bench


def tuned(configs, **keywords):
    return minitri.autotune(configs, ["n"], cache_results=False, **keywords)(afresh(accumulate))


@pytest.mark.simulator
def test_the_simulator_takes_the_first_that_fits_and_stores_no_choice(fresh_cache):
    kernel = minitri.autotune([Config({"STEP": 2}, num_warps=64), *steps(100, 3, 4)], ["n"])(accumulate)
    total = np.zeros(1, np.int32)
    kernel[(1,)](total, 5)
    assert total[0] == 3 and kernel.best_config.kwargs == {"STEP": 3}
    assert not list(fresh_cache.glob("*.tuning"))


def test_the_fastest_is_kept_for_each_key_and_dtype():
    kernel = tuned(steps(2, 100, 3), do_bench=scripted(5, 1, 1, 5, 5, 1), restore_value=["total_ptr"])
    launches = [(np.int32, 8), (np.int32, 8), (np.int32, 24), (np.int64, 8), (np.int32, 24)]
    totals = [np.full(1, 10, dtype) for dtype, _ in launches]
    for total, (_, n) in zip(totals, launches):
        kernel[lambda meta: (1 + 0 * meta["STEP"],)](total, n=n)
    assert [total[0] for total in totals] == [13, 13, 12, 13, 12]
    assert list(kernel.cache) == [(8, "int32"), (24, "int32"), (8, "int64")]


def test_the_key_follows_an_argument_that_is_sometimes_an_array():
    @minitri.jit
    def kernel(total_ptr, extra, n, STEP: tl.constexpr):
        tl.store(total_ptr, STEP)

    tuner = minitri.autotune(steps(2, 3), ["n"], do_bench=scripted(1, 2, 2, 1, 1, 2), cache_results=False)(kernel)
    total, half = np.zeros(1, np.int32), np.zeros(1, np.float16)
    for extra, expected in [(None, 2), (half, 3), (7, 2), (half, 3), (total, 2), (None, 2)]:
        for positional, keywords in [((extra, 8), {}), ((extra,), {"n": 8}), ((), {"n": 8, "extra": extra})]:
            tuner[(1,)](total, *positional, **keywords)
            assert total[0] == expected
    assert list(tuner.cache) == [(8, "int32"), (8, "int32", "float16"), (8, "int32", "int32")]


@pytest.mark.parametrize("make", [np.array, minitri.to_device])
@pytest.mark.parametrize(("keyword", "expected"), [("reset_to_zero", 2), ("restore_value", 12)])
def test_timing_runs_leave_no_trace(make, keyword, expected):
    total = make([10])
    tuned(steps(2, 3), do_bench=scripted(1, 2), **{keyword: ["total_ptr"]})[(1,)](total, 8)
    assert np.asarray(total)[0] == expected


def test_hooks_are_called_around_each_run():
    log = []
    kernel = tuned(
        steps(2, 3, pre_hook=lambda named: log.append(named["STEP"])),
        do_bench=scripted(2, 1),
        pre_hook=lambda named, reset_only=False: log.append("reset" if reset_only else "before"),
        post_hook=lambda named, exception: log.append(exception),
    )
    kernel[(1,)](np.zeros(1, np.int32), 8)
    assert log == [2, "before", None] * 2 + [3, "before", None] * 2 + ["reset", 3]


def test_the_post_hook_is_told_of_a_configuration_that_does_not_fit():
    seen = []
    kernel = tuned(steps(100, 3), do_bench=scripted(1), post_hook=lambda named, exception: seen.append(type(exception)))
    total = np.zeros(1, np.int32)
    kernel[(1,)](total, 8)
    assert seen == [CompileTimeAssertionFailure, type(None), type(None)] and total[0] == 3


def test_pruning():
    pruning = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["STEP"] < named["n"]],
        "perf_model": lambda STEP, **_: -STEP,
        "top_k": 2,
    }
    kernel = tuned(steps(2, 3, 4, 9), do_bench=scripted(2, 1), prune_configs_by=pruning)
    kernel[(1,)](np.zeros(1, np.int32), 8)
    assert list(kernel.configs_timings) == steps(4, 3) and kernel.best_config == steps(3)[0]
    assert len(kernel.warmup(np.int32, 3, grid=(1,))) == 1
    with pytest.raises(AutotunerError, match="left no configuration"):
        kernel[(1,)](np.zeros(1, np.int32), 0)


def test_mistakes_are_not_taken_for_slow_configurations():
    total = np.zeros(1, np.int32)
    with pytest.raises(CompileTimeAssertionFailure, match="STEP is too large"):
        tuned(steps(100, 101), do_bench=scripted())[(1,)](total, 8)
    with pytest.raises(ValueError, match="STEP is both passed"):
        tuned(steps(2, 3))[(1,)](total, 8, STEP=2)
    with pytest.raises(minitri.CompilationError):
        tuned(steps(2, "three"), do_bench=scripted(1))[(1,)](total, 8)


@pytest.fixture
def default_timer(monkeypatch):
    """Scripts the times of the configurations, with no other schedules to time."""
    with settings.override(autotune_schedules=0):
        yield lambda *times: monkeypatch.setattr(timing, "do_bench", scripted(*times))


def test_on_a_gpu_a_second_process_tunes_nothing(mock_gpu, fresh_cache, default_timer):
    default_timer(2, 1, 1, 2)  # enough for two tunings

    def chosen(n):
        total = minitri.zeros(1, np.int32)
        minitri.autotune(steps(2, 3), ["n"], reset_to_zero=["total_ptr"])(afresh(accumulate))[(1,)](total, n)
        return total.numpy()[0]

    assert [chosen(8), chosen(8), chosen(24), chosen(24), chosen(8)] == [3, 3, 2, 2, 3]


@minitri.jit
def limited(total_ptr, n, MOST: tl.constexpr, STEP: tl.constexpr):
    tl.static_assert(STEP <= MOST)
    tl.store(total_ptr, tl.load(total_ptr) + STEP)


def added(kernel, *arguments):
    total = minitri.zeros(1, np.int32)
    kernel[(1,)](total, 8, *arguments)
    return total.numpy()[0]


@pytest.mark.parametrize("hook", [None, lambda named: None])
def test_a_choice_that_other_arguments_do_not_fit_is_tuned_again_once(hook):
    kernel = minitri.autotune(
        steps(2, 3, 9, pre_hook=hook), ["n"], do_bench=scripted(3, 2, 1, 2, 1), cache_results=False
    )
    kernel = kernel(afresh(limited))
    assert [added(kernel, most) for most in (9, 9, 4, 4, 9)] == [9, 9, 3, 3, 3]
    with pytest.raises(CompileTimeAssertionFailure):
        added(kernel, 1)
    assert added(kernel, 4) == 3


def test_launches_that_take_turns_between_two_choices_tune_each_once():
    @minitri.jit
    def exact(total_ptr, n, ONLY: tl.constexpr, STEP: tl.constexpr):
        tl.static_assert(STEP == ONLY)
        tl.store(total_ptr, STEP)

    kernel = minitri.autotune(steps(2, 3), ["n"], do_bench=scripted(1, 1), cache_results=False)(exact)
    assert [added(kernel, only) for only in (2, 3, 2, 3, 2)] == [2, 3, 2, 3, 2]


def test_a_choice_that_pruning_would_now_remove_may_fail_in_any_way():
    @minitri.jit
    def halves(total_ptr, n, SIDE: tl.constexpr, STEP: tl.constexpr):
        tl.store(total_ptr, STEP + tl.sum(tl.zeros((SIDE // STEP,), tl.int32)))

    pruning = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["STEP"] < named["SIDE"]]
    }
    kernel = minitri.autotune(steps(2, 8), ["n"], pruning, do_bench=scripted(2, 1, 1), cache_results=False)(halves)
    assert [added(kernel, side) for side in (16, 4)] == [8, 2]


def test_a_stored_choice_that_does_not_fit_is_tuned_again_and_both_are_kept(mock_gpu, fresh_cache, default_timer):
    default_timer(3, 2, 1, 2, 1)

    def in_a_new_process(most):
        return added(minitri.autotune(steps(2, 3, 9), ["n"])(afresh(limited)), most)

    assert list(map(in_a_new_process, (9, 4, 4, 9))) == [9, 3, 3, 9]


@pytest.mark.usefixtures("warps_as_given")
def test_a_stored_choice_that_the_gpu_cannot_load_is_tuned_again(mock_gpu, fresh_cache, default_timer):
    default_timer(2, 1, 1)
    configs = [Config({"STEP": 2}, num_warps=1), Config({"STEP": 3}, num_warps=8)]
    assert added(minitri.autotune(configs, ["n"])(afresh(accumulate))) == 3
    mock_gpu.most_threads = 128  # as for a variant that needs more registers
    assert added(minitri.autotune(configs, ["n"])(afresh(accumulate))) == 2


def test_moving_a_kernel_keeps_its_tuning(mock_gpu, fresh_cache, default_timer, tmp_path):
    default_timer(2, 1, 1, 2)
    text = """
@minitri.autotune([minitri.Config({"STEP": 2}), minitri.Config({"STEP": 3})], ["n"])
@minitri.jit
def kernel(total_ptr, n, STEP: tl.constexpr):
    tl.store(total_ptr, STEP)
"""
    versions = [text, "\n\n" + text, text.replace("total_ptr, STEP", "total_ptr, 10 * STEP")]
    assert [added(load_module(write_module(tmp_path, each, "moved")).kernel) for each in versions] == [3, 3, 20]


def test_the_default_timer_chooses_among_the_configurations(each_device):
    total = minitri.zeros(1, np.int32)
    kernel = tuned(steps(2, 3), reset_to_zero=["total_ptr"], warmup=0.1, rep=0.1)
    kernel[(1,)](total, 8)
    assert total.numpy()[0] == kernel.best_config.kwargs["STEP"]


def test_other_processes_compile_what_this_one_would(fresh_cache, monkeypatch):
    @minitri.jit
    def square(x_ptr, n, SIDE: tl.constexpr):
        at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
        x = tl.load(x_ptr + at)
        tl.store(x_ptr + at, tl.dot(x, x))

    def warmups(kernel):
        return [lambda side=side: kernel.warmup(np.float16, 8, side, grid=(1,)) for side in (16, 32, 64)]

    with settings.override(compile_jobs=3), monkeypatch.context() as patch:
        patch.setattr(compiler, "lower", None)
        progress = []
        parallel.compile_all(
            parallel.collect(warmups(square)), minitri.empty(1).device, lambda *at: progress.append(at)
        )
        theirs = [warmup() for warmup in warmups(square)]
    store.clear()
    ours = [warmup() for warmup in warmups(afresh(square))]
    assert progress == [(1, 3), (2, 3), (3, 3)]
    assert [(each.asm["ptx"], each.remarks) for each in theirs] == [(each.asm["ptx"], each.remarks) for each in ours]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(monkeypatch, capsys, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with settings.override(print_autotuning=1):
        tuned(steps(2, 3), do_bench=scripted(2, 1))[(1,)](np.zeros(1, np.int32), 8)
    assert ("timing accumulate, 2 of 2" in screen.getvalue()) == is_terminal
    assert "chose STEP: 3" in capsys.readouterr().out


def test_heuristics_see_earlier_ones_and_the_configuration():
    rules = {"n": lambda named: named["num_warps"] + 1, "STEP": lambda named: 10 * named["n"]}
    kernel = minitri.heuristics(rules)(accumulate)
    kernel = minitri.autotune(
        [Config({}, num_warps=2), Config({})], [], do_bench=scripted(1, 2), restore_value=["total_ptr"]
    )(kernel)
    total = np.zeros(1, np.int32)
    kernel[(1,)](total)
    assert total[0] == 30


def test_warming_up_through_heuristics_tunes_nothing():
    inner = tuned(steps(100, 2), do_bench=scripted())
    compiled = minitri.heuristics({"n": lambda named: 8})(inner).warmup(np.int32, grid=(1,))
    assert compiled.src.constants == {(2,): 2} and not inner.cache
