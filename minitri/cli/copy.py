"""`minitri copy`: copies the course or the examples out of the installation, to where they can be run and edited."""

from __future__ import annotations

import argparse
import shlex
import shutil
from pathlib import Path

import minitri
from minitri.errors import TritonError

_FIRST_SCRIPTS = {"course": "lesson1_first_kernel.py", "examples": "vector_add.py"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=list(_FIRST_SCRIPTS))
    parser.add_argument("folder", nargs="?", type=Path, help="a new or empty folder; by default `course` or `examples`")


def run(arguments: argparse.Namespace) -> int:
    source = _find(arguments.what)
    folder = arguments.folder or Path(arguments.what)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise TritonError(f"{folder} is already there, and may have your work in it. Name another folder.")
        # The installation may be read-only, so its permissions are not copied.
        for file in [each for each in source.rglob("*") if each.suffix in (".md", ".py")]:
            copy = folder / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        raise TritonError(f"cannot copy to {folder}: {error.strerror}") from None
    print(f"Copied the {arguments.what} to {folder}. To begin:\n")
    print(f"  cd {shlex.quote(str(folder))}\n  python {_FIRST_SCRIPTS[arguments.what]}")
    return 0


def _find(name: str) -> Path:
    """In a checkout it lies beside the package. A wheel's data goes under `share`, in some folder above the package."""
    above = Path(minitri.__file__).absolute().parents[1:]
    in_checkout = [above[0] / name] if (above[0] / "pyproject.toml").exists() else []
    for folder in [*in_checkout, *(each / "share" / "minitri" / name for each in above)]:
        if (folder / _FIRST_SCRIPTS[name]).exists():
            return folder
    raise TritonError(f"this installation has no share/minitri/{name}. Install minitri again from its wheel.")
