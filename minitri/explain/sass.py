"""SASS, the GPU's own instructions, by way of NVIDIA's disassembler."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path

import attrs

from minitri import settings
from minitri.driver.toolkit import find_tool
from minitri.errors import NoSuchStage

_INSTALL = "To see the machine code, run `pip install nvidia-cuda-nvdisasm`, or put nvdisasm on the PATH."
_PTX_LINE = re.compile(r'//## File ".*", line (\d+)')
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")


@attrs.frozen
class Listing:
    lines: tuple[tuple[str, int], ...]  # each with the number of the line of PTX that it came from, or 0
    why_empty: str = ""
    functions: tuple[tuple[str, int], ...] = ()  # each with the position of its first line


def find_disassembler() -> str | None:
    return find_tool("nvdisasm")


def disassemble(cubin: bytes) -> Listing:
    program = find_disassembler()
    if program is None:
        return Listing((), _INSTALL)
    try:
        with tempfile.TemporaryDirectory(prefix="minitri-") as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(cubin)
            command = [program, "--print-code", "--print-line-info-ptx", str(path)]
            done = subprocess.run(command, capture_output=True, timeout=settings.ptxas_timeout(), check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Listing((), f"nvdisasm did not run: {error}")
    if done.returncode:
        return Listing((), f"nvdisasm failed: {done.stderr.decode(errors='replace').strip()}")
    lines = []
    functions = []
    origin = 0
    for line in done.stdout.decode(errors="replace").splitlines():
        if found := _PTX_LINE.search(line):
            origin = int(found[1])
        elif (found := _INSTRUCTION.search(line)) and found[2] != "NOP":
            lines.append((f"{found[1]}  {found[2]}", origin))
        elif line.startswith(".L") and line.endswith(":"):
            lines.append((line, 0))
        elif line.startswith(".text.") and line.endswith(":"):
            functions.append((line.removeprefix(".text.")[:-1], len(lines)))
    return Listing(tuple(lines), functions=tuple(functions))


def sass_text(name: str, cubin: bytes) -> str:
    """What `kernel.asm["sass"]` gives."""
    listing = disassemble(cubin)
    if listing.why_empty:
        raise NoSuchStage(f"there is no SASS of {name}. {listing.why_empty}")
    return "".join(f"{line}\n" for line in (f"Function:{name}", *(text for text, _ in listing.lines)))
