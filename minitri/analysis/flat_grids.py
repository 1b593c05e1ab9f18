"""A grid of one axis that the kernel takes apart into two, as `pid // columns` and `pid % columns`."""

from __future__ import annotations

from typing import NamedTuple

from minitri.analysis.cache import Analyses
from minitri.ir import Op, Value
from minitri.ir.types import I32, I64


class FlatGrid(NamedTuple):
    row: Op  # the quotient
    column: Op  # the remainder

    @property
    def columns(self) -> Value:
        return self.row.rhs


def flat_grid(analyses: Analyses) -> FlatGrid | None:
    """Only where the program's number has no other use, and the launcher can work out the divisor."""
    ids = analyses.find("program_id")
    if len(ids) != 1 or ids[0].attrs["axis"]:
        return None
    number = ids[0].result
    users = analyses.users[number]
    if len(users) == 1 and users[0].name == "cast":
        number = users[0].result
        users = analyses.users[number]
    if sorted(op.name for op in users) != ["div", "rem"] or number.type.element not in (I32, I64):
        return None
    grid = FlatGrid(*sorted(users, key=lambda op: op.name))
    is_one_division = all(op.operands == [number, grid.columns] and analyses.def_use.parent[op] is None for op in grid)
    return grid if is_one_division and analyses.ranges.is_fixed(grid.columns) else None
