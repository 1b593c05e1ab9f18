"""Runs random kernels against NumPy, and prints those that fail."""

import argparse
import collections
import functools
import itertools
import os
import statistics
import sys
import time

from minitri import settings
from minitri.driver import ptxas
from minitri.target import TARGETS

from .campaign import REMARKING, as_compiled, as_soak, run_mutants, run_seed, run_seeds, runnable_targets
from .generate import KINDS, generate, kind_of, seeds_of, shrink

_NAMES = [kind.name for kind in KINDS]
_VERDICTS = "right", "too big", "failed"


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first kernel's seed")
    parser.add_argument("--count", type=int, default=1500)
    parser.add_argument("--kinds", nargs="+", choices=_NAMES, default=_NAMES, metavar="KIND", help=", ".join(_NAMES))
    parser.add_argument("--arch", choices=TARGETS, metavar="TARGET", help="compile every kernel for this target")
    parser.add_argument("--assemble", action="store_true", help="have ptxas assemble what the simulator runs")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each kernel, with its compilation")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more kernels after this long")
    parser.add_argument("--show", action="store_true", help="only print the first kernel")
    parser.add_argument("--verbose", action="store_true", help="print each failing kernel, with its traceback")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--soak", action="store_true", help="fill the device with each kernel, and run it many times")
    mode.add_argument("--shrink", action="store_true", help="cut the first kernel down, and run it in this process")
    mode.add_argument("--no-run", action="store_true", help="only compile each kernel and assemble it")
    mode.add_argument("--mutants", action="store_true", help="compile spoilt copies of each kernel instead")
    parser.add_argument("--launches", type=int, help="of each kernel in a soak: 20, or 2 on the simulator")
    parser.add_argument("--warps", type=int, help="for each multiprocessor in a soak's launch: 256, or 12")
    options = parser.parse_args()
    if (options.assemble or options.no_run) and ptxas.find() is None:
        parser.error("assembling needs ptxas, which is not installed")
    return options


def print_table(outcomes):
    print(f"{'kind':<10}", *(f"{heading:>8}" for heading in (*_VERDICTS, "programs")), " failed seeds")
    for name in [*_NAMES, "all"]:
        if own := [each for each in outcomes if name in (kind_of(each.seed).name, "all")]:
            verdicts = collections.Counter(each.verdict for each in own)
            programs = statistics.median_low([each.programs for each in own if each.programs] or [0])
            failed = sorted(each.seed for each in own if each.verdict == "failed" and name != "all")
            numbers = *(verdicts[verdict] for verdict in _VERDICTS), programs
            print(f"{name:<10}", *(f"{number:>8}" for number in numbers), "", *failed[:8], "..." * (len(failed) > 8))


def print_passes(outcomes):
    reached = collections.Counter(name for outcome in outcomes for name in outcome.reached)
    counts = (f"{name} {reached[name]}" for name in dict.fromkeys([*REMARKING, *sorted(reached)]))
    print("Right kernels in which each pass or choice was applied:", ", ".join(counts))


def main(options):
    os.environ.setdefault("MINITRI_VERIFY", str(int(options.shrink)))  # it would take a third of a long run's time
    os.environ.setdefault("MINITRI_CACHE_MEGABYTES", "0")
    os.environ.setdefault("MINITRI_SIM_CHECKS", "all")
    os.environ.setdefault("MINITRI_SIM_SEED", "1")
    os.environ.setdefault("MINITRI_SIM_MULTIPROCESSORS", "2")  # as many as the simulated device says that it has
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each worker has one core
    seeds = seeds_of(options.kinds, options.seed)
    prepare = functools.partial(as_soak, launches=options.launches, warps=options.warps)
    if options.show or options.shrink:
        case, _ = prepare(next(seeds)) if options.soak else generate(next(seeds), runnable_targets())
        case = shrink(case) if options.shrink else case
        print(case, flush=True)
        return options.shrink and not case.check()

    task = run_mutants if options.mutants else run_seed
    if options.soak or options.no_run:
        task = functools.partial(run_seed, prepare=prepare if options.soak else as_compiled)
    start = time.monotonic()
    seeds = itertools.takewhile(lambda _: time.monotonic() - start < options.seconds, seeds)
    outcomes = []
    for outcome in run_seeds(itertools.islice(seeds, options.count), options.jobs, options.timeout, task):
        outcomes.append(outcome)
        if outcome.verdict == "failed":
            print(f"seed {outcome.seed} ({kind_of(outcome.seed).name}): {outcome.summary}", flush=True)
            if options.verbose:
                print(outcome.report, flush=True)
        if len(outcomes) % 250 == 0:
            print(f"---- {len(outcomes)} kernels in {time.monotonic() - start:.0f} s", flush=True)
    if not options.mutants:
        print_passes(outcomes)
    print_table(outcomes)
    print(f"{len(outcomes)} kernels in {time.monotonic() - start:.0f} s")
    return any(outcome.verdict == "failed" for outcome in outcomes)


given = parse_options()
with settings.override(arch=given.arch or settings.arch(), assemble=given.assemble or settings.assemble()):
    sys.exit(main(given))
