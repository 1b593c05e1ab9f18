"""The external functions that a kernel calls."""

from __future__ import annotations

import attrs

from minitri.external import calls
from minitri.external.files import recall_library
from minitri.external.linking import Linkage, check_target
from minitri.external.resolution import Needs
from minitri.ptxgen.emitter import Emitter


@attrs.frozen
class Externals:
    lines: list[str] = attrs.Factory(list)  # for the module, ahead of the kernel
    version: tuple[int, ...] = ()  # of PTX, which they need
    names: dict[str, str] = attrs.Factory(dict)  # under which the kernel must call them
    is_linked: bool = False  # whether some are machine code


def externals(emitter: Emitter) -> Externals:
    kernel = emitter.kernel
    ops = {op.attrs["calls"]: op for op in kernel.body.find("asm") if "calls" in op.attrs}
    if not ops:
        return Externals()
    paths = {digest: path for op in kernel.body.find("asm") for path, digest in op.attrs.get("libraries", ())}
    needs = Needs([recall_library(path, digest) for digest, path in paths.items()], ops)
    for library in needs.libraries:
        check_target(library, kernel.target)
    linkage = Linkage(needs, kernel.name, emitter.writer.declarations)
    lines = linkage.lines(lambda path: emitter.files.setdefault(path, len(emitter.files) + 1))
    for name, op in ops.items():
        if name not in linkage.called and name not in linkage.imported:
            arguments = [operand.type.element for operand in op.operands]
            result = op.results[0].type.element if op.results else None
            signature = calls.signature_for(needs.functions[name], arguments, result)
            lines.append(calls.declaration(name, signature))
    return Externals(lines, linkage.version, linkage.called, any(each.kind != "ptx" for each in needs.libraries))
