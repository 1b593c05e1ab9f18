"""Shows which kernels' PTX differs between two commits. It needs no GPU.

    python scripts/diff_ptx.py BEFORE [AFTER] [--generated 200] [--field FOLDER] [--arch sm_80] [--keep FOLDER]

AFTER is the working tree unless it is given. The corpus is always this tree's: the benchmark's rows in every
configuration, generated kernels, and with `--field` the libraries that `bench/field/prepare.py` has fetched. Each is
launched on a simulator that runs nothing, so the PTX is that of the variant which the launcher's guards choose.
Registers and labels are numbered afresh, so that one new instruction makes one changed line.
"""

from __future__ import annotations

import argparse
import difflib
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_NUMBERED = re.compile(r"(%[phrd]|\$[a-z]+_)\d+")
_NOT_CODE = (".loc", ".file", ".reg", ".version", "//")


def instructions(ptx: str) -> list[str]:
    """The lines of code, with registers and labels numbered in the order in which they appear."""
    names: dict[str, str] = {}
    counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def rename(match: re.Match[str]) -> str:
        if match[0] not in names:
            names[match[0]] = f"{match[1]}{next(counters[match[1]])}"
        return names[match[0]]

    lines = (line.strip() for line in ptx.splitlines())
    return [_NUMBERED.sub(rename, line) for line in lines if line and not line.startswith(_NOT_CODE)]


def changed_lines(before: list[str], after: list[str]) -> tuple[int, int]:
    """How many lines went and how many came, leaving aside which registers they name."""
    shapes = ([_NUMBERED.sub(r"\1", line) for line in lines] for lines in (before, after))
    kept = sum(block.size for block in difflib.SequenceMatcher(None, *shapes).get_matching_blocks())
    return len(before) - kept, len(after) - kept


def differences(before: Path, after: Path) -> tuple[list[str], int]:
    """A line for each kernel that differs, and the number of kernels."""
    names = sorted({path.relative_to(folder) for folder in (before, after) for path in folder.rglob("*.ptx")})
    report = []
    for name in names:
        if not (before / name).exists() or not (after / name).exists():
            report.append(f"{name}: only {'before' if (before / name).exists() else 'after'}")
            continue
        old = instructions((before / name).read_text())
        new = instructions((after / name).read_text())
        if old != new:
            report.append("{}: -{} +{} of {} lines".format(name, *changed_lines(old, new), len(old)))
    return report, len(names)


def checkout(commit: str | None, folder: Path) -> Path:
    if commit is None:
        return ROOT
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "minitri"], stdout=subprocess.PIPE, check=True)
    folder.mkdir(parents=True)
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return folder


def compile_corpus(project: Path, folder: Path, options: argparse.Namespace) -> None:
    environment = os.environ | {"MINITRI_BACKEND": "sim", "MINITRI_ARCH": options.arch, "MINITRI_CACHE_MEGABYTES": "0"}
    worker = [sys.executable, ROOT / "scripts" / "ptx_corpus.py", project, folder, str(options.generated)]
    subprocess.run([*worker, *options.only], env=environment, check=True)
    if options.field:
        run = [sys.executable, ROOT / "bench" / "field" / "run.py", options.field, folder.with_suffix(".field")]
        dry = ["--dry", "--configs", "1", "--warps", "--project", project, "--ptx", folder / "field"]
        subprocess.run([*run, *dry], env=environment, stdout=subprocess.DEVNULL, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", help="a commit")
    parser.add_argument("after", nargs="?", help="a commit")
    parser.add_argument("--generated", type=int, default=200, help="how many generated kernels to take")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="the benchmark's rows to take")
    parser.add_argument("--field", type=Path, help="the folder of the field benchmark's libraries")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--keep", type=Path, help="a folder to leave the PTX in, under before/ and after/")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = (options.keep or Path(scratch)).resolve()
        for side in ("before", "after"):
            if (results / side).exists():
                parser.error(f"{results / side} exists already")
        try:
            for side in ("before", "after"):
                project = checkout(getattr(options, side), Path(scratch) / f"{side}-project")
                compile_corpus(project, results / side, options)
        except subprocess.CalledProcessError as error:  # the command has said why
            return error.returncode + 1
        report, count = differences(results / "before", results / "after")
    print(*report, f"{len(report)} of {count} kernels differ", sep="\n")
    return bool(report)


if __name__ == "__main__":
    sys.exit(main())
