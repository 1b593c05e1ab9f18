"""Times what a warm launch costs the host, on one GPU, with the compilers taking turns.

    python bench/warm_launch.py [--compilers NAME ...]

A name is that of any package with Triton's interface, such as a renamed copy of an older minitri. A host's speed drifts
by more than the compilers differ, so each figure is the median of many short turns. It needs torch.
"""

import argparse
import importlib
import statistics
import time
from collections import defaultdict

import torch
from compilers import load_kernels

TURNS = 101
LAUNCHES = 200  # in a turn: too few to fill the driver's queue


def ways_to_launch(compiler):
    module = importlib.import_module(compiler)
    add = load_kernels(compiler).add
    guessed = module.heuristics({"BLOCK": lambda named: 1024})(add)
    tuned = module.autotune([module.Config({"BLOCK": size}) for size in (1024, 2048)], key=["n"])(add)
    x, y, z = (torch.zeros(1024, device="cuda") for _ in range(3))
    return {
        "One tensor three times": lambda: add[(1,)](x, x, x, 1024, BLOCK=1024),
        "Three tensors": lambda: add[(1,)](x, y, z, 1024, BLOCK=1024),
        "Through `heuristics`": lambda: guessed[(1,)](x, x, x, 1024),
        "Through `autotune`": lambda: tuned[(1,)](x, x, x, 1024),
    }


def microseconds(launch):
    launch()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        launch()
    return (time.perf_counter() - start) / LAUNCHES * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compilers", nargs="+", default=["triton", "minitri"], metavar="NAME")
    compilers = parser.parse_args().compilers
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    launches = {compiler: ways_to_launch(compiler) for compiler in compilers}
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Launch |", " | ".join(f"{compiler}, µs | of {compilers[0]}'s" for compiler in compilers), "|")
    print("|---" * (1 + 2 * len(compilers)) + "|")
    for way in launches[compilers[0]]:
        samples = defaultdict(list)
        for _ in range(TURNS):
            for compiler in compilers:
                samples[compiler].append(microseconds(launches[compiler][way]))
        medians = [statistics.median(samples[compiler]) for compiler in compilers]
        print("|", way, "|", " | ".join(f"{us:.2f} | {us / medians[0]:.2f}" for us in medians), "|", flush=True)


if __name__ == "__main__":
    main()
