"""One small IR for every level: whole blocks at first, and then layouts, buffers and warp roles, stage by stage.

types.py, layout.py       what a value is, and which thread holds which element
core.py, builder.py       ops, regions and kernels; making and rewriting them (`patterns.py`, `state.py`)
declarations.py, ops/     the stages, and each op's operands, attributes, type rule and effects
options.py, schedule.py, launch.py      what was asked for, how the kernel is to run, and what its launcher must do
verifier/                 refuses whatever breaks a declaration or a stage's invariants
printer.py, parser.py     the IR as text; `upgrade.py` reads older text
"""

from minitri.ir.builder import Builder, rewrite
from minitri.ir.core import Kernel, Op, Region, Value
from minitri.ir.declarations import Stage
from minitri.ir.parser import parse
from minitri.ir.printer import to_text
from minitri.ir.types import Buffer, DType, Pointer, Type
from minitri.ir.verifier import verify

__all__ = [
    "Buffer", "Builder", "DType", "Kernel", "Op", "Pointer", "Region", "Stage", "Type", "Value", "parse", "rewrite",
    "to_text", "verify",
]  # fmt: skip
