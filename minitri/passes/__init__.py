"""The passes: one to a file, ordered by the table in `order.py`."""

from minitri.passes.context import Context, Remark
from minitri.passes.order import PASSES, SWITCHES, Pass, run_pass, run_passes

__all__ = ["PASSES", "SWITCHES", "Context", "Pass", "Remark", "run_pass", "run_passes"]
