"""Imports single files of a big package. Whatever `prepare.py` left out of it becomes a stub."""

from __future__ import annotations

import importlib
import importlib.abc
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

SITE = Path(os.environ["FIELD_SITE"])


class Stub(type):
    """False, and good as a base class, a decorator or an annotation."""

    def __getattr__(cls, name: str) -> Stub:
        if name.startswith("__"):
            raise AttributeError(name)
        return Stub(name, (), {})

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return arguments[0] if len(arguments) == 1 and callable(arguments[0]) else Stub("result", (), {})

    def __getitem__(cls, _: Any) -> Stub:
        return cls

    def __bool__(cls) -> bool:
        return False


def _is_kept(name: str) -> bool:
    return (SITE / f"{name.replace('.', '/')}.py").exists()


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes a package of stubs for each module under `roots` whose file was not kept."""

    def __init__(self, roots: tuple[str, ...], values: dict[str, Any]) -> None:
        self.roots = roots
        self.values = values

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in self.roots and not _is_kept(name):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> Any:
            if name in self.values:
                return self.values[name]
            whole = f"{module.__name__}.{name}"
            return importlib.import_module(whole) if _is_kept(whole) else getattr(Stub("module", (), {}), name)

        module.__path__ = [str(SITE / module.__name__.replace(".", "/"))]
        module.__getattr__ = attribute


def stub(*roots: str, **values: Any) -> None:
    """`values` are what any stub module under `roots` gives for those names."""
    sys.meta_path.insert(0, Finder(roots, values))
