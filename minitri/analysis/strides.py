"""Likely strides: about how far an address moves from one element to the next, and from one program to the next.

Axis info proves that elements are neighbours, which a vector needs. Where it can prove nothing, as when a convolution
takes a flat index apart, it still matters which way a warp's lanes run. This analysis guesses: an argument is a few
hundred, and a loaded index differs by about as much from its neighbour. No result may depend on a guess.

    row = i // width;  column = i % width
    p + row * pitch + column + channel[:, None] * plane      1 along `i`, and about 1,000 along `channel`
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import attrs

from minitri.analysis.batches import order_matters
from minitri.analysis.def_use import DefUse, operands_first
from minitri.ir import Op, Value
from minitri.ir.core import broadcast_mask
from minitri.ir.layout import axis_bits, bits_of, log2, permutation
from minitri.ir.ops import ELEMENTWISE

_UNKNOWN = 256.0  # a number that is loaded, or that comes from the grid
_A_DIVISOR = 64.0  # an argument is taken for so many times its divisor: an odd stride is more often a small one
_USUAL_DIVISOR = 16
_PROGRAM_AXES = 3
_FOLLOWED = ELEMENTWISE | {"broadcast", "reshape", "permute", "load"}


@attrs.frozen
class Strides:
    """In elements. `steps` has the three axes of the grid, and then each bit of the element's index."""

    size: float = attrs.field(converter=float)  # a long product then ends as infinity, and not in an error
    steps: tuple[float, ...]

    @property
    def of_programs(self) -> tuple[float, ...]:
        return self.steps[:_PROGRAM_AXES]

    @property
    def of_bits(self) -> tuple[float, ...]:
        return self.steps[_PROGRAM_AXES:]

    def along(self, shape: tuple[int, ...], axis: int) -> float:
        """To the next element on an axis that has one."""
        return self.of_bits[log2(axis_bits(shape, axis)[0])]

    def run(self, shape: tuple[int, ...], axis: int) -> int:
        """How many elements along an axis are probably neighbours."""
        length = 1
        for bit in axis_bits(shape, axis):
            if self.of_bits[log2(bit)] != length:
                break
            length *= 2
        return length


def _along_the_grid(axis: int) -> Strides:
    return Strides(_UNKNOWN, tuple(float(each == axis) for each in range(_PROGRAM_AXES)))


def _each(rule: Callable[..., float], *operands: Strides) -> tuple[float, ...]:
    return tuple(map(rule, *(operand.steps for operand in operands)))


def _sum(op: Op, a: Strides, b: Strides) -> Strides:
    return Strides(a.size + b.size, _each(lambda x, y: x + y, a, b))


def _product(op: Op, a: Strides, b: Strides) -> Strides:
    return Strides(a.size * b.size, _each(lambda x, y: x * b.size + y * a.size, a, b))


def _scaled(a: Strides, factor: float) -> Strides:
    """A quotient that changes only now and then is the same for most neighbours."""
    return Strides(a.size * factor, _each(lambda step: step * factor // 1, a))


def _remainder(op: Op, a: Strides, b: Strides) -> Strides:
    by = op.rhs.constant
    return Strides(b.size, _each(lambda step: step % abs(by) if by else min(step, b.size), a))


def _broadcast(op: Op, a: Strides) -> Strides:
    repeated = broadcast_mask(op)
    kept = iter(a.of_bits)
    bits = (0.0 if bit & repeated else next(kept) for bit in bits_of(op.result.type.size - 1))
    return Strides(a.size, (*a.of_programs, *bits))


def _permute(op: Op, a: Strides) -> Strides:
    moved = dict(zip(permutation(op.source.type.shape, op.attrs["order"]), a.of_bits, strict=True))
    return Strides(a.size, (*a.of_programs, *(moved[bit] for bit in sorted(moved))))


def _any_of(operands: Iterable[Strides]) -> Strides:
    sizes, steps = zip(*((each.size, each.steps) for each in operands), strict=True)
    return Strides(max(sizes), tuple(map(max, zip(*steps, strict=True))))


def _shift(op: Op, a: Strides, b: Strides) -> Strides:
    amount = min(b.size, 32)
    return _scaled(a, 2 ** (amount if op.name == "shl" else -amount))


_RULES: dict[str, Callable[..., Strides]] = {
    "add": _sum,
    "sub": _sum,
    "offset": _sum,
    "mul": _product,
    "div": lambda op, a, b: _scaled(a, 1 / max(b.size, 1)),
    "rem": _remainder,
    "shl": _shift,
    "shr": _shift,
    "broadcast": _broadcast,
    "permute": _permute,
    "select": lambda op, condition, a, b: _any_of([a, b]),
    "load": lambda op, pointer, *_: Strides(_UNKNOWN, _each(lambda step: min(step, 1) * _UNKNOWN, pointer)),
}


class StrideAnalysis:
    def __init__(self, def_use: DefUse, places: Sequence[Value] = ()) -> None:
        """`places` are scalars that stand for a program's place on each axis of the grid."""
        self._def_use = def_use
        self._known = {place: _along_the_grid(axis) for axis, place in enumerate(places)}
        # A stride's divisor may change with the batch, and the order of a sum must not follow it.
        divisors = def_use.kernel.options.divisors
        self._divisors = (_USUAL_DIVISOR,) * len(divisors) if order_matters(def_use.kernel) else divisors

    def __getitem__(self, value: Value) -> Strides:
        pending = [value]
        while pending:
            for each in operands_first(pending[-1], _FOLLOWED, self._known):
                # A variable is taken to move as its first value does.
                first = self._first_value(each)
                if first is not None and first not in self._known:
                    pending.append(first)
                    break
                self._known[each] = self._known[first] if first is not None else self._derive(each)
            else:
                pending.pop()
        return self._known[value]

    def _first_value(self, value: Value) -> Value | None:
        return next(iter(self._def_use.assigned.get(value, ())), None)

    def _derive(self, value: Value) -> Strides:
        op = value.op
        bits = log2(value.type.size)
        still = (0.0,) * (_PROGRAM_AXES + bits)
        if value in self._def_use.parameters:
            return Strides(_A_DIVISOR * self._divisors[self._def_use.parameters[value]], still)
        if op is None or op.name == "num_programs":
            return Strides(_UNKNOWN, still)
        if op.name == "constant":
            return Strides(min(abs(op.attrs["value"]), 2.0**64), still)
        if op.name == "program_id":
            return _along_the_grid(op.attrs["axis"])
        if op.name == "arange":
            return Strides(value.type.size, (*still[:_PROGRAM_AXES], *map(float, bits_of(value.type.size - 1))))
        if op.name not in _FOLLOWED or not op.operands:
            return Strides(_UNKNOWN, (_UNKNOWN,) * len(still))
        operands = [self._known[operand] for operand in op.operands]
        return _RULES[op.name](op, *operands) if op.name in _RULES else _any_of(operands)
