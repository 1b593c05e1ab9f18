"""Finds a kernel in a Python file, and writes what is made of it."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minitri.export.ctext import ExportError
from minitri.runtime.jit import KernelInterface


def load_kernel(path: Path, name: str) -> Any:
    """Imports the file, which can import its neighbours. Its `if __name__ == "__main__"` part does not run."""
    if not path.is_file():
        raise ExportError(f"there is no file {path}")
    loader = importlib.machinery.SourceFileLoader(path.stem, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(path.stem, loader.path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)  # a data class looks for its module there
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    loader.exec_module(module)
    kernels = {key: value for key, value in vars(module).items() if isinstance(value, KernelInterface)}
    if type(getattr(module, name, None)).__module__.startswith("triton."):
        raise ExportError(f"`{name}` was made by Triton. Call `minitri.alias_triton()` before it is imported.")
    if name not in kernels:
        raise ExportError(f"{path} has no kernel named {name!r}. Its kernels are: {', '.join(kernels) or 'none'}.")
    return kernels[name]


def write_together(texts: Mapping[Path, str]) -> list[Path]:
    """No file is replaced until all have been written, so a full disk leaves the earlier ones as they were."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in texts}
    written = []
    try:
        for path, text in texts.items():
            if path.is_dir():
                raise ExportError(f"cannot write {path}: it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            written.append(drafts[path])
            drafts[path].write_text(text, encoding="utf-8")
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in filter(os.path.exists, written):
            draft.unlink()
    return list(texts)


def refuse_to_replace_others(*paths: Path) -> None:
    """A user's own `matmul.c` is easily named like the kernel that it calls."""
    for path in filter(os.path.isfile, paths):
        try:
            with path.open("rb") as file:
                start = file.read(64)
        except OSError as error:
            raise ExportError(f"cannot read {path}: {error.strerror}") from None
        if start and not start.startswith(b"/* Written by minitri"):
            raise ExportError(f"{path} was not written by minitri, so it is left alone. Remove it, or write elsewhere.")
