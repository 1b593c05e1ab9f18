"""What a check has found, in one launch, one test or a whole run."""

from __future__ import annotations

from collections.abc import Hashable

import attrs

from minitri.check.findings import Finding
from minitri.check.profile import Profile


@attrs.define
class Report:
    launches: int = 0
    configurations: int = 0  # launches that the checker made itself, of an autotuner's configurations
    settled: int = 0  # faults that have been shown already, each with the test that it failed
    findings: list[Finding] = attrs.Factory(list)
    warnings: list[Finding] = attrs.Factory(list)
    profiles: dict[Hashable, Profile] = attrs.Factory(dict)  # one for each compiled kernel

    def add(self, other: Report) -> None:
        self.launches += other.launches
        self.configurations += other.configurations
        self.settled += other.settled
        self.findings += other.findings
        for warning in other.warnings:
            if not any(warning.has_place_of(known) for known in self.warnings):
                self.warnings.append(warning)
        for kernel, profile in other.profiles.items():
            self.profiles.setdefault(kernel, Profile(profile.name)).add(profile)

    @property
    def is_empty(self) -> bool:
        return not self.launches and not self.configurations

    def paragraphs(self) -> list[str]:
        """The warnings and then the faults, each once however many launches or processes met it."""
        return list(dict.fromkeys([*(f"warning, {each}" for each in self.warnings), *map(str, self.findings)]))

    def summary(self) -> str:
        if self.is_empty:
            return "no kernel was launched, so nothing was checked"
        warnings = f" and {_count(len(self.warnings), 'warning')}" if self.warnings else ""
        trials = f" and {_count(self.configurations, 'autotuner trial')}" if self.configurations else ""
        faults = _count(self.settled + len(self.findings), "fault")
        return f"{faults}{warnings} in {_count(self.launches, 'launch', 'es')}{trials}"


def _count(number: int, noun: str, ending: str = "s") -> str:
    return f"{number or 'no'} {noun}{ending * (number != 1)}"
