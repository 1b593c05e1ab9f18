"""`minitri check`: finds faults in kernels, and counts what they cost, by running them on the simulator."""

from minitri.check.findings import Finding, Step
from minitri.check.profile import Counts, Profile
from minitri.check.session import IGNORABLE, Session, checking

__all__ = ["IGNORABLE", "Counts", "Finding", "Profile", "Session", "Step", "checking"]
