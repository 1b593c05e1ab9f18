"""`minitri check script.py ...`: as `minitri run`, but on the simulator, and stopping at a kernel's first fault."""

from __future__ import annotations

import argparse
import sys

import attrs

from minitri.check import IGNORABLE, Finding, checking
from minitri.check.options import SCHEDULES, Options
from minitri.cli import run as plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--profile", action="store_true", help="count bytes, sectors, bank conflicts and tensor-core work by line")
    add("--ignore", action="append", default=[], choices=IGNORABLE, help="allow one kind of finding")
    add("--strict", action="store_true", help="count warnings as faults")
    purpose = "other orders in which to run a kernel whose programs communicate (default: %(default)s)"
    add("--schedules", type=count, default=SCHEDULES, metavar="N", help=purpose)
    add("--configs", type=count, metavar="N", help="try only the first N of an autotuner's configurations")
    plain.add_arguments(parser)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    with checking(**{name: getattr(arguments, name) for name in attrs.fields_dict(Options)}) as checker:
        try:
            status = plain.run_and_report(arguments, unreported=(Finding, KeyboardInterrupt))
        except Finding:  # the checker's report has it
            status = 1
    report = checker.report
    for profile in report.profiles.values():
        print(f"\n{profile}")
    sys.stdout.flush()
    for paragraph in report.paragraphs():
        print(f"\n{paragraph}", file=sys.stderr)
    if not report.is_empty or not status:
        print(f"\nminitri check: {report.summary()}", file=sys.stderr)
    return 1 if report.findings else status or int(report.is_empty)
