"""`minitri check script.py ...`: as `minitri run`, but on the simulator, and stopping at a kernel's first fault."""

from __future__ import annotations

import argparse
import sys
import traceback

from minitri.check import IGNORABLE, Checker, Finding, checking
from minitri.cli import run as plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "count bytes, sectors, bank conflicts and tensor-core work by line"
    parser.add_argument("--profile", action="store_true", help=purpose)
    parser.add_argument("--ignore", action="append", default=[], choices=IGNORABLE, help="allow one kind of fault")
    plain.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with checking(arguments.profile, arguments.ignore) as checker:
        status = _run_program(arguments)
    for profile in checker.profiles.values():
        print(f"\n{profile}")
    sys.stdout.flush()
    for finding in checker.findings:
        print(f"\n{finding}", file=sys.stderr)
    if checker.launches or not status:
        print(f"\nminitri check: {_summary(checker)}", file=sys.stderr)
    return 1 if checker.findings else status


def _run_program(arguments: argparse.Namespace) -> int:
    """Gives the status with which Python would have ended it."""
    try:
        return plain.run(arguments)
    except Finding:
        return 1
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return 1


def _summary(checker: Checker) -> str:
    faults = len(checker.findings)
    launches = checker.launches
    if not launches:
        return "the program launched no kernel, so nothing was checked"
    return f"{faults or 'no'} fault{'s' * (faults != 1)} in {launches} launch{'es' * (launches != 1)}"
