"""Exports a kernel as C, for programs that have no Python and no compiler when they run.

The C is the same launcher for every kernel (`c/`), and tables that are written from the kernel's launch plans.
"""

from minitri.export.ctext import ExportError
from minitri.export.exporting import Exported, export

__all__ = ["ExportError", "Exported", "export"]
