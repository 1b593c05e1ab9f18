"""What a pass, or the planner, is given: the kernel, its analyses, the switches, and somewhere to explain itself."""

from __future__ import annotations

from typing import Any

import attrs

from minitri.analysis.cache import Analyses
from minitri.ir import Kernel, Op, Pointer
from minitri.ir.expressions import Expression, evaluate, is_constant
from minitri.ir.launch import split_switch
from minitri.ir.remarks import Reason, Remark
from minitri.target import Target


@attrs.define
class Context:
    kernel: Kernel
    disabled: frozenset[str] = frozenset()
    remarks: list[Remark] = attrs.Factory(list)
    running: str = ""
    analyses: Analyses = attrs.field(init=False)  # ask before changing the kernel, or `refresh` after a change

    def __attrs_post_init__(self) -> None:
        self.analyses = Analyses(self.kernel)

    def refresh(self) -> None:
        """Drop the analyses that may no longer hold. This is done after every pass."""
        self.analyses = self.analyses.brought_up_to_date(self.kernel)

    @property
    def target(self) -> Target:
        return self.kernel.target

    @property
    def warps(self) -> int:
        return self.kernel.warps

    def enabled(self, switch: str) -> bool:
        return switch not in self.disabled

    def exceptions(self, switch: str) -> list[tuple[int, ...]]:
        """The groups of parameters for which a switch is off. If it is off outright, that is all the pointers."""
        if not self.enabled(switch):
            elements = (parameter.type.element for parameter in self.kernel.parameters)
            return [tuple(at for at, element in enumerate(elements) if isinstance(element, Pointer))]
        return sorted(group for name, groups in map(split_switch, self.disabled) if name == switch for group in groups)

    def did(self, op: Op | None, message: str, code: str = "applied", **facts: Any) -> None:
        self.remarks.append(Remark(self.running, True, message, op.location if op else None, facts, code))

    def declined(self, op: Op | None, message: str, why: Reason | None = None, **facts: Any) -> None:
        """The remark is the message, a colon and the reason."""
        self.remark(op, False, f"{message}: {why.text}" if why else message, why or Reason("declined", ""), **facts)

    def remark(self, op: Op | None, applied: bool, message: str, why: Reason, **facts: Any) -> None:
        """For a message that has the reason in it already."""
        location = op.location if op else None
        self.remarks.append(Remark(self.running, applied, message, location, facts, why.code, why.text, why.advice))

    def require(self, switch: str, expression: Expression, low: int, high: int) -> None:
        """Have the launcher check that an expression stays within bounds, and else turn `switch` off.

        `analyses.ranges.expression(value)` gives a value's expression, if it has one.
        """
        if is_constant(expression):
            least, greatest = evaluate(expression, (), ())
            if low <= least and greatest <= high:
                return
        guard = switch, expression, low, high
        if guard not in self.kernel.launch.requires:
            self.kernel.plan_launch(requires=(*self.kernel.launch.requires, guard))
