"""Rewrites a region with a table of patterns, until none applies.

A pattern looks at one op, and at the ops that made its operands. Ops are visited in order, so those are final by
then. Whatever a pattern builds or changes is offered to the table again at once, and so one walk reaches a fixed point.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minitri.ir.builder import Builder, Rewriter
from minitri.ir.core import Op, Region, Value

Pattern = Rewriter
"""Gives None if it does not apply, the values that replace the op's results, or `CHANGED` if it has changed the op in
place. It must make progress, or the driver would not end."""
CHANGED: Sequence[Value] = []


def apply_patterns(region: Region, table: Mapping[str, Sequence[Pattern]]) -> None:
    """`table` has the patterns for each name of an op, in the order in which they are tried."""
    _Driver(table).visit(region)


class _Driver:
    def __init__(self, table: Mapping[str, Sequence[Pattern]]) -> None:
        self.table = table
        self.replaced: dict[Value, Value] = {}

    def visit(self, region: Region) -> None:
        pending = region.ops[::-1]
        region.ops = []
        while pending:
            op = pending.pop()
            if self.replaced:
                op.operands = [self._latest(operand) for operand in op.operands]
            for inner in op.regions:
                self.visit(inner)
            instead = self._offer(op)
            if instead is None:
                region.ops.append(op)
            else:
                pending += reversed(instead)

    def _latest(self, value: Value) -> Value:
        while value in self.replaced:
            value = self.replaced[value]
        return value

    def _offer(self, op: Op) -> list[Op] | None:
        """The ops that take this one's place, if a pattern applies."""
        builder = Builder(location=op.location)
        for pattern in self.table.get(op.name, ()):
            values = pattern(op, builder)
            if values is None:
                continue
            if values is CHANGED:
                return [*builder.ops, op]
            for old, new in zip(op.results, values, strict=True):
                self.replaced[old] = new
                new.name = new.name or old.name
            return builder.ops
        return None
