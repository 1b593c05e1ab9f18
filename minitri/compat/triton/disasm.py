"""The machine code of any cubin, such as those that vLLM and SGLang make with CUTLASS."""

from __future__ import annotations

import os
from pathlib import Path

from minitri.explain.sass import disassemble


def get_sass(cubin_asm: bytes, fun: str | None = None) -> str:
    """The instructions of the function with this name, or else of the first."""
    listing = disassemble(cubin_asm)
    if listing.why_empty:
        raise RuntimeError(listing.why_empty)
    ends = [*(start for _, start in listing.functions[1:]), len(listing.lines)]
    for (name, start), end in zip(listing.functions, ends, strict=False):
        if fun in (None, name):
            return f"Function:{name}\n" + "".join(f"{text}\n" for text, _ in listing.lines[start:end])
    raise ValueError(f"there is no function {fun!r} in the cubin, which has {[name for name, _ in listing.functions]}")


def extract(file_path: str | os.PathLike[str], fun: str | None = None) -> str:
    return get_sass(Path(file_path).read_bytes(), fun)
