"""Runs Liger, torch.compile and other libraries' arrays on minitri, and compares with Triton. It needs a GPU.

    python bench/ecosystem.py --logs FOLDER [--only WORD ...] [--seconds 165]

Each part is a process of its own, with empty caches. All compile and check at once; then they take turns to be timed.
A ratio above 1 means that minitri is the faster. It needs torch, Triton, liger-kernel, CuPy, Numba, JAX and psutil.
"""

import argparse
import collections
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
MARK = "record: "
LIGER = "rms_norm layer_norm rope swiglu geglu cross_entropy fused_linear_cross_entropy kl_divergence jsd"
# A program, its checks, Inductor's worker processes, and whether Triton runs it too. A fault in a kernel ends all use
# of the GPU in its process, so unlike checks are kept apart.
PARTS = (
    ("liger", LIGER, 1, True),
    ("liger", "under_torch_compile", 1, False),
    ("compile", "transformer", 4, True),
    ("compile", "flex_attention", 1, True),
    ("compile", "matmul_template", 3, True),
    ("compile", "launch_cost", 1, True),
    ("compile", "cpp_wrapper", 1, False),
    ("compile", "ragged_templates", 4, False),
    ("compile", "pointwise dynamic_shapes reductions dropout scatter graph_breaks", 1, False),
    ("compile", "workers user_kernels cuda_graphs descriptors scans", 2, False),
    ("arrays", "cupy_arrays exports streams graphs host_pointers million_launches numba_arrays jax_arrays", 1, False),
)
ROUNDS, TIMING_SECONDS, MOST_FAILURE_TEXT = 9, 50, 3000


