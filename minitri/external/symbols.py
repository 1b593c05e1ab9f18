"""A library, and the functions and variables that it defines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import attrs

Kind = Literal["ptx", "cubin", "fatbin", "object", "archive"]
SUPPLIED = frozenset(("vprintf", "__assertfail", "malloc", "free"))
"""The functions that the driver gives to every module."""


@attrs.frozen
class Slot:
    """How a function takes one argument, or gives its result."""

    form: str  # its declaration, with `{}` for the name
    size: int
    alignment: int

    @classmethod
    def scalar(cls, size: int) -> Slot:
        return cls(f".param .b{8 * size} {{}}", size, size)

    @classmethod
    def structure(cls, size: int, alignment: int) -> Slot:
        return cls(f".param .align {alignment} .b8 {{}}[{size}]", size, alignment)


@attrs.frozen
class Signature:
    parameters: tuple[Slot, ...]
    results: tuple[Slot, ...]


@attrs.frozen(eq=False)
class Symbol:
    name: str
    role: Literal["function", "kernel", "variable"]
    linkage: Literal["visible", "weak", "private"]
    signature: Signature | None = None
    # For PTX: the definition, a function's part before its body, and the line of the file on which both start.
    text: str = ""
    header: str = ""
    line: int = 0


@attrs.frozen(eq=False)
class Library:
    path: str
    digest: str
    kind: Kind
    data: bytes = b""  # of machine code
    symbols: Mapping[str, Symbol] = attrs.Factory(dict)
    imports: Mapping[str, str] = attrs.Factory(dict)  # the names that it leaves to others, with PTX's declaration
    target: str = ""
    version: tuple[int, ...] = ()  # of PTX

    @property
    def is_opaque(self) -> bool:
        """Whether only the driver's linker can tell what it defines."""
        return self.kind not in ("ptx", "cubin")

    @property
    def capability(self) -> int:
        return int("".join(filter(str.isdigit, self.target)) or 0)
