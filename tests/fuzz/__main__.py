"""Runs random kernels against NumPy, and prints those that fail."""

import argparse
import collections
import os
import sys

from .campaign import REMARKING, run_mutants, run_seed, run_seeds, runnable_targets
from .generate import generate, shrink


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first kernel's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each kernel")
    parser.add_argument("--show", action="store_true", help="only print the first kernel")
    parser.add_argument("--shrink", action="store_true", help="cut the first kernel down, and run it in this process")
    parser.add_argument("--mutants", action="store_true", help="compile spoilt copies of each kernel instead")
    options = parser.parse_args()
    os.environ.setdefault("MINITRI_VERIFY", str(int(options.shrink)))  # it would take a third of a long run's time
    os.environ.setdefault("MINITRI_CACHE_MEGABYTES", "0")
    if options.show or options.shrink:
        case, _ = generate(options.seed, runnable_targets())
        case = shrink(case) if options.shrink else case
        print(case, flush=True)
        return options.shrink and not case.check()

    verdicts, reached, failed = collections.Counter(), collections.Counter(), []
    seeds = range(options.seed, options.seed + options.count)
    for outcome in run_seeds(seeds, options.jobs, options.timeout, run_mutants if options.mutants else run_seed):
        verdicts[outcome.verdict] += 1
        reached.update(outcome.reached)
        if outcome.verdict == "failed":
            failed.append(outcome.seed)
            print(f"==== seed {outcome.seed} failed\n{outcome.report}", flush=True)
        if verdicts.total() % 100 == 0:
            print(f"---- {dict(verdicts)}", flush=True)
    if not options.mutants:
        print("Kernels in which each pass or choice was applied:")
        for name in dict.fromkeys([*REMARKING, *sorted(reached)]):
            print(f"  {name:<20} {reached[name]:>6}")
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()), *sorted(failed))
    return bool(failed)


sys.exit(main())
