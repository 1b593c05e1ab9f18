"""The autotuner times other schedules of its winner. The kernels run, but their times are made up."""

import numpy as np
import pytest
from support.kernels import afresh

import minitri
import minitri.language as tl
from minitri import Config, Schedule, settings
from minitri.driver import backend
from minitri.runtime import timing, tuning_file
from minitri.runtime.kernel import CompiledKernel

pytestmark = pytest.mark.usefixtures("warps_as_given")

WARPS = [Config({"BLOCK": 256}), Config({"BLOCK": 512}, num_warps=2), Config({"BLOCK": 128})]


@minitri.jit
def bump(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n) + 1
    tl.store(x_ptr + at, x, mask=at < n)
    tl.atomic_add(total_ptr, tl.sum(tl.where(at < n, x, 0)))


class Clock:
    """Stands for the default timer. The first configuration wins, and `by_warps` has the times of its schedules."""

    def __init__(self):
        self.by_warps = {4: 1.0, 8: 0.5}
        self.timed = []
        self.last = None

    def __call__(self, call, quantiles, **budgets):
        call()
        call()
        block = self.last.request.arguments["BLOCK"].value
        self.timed.append((block, self.last.schedule.warps))
        return [self.by_warps.get(self.last.schedule.warps, 2) if block == 256 else 3] * len(quantiles)


@pytest.fixture
def clock(request, monkeypatch, fresh_cache):
    if backend.uses_simulator():
        request.getfixturevalue("mock_gpu")
    clock = Clock()
    run = minitri.JITFunction.run

    def noting(function, *args, **kwargs):
        compiled = run(function, *args, **kwargs)
        if isinstance(compiled, CompiledKernel) and function.__name__ == "bump":
            clock.last = compiled
        return compiled

    monkeypatch.setattr(minitri.JITFunction, "run", noting)
    monkeypatch.setattr(timing, "do_bench", clock)
    return clock


def tuned(configs=WARPS, **keywords):
    return minitri.autotune(configs, ["n"], **keywords)(afresh(bump))


def launch(tuner, n=1000, dtype=np.int32, **options):
    """Gives the kernel that ran, having seen that it ran once."""
    x, total = minitri.zeros(n, dtype), minitri.zeros(1, dtype)
    compiled = tuner[lambda meta: (minitri.cdiv(n, meta["BLOCK"]),)](x, total, n, **options)
    assert (x.numpy() == 1).all() and total.numpy()[0] == n
    return compiled


def test_a_faster_schedule_is_kept_beside_the_users_own_configuration(clock):
    tuner = tuned()
    assert [launch(tuner).schedule.warps for _ in range(3)] == [8] * 3
    assert tuner.best_config is WARPS[0] and list(tuner.cache.values()) == [WARPS[0]]
    assert list(tuner.configs_timings) == WARPS
    assert clock.timed[3:] == [(256, 4), (256, 8), (256, 2), (256, 1), (256, 4)]


def test_one_disturbed_timing_does_not_let_a_slower_schedule_win(clock, monkeypatch):
    def disturbed(call, quantiles, **budgets):
        times = clock(call, quantiles)
        return [2 * each for each in times] if len(clock.timed) == len(WARPS) + 1 else times

    clock.by_warps[8] = 1.2
    monkeypatch.setattr(timing, "do_bench", disturbed)
    assert launch(tuned()).schedule.warps == 4


def test_a_users_own_timer_that_runs_the_kernel_often_times_the_schedules_too(clock):
    def wrapper(call, quantiles):
        for _ in range(3):
            call()
        return clock(call, quantiles)

    assert launch(tuned(do_bench=wrapper)).schedule.warps == 8


def test_a_second_process_recalls_the_schedule(clock):
    launch(tuned())
    clock.timed.clear()
    assert launch(tuned()).schedule.warps == 8 and not clock.timed


def test_each_key_has_its_own_and_a_gain_within_the_noise_is_not_kept(clock):
    tuner = tuned()
    launch(tuner)
    clock.by_warps[8] = 0.99
    assert [launch(tuner, n).schedule.warps for n in (600, 1000, 600)] == [4, 8, 4]


def test_warps_that_a_configuration_has_timed_are_not_timed_again(clock):
    clock.by_warps[8] = 2
    launch(tuned([WARPS[0], Config({"BLOCK": 256}, num_warps=8)]), disable="replan")
    assert clock.timed == [(256, 4), (256, 8), (256, 4), (256, 2), (256, 1)]


def test_floats_are_summed_as_before_if_all_configurations_have_the_same_warps(clock):
    assert launch(tuned(WARPS[::2]), dtype=np.float32).schedule.warps == 4
    assert clock.timed == [(256, 4), (128, 4)]
    assert launch(tuned(WARPS[::2]), dtype=np.int32).schedule.warps == 8
    assert launch(tuned(WARPS), dtype=np.float32).schedule.warps == 8


@pytest.mark.parametrize("why", ["off", "forced", "pinned", "short", "own timer"])
def test_only_the_configurations_are_timed(clock, why):
    clock.by_warps = {4: 0.005, 8: 0.001} if why == "short" else clock.by_warps
    with settings.override(autotune_schedules=0 if why == "off" else 4):
        tuner = tuned(do_bench=clock if why == "own timer" else None)
        compiled = launch(
            tuner, schedule=Schedule(spread=1) if why == "forced" else None, disable="hints" * (why == "pinned")
        )
    assert compiled.schedule.warps == 4 and len(clock.timed) == len(WARPS)


def test_a_tuning_file_and_then_the_user_have_the_last_word(clock, tmp_path):
    tuner = tuned()
    key = tuning_file.Key.of(launch(tuner).request)
    tuning_file.write(tmp_path / "tuned.json", {key: tuning_file.Entry(Schedule(warps=1))})
    with settings.override(tuning=tmp_path / "tuned.json"):
        assert launch(tuner).schedule.warps == 1
        assert launch(tuner, schedule=Schedule(warps=2)).schedule.warps == 2
