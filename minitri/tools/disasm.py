"""Triton's import path for the disassembler."""

from minitri.compat.triton.disasm import extract, get_sass

__all__ = ["extract", "get_sass"]
