"""A short run of the random kernels. `python -m tests.fuzz` is the long one."""

import contextlib
import itertools

import attrs
import pytest

from minitri.errors import OutOfResources

from .campaign import REMARKING, reached, run_seeds, runnable_targets
from .case import Array, Case, defined
from .generate import generate, seeds_of
from .mutants import check_mutant, mutants
from .reference import Undefined


@pytest.mark.parametrize("seed", range(60))
def test_a_random_kernel_agrees_with_numpy(seed):
    case, memories = generate(seed, runnable_targets())
    print(case)
    case.check(memories)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(100, 120))
def test_a_mutant_compiles_or_is_refused_with_its_place(seed):
    for mutant, arguments in mutants(seed, 6):
        print(mutant)
        check_mutant(mutant, arguments)


def test_large_tiles_reach_the_passes_that_they_are_for():
    missing = {"turns", "multicast", "widen"}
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
        ("tl.full((2,), 2048, tl.float16) + 1", "arithmetic is rounded"),
    ],
)
def test_the_reference_refuses_what_has_no_one_answer(line, why):
    with pytest.raises(Undefined, match=why):
        Case((line,), {"out": Array("int32")}, (2,)).reference()
