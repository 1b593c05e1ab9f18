"""`minitri explain script.py -o page.html`: runs a script, and writes a page about the kernels that it launches."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys
from pathlib import Path

from minitri import settings
from minitri.cli import run as running
from minitri.errors import TritonError
from minitri.explain import recording, render_page
from minitri.explain.variants import labels
from minitri.target import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_script_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the page; by default, SCRIPT.html here")
    parser.add_argument("--arch", choices=TARGETS, help="the target; by default, the device's own")
    parser.add_argument("-q", "--quiet", action="store_true", help="do not print the summary")


def run(arguments: argparse.Namespace) -> int:
    name = Path(arguments.program).name
    output = (arguments.output or Path(f"{name.removesuffix('.py')}.html")).absolute()  # the script may change folder
    if not arguments.is_module and not os.path.exists(arguments.program):
        return running.run(arguments)  # which says so
    if not output.parent.is_dir() or output.is_dir() or output.resolve() == Path(arguments.program).resolve():
        raise TritonError(f"cannot write the page to {output}")
    chosen = {"arch": arguments.arch} if arguments.arch else {}
    with settings.override(**chosen), recording(lambda kernel: fnmatch.fnmatchcase(kernel, arguments.kernel)) as found:
        status = running.run_and_report(arguments)
    if not found:
        like = "" if arguments.kernel == "*" else f" named like {arguments.kernel!r}"
        print(f"minitri: {name} launched no kernel{like}, so there is nothing to explain", file=sys.stderr)
        return status or 1
    if not arguments.quiet:
        for label, explanation in zip(labels([each.request for each in found]), found, strict=True):
            print("", *([] if label == explanation.name else [f"== {label} =="]), explanation, sep="\n")
        print()
    try:
        output.write_text(render_page(found, name), encoding="utf-8")
    except OSError as error:
        raise TritonError(f"cannot write the page to {output}: {error.strerror}") from None
    print(f"Wrote {output}: {len(found)} {'kernel' if len(found) == 1 else 'kernels'}")
    return status
