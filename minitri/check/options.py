"""What a check is asked to do."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

IGNORABLE = ("assert", "nan", "output", "overflow", "promise", "race", "unwritten", "view")
"""The findings after which a kernel can go on."""
SCHEDULES = 2


def _kinds(given: Iterable[str]) -> frozenset[str]:
    kinds = frozenset([given] if isinstance(given, str) else given)
    if unknown := kinds.difference(IGNORABLE):
        raise ValueError(f"{min(map(repr, unknown))} cannot be ignored; choose from {', '.join(IGNORABLE)}")
    return kinds


@attrs.frozen
class Options:
    profile: bool = False
    ignore: frozenset[str] = attrs.field(default=frozenset(), converter=_kinds)
    strict: bool = False  # warnings count as faults
    schedules: int = attrs.field(default=SCHEDULES, validator=attrs.validators.ge(0))
    configs: int | None = attrs.field(default=None, validator=attrs.validators.optional(attrs.validators.ge(0)))
