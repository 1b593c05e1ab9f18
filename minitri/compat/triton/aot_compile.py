"""Triton's `tools.compile`: its flags, file names and C functions, round what `minitri.export` writes."""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from minitri.compat.triton.alias import alias_triton
from minitri.compat.triton.aot_link import Specialisation
from minitri.errors import TritonError
from minitri.export import ExportError, export
from minitri.export.ctext import function_name, parameter_names
from minitri.export.files import load_kernel, write_together
from minitri.export.interface import header_of
from minitri.export.signature import ONE, Signature, read_signature, split_items
from minitri.runtime.jit import innermost

_WRAPPERS = """
void load_{name}(void) {{ (void){inner}_load(NULL); }}

void unload_{name}(void) {{ (void){inner}_unload(NULL); }}

{prototype} {{
    return {inner}(
        {arguments}
    );
}}
"""


@dataclasses.dataclass
class CompileArgs:
    path: str = ""
    kernel_name: str = ""
    signature: str = ""
    grid: str = ""
    target: str | None = None
    num_warps: int = 1
    num_stages: int = 3
    out_name: str | None = None
    out_path: Path | None = None


def _targets(target: str | None) -> list[str]:
    if not target:
        return []
    if not (match := re.fullmatch(r"cuda:(\w+):32", target)):
        raise ExportError(f"the target must be like cuda:90:32, not {target!r}")
    return [match[1]]


def _algorithm(signature: Signature, items: Sequence[str], schedule: str) -> str:
    """Names a set of constants. As in Triton, an integer that is hinted to be 1 counts as one of them."""
    values = [*signature.constants.values(), *(1 for item in items if item.endswith(":1"))]
    spelt = "x".join(map(str, values)).replace("-", "m").replace(".", "p")
    return re.sub(r"[^A-Za-z0-9]", "_", spelt) + f"_{schedule}"


def _with_ones_as_constants(items: Sequence[str]) -> str:
    """The C function does not take an argument that is hinted to be 1."""
    return ", ".join("1" if item.endswith(":1") else item for item in items)


def compile_kernel(args: CompileArgs) -> tuple[str, list[Path]]:
    """Writes a header and a source for one specialisation. Gives the C function's name, and the files."""
    base = function_name(args.out_name or args.kernel_name)
    axes = split_items(args.grid)
    if len(axes) != 3 or not all(axes):
        raise ExportError(f"the grid must be three C expressions with commas between, not {args.grid!r}")
    targets = _targets(args.target)
    function = innermost(load_kernel(Path(args.path), args.kernel_name))
    items = [re.sub(r"\s*:\s*", ":", item) for item in split_items(args.signature)]
    signature = read_signature(function, ", ".join(items))
    if any(item.startswith(("(", "tensordesc")) for item in items):
        raise ExportError("tools.compile takes neither tuples nor descriptors. `minitri export` does.")

    schedule = f"warps{args.num_warps}xstages{args.num_stages}"
    digest = hashlib.sha256(" ".join([*items, schedule]).encode()).hexdigest()[:8]
    hinted = [(at, item.rpartition(":")[2]) for at, item in enumerate(items) if re.search(r":\d+$", item)]
    suffix = "".join(f"{at}{'c' if hint == '1' else 'd'}" for at, hint in hinted)
    name = f"{base}_{digest}_{suffix}"
    inner = f"{name}_any_grid"
    names = parameter_names((slot.name for slot in signature.slots), ("stream", inner))
    types = tuple(slot.c_type for slot in signature.slots)
    hints = tuple(hint or 0 for hint in signature.hints)
    described = Specialisation(name, base, _algorithm(signature, items, schedule), types, tuple(names), hints)

    options = {"num_warps": args.num_warps, "num_stages": args.num_stages}
    # A parameter that has an option's name gets its value from the signature.
    options = {key: value for key, value in options.items() if key not in function.arg_names}
    exported = export(function, _with_ones_as_constants(items), configs=options, targets=targets, name=inner)
    declarations = f"void load_{name}(void);\nvoid unload_{name}(void);\n"
    declarations += f"{described.directives()}{described.prototype};\n"
    constants = [f"{key}={value!r}" for key, value in (signature.constants | options).items()]
    header = header_of(name, [f"{function.__name__}: {', '.join(constants)}"], declarations, ("inttypes.h", "stdio.h"))
    # The grid's expressions are the one text of the user's that is meant to be C.
    passed = ["stream", *(each for each, hint in zip(names, hints, strict=True) if hint != ONE)]
    arguments = ",\n        ".join([", ".join(passed), *(f"(int64_t)({axis})" for axis in axes)])
    wrappers = _WRAPPERS.format(name=name, inner=inner, prototype=described.prototype, arguments=arguments)

    stem = Path(args.out_path or base).with_suffix("")
    texts = {"h": header, "c": "\n".join([header, exported.source, wrappers])}
    return name, write_together({stem.with_name(f"{stem.name}.{digest}_{suffix}.{end}"): texts[end] for end in "hc"})


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tools.compile", description="Writes one specialisation of a kernel as C.")
    add = parser.add_argument
    add("path", help="the Python file that has the kernel; it is imported")
    add("--kernel-name", "-n", required=True)
    add("--signature", "-s", required=True, help='an item for each parameter, as in "*fp32:16, i32:1, 1024"')
    add("--grid", "-g", required=True, help="three C expressions of the parameters")
    add("--target", "-t", help="as in cuda:90:32; by default, the device's own")
    add("--num-warps", "-w", type=int, default=1)
    add("--num-stages", "-ns", type=int, default=3)
    add("--out-name", "-on", help="what the C function's name starts with; by default, the kernel's name")
    add("--out-path", "-o", type=Path, help="what the files' names start with; by default, the same")
    arguments = CompileArgs(**vars(parser.parse_args(words)))
    if "triton" not in sys.modules:
        alias_triton()
    try:
        compile_kernel(arguments)
    except TritonError as error:
        print(f"minitri: {error}", file=sys.stderr)
        return 1
    return 0
