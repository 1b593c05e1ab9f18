"""`minitri debug script.py ...`: as `minitri run`, with kernels that pdb can stop in, as it does after an error."""

from __future__ import annotations

import argparse
import bdb
import os
import sys

from minitri import settings
from minitri.cli import run as plain
from minitri.debug import console, launch


def _position(text: str) -> str:
    try:
        settings.debug_program.parse(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a program's position, such as 3 or 3,1") from None
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "stop, step and print only in the program at this position of the grid"
    parser.add_argument("--program", dest="position", metavar="X[,Y[,Z]]", type=_position, help=purpose)
    purpose = "stop at the first line of each launch of this kernel"
    parser.add_argument("--stop", action="append", metavar="KERNEL", help=purpose)
    plain.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    os.environ["TRITON_INTERPRET"] = "1"  # libraries and child processes read it too
    if console.has_default_debugger():
        sys.breakpointhook = console.stop
    given = {"debug_program": arguments.position, "debug_stop": arguments.stop}
    with settings.override(**{name: value for name, value in given.items() if value}):
        try:
            status = plain.run(arguments)
        except bdb.BdbQuit:
            return 1
        except (Exception, KeyboardInterrupt) as error:
            console.post_mortem(error)
            return 1
    if not status and (missed := set(arguments.stop or ()) - launch.launched):
        launched = ", ".join(sorted(launch.launched)) or "none"
        print(f"minitri: no kernel named {min(missed)} was launched. Those that were: {launched}", file=sys.stderr)
    return status
