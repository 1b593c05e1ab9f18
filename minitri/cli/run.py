"""`minitri run script.py ...` and `minitri run -m module ...`: as `python` would, but `import triton` gives minitri."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from minitri.compat.triton.alias import alias_triton


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def run(arguments: argparse.Namespace) -> int:
    program = arguments.program
    if not arguments.is_module and not os.path.exists(program):
        print(f"minitri: there is no file {program}. To run a module, put -m before it.", file=sys.stderr)
        return 2
    alias_triton()
    sys.argv = [program, *arguments.arguments]
    sys.path.insert(0, os.getcwd() if arguments.is_module else os.path.dirname(os.path.realpath(program)))
    if arguments.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")
    return 0


# For the commands that watch a script as it runs


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="a script that imports minitri or triton")
    parser.add_argument("arguments", nargs="*", help="the script's own; put -- before them if any starts with a dash")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("-k", "--kernel", default="*", metavar="PATTERN", help="only the kernels with such names")


def run_and_report(arguments: argparse.Namespace, unreported: tuple[type[BaseException], ...] = ()) -> int:
    """Its failure is reported and goes no further, since what was learnt up to then is still wanted.

    An exception of the `unreported` kinds is left to the caller.
    """
    try:
        return run(arguments)
    except unreported:
        raise
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
    except (Exception, KeyboardInterrupt) as error:
        from minitri.debug.console import print_error  # it brings in pdb, which a script that works has no use for

        print_error(error)
    return 1
