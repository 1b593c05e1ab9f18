"""`minitri opt file.ir --pass NAME ...`: IR text in, some passes, IR text out."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from minitri import ir
from minitri.errors import IRError, TritonError
from minitri.passes import PASSES, SWITCHES, Context, Pass, run_pass
from minitri.ptxgen import emit
from minitri.runtime.lowering import launch_comment
from minitri.runtime.stages import mark_stage, passes_left, read_kernel, read_text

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


def _chosen(arguments: argparse.Namespace, context: Context) -> list[Pass]:
    names = [name for words in arguments.passes for name in words.split(",")]
    if unknown := [name for name in (*names, arguments.until) if name is not None and name not in _BY_NAME]:
        raise TritonError(f"there is no pass {unknown[0]!r}; `minitri passes` lists them")
    if not arguments.until and not arguments.ptx:
        return [_BY_NAME[name] for name in names]
    left = passes_left(context.kernel, PASSES)
    if arguments.until:
        if _BY_NAME[arguments.until].name not in (coming := [each.name for each in left]):
            raise TritonError(f"this kernel is already past `{arguments.until}`")
        left = left[: coming.index(arguments.until) + 1]
    return [each for each in left if context.enabled(each.name)]


def _is_due(name: str, left: tuple[Pass, ...]) -> bool:
    """Whether running a pass takes the kernel forward, with no required pass left out on the way."""
    return next((each.name for each in left if each.name == name or not each.optional), None) == name


def run(arguments: argparse.Namespace) -> int:
    text = sys.stdin.read() if arguments.file == "-" else read_text(Path(arguments.file))
    disabled = frozenset(arguments.disable.replace(",", " ").split())
    if unknown := disabled - SWITCHES:
        raise TritonError(f"{min(unknown)!r} cannot be switched off; `minitri passes` lists the switches")
    context = Context(read_kernel(text, arguments.file), disabled)
    kernel = context.kernel
    try:
        for each in _chosen(arguments, context):
            is_due = _is_due(each.name, passes_left(kernel, PASSES))
            run_pass(context, each, verify=True)
            if is_due:
                mark_stage(kernel, each.name)
        context.running = "PTX generation"
        result = ir.to_text(kernel, not arguments.no_locations)
        result = emit(kernel) + launch_comment(result) if arguments.ptx else result
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        advice = "A pass relies on the required ones before it; `--until` runs those too."
        raise IRError(f"`{context.running}` cannot work on this IR: {error!r}", advice) from error
    if arguments.remarks:
        sys.stderr.writelines(f"{remark}\n" for remark in context.remarks)
    try:
        arguments.output.write_text(result, encoding="utf-8") if arguments.output else sys.stdout.write(result)
    except OSError as error:
        raise TritonError(f"cannot write {arguments.output or 'the output'}: {error.strerror}") from None
    return 0
