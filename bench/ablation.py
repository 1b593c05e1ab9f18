"""Measures what each optimisation is worth, by switching it off, and prints a table in Markdown.

    python bench/ablation.py [--only PREFIX ...]

Each row runs in its best configuration. A switch is timed wherever it changes the PTX, in turns with the whole
compiler, and its result is checked too. A figure is the speed without it, as a fraction of the speed with it.
"""

import argparse
import collections
import functools
import statistics
import sys

import torch
from compare import best_configuration, print_row
from compilers import load_kernels
from timing import interleaved
from workloads import WORKLOADS

from minitri.errors import OutOfResources
from minitri.passes import SWITCHES

NOTICEABLE = 0.02
# These do work that ptxas would, or take away the tensor cores: either way their worth is not in question.
LEFT_OUT = {"cse", "dce", "simplify", "tensor-cores"}


def worth(name, kernels):
    work = WORKLOADS[name]()
    run, configuration, _ = best_configuration(work, kernels, {})
    whole, runs = work.launch(kernels, **configuration), {"": run}
    for switch in sorted(SWITCHES - LEFT_OUT):
        launch = functools.partial(work.launch, kernels, **configuration, disable=switch)
        work.forget()
        try:
            kernel = launch()
        except OutOfResources:
            print(f"{name} does not fit without {switch}", file=sys.stderr)
            continue
        if kernel.program.ptx != whole.program.ptx:
            assert work.error() <= work.tolerance, f"{name} is wrong without {switch}"
            runs[switch] = launch
    times = interleaved(runs, rounds=2, launches=3)
    return {switch: times[""] / ms for switch, ms in times.items() if switch}


def report(found):
    print_row("Switched off", "Rows", "Geometric mean", "The rows that lose most", "Rows that gain")
    print_row(*["---"] * 5)
    for switch, ratios in sorted(found.items(), key=lambda item: min(item[1].values())):
        ranked = [(ratio, f"{name} {ratio:.2f}") for name, ratio in sorted(ratios.items(), key=lambda item: item[1])]
        losers = [text for ratio, text in ranked[:3] if ratio < 1 - NOTICEABLE]
        gainers = [text for ratio, text in ranked if ratio > 1 + NOTICEABLE]
        mean = statistics.geometric_mean(ratios.values())
        print_row(f"`{switch}`", str(len(ratios)), f"{mean:.2f}", ", ".join(losers), ", ".join(gainers))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the rows to run")
    prefixes = tuple(parser.parse_args().only)
    torch.backends.cuda.matmul.allow_tf32 = True
    kernels, found = load_kernels("minitri"), collections.defaultdict(dict)
    for name in sorted(name for name in WORKLOADS if name.startswith(prefixes)):
        ratios = worth(name, kernels)
        print(name, *(f"{switch} {ratio:.2f}" for switch, ratio in ratios.items()), sep=", ", file=sys.stderr)
        for switch, ratio in ratios.items():
            found[switch][name] = ratio
    print(torch.cuda.get_device_name(), end="\n\n")
    report(found)


if __name__ == "__main__":
    main()
