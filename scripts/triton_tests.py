"""Runs Triton 3.6's own tests under `minitri run`, and sorts the failures by their cause.

FOLDER is `python/test` of Triton's source, or a copy of `conftest.py` and the folders to be run. It is not changed.
The exit status is 1 if a result may be wrong, something crashed, or a case was not run.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from triton_tests_causes import (
    CRASHED,
    FAULTS,
    NOT_RUN,
    OUTCOMES,
    PASSED,
    SKIPPED,
    STARTED,
    WORDING,
    WRONG,
    function_of,
    soften,
)

SCRIPTS = Path(__file__).resolve().parent
# These test MLIR, LLVM, Triton's sanitisers, its native library and its build.
# The tests for AMD's GPUs skip themselves.
LEFT_OUT = (
    "__init__.py",  # It would make `unit/cuda` a package, which would hide NVIDIA's `cuda`.
    "instrumentation",
    "tools",
    "test_bindings.py",
    "test_blaslt.py",
    "test_build.py",
    "test_compilation_listener.py",
    "test_consan.py",
    "test_debug_dump.py",
    "test_debuginfo.py",
    "test_filecheck.py",
    "test_fpsan.py",
    "test_frontend.py",
    "test_knobs.py",
    "test_layout_format_view.py",
    "test_line_info.py",
    "test_link.py",
    "test_perf_warning.py",
    "test_reproducer.py",
    "test_specialize.py",
)
# A new worker takes seconds to start, so a test function that has cost this many is not run any further.
MOST_LOSSES = 6
MOST_TRACEBACKS = 8
_DEVICE = r"""device ?= ?(["']cuda["']|[\w.]+get_current_device\(\))"""

Record = dict[str, Any]


def folders_of(options: argparse.Namespace) -> set[str]:
    return {Path(path).parts[0] for path in options.only}


def copy_tests(options: argparse.Namespace, copy: Path) -> None:
    """Copy the tests that apply, changed so that each goes on after a failed check of IR or wording."""
    folder = options.folder
    for part in folders_of(options):
        shutil.copytree(folder / part, copy / part, ignore=shutil.ignore_patterns("__pycache__", *LEFT_OUT))
    shutil.copyfile(folder / "conftest.py", copy / "conftest.py")
    (copy / "pytest.ini").write_text("[pytest]\npythonpath = unit/language\nmarkers = forked\n")
    for path in copy.rglob("test_*.py"):
        source = path.read_text(encoding="utf-8")
        if path.parent.name == "gluon":  # which take no notice of `--device`
            source = re.sub(_DEVICE, f"device={options.device!r}", source)
        path.write_text(soften(source), encoding="utf-8")


class Worker:
    """A pytest process. It takes the cases that no other has claimed, and writes a line as each starts and ends."""

    def __init__(self, number: int, scratch: Path, options: argparse.Namespace) -> None:
        self.journal = scratch / f"{number}.jsonl"
        self.log = scratch / f"{number}.log"
        self.journal.touch()
        paths = [str(SCRIPTS.parent), str(SCRIPTS), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(Path(tempfile.gettempdir(), "minitri-bytecode")),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OMP_NUM_THREADS": "1",
            "MINITRI_BACKEND": "cuda" if options.device == "cuda" else "sim",
            "MINITRI_CACHE_DIR": str(scratch / "cache"),
            "MINITRI_COMPILE_JOBS": "1",
        }
        command = [sys.executable, "-m", "minitri", "run", "-m", "pytest", *options.only, "-k", options.keyword]
        command += ["-p", "triton_tests_plugin", "-p", "no:faulthandler", "-p", "no:cacheprovider", "-p", "no:warnings"]
        command += ["-qq", "--tb=native", "--no-summary", "--import-mode=importlib", f"--device={options.device}"]
        command += [f"--basetemp={scratch / f'{number}.tmp'}", f"--journal={self.journal}"]
        command += [f"--case-limit={options.timeout}", f"--sample={options.sample}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=scratch / "tests",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self) -> None:
        """End the process and any that its tests started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def records(self) -> list[Record]:
        whole_lines = self.journal.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def last_words(self) -> str:
        return self.log.read_text(errors="replace")[-6000:]


def crash_record(test: str, worker: Worker) -> Record:
    log = worker.last_words()
    message = "timed out" if "Timeout (" in log else f"the process ended with status {worker.process.returncode}"
    return {"test": test, "outcome": CRASHED, "message": message, "traceback": log}


def run_workers(scratch: Path, options: argparse.Namespace) -> dict[str, Record]:
    """The last record of each case. A worker that dies, or leaves because its CUDA context is lost, is replaced."""
    deadline = time.monotonic() + options.deadline
    started = [Worker(number, scratch, options) for number in range(options.jobs)]
    running = list(started)
    results: dict[str, Record] = {}
    losses: collections.Counter[str] = collections.Counter()
    try:
        while running and time.monotonic() < deadline:
            time.sleep(0.2)
            for worker in [each for each in running if each.process.poll() is not None]:
                running.remove(worker)
                worker.stop()
                records = worker.records()
                results |= {record["test"]: record for record in records}
                if worker.process.returncode == 0:
                    continue
                if not any(record["outcome"] == STARTED for record in records):
                    results["(starting pytest)"] = crash_record("(starting pytest)", worker)
                    print(worker.last_words(), file=sys.stderr)
                    continue
                test = records[-1]["test"]
                if records[-1]["outcome"] == STARTED:
                    results[test] = crash_record(test, worker)
                losses[function_of(test)] += results[test]["outcome"] == CRASHED
                if losses[function_of(test)] == MOST_LOSSES:
                    with (scratch / "abandoned").open("a") as abandoned:
                        print(function_of(test), file=abandoned)
                started.append(Worker(len(started), scratch, options))
                running.append(started[-1])
    finally:
        for worker in running:
            worker.stop()
            results |= {record["test"]: record for record in worker.records()}
    return results


def with_cases_not_run(results: dict[str, Record], scratch: Path) -> list[Record]:
    listing = scratch / "collected.json"
    for test in json.loads(listing.read_text()) if listing.exists() else ["(collecting the tests)"]:
        if test not in results:
            results[test] = {"test": test, "outcome": NOT_RUN, "message": "no worker took it"}
        elif results[test]["outcome"] == STARTED:
            results[test] = {"test": test, "outcome": NOT_RUN, "message": "stopped at the deadline"}
    return [results[test] for test in sorted(results)]


def drop_repeated_tracebacks(records: list[Record]) -> None:
    """A function may have thousands of cases, which tend to fail alike."""
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for record in records:
        kind = function_of(record["test"]), record["outcome"]
        seen[kind] += 1
        if seen[kind] > MOST_TRACEBACKS:
            record.pop("traceback", None)


def show_functions(outcome: str, records: list[Record]) -> None:
    """A line for each test function, with its count and one example. Only possible wrong results are never cut."""
    functions = collections.defaultdict(list)
    for record in records:
        if record["outcome"] == outcome:
            functions[function_of(record["test"])].append(record)
    ranked = sorted(functions.items(), key=lambda item: -len(item[1]))
    shown = ranked if outcome == WRONG else ranked[: 12 if outcome in FAULTS else 6]
    if ranked:
        print(f"\n{outcome}: {len(shown)} of {len(ranked)} functions")
    for function, cases in shown:
        parameters = cases[0]["test"].removeprefix(function)
        message = " ".join(cases[0]["message"].split())
        print(f"{len(cases):5} {function.rpartition('/')[2]}{parameters[:70]}: {message[:140]}")


def show(records: list[Record], seconds: float) -> None:
    for outcome in OUTCOMES:
        if outcome not in (PASSED, SKIPPED, WORDING):
            show_functions(outcome, records)
    counts = collections.Counter(record["outcome"] for record in records)
    print(f"\n{len(records)} cases in {seconds:.0f} s")
    for outcome in OUTCOMES:
        print(f"{counts[outcome]:7} {outcome}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", type=Path, default=Path("triton-tests.json"), help="where the details go")
    parser.add_argument("--only", nargs="+", default=["unit", "regression"], help="paths or test ids within FOLDER")
    parser.add_argument("-k", dest="keyword", default="", help="selects tests, as in pytest")
    parser.add_argument("--sample", type=int, default=0, help="run at most this many cases of each test function")
    parser.add_argument("--jobs", type=int, default=14)
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one case")
    parser.add_argument("--deadline", type=float, default=300, help="seconds for everything")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu uses the simulator")
    options = parser.parse_args()
    for part in "conftest.py", *folders_of(options):
        if not (options.folder / part).exists():
            parser.error(f"{options.folder} has no {part}, so it is not Triton's python/test")
    return options


def main() -> int:
    options = parse_options()
    options.json.parent.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="triton-tests-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        copy_tests(options, scratch / "tests")
        (scratch / "claims").mkdir()
        (scratch / "abandoned").touch()
        records = with_cases_not_run(run_workers(scratch, options), scratch)
    seconds = time.monotonic() - began
    drop_repeated_tracebacks(records)
    options.json.write_text(json.dumps({"version": 1, "seconds": seconds, "cases": records}, indent=0))
    show(records, seconds)
    return int(not records or any(record["outcome"] in FAULTS for record in records))


if __name__ == "__main__":
    sys.exit(main())
