"""Finds int32 arithmetic that overflows on its way into an address.

Blame stops at `%`, `>>` and bitwise logic, and unsigned arithmetic earns none: that is how hashes wrap on purpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from minitri.check.blame import Blame
from minitri.check.findings import Finding
from minitri.check.probes import Hit, Probes, clean_unless
from minitri.ir import Builder, Kernel, Op, Value
from minitri.ir.ops import ACCESSES, REARRANGING, data_operands
from minitri.ir.types import I32, I64

_WRAPPING = {"add": "sum", "sub": "difference", "mul": "product", "shl": "shift"}
_PASSING = {*_WRAPPING, *REARRANGING, "div", "min", "max", "abs", "cast", "bitcast", "hint", "offset", "select"}


class Overflows(Blame):
    def __init__(self, kernel: Kernel, probes: Probes, exact: set[int]) -> None:
        """`exact` has the positions of the arrays whose offsets the compiler keeps from wrapping."""
        super().__init__(kernel, probes)
        self._exact = exact

    def _may_go_wrong(self, op: Op) -> bool:
        narrows = op.name == "cast" and op.source.type.element is I64
        return (op.name in _WRAPPING or narrows) and op.result.type.element is I32

    def _sources(self, op: Op) -> Sequence[Value]:
        operands = data_operands(op) if op.name in _PASSING else []
        return [operand for operand in operands if not operand.type.element.is_float]

    def _derive(self, builder: Builder, op: Op, result: Value, inherited: Value) -> Value:
        if not self._may_go_wrong(op):
            return inherited
        wide = [builder.cast(operand, I64) for operand in op.operands]
        exact = wide[0] if op.name == "cast" else builder.value(op.name, *wide)
        wrapped = builder.value("ne", exact, builder.cast(result, I64))
        own = clean_unless(builder, wrapped, self._number(op))
        return own if inherited.constant is not None else builder.value("min", inherited, own)

    def _harmed(self, op: Op) -> Sequence[Value]:
        if op.name not in ACCESSES:
            return []
        origins = self._aliasing.origins(op.pointer)
        is_exact = bool(self._exact if origins is None else self._exact & origins)
        return [] if is_exact else [op.pointer]

    def _explain(self, culprit: Op, victim: Op, argument: str, hit: Hit) -> Finding:
        reason = (
            f"this {_WRAPPING.get(culprit.name, 'conversion')} does not fit in int32, and goes into an address. "
            "Compute it in 64 bits, with `.to(tl.int64)`"
        )
        cause, effect = (hit.at(op.location, argument) for op in (culprit, victim))
        return Finding("overflow", reason, cause, f"The address is that of this {victim.name}", effect)
