"""Launches that the checker makes itself: an autotuner's configurations, and other schedules."""

import numpy as np
import pytest
from support.findings import found, passed, ramp, where

import minitri
import minitri.language as tl
from minitri.check import checking
from minitri.runtime.autotuner import Autotuner

pytestmark = pytest.mark.simulator
I32 = np.int32


@minitri.jit
def accumulate(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 128)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(out_ptr + at) + tl.load(x_ptr + at))  # store


def tuned(*blocks, kernel=accumulate, hook=None, **options):
    configs = [minitri.Config({"BLOCK": block}, pre_hook=hook) for block in blocks]
    return minitri.autotune(configs, ["n"], **options)(kernel)[lambda meta: (minitri.cdiv(meta["n"], meta["BLOCK"]),)]


def test_a_fault_in_a_later_configuration():
    out = np.zeros(64, np.float32)
    finding = found(lambda: tuned(32, 128)(ramp(64), out, 64))
    assert finding.kind == "bounds" and "configuration was BLOCK=128" in str(finding) and not out.any()
    passed(lambda: tuned(32, 128)(ramp(64), out, 64), configs=1)


def test_a_warm_launch_of_a_key_that_is_already_tuned():
    tuner = minitri.autotune([minitri.Config({"BLOCK": 32}), minitri.Config({"BLOCK": 128})], [])(accumulate)
    run = Autotuner.run
    tuner[(1,)](ramp(128), ramp(128), 128)
    assert found(lambda: tuner[(1,)](ramp(32), ramp(32), 32)).kind == "bounds"
    assert Autotuner.run is run


def test_trials_leave_no_trace_and_pass_over_what_is_pruned_or_does_not_fit():
    def add_one(named):
        named["x_ptr"] += 1

    pruning = {"early_config_prune": lambda configs, named, **_: [x for x in configs if x.kwargs["BLOCK"] != 128]}
    x = ramp(64)
    out = ramp(64)
    with checking() as checker:
        tuned(32, 64, 128, 256, hook=add_one, prune_configs_by=pruning)(x, out, 64)
    np.testing.assert_array_equal(out, 2 * ramp(64) + 1)
    assert checker.report.summary() == "no faults in 1 launch and 2 autotuner trials"


def test_each_configuration_prints_once_as_it_compiles(capsys):
    @minitri.jit
    def kernel(out_ptr, n, BLOCK: tl.constexpr):
        tl.static_print(BLOCK)
        tl.store(out_ptr, 1.0)

    passed(lambda: tuned(32, 64, kernel=kernel)(ramp(1), 1))
    assert capsys.readouterr().out.split() == ["32", "64"]


def test_an_output_that_the_tuner_clears():
    assert not passed(lambda: tuned(32, 64, reset_to_zero=["out_ptr"])(ramp(64), np.empty(64, np.float32), 64))


def test_what_a_trial_writes_does_not_count_as_written():
    @minitri.jit
    def kernel(out_ptr, n, BLOCK: tl.constexpr):
        tl.store(out_ptr + tl.arange(0, BLOCK), 1.0)

    (warning,) = passed(lambda: tuned(32, 64, kernel=kernel)(np.empty(64, np.float32), 1))
    assert "`out_ptr[32:64]`" in warning.reason and not warning.notes
    (warning,) = passed(lambda: tuned(64, 32, kernel=kernel)(np.empty(64, np.float32), 1))
    assert "`out_ptr[32:64]`" in warning.reason and "BLOCK=32" in str(warning)


def test_a_fault_that_needs_another_order():
    """It takes its ticket to be its own number, which is so when programs run in order."""

    @minitri.jit
    def kernel(count_ptr, out_ptr):
        ticket = tl.atomic_add(count_ptr, 1)
        tl.store(out_ptr + 2 * ticket - tl.program_id(0), 1.0)  # store

    def launch():
        kernel[(4,)](np.zeros(1, I32), ramp(4))

    passed(launch, schedules=0)
    finding = found(launch, schedules=1)
    assert (finding.kind, where(finding.step)[0]) == ("bounds", "store") and "last program ran first" in str(finding)


def test_the_program_sees_one_run_and_an_unusual_one(capsys):
    @minitri.jit
    def kernel(count_ptr, out_ptr):
        ticket = tl.atomic_add(count_ptr, 1)
        tl.device_print("ticket", ticket)
        tl.store(out_ptr + tl.program_id(0), ticket)

    count = np.zeros(1, I32)
    out = np.zeros(3, I32)
    passed(lambda: kernel[(3,)](count, out), schedules=3)
    assert (count[0], out.tolist(), capsys.readouterr().out.count("ticket")) == (3, [2, 1, 0], 3)
