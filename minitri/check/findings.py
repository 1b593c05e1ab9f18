"""A fault, in the terms of the kernel's source."""

from __future__ import annotations

import os

import attrs

from minitri.errors import Location, TritonError
from minitri.sim.errors import Point

LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


def own_location(location: Location | None) -> Location | None:
    """The user's line, and not one in the library function that it calls."""
    while location is not None and location.caller is not None and location.file.startswith(LIBRARY):
        location = location.caller
    return location


@attrs.frozen
class Step:
    """What one program did at one place. Whatever is not known is left empty."""

    location: Location | None
    program: Point | None = None
    element: tuple[int, ...] = ()  # the index in the block, which a scalar does not have
    argument: str = ""

    @property
    def own_location(self) -> Location | None:
        return own_location(self.location)

    @property
    def line(self) -> int | None:
        return self.own_location.line if self.own_location else None

    def __str__(self) -> str:
        facts = [
            f"program {self.program}" if self.program else "",
            f"element {list(self.element)}" if self.element else "",
            f"argument `{self.argument}`" if self.argument else "",
        ]
        lines = [self.own_location.traceback()] if self.own_location else []
        return "\n".join([*lines, "  " + ", ".join(filter(None, facts))]).rstrip()


class Finding(TritonError):
    """Raised by the launch in which a fault is found. `other` is the second party to it, introduced by `relation`."""

    def __init__(self, kind: str, reason: str, step: Step, relation: str = "", other: Step | None = None) -> None:
        super().__init__(kind, reason, step, relation, other)
        self.kind = kind
        self.reason = reason
        self.step = step
        self.relation = relation
        self.other = other
        self.notes: list[str] = []  # likely causes, and the configuration or the schedule that it took

    def has_place_of(self, other: Finding) -> bool:
        """Whether the two would be mended by one change."""
        mine = self.kind, self.step.location, self.step.argument
        return mine == (other.kind, other.step.location, other.step.argument)

    def __str__(self) -> str:
        second = [f"{self.relation}:", self.other] if self.other else []
        return "\n".join(map(str, [f"{self.kind}: {self.reason}", self.step, *second, *self.notes]))
