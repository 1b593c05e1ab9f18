"""Shows how busy each unit of the GPU is in rows of the benchmark, under Triton and minitri, by Nsight Compute.

    python bench/counters.py ROW ...

Each compiler runs its best configuration. A figure is a share of the unit's peak, over the whole of the kernel's time.
It needs torch, Triton and `ncu`.
"""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable

import torch
from compare import best_configuration, print_row
from compilers import load_kernels
from workloads import WORKLOADS

UNITS = {
    "Tensor cores": "sm__pipe_tensor_cycles_active",
    "Issue slots": "sm__issue_active",
    "L1": "l1tex__throughput",
    "L2": "lts__throughput",
    "DRAM": "gpu__dram_throughput",
}
METRICS = [f"{counter}.avg.pct_of_peak_sustained_elapsed" for counter in UNITS.values()]


def launch(rows: Iterable[str]) -> None:
    """What ncu watches: one launch of each row under each compiler, in a range that names it."""
    torch.backends.cuda.matmul.allow_tf32 = True
    kernels = {compiler: load_kernels(compiler) for compiler in ("triton", "minitri")}
    for row in rows:
        work = WORKLOADS[row]()
        for compiler in kernels:
            run, _, _ = best_configuration(work, kernels[compiler], {})
            with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(f"{row} {compiler}"):
                run()
    print(torch.cuda.get_device_name(), end="\n\n")


def shares(log: Iterable[str]) -> dict[str, dict[str, float]]:
    """The metrics of the last kernel in each range. Any before it only clear its output."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for line in csv.DictReader(line for line in log if line.startswith('"')):
        found[line["Kernel Name"].partition("/")[0]][line["Metric Name"]] = float(line["Metric Value"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=sorted(WORKLOADS), metavar="ROW", help="as compare.py names it")
    parser.add_argument("--launch", action="store_true", help="only launch them, for a profiler to watch")
    arguments = parser.parse_args()
    if arguments.launch:
        return launch(arguments.rows)
    with tempfile.NamedTemporaryFile("r") as log:
        watch = "--profile-from-start", "off", "--clock-control", "none", "--metrics", ",".join(METRICS)
        write = "--nvtx", "--print-nvtx-rename", "kernel", "--csv", "--log-file", log.name
        status = subprocess.call(["ncu", *watch, *write, sys.executable, __file__, "--launch", *arguments.rows])
        if status:
            sys.exit(log.read())
        found = shares(log)
    print_row("Row", "Compiler", *UNITS)
    print_row(*["---"] * (2 + len(UNITS)))
    for name, values in found.items():
        print_row(*name.split(), *(f"{values[metric]:.0f}%" for metric in METRICS))


if __name__ == "__main__":
    main()
