"""`minitri opt file.ir --pass NAME ...`: IR text in, some passes, IR text out."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from minitri import ir
from minitri.errors import TritonError
from minitri.passes import PASSES, Context, Pass, run_passes
from minitri.passes.table import check_switches, is_landmark, nearest, passes_left
from minitri.ptxgen import emit
from minitri.runtime.files import read_kernel, read_text
from minitri.runtime.lowering import launch_comment

_BY_NAME = {each.name: each for each in PASSES}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="IR text, or - for the standard input")
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "-p", "--pass", dest="passes", action="append", default=[], metavar="NAME",
        help="run this pass; repeat it, or put commas between names, for several",
    )  # fmt: skip
    which.add_argument("--until", metavar="NAME", help="run the passes that are still to come, up to and with this one")
    which.add_argument("--ptx", action="store_true", help="run all the passes that are still to come, and write PTX")
    parser.add_argument("--disable", default="", metavar="NAMES", help="switches to turn off, with commas between")
    parser.add_argument("--no-locations", action="store_true", help="leave out the source locations")
    parser.add_argument("--remarks", action="store_true", help="print the passes' remarks on the standard error")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write here, not to the standard output")


def _known(name: str) -> Pass:
    if name not in _BY_NAME:
        raise TritonError(f"there is no pass {name!r}{nearest(name, _BY_NAME) or '.'} `minitri passes` lists them")
    return _BY_NAME[name]


def _note_progress(kernel: ir.Kernel, each: Pass) -> None:
    if is_landmark(each.name):
        kernel.after = each.name


def _run_these(context: Context, passes: list[Pass]) -> None:
    """These, and any required passes that lead to the stage that one of them needs."""
    kernel = context.kernel
    for each in passes:
        while kernel.stage < each.needs:
            due = next(x for x in passes_left(kernel) if x.required)
            run_passes(context, [due], verify=True)
            _note_progress(kernel, due)
        # It takes the kernel forward only if no required pass is left out on the way.
        is_due = next((x.name for x in passes_left(kernel) if x.name == each.name or x.required), None) == each.name
        stage = kernel.stage
        run_passes(context, [each], verify=True)
        if is_due or (kernel.stage > stage and kernel.stage > ir.Stage.TILE):
            _note_progress(kernel, each)


def _run_until(context: Context, last: Pass | None) -> None:
    left = passes_left(context.kernel)
    names = [each.name for each in left]
    if last and last.name not in names:
        raise TritonError(f"this kernel is already past `{last.name}`")
    left = left[: names.index(last.name) + 1] if last else left
    run_passes(context, left, verify=True)
    for each in left:
        _note_progress(context.kernel, each)


def run(arguments: argparse.Namespace) -> int:
    text = sys.stdin.read() if arguments.file == "-" else read_text(Path(arguments.file))
    disabled = frozenset(arguments.disable.replace(",", " ").split())
    try:
        check_switches(disabled)
    except ValueError as error:
        raise TritonError(str(error)) from None
    kernel = read_kernel(text, arguments.file)
    context = Context(kernel, disabled)
    if arguments.until or arguments.ptx:
        _run_until(context, _known(arguments.until) if arguments.until else None)
    else:
        _run_these(context, [_known(name) for words in arguments.passes for name in words.split(",")])
    result = ir.to_text(kernel, not arguments.no_locations)
    if arguments.ptx:
        result = emit(kernel) + launch_comment(result)
    if arguments.remarks:
        sys.stderr.writelines(f"{remark}\n" for remark in context.remarks)
    try:
        arguments.output.write_text(result, encoding="utf-8") if arguments.output else sys.stdout.write(result)
    except OSError as error:
        raise TritonError(f"cannot write {arguments.output or 'the output'}: {error.strerror}") from None
    return 0
