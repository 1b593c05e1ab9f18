"""Python imports a module of this name as it starts. `alias_triton` puts this one on its children's path."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    if importlib.util.find_spec("minitri") is None:  # it is a checkout, not installed
        sys.path.append(os.path.normpath(os.path.join(here, "..", "..", "..", "..")))
    from minitri.compat.triton.alias import alias_triton

    alias_triton()
    # Run the module that this one hides, if there is one.
    others = [entry for entry in sys.path if os.path.abspath(entry) != here]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if hidden is not None and hidden.loader is not None:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if __name__ == "sitecustomize" and sys.hexversion >= 0x030B0000:  # a child may be another, older Python
    _start()
