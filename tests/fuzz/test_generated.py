"""A short run of the random kernels. `python -m tests.fuzz` is the long one."""

import contextlib
import itertools
import subprocess
import sys
from pathlib import Path

import attrs
import psutil
import pytest

import minitri
import minitri.language as tl
from minitri.errors import OutOfResources

from .campaign import REMARKING, Outcome, reached, run_seeds, runnable_targets
from .case import Array, Case, Sharing, compare, defined
from .generate import generate, seeds_of
from .mutants import check_mutant, mutants
from .reference import Undefined


@pytest.mark.parametrize("seed", range(60))
def test_a_random_kernel_agrees_with_numpy(seed):
    case, memories = generate(seed, runnable_targets())
    print(case)
    case.check(memories)


@pytest.mark.parametrize("seed", [*itertools.islice(seeds_of({"dots", "phases", "operands", "odd-dots"}, 60), 7)])
def test_a_random_kernel_for_a_t4_agrees_with_numpy(seed):
    case, memories = generate(seed, ("sm_75",))
    print(case)
    case.check(memories)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(100, 120))
def test_a_mutant_compiles_or_is_refused_with_its_place(seed):
    for mutant, arguments in mutants(seed, 6):
        print(mutant)
        check_mutant(mutant, arguments)


def test_large_tiles_reach_the_passes_that_they_are_for():
    missing = {"ping-pong", "multicast", "warps"}
    for seed in itertools.islice(seeds_of({"large"}), 30):
        case, memories = generate(seed)
        inputs = case.inputs(memories)
        with defined(case.source) as kernel, contextlib.suppress(OutOfResources):
            arguments = (inputs.get(each, each) for each in case.arguments.values())
            missing -= reached(case, kernel.warmup(*arguments, grid=case.grid, **case.options))
        if not missing:
            break
    assert not missing


def test_workers_report_what_each_seed_reached():
    outcomes = list(run_seeds(range(3), jobs=1, timeout=300))
    assert [(each.seed, each.verdict) for each in outcomes] == [(seed, "right") for seed in range(3)]
    assert all(each.reached and each.reached <= set(REMARKING) for each in outcomes)


def test_a_worker_that_runs_out_of_time_is_replaced_and_its_seed_reported():
    outcomes = list(run_seeds([7, 8], jobs=1, timeout=-1))
    assert [(each.seed, each.verdict) for each in outcomes] == [(7, "failed"), (8, "failed")]


def start_a_child(_seed):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    return Outcome(child.pid, "right")


def test_a_worker_that_is_stopped_takes_its_children_with_it():
    outcomes = run_seeds([0], jobs=1, timeout=300, task=start_a_child)
    child = psutil.Process(next(outcomes).seed)
    outcomes.close()
    psutil.wait_procs([child], timeout=2)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE  # a container may have nothing to reap it


def test_the_command_runs_only_the_kinds_that_it_is_given():
    command = [sys.executable, "-m", "tests.fuzz", "--soak", "--kinds", "rows", "streams", "--count", "3"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    table = [line.split()[:4] for line in printed.splitlines()[-4:-1]]
    assert table == [["rows", "2", "0", "0"], ["streams", "1", "0", "0"], ["all", "3", "0", "0"]]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(big + 1).to(tl.int64)", -(2**31)),
        ("(big * 3).to(tl.int64)", 2**31 - 3),
        ("(big + 6) % 16", -11),
        ("(big + 6) // 16", -(2**27) + 1),
        ("tl.load(out + (big + big + 3))", 7),
    ],
)
def test_the_reference_wraps_and_truncates(expression, value):
    out = Array("int64", 7, 7)
    memories = Case((f"tl.store(out, {expression})",), {"out": out, "big": 2**31 - 1}, (1,)).reference()
    assert memories[out].values[0] == value


def test_a_program_of_the_reference_can_wait_for_a_later_one():
    turn = Array("int32", 0, 0, sharing=Sharing.CONTENDED)
    lines = (
        "while tl.load(turn) < 2 - tl.program_id(0):",
        "    pass",
        "tl.store(turn + 1 + tl.atomic_add(turn, 1), tl.program_id(0))",
    )
    assert Case(lines, {"turn": turn}, (3,)).reference()[turn].values[:4].tolist() == [3, 2, 1, 0]
    with pytest.raises(Undefined, match="a loop does not end"):
        Case(lines, {"turn": turn}, (2,)).reference()


def test_a_wrong_answer_is_noticed():
    case = Case(("tl.store(out + tl.arange(0, 4), 7)",), {"out": Array("int32")}, (1,))
    with pytest.raises(AssertionError, match="`out` is wrong in 4 places"):
        attrs.evolve(case, lines=("tl.store(out + tl.arange(0, 4), 8)",)).check(case.reference())


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("tl.store(out, tl.program_id(0))", "two programs race"),
        ("tl.atomic_add(out, 1) + 1", "two programs race"),
        ("tl.atomic_add(out, 1); tl.atomic_max(out, 1)", "two programs race"),
        ("tl.atomic_add(out + tl.zeros((2,), tl.int32), 1) + 1", "two elements go to one address"),
        ("tl.load(out - 1)", "outside its array"),
        ("tl.store(out + tl.arange(0, 4) // 2 + 4 * tl.program_id(0), 1)", "two elements go to one address"),
        ("while tl.load(out) < 9:\n        pass", "a loop does not end"),
        ("tl.full((2,), 2048, tl.float16) + 1", "arithmetic is rounded"),
    ],
)
def test_the_reference_refuses_what_has_no_one_answer(line, why):
    with pytest.raises(Undefined, match=why):
        Case((line,), {"out": Array("int32")}, (2,)).reference()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_reference_widens_narrow_sums_as_the_compiler_does(dtype):
    @minitri.jit
    def sums(x, out):
        at = tl.arange(0, 1024)
        values = tl.load(x + at)
        tl.store(out + at, tl.cumsum(values, 0) + tl.sum(values))

    compare(sums, (1,), Array(dtype, 100, 120), Array("int32"))
