"""Tile IR in, a program out: the passes, and then PTX.

`main` does this for the kernel on its standard input. The autotuner runs it in other processes, to get round the
interpreter's lock.
"""

from __future__ import annotations

import copyreg
import pickle
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from minitri import ir, settings
from minitri.driver.program import Program
from minitri.errors import Location, OutOfResources
from minitri.ir.printer import Printer
from minitri.ir.types import DTYPES, DType
from minitri.passes.context import Context, Remark
from minitri.passes.order import PASSES, Pass
from minitri.runtime import store


@attrs.frozen(eq=False)
class Lowered:
    program: Program
    tile_ir: str
    gpu_ir: str
    remarks: tuple[Remark, ...]

    def to_bytes(self) -> bytes:
        remarks = [(r.origin, r.applied, r.message, _frames(r.location), r.facts) for r in self.remarks]
        return store.encode((attrs.asdict(self.program, recurse=False), self.tile_ir, self.gpu_ir, remarks))

    @classmethod
    def from_bytes(cls, data: bytes) -> Lowered:
        program, tile_ir, gpu_ir, stored = store.decode(data)
        remarks = tuple(Remark(name, did, text, _location(frames), facts) for name, did, text, frames, facts in stored)
        return cls(Program(**program), tile_ir, gpu_ir, remarks)


def _frames(location: Location | None) -> list[list[Any]]:
    return (
        [[at.file, at.line, at.column, at.end_column, at.function, at.text] for at in location.chain()]
        if location
        else []
    )


def _location(frames: list[list[Any]]) -> Location | None:
    location = None
    for file, line, column, end_column, function, text in reversed(frames):
        location = Location(file, line, column, end_column, function, location, text)
    return location


def lower(kernel: ir.Kernel, disabled: Iterable[str], table: Sequence[Pass] = PASSES) -> Lowered:
    from minitri.passes import run_passes
    from minitri.ptxgen import emit

    context, printer, texts = Context(kernel, frozenset(disabled)), Printer(), []
    verify = settings.verify() or tuple(table) != PASSES  # a user's pass, or IR edited by hand, has earned no trust
    for level in ("tile", "gpu"):
        run_passes(context, level, verify=verify, table=table)
        texts.append(printer.kernel(context.kernel))
    return Lowered(Program.of(context.kernel, emit(context.kernel)), texts[0], texts[1], tuple(context.remarks))


def launch_comment(gpu_ir: str) -> str:
    """The head of a kernel's IR as a comment for its PTX, which alone does not say how it is to be launched."""
    return "".join(f"// {line.removesuffix(' {')}\n" for line in gpu_ir.split("\n", 2)[:2])


def _dtype_named(name: str) -> DType:
    return DTYPES[name]


copyreg.pickle(DType, lambda dtype: (_dtype_named, (dtype.name,)))  # there must stay one object for each
TOO_BIG = 3
"""The exit status of a process whose output is the arguments of an `OutOfResources`."""


def main() -> int:
    kernel = pickle.load(sys.stdin.buffer)  # from the parent, through a pipe
    kernel.body = kernel.body.clone({})  # so that the values get this process's serial numbers
    try:
        sys.stdout.buffer.write(lower(kernel, sys.argv[1:]).to_bytes())
    except OutOfResources as error:
        sys.stdout.buffer.write(store.encode(error.args))
        return TOO_BIG
    return 0
