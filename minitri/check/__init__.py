"""`minitri check`: finds faults in kernels, and counts what they cost, by running them on the simulator."""

from minitri.check.checker import IGNORABLE, Checker, checking
from minitri.check.findings import Finding, Step
from minitri.check.profile import Counts, Profile

__all__ = ["IGNORABLE", "Checker", "Counts", "Finding", "Profile", "Step", "checking"]
