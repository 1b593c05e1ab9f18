"""The PTX module round a kernel's instructions: its header, parameters and launch bounds."""

from __future__ import annotations

import re

from minitri.ir import Kernel, Value
from minitri.ir.types import BOOL
from minitri.ptxgen import collectives, control, dots, global_memory, roles, shapes, shared_memory, values
from minitri.ptxgen.emitter import Emitter
from minitri.ptxgen.writer import Register, Writer, kind_of

WAITS = "// Its programs may wait for each other."
_FAMILIES = (values, shapes, collectives, control, global_memory, shared_memory, dots, roles)
_HANDLERS = {name: handler for family in _FAMILIES for name, handler in family.HANDLERS.items()}


def emit(kernel: Kernel) -> str:
    """The PTX of a kernel that has been through all the passes."""
    emitter, attrs = Emitter(kernel, _HANDLERS), kernel.attrs
    writer, parameters = emitter.writer, []
    for position, parameter in enumerate(kernel.parameters):
        name = f"${position}_{parameter.name}"
        parameters.append(f".param .b{parameter.type.element.bytes * 8} {name}")
        emitter.elements[parameter] = [_load_parameter(writer, parameter, name)]
    parameters += [f".param .b32 $grid_{axis}" for axis in range(3) if "resident" in attrs]
    parameters += [f".param .align 64 .b8 $map_{number}[128]" for number in range(len(attrs.get("tensor_maps", ())))]
    emitter.emit(kernel.body)
    writer.do("ret")

    lines = [f".version {writer.target.ptx_version}", f".target {writer.target.name}", ".address_size 64", ""]
    lines += [f'.file {number} "{_printable(file)}"' for file, number in emitter.files.items()]
    lines += writer.declarations.values()
    if attrs.get("shared"):
        lines.append(f".extern .shared .align 1024 .b8 {shared_memory.SHARED}[];")
    lines += [WAITS] if attrs.get("waits") else []
    lines += ["", f".visible .entry {kernel.name}(", ",\n".join(f"  {parameter}" for parameter in parameters), ")"]
    lines.append(f".reqntid {attrs.get('threads', 32 * attrs['num_warps'])}")
    if "cluster" in attrs:
        lines.append(f".reqnctapercluster {attrs['cluster']}, 1, 1")
    if attrs.get("maxnreg"):
        lines.append(f".maxnreg {attrs['maxnreg']}")
    elif "blocks" in attrs:
        lines.append(f".minnctapersm {attrs['blocks']}")
    return "\n".join([*lines, "{", writer.text(), "}", ""])


def _load_parameter(writer: Writer, parameter: Value, name: str) -> Register:
    element = parameter.type.element
    if element is BOOL:
        return writer.compute("p", "setp.ne.u32", writer.compute("r", "ld.param.u8", f"[{name}]"), 0)
    letter = "b" if kind_of(element) == "h" else "s" if element.is_signed and element.is_integer else "u"
    return writer.compute(kind_of(element), f"ld.param.{letter}{element.bits}", f"[{name}]")


def _printable(file: str) -> str:
    return re.sub(r"[^A-Za-z0-9 _./:<>+-]", "_", file.replace("\\", "/")).replace("//", "/")
