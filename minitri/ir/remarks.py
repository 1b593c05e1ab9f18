"""What a pass says of its work. Programs read a remark's code and facts; its English is for people alone."""

from __future__ import annotations

from typing import Any

import attrs

from minitri.errors import Location


@attrs.frozen
class Reason:
    """Why something was not done, and what the kernel's author can do about it."""

    code: str
    text: str
    advice: str = ""


def switched_off(switch: str) -> Reason:
    return Reason("switched-off", f"`{switch}` is switched off", "leave it out of `disable=` and MINITRI_DISABLE.")


@attrs.frozen
class Remark:
    """What a pass did, or declined to do and why."""

    origin: str  # the pass
    applied: bool
    message: str
    location: Location | None
    facts: dict[str, Any] = attrs.Factory(dict)  # the same as data: Python literals
    code: str = ""  # tells the kinds of a pass's remarks apart
    reason: str = ""  # the end of the message, where that says why
    advice: str = ""

    def __str__(self) -> str:
        place = f"{self.location.file}:{self.location.line}: " if self.location else ""
        return f"{place}[{self.origin}] {self.message}"
