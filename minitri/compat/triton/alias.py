"""Makes `import triton` give minitri."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import minitri

TRITON_VERSION = "3.9.0"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def _our_name(name: str) -> str:
    return name.replace("triton", "minitri", 1)


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for `triton.x` with the very module `minitri.x`, so that no class exists twice."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "triton":
            return None
        ours = _our_name(name)
        # A module such as `minitri.language.core` may exist only as an entry that its package made.
        try:
            spec = None if ours in sys.modules else importlib.util.find_spec(ours)
        except ModuleNotFoundError:  # its package exists only under Triton's name
            return None
        if spec is None and ours not in sys.modules:
            return None
        return ModuleSpec(name, self, origin=spec.origin if spec else getattr(sys.modules[ours], "__file__", None))

    def exec_module(self, module: ModuleType) -> None:
        ours = importlib.import_module(_our_name(module.__name__))
        # A program that loads a module from its spec keeps the empty one that it made, which must answer for ours.
        vars(module).update(__getattr__=functools.partial(getattr, ours), __dir__=functools.partial(dir, ours))
        # While `LazyLoader` is at work, some versions of Python do not ask `__getattr__`.
        if hasattr(ours, "__path__"):
            module.__path__ = ours.__path__
        # Python gives the importer whatever is in `sys.modules` afterwards, and so leaves our module's name alone.
        # But `LazyLoader`, which leaves a state in the spec, refuses to have its module replaced.
        if module.__spec__ is None or module.__spec__.loader_state is None:
            sys.modules[module.__name__] = ours
        if module.__name__ == "triton":
            importlib.import_module("minitri.compat.triton.internals").install()

    def get_code(self, name: str) -> Any:
        """`python -m triton.tools.compile` asks for this."""
        spec: Any = importlib.util.find_spec(_our_name(name))
        return spec.loader.get_code(spec.name)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Some libraries ask `importlib.metadata` whether there is a Triton, and which."""
        if getattr(context, "name", None) == "triton":
            yield importlib.import_module("minitri.compat.triton.distribution").Triton(TRITON_VERSION)


def alias_triton(children: bool = True) -> None:
    """From now on `triton` and its submodules are minitri's: in this process, and with `children` in those it starts.

    An installed Triton is left as it is.
    """
    is_installed = any(isinstance(finder, _Alias) for finder in sys.meta_path)
    if not is_installed and sys.modules.get("triton", minitri) is not minitri:
        raise RuntimeError(
            "Triton has already been imported, so minitri cannot stand in for it. Call `minitri.alias_triton()` "
            "before any other import, or start the program with `minitri run`."
        )
    minitri.__version__ = TRITON_VERSION  # libraries choose their code by it
    if not is_installed:
        sys.meta_path.insert(0, _Alias())
    paths = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if children and _STARTUP not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *paths])
    if children and _STARTUP not in sys.path:  # Inductor makes its workers' PYTHONPATH from this
        sys.path.insert(0, _STARTUP)
