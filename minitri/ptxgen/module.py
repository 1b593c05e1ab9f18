"""The PTX module round a kernel's instructions: its header, parameters and launch bounds."""

from __future__ import annotations

import re
from typing import NamedTuple

from minitri.errors import IRError
from minitri.external.linking import SHARED_SLACK, renamed
from minitri.ir import Kernel, Stage, Value
from minitri.ir.types import BOOL
from minitri.ptxgen import (
    clusters,
    collectives,
    control,
    dots,
    global_memory,
    roles,
    shapes,
    shared_memory,
    tensor_maps,
    tensor_memory,
    tma,
    values,
)
from minitri.ptxgen.emitter import Emitter
from minitri.ptxgen.libraries import externals
from minitri.ptxgen.sinking import sunk
from minitri.ptxgen.writer import Line, Register, Writer, kind_of

WAITS = "// Its programs may wait for each other."
_ALIGN_SHARED = f"""\
  .reg .b32 {shared_memory.SHARED};
  mov.u32 {shared_memory.SHARED}, $unaligned;
  add.u32 {shared_memory.SHARED}, {shared_memory.SHARED}, {SHARED_SLACK - 1};
  and.b32 {shared_memory.SHARED}, {shared_memory.SHARED}, {-SHARED_SLACK};"""
_FAMILIES = (
    values,
    shapes,
    collectives,
    control,
    global_memory,
    shared_memory,
    dots,
    roles,
    tma,
    tensor_maps,
    tensor_memory,
    clusters,
)
_HANDLERS = {name: handler for family in _FAMILIES for name, handler in family.HANDLERS.items()}


class Listing(NamedTuple):
    ptx: str
    lines: list[Line]  # of the kernel's body, each with the op that it came from


def emit(kernel: Kernel) -> str:
    """The PTX of a kernel that has been through all the passes."""
    return listing_of(kernel).ptx


def listing_of(kernel: Kernel) -> Listing:
    if kernel.stage is not Stage.FINAL:
        raise IRError(f"PTX is written from IR at the stage `{Stage.FINAL}`, and this is at `{kernel.stage}`")
    emitter = Emitter(kernel, _HANDLERS)
    writer = emitter.writer
    launch = kernel.launch
    parameters = []
    for position, parameter in enumerate(kernel.parameters):
        name = f"${position}_{parameter.name}"
        parameters.append(f".param .b{parameter.type.element.bytes * 8} {name}")
        emitter.elements[parameter] = [_load_parameter(writer, parameter, name)]
    parameters += [f".param .b32 $grid_{axis}" for axis in range(3) if launch.takes_grid]
    parameters += [f".param .align 64 .b8 $map_{number}[128]" for number in range(len(launch.tensor_maps))]
    emitter.emit(kernel.body)
    writer.do("ret")

    external = externals(emitter)
    major, minor = max(tuple(map(int, writer.target.ptx_version.split("."))), external.version)
    lines = [f".version {major}.{minor}", f".target {writer.target.name}", ".address_size 64", ""]
    lines += [f'.file {number} "{_printable(file)}"' for file, number in emitter.files.items()]
    lines += writer.declarations.values()
    lines += external.lines
    needed = sunk(writer.needed())
    body = [renamed(writer.text(needed), external.names)]
    if launch.shared and external.is_linked:
        lines.append(".extern .shared .align 16 .b8 $unaligned[];")
        body.insert(0, _ALIGN_SHARED)
    elif launch.shared:
        lines.append(f".extern .shared .align 1024 .b8 {shared_memory.SHARED}[];")
    lines += [WAITS] if launch.waits else []
    lines += ["", f".visible .entry {kernel.name}(", ",\n".join(f"  {parameter}" for parameter in parameters), ")"]
    lines.append(f".reqntid {kernel.threads}")
    if launch.cluster > 1:
        lines.append(f".reqnctapercluster {launch.cluster}, 1, 1")
    if kernel.register_bound:
        lines.append(f".maxnreg {kernel.register_bound}")
    elif launch.blocks:
        lines.append(f".minnctapersm {launch.blocks}")
    return Listing("\n".join([*lines, "{", *body, "}", ""]), needed)


def _load_parameter(writer: Writer, parameter: Value, name: str) -> Register:
    element = parameter.type.element
    if element is BOOL:
        return writer.compute("p", "setp.ne.u32", writer.compute("r", "ld.param.u8", f"[{name}]"), 0)
    letter = "b" if kind_of(element) == "h" else "s" if element.is_signed and element.is_integer else "u"
    return writer.compute(kind_of(element), f"ld.param.{letter}{element.bits}", f"[{name}]")


def _printable(file: str) -> str:
    return re.sub(r"[^A-Za-z0-9 _./:<>+-]", "_", file.replace("\\", "/")).replace("//", "/")
