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

from collections.abc import Iterator

from minitri.ir import Builder, Op, Type, Value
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
    for op in context.kernel.body.find("rem"):
        if op.result.type.element.is_integer and op.result.type.size in op.result.type.shape:
            _Unwrapper(context, op).run()


class _Unwrapper:
    def __init__(self, context: Context, remainder: Op) -> None:
        self.context, self.remainder = context, remainder
        self.structure = Structure(context.kernel)
        self.affine = AffineAnalysis(self.structure)
        self.users = context.kernel.body.users()
        self.axes: dict[Value, int] = {}  # the values that differ past the bound, and along which axis
        self.loads: dict[Op, int] = {}

    def run(self) -> None:
        op, host = self.remainder, HostView(self.structure)
        (index, bound), shape = op.operands, op.result.type.shape
        form, limit, axis = self.affine(index), self.affine(bound), shape.index(max(shape))
        if not form or not limit or form.strides[axis] != ONE or any(limit.strides):
            return
        self.excess = form.base - limit.base
        try:
            self._follow(op.result, axis)
        except _Escapes as reason:
            self.context.declined(op, f"the `%` stays: {reason}")
            return
        checks = host(index), host(bound)
        if not self.loads or checks[0] is None or checks[1] is None:
            return
        for expression, low in ((checks[0], 0), (checks[1], 1)):
            self.context.require(self.context.running, expression, low, index.type.dtype.limits[1])
        for load, along in self.loads.items():
            self._mask(load, along)
        self.context.kernel.body.substitute({op.result: index})
        self.context.did(op, "the `%` became a mask, since no store keeps what it wraps")

    def _mask(self, load: Op, axis: int) -> None:
        builder, shape = Builder(location=load.location), load.result.type.shape
        inside = builder.value("lt", *self.remainder.operands)
        line = builder.reshape(inside, tuple(extent if each == axis else 1 for each, extent in enumerate(shape)))
        load.operands[1] = builder.value("and", load.operands[1], builder.broadcast(line, shape))
        ops = self.structure.region[load].ops
        ops[ops.index(load) : ops.index(load)] = builder.ops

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
