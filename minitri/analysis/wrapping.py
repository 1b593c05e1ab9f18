"""Affine forms that are right even where int32 wraps, for those who compute addresses from them.

The copy engine is given a tile's corner in whole numbers, and the kernel's own arithmetic may have wrapped on the way
there. Where the launcher can bound an i32, it checks that it does not. Where loaded data goes into it, its base is
kept as one atom, and computed in int32 as the kernel would have.
"""

from __future__ import annotations

import attrs

from minitri.analysis.affine import Affine, AffineAnalysis, Monomial, Polynomial, Wrapped
from minitri.analysis.ranges import RangeAnalysis
from minitri.ir import Type, Value
from minitri.ir.expressions import Expression
from minitri.ir.types import I32


class WrappingAffine(AffineAnalysis):
    def __init__(self, ranges: RangeAnalysis) -> None:
        super().__init__(ranges.def_use)
        self._ranges = ranges
        self._atoms: dict[frozenset[tuple[Monomial, int]], Wrapped] = {}
        self._checked: dict[Value, Expression] = {}

    def as_whole_number(self, value: Value) -> Affine | None:
        form = self(value)
        if form is None or value.type.element is not I32:
            return form
        if (whole := self._range(form, value.type)) is not None:
            if any(form.strides) or not _is_one_number(form.base):
                self._checked[value] = whole
            return form
        if _is_one_number(form.base):
            return form
        atom = self._atoms.setdefault(frozenset(form.base.terms.items()), Wrapped(Type(I32), polynomial=form.base))
        return attrs.evolve(form, base=Polynomial.of(atom))

    def checks(self, values: list[Value]) -> list[tuple[Expression, int, int]]:
        """What the launcher must check, if the forms of these values are to be used."""
        return [(self._checked[each], *I32.limits) for each in self.def_use.slice(values) if each in self._checked]

    def _range(self, form: Affine, block: Type) -> Expression | None:
        total = self._ranges.polynomial(form.base)
        for stride, extent in zip(form.strides, block.shape, strict=True):
            step = self._ranges.polynomial(stride)
            if total is None or step is None:
                return None
            if stride:
                total = "add", total, ("mul", step, ("between", 0, extent - 1))
        return total


def _is_one_number(polynomial: Polynomial) -> bool:
    """Whether it is a small constant or a single i32, and so has not wrapped."""
    if polynomial.number is not None:
        return abs(polynomial.number) < 1 << 30
    return [(len(monomial), factor) for monomial, factor in polynomial.terms.items()] == [(1, 1)]
