"""Runs the same kernels under Triton and minitri on one GPU, checks every result, and prints a table in Markdown.

    python bench/compare.py [--only PREFIX ...] [--disable SWITCH ...] [--json FILE]

Each contender gets its best of the same configurations, less any whose tiles it cannot take. A wrong result in any of
them fails the row. A ratio above 1 means that minitri is the faster.
It needs torch, and Triton unless `--compilers minitri` leaves it out.
"""

import argparse
import importlib
import json
import pathlib
import statistics
import time

import awkward_workloads  # noqa: F401  (it registers its rows)
import pointwise_workloads  # noqa: F401  (it registers its rows)
import torch
from compilers import load_kernels
from timing import interleaved
from workloads import WORKLOADS


def best_configuration(work, kernels, options):
    """The fastest launch, its configuration, and each configuration's seconds to its first launch."""
    runs, compile_seconds = {}, []
    for index, configuration in enumerate(work.configurations):
        if "minitri" not in vars(kernels) and not work.suits_triton(configuration):
            continue

        def run(configuration=configuration):
            work.launch(kernels, **configuration, **options)

        work.forget()
        start = time.perf_counter()
        try:
            run()
        except Exception as error:
            if type(error).__name__ == "OutOfResources":  # each compiler has its own
                continue
            raise
        seconds = time.perf_counter() - start
        if seconds > 0.005:  # any less is a kernel that an earlier row compiled
            compile_seconds.append(seconds)
        if not (error := work.error()) <= work.tolerance:
            raise AssertionError(f"relative error {error:.1e} with {configuration}")
        runs[index] = run
    if not runs:
        raise AssertionError("no configuration fits")
    times = interleaved(runs, rounds=2, launches=4)
    best = min(times, key=times.get)
    return runs[best], work.configurations[best], compile_seconds


def measure(workload, contenders):
    torch.manual_seed(0)
    work, runs, row = workload(), {}, {"failed": {}, "configuration": {}, "compile_s": {}}
    for who, (kernels, options) in contenders.items():
        try:
            runs[who], row["configuration"][who], seconds = best_configuration(work, kernels, options)
        except Exception as error:
            row["failed"][who] = f"{type(error).__name__}: {error}"[-300:]
        else:
            row["compile_s"] |= {who: statistics.median(seconds)} if seconds else {}
    if work.vendor:
        runs["vendor"] = work.vendor
    row["ms"] = interleaved(runs) if runs else {}
    row["unit"], amount = ("TFLOP/s", work.flops / 1e9) if work.flops else ("GB/s", work.bytes / 1e6)
    row["rate"] = {who: amount / ms for who, ms in row["ms"].items()}
    return row


def ratio(figures, top, bottom):
    return figures[top] / figures[bottom] if top in figures and bottom in figures else None


def cell(value, form):
    return "" if value is None else format(value, form)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def summarise(title, ratios, worst):
    ratios = sorted(filter(None, ratios))
    if len(ratios) > 1:
        mean, trimmed = map(statistics.geometric_mean, (ratios, ratios[:-1] if worst is min else ratios[1:]))
        print(f"{title}, {len(ratios)} rows: {mean:.3f}x, {trimmed:.3f}x without the best, worst {worst(ratios):.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compilers", nargs="+", default=["triton", "minitri"], choices=["triton", "minitri"])
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the rows to run")
    parser.add_argument(
        "--disable", nargs="+", default=[], metavar="SWITCH",
        help="for each, add minitri with that pass off as a contender; join switches with commas to turn off several",
    )  # fmt: skip
    parser.add_argument("--json", type=pathlib.Path, help="keep the figures here")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    torch.backends.cuda.matmul.allow_tf32 = True  # as the kernels do

    kernels = {compiler: load_kernels(compiler) for compiler in arguments.compilers}
    contenders = {compiler: (kernels[compiler], {}) for compiler in kernels}
    contenders |= {f"no {switch}": (kernels["minitri"], {"disable": switch}) for switch in arguments.disable}
    versions = {compiler: importlib.import_module(compiler).__version__ for compiler in kernels}
    report = {"gpu": torch.cuda.get_device_name(), "versions": versions, "rows": {}}
    print(report["gpu"], versions)

    columns = [*contenders, "vendor"]
    others = [who for who in columns if who != "minitri"]
    headings = ["Row", "Unit", *columns, *(f"x {who}" for who in others), *(f"{who} compile, s" for who in kernels)]
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))
    for name in sorted(name for name in WORKLOADS if name.startswith(tuple(arguments.only))):
        row = report["rows"][name] = measure(WORKLOADS[name], contenders)
        rates = ["FAILED" if who in row["failed"] else cell(row["rate"].get(who), ".0f") for who in columns]
        ratios = [cell(ratio(row["rate"], "minitri", who), ".2f") for who in others]
        print_row(name, row["unit"], *rates, *ratios, *(cell(row["compile_s"].get(who), ".2f") for who in kernels))
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1))
    print()
    for title, is_more in (("Main", False), ("More", True)):
        rows = [row for name, row in report["rows"].items() if name.startswith("more-") == is_more]
        for who in contenders.keys() - {"minitri"}:
            summarise(f"{title}: speed against {who}", (ratio(row["rate"], "minitri", who) for row in rows), min)
        summarise(f"{title}: compile time", (ratio(row["compile_s"], "minitri", "triton") for row in rows), max)
    failures = [f"{name}, {who}: {why}" for name, row in report["rows"].items() for who, why in row["failed"].items()]
    raise SystemExit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
