"""Runs other people's kernels under Triton and under minitri, compares the results, and times each kernel.

It writes field.json and texts.tar.xz. The exit status is 1 unless every workload agrees with Triton and is steady.
"""

from __future__ import annotations

import argparse
import dataclasses
import fnmatch
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pacing
import report
import texts
import verdicts
from catalogue import libraries
from job import TUNED, WARP_FACTORS, Job, Run, with_warps

HERE = Path(__file__).resolve().parent
SAVE_EVERY_S = 60
_CONTENDERS = "triton-again, minitri-tuned or minitri-without-PASS"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=absolute, help="what prepare.py made")
    add("out", type=absolute)
    add("--project", type=absolute, default=HERE.parent.parent, help="the checkout to measure, if not this one")
    add("--only", nargs="+", default=[], help="patterns, such as 'fla.*'")
    add("--also", nargs="+", default=[], help=f"{_CONTENDERS}, then any :PATTERNs")
    add("--warps", nargs="*", choices=WARP_FACTORS, default=list(WARP_FACTORS), help="which of these to check too")
    add("--tuned-share", type=float, default=0, help="tune no kernel with less of its workload's time, as 0.03")
    add("--check", action="store_true", help="only compare the results; autotuners still time")
    add("--dry", action="store_true", help="with no GPU: compile under minitri, and launch nothing")
    add("--ptx", type=absolute, help="a folder for the PTX of each kernel that minitri compiles")
    add("--record", type=absolute, help="a folder for minitri's launches, which bench/schedules/ can time again")
    add("--configs", type=int, default=16, help="the most that an autotuner may try")
    add("--seed", type=int, default=0, help="chooses those configurations")
    add("--jobs", type=int, default=os.cpu_count())
    add("--timeout", type=float, default=300, help="seconds of compiling for a workload")
    add("--deadline", type=float, default=3600, help="seconds for all but the report; tuned runs come last")
    add("--texts-under", type=float, default=0.95, help="keep the texts of kernels with a lower ratio")
    options = parser.parse_args()
    if not (options.project / "minitri" / "__init__.py").exists():
        parser.error(f"{options.project} is not a checkout of minitri")
    if min(options.configs, options.jobs) < 1:
        parser.error("--configs and --jobs must be at least 1")
    if not 0 <= options.tuned_share < 1:
        parser.error("--tuned-share must be at least 0 and under 1")
    for extra in options.also:
        if not re.fullmatch(r"(triton-again|minitri-tuned|minitri-without-[\w,-]+)(:.+)?", extra):
            parser.error(f"--also takes {_CONTENDERS}, not {extra}")
    return options


def absolute(text: str) -> Path:
    return Path(text).resolve()


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def extras(options: argparse.Namespace) -> dict[str, list[str]]:
    """The patterns of each contender that `--also` adds."""
    return {contender: patterns or ["*"] for contender, *patterns in (each.split(":") for each in options.also)}


def plan(options: argparse.Namespace, scratch: Path, contenders: list[str], patterns: list[str]) -> Iterator[Job]:
    """The libraries with the fewest workloads to a process are the slow ones, and so go first."""
    to_tune = extras(options).get(TUNED, [])
    for library in sorted(libraries(), key=lambda each: each.per_process):
        asked = options.only or ([] if library.on_request else ["*"])
        names = [name for name in library.workloads if matches(name, asked) and matches(name, patterns)]
        if options.dry:
            names = [name for name in names if not matches(name.partition(".")[2], library.needs_gpu)]
        if names and library.packages and not (options.folder / "site" / library.name).is_dir():
            sys.exit(f"{options.folder} lacks {library.name}. Run: python {HERE / 'prepare.py'} {options.folder}")
        for at in range(0, len(names), library.per_process):
            own = names[at : at + library.per_process]
            for contender in contenders:
                yield Job(
                    scratch=scratch,
                    contender=contender,
                    workloads=own,
                    warps=options.warps if contender == "minitri" else [],
                    tuned=[name for name in own if contender == "minitri" and matches(name, to_tune)],
                    tuned_share=options.tuned_share,
                    is_timed=not (options.check or options.dry),
                    most_configs=options.configs,
                    seed=options.seed,
                    timeout=options.timeout,
                    ptx_folder=options.ptx,
                    record_folder=options.record if contender == "minitri" and not library.held_out else None,
                )


def start(job: Job, options: argparse.Namespace) -> subprocess.Popen[bytes]:
    compiler, _, without = job.contender.removesuffix("-again").partition("-without-")
    own = job.scratch / job.contender
    own.mkdir(exist_ok=True)
    site = options.folder / "site" / (job.workloads or job.tuned)[0].partition(".")[0]
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, [site, options.project, *sys.path[1:]])),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": Path(tempfile.gettempdir(), "minitri-bytecode"),
        "FIELD_SITE": site,
        "FIELD_LOCK": job.scratch / "lock",
        "OMP_NUM_THREADS": 1,
        "TORCHINDUCTOR_COMPILE_THREADS": 1,
        "TORCHINDUCTOR_CACHE_DIR": own / "inductor",
        "TRITON_CACHE_DIR": job.scratch / f"{compiler}-cache",
        "MINITRI_BACKEND": "sim" if options.dry else "cuda",
        "MINITRI_CACHE_DIR": job.scratch / "minitri-kernels",
        "MINITRI_COMPILE_JOBS": 1,
        "MINITRI_DISABLE": without,
        "MINITRI_TUNING": "none",
    }
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    job.own_file("job").write_bytes(pickle.dumps(job))
    prefix = ["-m", "minitri", "run"] if compiler == "minitri" else []
    command = [sys.executable, *prefix, HERE / ("dry.py" if options.dry else "worker.py"), job.own_file("job")]
    with job.own_file("log").open("w") as log:
        # `-m` looks first in the working directory, which therefore must not be another checkout.
        return subprocess.Popen(command, cwd=own, env=environment, stdout=log, stderr=log)


