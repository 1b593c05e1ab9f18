"""Measured choice: time other schedules of each kernel that a program launches, on that launch's own arguments.

session.py    stands in for each kernel's launcher, and sums the times over the program's launches
search.py     climbs from the planner's schedule to the fastest, and leaves the arrays as they were
"""

from minitri.tune.session import Outcome, Session, tuning

__all__ = ["Outcome", "Session", "tuning"]
