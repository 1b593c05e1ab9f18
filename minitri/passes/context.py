"""What every pass is given besides the kernel: the target, the switches, and somewhere to explain itself."""

from __future__ import annotations

from typing import Any

import attrs

from minitri.errors import Location
from minitri.ir import Kernel, Op, Pointer
from minitri.ir.launch import Expression, evaluate, is_constant, split_switch
from minitri.ir.targets import TARGETS, Target


@attrs.frozen
class Remark:
    """What a pass did, or declined to do and why."""

    origin: str  # the pass
    applied: bool
    message: str
    location: Location | None
    facts: dict[str, Any] = attrs.Factory(dict)  # the same as data: Python literals

    def __str__(self) -> str:
        place = f"{self.location.file}:{self.location.line}: " if self.location else ""
        return f"{place}[{self.origin}] {self.message}"


@attrs.define
class Context:
    kernel: Kernel
    disabled: frozenset[str] = frozenset()
    remarks: list[Remark] = attrs.Factory(list)
    running: str = ""

    @property
    def target(self) -> Target:
        return TARGETS[self.kernel.attrs["target"]]

    @property
    def warps(self) -> int:
        return int(self.kernel.attrs["num_warps"])

    def enabled(self, switch: str) -> bool:
        return switch not in self.disabled

    def exceptions(self, switch: str) -> list[tuple[int, ...]]:
        """The groups of parameters for which a switch is off. If it is off outright, that is all the pointers."""
        if not self.enabled(switch):
            elements = (parameter.type.element for parameter in self.kernel.parameters)
            return [tuple(at for at, element in enumerate(elements) if isinstance(element, Pointer))]
        return sorted(group for name, groups in map(split_switch, self.disabled) if name == switch for group in groups)

    def did(self, op: Op | None, message: str, **facts: Any) -> None:
        self.remarks.append(Remark(self.running, True, message, op.location if op else None, facts))

    def declined(self, op: Op | None, message: str, **facts: Any) -> None:
        self.remarks.append(Remark(self.running, False, message, op.location if op else None, facts))

    def record(self, attribute: str, entry: Any) -> int:
        """Add an entry to one of the kernel's lists, unless it is there. Gives its position."""
        entries = self.kernel.attrs.get(attribute, ())
        if entry not in entries:
            entries = self.kernel.attrs[attribute] = (*entries, entry)
        return int(entries.index(entry))

    def require(self, switch: str, expression: Expression, low: int, high: int) -> None:
        """Have the launcher check that an expression stays within bounds, and else turn `switch` off."""
        if is_constant(expression):
            least, greatest = evaluate(expression, (), ())
            if low <= least and greatest <= high:
                return
        self.record("requires", (switch, expression, low, high))