class Part:
    def __init__(self, compiler, program, checks, workers, timed, logs, caches):
        self.compiler, self.program, self.checks, self.timed = compiler, program, checks, timed
        self.name, self.records = f"{checks[0]}-{compiler}", []
        self.log, self.cache = logs / f"{self.name}.log", caches / self.name
        self.is_idle = threading.Event()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])),
            "TORCHINDUCTOR_COMPILE_THREADS": str(workers),
            "OMP_NUM_THREADS": "1",
            **{f"{who}_CACHE_DIR": str(self.cache / who) for who in ("TORCHINDUCTOR", "TRITON", "MINITRI")},
        }
        runner = ["-m", "minitri", "run"] if compiler == "minitri" else []
        command = [sys.executable, *runner, HERE / f"ecosystem_{program}.py", *checks, *["--timed"] * timed]
        self.process = psutil.Popen(
            command, env=environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        start = time.monotonic()
        with self.log.open("w", buffering=1) as log:
            for line in self.process.stdout:
                log.write(f"{time.monotonic() - start:5.1f} {line}")
                if MARK + "{" in line:
                    self.records.append(json.JSONDecoder().raw_decode(line.partition(MARK)[2])[0])
                    if "check" not in self.records[-1]:
                        self.is_idle.set()
        self.is_idle.set()

    def wait(self, deadline):
        if not self.is_idle.wait(max(deadline - time.monotonic(), 0)):
            self.stop()

    def ask(self, request, deadline):
        if self.process.poll() is None and time.monotonic() < deadline:
            self.is_idle.clear()
            with contextlib.suppress(OSError):
                print(request, file=self.process.stdin, flush=True)
            self.wait(deadline)

    def stop(self):
        with contextlib.suppress(psutil.Error):
            for process in (*self.process.children(recursive=True), self.process):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.process.wait()

    def values(self, field, check=None):
        return [each[field] for each in self.records if field in each and each.get("check") == check]


def report(parts):
    """Prints the tables, and gives the failures."""
    notes, times, failures = {}, collections.defaultdict(lambda: collections.defaultdict(list)), []
    for part in parts:
        for check in part.checks:
            notes[check, part.compiler] = next(iter(part.values("note", check)), None)
            failures += [f"{check} under {part.compiler}: {text}" for text in part.values("failure", check)[:1]]
            if notes[check, part.compiler] is None and not part.values("failure", check):
                failures.append(f"{check} under {part.compiler} did not finish: {part.log.read_text()[-200:]}")
            for sample in part.values("times", check):
                for what, milliseconds in sample.items():
                    times[check, what][part.compiler].append(milliseconds)
    print("\n| Timed | Error | Triton, ms | minitri, ms | Ratio |\n|---|---|---|---|---|")
    for (check, what), samples in times.items():
        theirs, ours = (statistics.median(samples[who] or [float("nan")]) for who in ("triton", "minitri"))
        note = notes[check, "minitri"]
        error = f"{note[what]:.0e}" if isinstance(note, dict) and what in note else ""
        print(f"| {check}, {what} | {error} | {theirs:.4f} | {ours:.4f} | {theirs / ours:.2f} |")
    print("\n| Liger's kernel alone | Triton, us | minitri, us | Ratio |\n|---|---|---|---|")
    for check in LIGER.split():
        found = {part.compiler: each for part in parts for each in part.values("kernels", check)}
        for name, ours in found.get("minitri", {}).items():
            if name.isidentifier() and not name.startswith("nvjet") and ours and name in found.get("triton", ()):
                theirs = found["triton"][name]
                print(f"| {check}, {name} | {theirs} | {ours} | {theirs / ours:.2f} |")
    print()
    for (check, compiler), note in notes.items():
        if compiler == "minitri" and isinstance(note, str):
            print(f"- {check}: {note}")
    if all(runs := [notes.get(("transformer", who)) for who in ("triton", "minitri")]):
        theirs, ours = (run["losses"] for run in runs)
        gap = max(abs(one / other - 1) for one, other in zip(ours, theirs))
        print(f"- transformer: loss {ours[0]:.4f} to {ours[-1]:.4f}; Triton's {theirs[0]:.4f} to {theirs[-1]:.4f};"
              f" largest relative gap in {len(ours)} steps {gap:.1e}")  # fmt: skip
        failures += ["the transformer's losses differ"] * (gap > 1e-2)
    for compiler in ("minitri", "triton"):
        counts = [count for part in parts if part.compiler == compiler for count in part.values("libtriton")]
        loaded, total = (sum(count[at] for count in counts) for at in (0, 1))
        print(f"- under {compiler}, libtriton is mapped in {loaded} of {total} processes")
        failures += ["libtriton was loaded"] * (compiler == "minitri" and loaded > 0)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", type=Path, required=True, help="a folder for each part's output and generated code")
    parser.add_argument("--only", nargs="+", help="the names of checks, or liger, compile or arrays")
    parser.add_argument("--seconds", type=float, default=165, help="parts that take longer are stopped")
    arguments, start, parts = parser.parse_args(), time.monotonic(), []
    arguments.logs.mkdir(parents=True, exist_ok=True)
    end = start + arguments.seconds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches, contextlib.ExitStack() as running:
        for program, names, workers, timed in PARTS:
            checks = [name for name in names.split() if not arguments.only or {name, program} & {*arguments.only}]
            for compiler in ("minitri", "triton")[: 1 + timed] if checks else ():
                parts.append(Part(compiler, program, checks, workers, timed, arguments.logs, Path(caches)))
                running.callback(parts[-1].stop)
        for part in parts:
            part.wait(end - TIMING_SECONDS)
        checked = time.monotonic()
        timed = [part for part in parts if part.timed]
        for turn in range(ROUNDS):
            for part in reversed(timed) if turn % 2 else timed:
                part.ask("time", end)
        for part in timed:  # this puts each kernel's own time in the log
            part.ask("profile", end)
        with tarfile.open(arguments.logs / "generated.tar.gz", "w:gz", compresslevel=3) as archive:
            for part in parts:
                for path in [*part.cache.rglob("*.py"), *part.cache.rglob("*.best_config")]:
                    archive.add(path, f"{part.name}/{path.name}")
    card, version = (next((x for part in parts for x in part.values(field)), "?") for field in ("card", "torch"))
    print(f"{card}, torch {version}. Checks took {checked - start:.0f} s, timing {time.monotonic() - checked:.0f} s.")
    failures = report(parts)
    for failure in failures:
        room = MOST_FAILURE_TEXT // len(failures)
        print("\nFAILED", failure if len(failure) < room else f"{failure[:50]} ... {failure[50 - room :]}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
