"""Dead code elimination: remove what cannot affect memory.

That includes a variable that a loop updates and nothing reads. This is the first pass, and it is run again after every
other, so that no pass has to clean up after itself and none is swayed by dead code.

    %total = for ... do(%i, %x) {          for ... do(%i) {
      %next = mul %x, %i            =>       print %i
      print %i
      yield %next
"""

from __future__ import annotations

from minitri.context import Context
from minitri.ir import Op, Region, Value
from minitri.ir.core import flows
from minitri.ir.ops import CONTROL


def dce(context: Context) -> None:
    sweep(context)


def sweep(context: Context) -> None:
    """The context's analyses must be up to date, and are left so."""
    dead = context.analyses.dead
    if dead:
        _remove(context.kernel.body, dead)
        context.refresh()
        context.analyses.dead = set()


def _remove(region: Region, dead: set[Op | Value]) -> None:
    region.ops = [op for op in region.ops if op not in dead]
    for op in region.ops:
        if op.name in CONTROL:
            for writers, readers in reversed(list(flows(op))):
                if readers[0] in dead:
                    for writer, position in writers:
                        del writer.operands[position]
                    for values in (op.results, *(inner.arguments for inner in op.regions)):
                        values[:] = [value for value in values if value not in readers]
        for inner in op.regions:
            _remove(inner, dead)
