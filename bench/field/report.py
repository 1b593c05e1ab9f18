"""Prints the tables and the summary of a field.json. A ratio above 1 means that minitri is the faster."""

from __future__ import annotations

import argparse
import collections
import json
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from job import WARP_FACTORS, Run, with_warps
from verdicts import GOOD, unsteadiness, verdict, verdicts

Runs = dict[str, Run]
COUNTED = {"Agree": "agrees", "Differ": "differs", "Unsteady": "unsteady", "Fail": "fails"}


def times(runs: Runs, contender: str) -> dict[str, float]:
    kernels = runs.get(contender, {}).get("kernels", {})
    return {name: kernel["us"] for name, kernel in kernels.items() if "us" in kernel}


def ratios(runs: Runs, contender: str = "minitri") -> dict[str, float]:
    theirs = times(runs, "triton")
    return {name: theirs[name] / ours for name, ours in times(runs, contender).items() if name in theirs}


def summed_ratio(runs: Runs) -> float:
    """Triton's time in the workload's kernels over minitri's."""
    names = ratios(runs)
    return sum(map(times(runs, "triton").get, names)) / sum(map(times(runs, "minitri").get, names))


def mean(values: Iterable[float]) -> float:
    positive = [each for each in values if each > 0]
    return statistics.geometric_mean(positive) if positive else float("nan")


def row(title: str, workloads: list[Runs]) -> dict[str, Any]:
    counts = collections.Counter(map(verdict, workloads))
    timed = [runs for runs in workloads if all("device_us" in runs.get(each, {}) for each in ("triton", "minitri"))]
    timed = [runs for runs in timed if runs["triton"]["kernels"]]  # where plain torch stood in, its time says nothing
    speeds = [ratio for runs in workloads for ratio in ratios(runs).values()]

    def mean_ratio(key: str) -> float:
        return mean(runs["triton"][key] / runs["minitri"][key] for runs in timed if runs["minitri"][key])

    return {
        "Library": title,
        "Workloads": len(workloads),
        **{heading: counts[each] for heading, each in COUNTED.items()},
        "Kernels": len(speeds),
        "Speed": f"{mean(speeds):.3f}",
        "<0.95": sum(each < 0.95 for each in speeds),
        "<0.8": sum(each < 0.8 for each in speeds),
        "Kernels summed": f"{mean(summed_ratio(runs) for runs in workloads if ratios(runs)):.3f}",
        "Whole call": f"{mean_ratio('device_us'):.2f}",
        "Compile time": f"{1 / mean_ratio('compile_s'):.2f}",
        "First call": f"{1 / mean_ratio('first_call_s'):.2f}",
    }


def show_table(workloads: dict[str, Runs]) -> None:
    libraries = collections.defaultdict(list)
    for name, runs in workloads.items():
        libraries[name.partition(".")[0]].append(runs)
    rows = [*(row(*library) for library in libraries.items()), row("all", list(workloads.values()))]
    print("\n|", " | ".join(rows[0]), "|")
    print("|---" * len(rows[0]) + "|")
    for cells in rows:
        print("|", " | ".join(map(str, cells.values())), "|")


def show_extremes(workloads: dict[str, Runs], count: int) -> None:
    ranked = sorted((ratio, name, kernel) for name, runs in workloads.items() for kernel, ratio in ratios(runs).items())
    for title, chosen in ("Slowest", ranked[:count]), ("Fastest", ranked[::-1][: count // 2]):
        print(f"\n{title}")
        for ratio, name, kernel in chosen:
            both = (f"{times(workloads[name], each)[kernel]:9.1f}" for each in ("triton", "minitri"))
            print(f"{ratio:6.2f}", *both, "us", name, kernel[:60])


def show_other_contenders(workloads: dict[str, Runs]) -> None:
    for other in sorted({each for runs in workloads.values() for each in runs} - {"triton", "minitri"}):
        if speeds := [ratio for runs in workloads.values() for ratio in ratios(runs, other).values()]:
            beyond = sum(not 0.95 <= each <= 1 / 0.95 for each in speeds)
            print(f"\n{other}: {mean(speeds):.3f} of Triton's speed over {len(speeds)} kernels, {beyond} over 5% away")


def last_line(run: Run) -> str:
    return run["error"].strip().splitlines()[-1][:160]


def explain(runs: Runs, contender: str, found: str) -> str:
    if found == "differs":
        return f"differs by {max(runs[contender]['from_triton']):.3g}"
    if found == "unsteady":
        return f"unsteady by {unsteadiness(runs, contender):.3g}"
    return f"{found}: {last_line(runs['triton' if found == 'Triton fails' else contender])}"


def describe_atomics(runs: Runs) -> str:
    listed = [run["float_atomics"] for run in runs.values() if "float_atomics" in run]
    if names := sorted(set().union(*listed)):
        return "float atomics in " + ", ".join(name[:50] for name in names)
    return "no float atomics" if listed else "atomics not known"


def show_summary(workloads: dict[str, Runs]) -> None:
    print()
    for contender in map(with_warps, WARP_FACTORS):
        if tallies := [runs[contender] for runs in workloads.values() if "rescaled" in runs.get(contender, {})]:
            rescaled = sum(each["rescaled"] for each in tallies)
            fell_back = sum(each["fell_back"] for each in tallies)
            print(f"{contender}: {rescaled} launches changed, and {fell_back} could not be and fell back")
    found = {name: verdict(runs) for name, runs in workloads.items()}
    for name, runs in workloads.items():
        if found[name] not in (*GOOD, "unfinished"):
            print(f"{name} ({describe_atomics(runs)})")
            for contender, each in verdicts(runs).items():
                if each not in (*GOOD, "unfinished"):
                    print(f"    {contender} {explain(runs, contender, each)}")
    if unfinished := [name for name in workloads if found[name] == "unfinished"]:
        print("unfinished:", *unfinished)
    counts = collections.Counter(found.values())
    print(f"{len(workloads)} workloads:", ", ".join(f"{each} {count}" for each, count in counts.most_common()))


def show(results: dict[str, Any], count: int = 20) -> int:
    """Returns the exit status, which is 1 unless every workload is good."""
    workloads = results["workloads"]
    print(results["commit"], results["device"], f"{results['seconds']:.0f} s")
    if any(map(ratios, workloads.values())):
        show_extremes(workloads, count)
        show_other_contenders(workloads)
        show_table(workloads)
    show_summary(workloads)
    return int(any(verdict(runs) not in GOOD for runs in workloads.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("count", type=int, nargs="?", default=20, help="how many of the slowest kernels to list")
    options = parser.parse_args()
    sys.exit(show(json.loads(options.json.read_text()), options.count))
