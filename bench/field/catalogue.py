"""What is in workloads/, read without importing it."""

from __future__ import annotations

import ast
import dataclasses
from pathlib import Path


@dataclasses.dataclass
class Library:
    """One file. Each field after `workloads` is a constant of the file, which spells it in capitals."""

    name: str
    workloads: list[str]
    packages: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """For each of pip's requirements, the patterns of the files to keep."""
    per_process: int = 100
    """How many workloads one process takes."""
    needs_gpu: list[str] = dataclasses.field(default_factory=list)
    """Patterns of the workloads that a dry run leaves out."""
    held_out: bool = False
    """Whether it is kept from all work on the compiler's speed, and so reported apart."""
    on_request: bool = False
    """Whether it runs only when `--only` names it."""


def read_library(path: Path) -> Library:
    library = Library(path.stem, [])
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            library.workloads.append(f"{path.stem}.{node.name}")
        elif isinstance(node, ast.Assign):
            constant = ast.unparse(node.targets[0])
            if constant in ("PACKAGES", "PER_PROCESS", "NEEDS_GPU", "HELD_OUT", "ON_REQUEST"):
                setattr(library, constant.lower(), ast.literal_eval(node.value))
    return library


def libraries() -> list[Library]:
    return [read_library(path) for path in sorted(Path(__file__).with_name("workloads").glob("*.py"))]
