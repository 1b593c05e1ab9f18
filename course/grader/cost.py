"""The one number by which speed is graded."""

from __future__ import annotations

from typing import NamedTuple

from grader.running import Run


class Cost(NamedTuple):
    amount: float
    unit: str


def cost(run: Run, count: str) -> Cost:
    """Less is better. It is the simulator's count of what the lesson is about, and not a time.

    The grader only ever compares two of these. So to grade by something else, such as an estimate of time from
    `run.kernel` and `run.grid`, change this function and nothing more.
    """
    return Cost(getattr(run.counts, count), count.replace("_", " "))
