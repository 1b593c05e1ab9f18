"""One small IR for both levels: whole-block values first (tile IR), then layouts and shared memory (GPU IR)."""

from minitri.ir.builder import Builder, rewrite
from minitri.ir.core import Kernel, Op, Region, Value
from minitri.ir.parser import parse
from minitri.ir.printer import to_text
from minitri.ir.types import Buffer, DType, Pointer, Type
from minitri.ir.verifier import verify

__all__ = [
    "Buffer", "Builder", "DType", "Kernel", "Op", "Pointer", "Region", "Type", "Value", "parse", "rewrite", "to_text",
    "verify",
]  # fmt: skip