def rest_of(job: Job, status: int) -> list[Job]:
    """What a worker that has ended left undone. If it died, that is recorded as the failure of the run under way."""
    contender, workload = job.under_way()
    if not job.result_file(contender, workload).exists():
        log = job.own_file("log").read_text(errors="replace")
        job.finish(contender, workload, {"error": f"{log[-5000:].rstrip()} (exit status {status})"})
    left = [name for name in job.workloads if not job.result_file(job.contender, name).exists()]
    tuned = job.left_to_tune()
    return [dataclasses.replace(job, workloads=left, tuned=tuned)] if left or tuned else []


def collect(jobs: list[Job]) -> dict[str, dict[str, Run]]:
    """Each workload's runs so far. One that has not ended is empty."""
    workloads: dict[str, dict[str, Run]] = {}
    for job in jobs:
        for name in job.workloads:
            for contender in job.contender, *map(with_warps, job.warps), *([TUNED] if name in job.tuned else []):
                workloads.setdefault(name, {})[contender] = job.result(contender, name)
    for runs in workloads.values():
        verdicts.compare_outputs(runs)
    return dict(sorted(workloads.items()))


def take_texts(workloads: dict[str, dict[str, Run]], under: float) -> dict[str, str]:
    """Take all texts out of the runs. Returns those of suspect kernels, and then those of slow ones."""
    suspect = {}
    slow = {}
    for name, runs in workloads.items():
        found = verdicts.verdicts(runs)
        faulty = {contender for contender, each in found.items() if each not in (*verdicts.GOOD, "unfinished")}
        ratios = report.ratios(runs)
        for contender, run in runs.items():
            for kernel, facts in run.get("kernels", {}).items():
                for at, variant in enumerate(facts["variants"]):
                    stem = f"{name}/{kernel[:150]}/{contender}.{at}"
                    files = {f"{stem}.{stage}": text for stage, text in variant.pop("texts").items()}
                    if contender in faulty or (faulty and contender == "triton"):
                        suspect |= files
                    elif contender in ("triton", "minitri") and ratios.get(kernel, under) < under:
                        slow |= files
    return suspect | slow


def ask(*command: Any) -> str:
    """What a command prints, or "unknown"."""
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.jobs = list(plan(options, scratch, ["minitri"] if options.dry else ["triton", "minitri"], ["*"]))
        for contender, patterns in extras(options).items():
            if contender != TUNED:  # minitri's own workers go on to that.
                self.jobs += plan(options, scratch, [contender], patterns)
        query = "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"
        self.results = {
            "version": 1,
            "commit": ask("git", "-C", options.project, "describe", "--always", "--dirty", "--abbrev=12"),
            "device": "none" if options.dry else ask(*query),
            "most_configs": options.configs,
            "seed": options.seed,
            "tuned_share": options.tuned_share,
            "held_out": [library.name for library in libraries() if library.held_out],
        }
        self.began = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def save(self) -> dict[str, str]:
        """Write field.json. Returns the texts that are worth keeping."""
        workloads = collect(self.jobs)
        kept = take_texts(workloads, self.options.texts_under)
        self.results |= {"seconds": self.seconds(), "workloads": workloads}
        (self.options.out / "field.json").write_text(json.dumps(self.results, indent=1))
        return kept

    def run(self) -> None:
        queue = list(self.jobs)
        running: dict[subprocess.Popen[bytes], Job] = {}
        saved = 0.0
        try:
            while (queue or running) and self.seconds() < self.options.deadline:
                while queue and sum(not job.is_idle() for job in running.values()) < self.options.jobs:
                    job = queue.pop(0)
                    running[start(job, self.options)] = job
                time.sleep(0.2)
                for process in [each for each in running if each.poll() is not None]:
                    queue[:0] = rest_of(running.pop(process), process.returncode)
                pacing.pace([*queue, *running.values()], self.options.jobs, self.options.deadline - self.seconds())
                if self.seconds() - saved > SAVE_EVERY_S:
                    self.save()
                    saved = self.seconds()
        finally:
            for process, job in running.items():
                print("stopped:", *([TUNED, *job.left_to_tune()] if job.is_parked() else job.under_way()))
                process.kill()


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="field-", ignore_cleanup_errors=True) as scratch:
        benchmark = Benchmark(options, Path(scratch))
        if not benchmark.jobs:
            sys.exit(f"no workload that can run matches {' '.join(options.only)}")
        options.out.mkdir(parents=True, exist_ok=True)
        benchmark.run()
        texts.write_archive(options.out / "texts.tar.xz", benchmark.save())
    return report.show(benchmark.results)


if __name__ == "__main__":
    sys.exit(main())
