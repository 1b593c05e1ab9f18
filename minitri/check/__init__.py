"""`minitri check`: finds faults in kernels, and counts what they cost, by running them on the simulator."""

from minitri.check.checker import Checker
from minitri.check.findings import Finding, Step
from minitri.check.options import IGNORABLE
from minitri.check.profile import Counts, Profile
from minitri.check.session import checking

__all__ = ["IGNORABLE", "Checker", "Counts", "Finding", "Profile", "Step", "checking"]
