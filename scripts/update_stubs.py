"""Writes what editors are told of `tl.extra.libdevice`, whose functions are made from tables as it is imported.

    python -m scripts.update_stubs

The signatures and the docstrings are read from the functions themselves, and a test fails if the stub is stale.
"""

from __future__ import annotations

import inspect
import textwrap
from pathlib import Path

from minitri.lang.library import libdevice

STUB = Path(__file__).resolve().parent.parent / "minitri/language/extra/cuda/libdevice.pyi"
_HEAD = '''"""The functions of CUDA's libdevice. `scripts/update_stubs.py` writes this file: do not edit it."""

from minitri.lang.semantics.conversions import Operand
from minitri.lang.semantics.tensor import tensor
'''


def declaration(name: str) -> str:
    function = getattr(libdevice, name)
    parameters = ", ".join(f"{parameter}: Operand" for parameter in inspect.signature(function).parameters)
    docstring = textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")
    return f"def {name}({parameters}) -> tensor:\n{docstring}\n"


def stub() -> str:
    return "\n".join([_HEAD, *map(declaration, libdevice.__all__)])


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
