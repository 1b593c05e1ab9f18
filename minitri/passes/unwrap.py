"""Turn a wrapped index into a mask, where the wrapped elements are thrown away.

Matmuls index with `rows % M` to keep an edge tile in bounds without a mask. The extra rows then hold other rows'
data, and the final store's mask drops what was computed from them. If that is all that happens to them, they may
as well be zeros. The tile is then affine: its addresses are one register plus constants, and TMA can load it.

    %a = load (%p + (%m % M)[:, None] * K + %k)             %a = load (%p + %m[:, None] * K + %k), %m[:, None] < M
    %c = dot %a, %b                                  =>     %c = dot %a, %b
    store %out, %m[:, None] < M, %c                         store %out, %m[:, None] < M, %c

The proof follows the axis forward from the `%`: no op may mix one position along it with another, and every store
that it reaches must be masked by the very bound that the `%` divides by.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from minitri.ir import Builder, Op, Type, Value, rewrite
from minitri.ir.core import flows
from minitri.ir.layout import axis_mask
from minitri.ir.ops import ELEMENTWISE, is_pure
from minitri.passes.analysis.affine import ONE, ZERO, Affine, AffineAnalysis
from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context


class _Escapes(Exception):
    """The wrapped elements may reach memory."""


def unwrap_indices(context: Context) -> None:
    body = context.kernel.body
    remainders = [op for op in body.find("rem") if op.result.type.element.is_integer]
    if not (remainders := [op for op in remainders if op.result.type.size in op.result.type.shape]):
        return
    affine, users = AffineAnalysis(Structure(context.kernel)), body.users()
    host, unwrapped = HostView(affine.structure), dict[Value, Value]()
    bounds: defaultdict[Op, list[tuple[Op, int]]] = defaultdict(list)  # for each load, the `%`s and their axes
    for op in remainders:
        try:
            loads = _Trail(op, affine, users).follow()
        except _Escapes as reason:
            context.declined(op, f"the `%` stays: {reason}")
            continue
        index, bound = map(host, op.operands)
        if not loads or index is None or bound is None:
            continue
        for expression, low in ((index, 0), (bound, 1)):
            context.require(context.running, expression, low, op.result.type.dtype.limits[1])
        for load, axis in loads.items():
            bounds[load].append((op, axis))
        unwrapped[op.result] = op.operands[0]
        context.did(op, "the `%` became a mask, since no store keeps what it wraps")

    def mask(load: Op, builder: Builder) -> None:
        for remainder, axis in bounds.get(load, ()):
            inside, shape = builder.value("lt", *remainder.operands), load.result.type.shape
            line = builder.reshape(inside, tuple(extent if each == axis else 1 for each, extent in enumerate(shape)))
            load.operands[1] = builder.value("and", load.operands[1], builder.broadcast(line, shape))

    rewrite(body, mask, unwrapped)


class _Trail:
    """All that the wrapped elements of one `%` reach."""

    def __init__(self, remainder: Op, affine: AffineAnalysis, users: dict[Value, list[Op]]) -> None:
        self.remainder, self.affine, self.structure, self.users = remainder, affine, affine.structure, users
        self.axes: dict[Value, int] = {}  # the values that differ past the bound, and along which axis
        self.loads: dict[Op, int] = {}

    def follow(self) -> dict[Op, int]:
        """The loads on the way, each with its wrapped axis."""
        (index, bound), shape = map(self.affine, self.remainder.operands), self.remainder.result.type.shape
        axis = shape.index(max(shape))
        if index and bound and index.strides[axis] == ONE and not any(bound.strides):
            self.excess = index.base - bound.base
            self._follow(self.remainder.result, axis)
        return self.loads

    def _follow(self, start: Value, first_axis: int) -> None:
        pending = [(start, first_axis)]
        while pending:
            value, axis = pending.pop()
            if value in self.axes:
                if self.axes[value] != axis:
                    raise _Escapes("it wraps two axes of one block")
                continue
            self.axes[value] = axis
            for user in self.users[value]:
                for position, operand in enumerate(user.operands):
                    if operand is value:
                        pending += self._through(user, position, axis)

    def _through(self, op: Op, position: int, axis: int) -> Iterator[tuple[Value, int]]:
        shape = op.operands[position].type.shape
        if op.name == "hint" and op.attrs.get("constancy"):
            raise _Escapes("a hint describes the wrapped values")
        if op.name == "load" and not op.attrs.get("volatile"):
            self.loads[op] = axis
            yield op.result, axis
        elif op.name in ("store", "atomic") and position != 1 and not any(self.users[old] for old in op.results):
            strides = tuple(ONE if each == axis else ZERO for each in range(len(shape)))
            if Affine(self.excess, strides) not in self.affine.below_zero(op.operands[1]):
                raise _Escapes("a store keeps the wrapped elements")
        elif op.name == "broadcast" or (op.name in ELEMENTWISE and is_pure(op) and op.attrs.get("pack", 1) == 1):
            yield from ((result, axis) for result in op.results)
        elif op.name == "permute":
            yield op.result, op.attrs["order"].index(axis)
        elif op.name == "reshape":
            yield op.result, _same_axis(axis_mask(shape, axis), op.result.type)
        elif op.name == "dot" and (position, len(shape) - axis) not in ((0, 1), (1, 2)):
            yield op.result, axis
        elif op.name == "reduce" and axis not in op.attrs["axes"]:
            yield from ((result, axis - sum(gone < axis for gone in op.attrs["axes"])) for result in op.results)
        elif op.name in ("yield", "for"):
            yield from ((reader, axis) for reader in self._readers(op, position))
        else:
            raise _Escapes(f"`{op.name}` mixes the wrapped elements with others")

    def _readers(self, op: Op, position: int) -> list[Value]:
        control = op if op.name == "for" else self.structure.parent[op]
        if control is None or control.name == "while" or self.structure.is_inside(self.remainder.result, control):
            raise _Escapes("what it wraps changes from trip to trip")
        return next(readers for writers, readers in flows(control) if (op, position) in writers)


def _same_axis(mask: int, block: Type) -> int:
    for axis in range(len(block.shape)):
        if axis_mask(block.shape, axis) == mask:
            return axis
    raise _Escapes("a reshape splits the wrapped axis")
