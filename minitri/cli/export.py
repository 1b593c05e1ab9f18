"""`minitri export kernels.py add -s SIGNATURE`: writes a kernel as a C header and source."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path

from minitri.compat.triton.alias import alias_triton
from minitri.export import export
from minitri.export.exporting import output_paths
from minitri.export.files import load_kernel
from minitri.export.variants import OF_ARRAYS


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="a Python file that imports minitri or triton; it is imported")
    add("kernel", help="the kernel's name in that file")
    add(
        "-s", "--signature", action="append", required=True,
        help='the types of its parameters, as in "*fp16:16, i32"; repeat it for other alignments',
    )  # fmt: skip
    add("-g", "--grid", help='as in "cdiv(M, BM), cdiv(N, BN)"; by default the C function takes the grid')
    add(
        "-c", "--config", action="append", default=[],
        help='as in "BM=128, num_warps=8"; repeat it for others; by default, those of its autotune',
    )  # fmt: skip
    add("--arch", type=_words, action="extend", default=[], help='as in "sm_80,sm_90a"; by default, the device\'s own')
    add("-o", "--output", metavar="PATH", help="writes PATH.h and PATH.c; by default, they are named as the function")
    add("-n", "--name", help="of the C function; by default, the kernel's")
    add("--when", metavar="FORMULA", help='a configuration is used only where this holds, as in "width <= BLOCK"')
    add("--extra", type=_words, action="extend", default=[], metavar="NAMES", help="more integers, for the formulas")
    add(
        "--assume", type=_words, action="extend", default=[], metavar="SWITCHES",
        help=f"promise {' or '.join(OF_ARRAYS)}, which is then not tested",
    )  # fmt: skip
    add("--fallbacks", type=int, default=1, metavar="N", help="compile variants for up to N guards failing at once")
    add("--no-ptx", dest="ptx", action="store_false", help="leave out the PTX that later GPUs would need")


def run(arguments: argparse.Namespace) -> int:
    name = arguments.name or arguments.kernel
    header, _ = output_paths(arguments.output or "", name)
    header = header.absolute()  # the file may change folder as it is imported
    if "triton" not in sys.modules:
        alias_triton()
    kernel = load_kernel(arguments.file, arguments.kernel)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        exported = export(
            kernel, arguments.signature, grid=arguments.grid, configs=arguments.config, targets=arguments.arch,
            name=name, when=arguments.when, extra=arguments.extra, assume=arguments.assume,
            fallbacks=arguments.fallbacks, ptx=arguments.ptx,
        )  # fmt: skip
    for warning in caught:
        print(f"minitri: {warning.message}", file=sys.stderr)
    header, source = exported.write(header)
    count = f"{exported.images} compiled {'kernel' if exported.images == 1 else 'kernels'}"
    print(f"Wrote {header} and {source}: {count} for {', '.join(exported.targets)}.\n\n    {exported.prototype};")
    return 0
