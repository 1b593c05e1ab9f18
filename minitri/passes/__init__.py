"""The passes: one to a file, in the order of `table.py`, and run by `manager.py`."""

from minitri.context import Context
from minitri.ir.remarks import Remark
from minitri.passes.inserted import run_builtin
from minitri.passes.manager import run_passes
from minitri.passes.table import PASSES, SWITCHES, Pass

__all__ = ["PASSES", "SWITCHES", "Context", "Pass", "Remark", "run_builtin", "run_passes"]
