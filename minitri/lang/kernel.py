"""The front end's entry: a function and its specialised arguments in, a kernel of tile IR out."""

from __future__ import annotations

from collections.abc import Mapping

from minitri import ir
from minitri.lang.arguments import Argument, BuildOptions, Constant, Descriptor, Parameter
from minitri.lang.source import SourceFunction

__all__ = ["Argument", "BuildOptions", "Constant", "Descriptor", "Parameter", "build_kernel"]


def build_kernel(function: SourceFunction, arguments: Mapping[str, Argument], options: BuildOptions) -> ir.Kernel:
    """Translate a kernel. Its IR parameters are the `Parameter`s of `arguments`, flattened in the mapping's order.

    A parameter with a default may be left out. Names that the function does not declare go to its `**META`.
    """
    raise NotImplementedError
