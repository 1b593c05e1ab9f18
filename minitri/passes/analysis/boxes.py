"""Recognises a tile of pointers that the copy engine (TMA) can move as a box.

The engine is given a tensor (base, extents, pitches) by the host, and a corner by the kernel. It moves the box at that
corner, and treats what lies outside the tensor as a mask would. So for

    load(ptr + (m0 + i) * K + k0 + j, mask=(m0 + i < M) & (j < K - k0))

each bound of the mask is split into what the host knows, which is the extent (M; K), and the rest, which is the
corner (m0; k0). Whatever part of the address the corner does not account for, such as a batch's offset, becomes one
more axis with a pitch of 16 bytes. It makes no difference whether the user wrote pointers, a block pointer or a
descriptor.

A tensor always starts inside an argument. One that spans all of memory from an unmapped address would serve for tiles
whose place is loaded data, but on an H200 it faults now and then.
"""

from __future__ import annotations

import math
from typing import Any

import attrs

from minitri.ir import Buffer, Builder, Op, Type, Value
from minitri.ir.launch import Expression
from minitri.ir.layout import bits_in_memory_order, log2, swizzle_width, swizzled
from minitri.ir.transfers import in_order
from minitri.ir.types import I32, I64
from minitri.passes.analysis.affine import ONE, ZERO, AffineAnalysis, Polynomial
from minitri.passes.analysis.host import HostView
from minitri.passes.analysis.indices import IndexAnalysis, power_dividing
from minitri.passes.analysis.structure import Structure
from minitri.passes.context import Context

SWITCH = "tma"
_ALIGNMENT, _LONGEST_SIDE, _FAR = 16, 256, (1 << 31) - 1


class NotABox(Exception):
    """Says why not."""


@attrs.define
class Box:
    axes: tuple[int, ...]  # of the block, innermost first
    corner: list[Polynomial]
    rest: Polynomial  # in elements: the coordinate on the extra axis, if there is one
    conditions: list[Polynomial]  # scalars that must be negative, or nothing is moved
    outside: Polynomial  # an innermost coordinate that is outside the tensor
    tensor: dict[str, Any]
    checks: list[tuple[Expression, int, int]]

    def commit(self, context: Context, buffer: Buffer) -> int:
        """Ask the launcher for the tensor map that moves this buffer, and give its number."""
        for check in self.checks:
            context.require(SWITCH, *check)
        sides, swizzle = box_sides(buffer, self.axes)
        box = sides + (1,) * bool(self.rest)
        return context.record("tensor_maps", {**self.tensor, "box": box, "swizzle": swizzle})

    def coordinates(self, builder: Builder) -> list[Value]:
        values = [coordinate.build(builder, Type(I32)) for coordinate in self.corner]
        for condition in self.conditions:
            holds = builder.binary("lt", condition.build(builder, Type(I64)), 0)
            values[0] = builder.value("select", holds, values[0], self.outside.build(builder, Type(I32)))
        if self.rest:
            units = builder.binary(
                "shr", self.rest.build(builder, Type(I64)), log2(_ALIGNMENT // self.tensor["element"])
            )
            values.append(builder.cast(units, I32))
        return values


def box_sides(buffer: Buffer, axes: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The largest box that the engine lays out as this buffer is, and its swizzle in bytes."""
    shape, size, inner = buffer.shape, buffer.element.bytes, axes[0]
    rows = tuple(min(shape[axis], _LONGEST_SIDE) for axis in axes[1:])
    if buffer.arrangement == in_order(bits_in_memory_order(shape, inner), size):
        return (min(shape[inner], _LONGEST_SIDE), *(rows if shape[inner] <= _LONGEST_SIDE else (1,) * len(rows))), 0
    if buffer.arrangement == swizzled(shape, inner, size) and buffer.size >= 8 * shape[inner]:
        width = swizzle_width(shape, inner, size)
        return (width // size, *rows), width
    raise NotABox("its buffer is not laid out as the engine writes")


class BoxFinder:
    def __init__(self, context: Context, structure: Structure) -> None:
        self.structure, self.facts = structure, IndexAnalysis(context.kernel)
        self.affine, self.host = AffineAnalysis(structure), HostView(structure)

    def find(self, access: Op) -> Box:
        pointer, mask = access.operands[:2]
        shape, size = pointer.type.shape, access.operands[2].type.element.bytes
        form = self.affine(pointer)
        if form is None or form.pointer not in self.structure.parameters or form.pointer is None:
            raise NotABox("its addresses are not an argument plus a stride for each axis")
        axes = sorted((axis for axis, extent in enumerate(shape) if extent > 1), key=lambda at: form.strides[at] != ONE)
        if not 1 <= len(axes) <= 2 or form.strides[axes[0]] != ONE or shape[axes[0]] * size < _ALIGNMENT:
            raise NotABox("it is not made of contiguous rows of 16 bytes or more, on at most two axes")
        pitches = [form.strides[axis] for axis in axes]
        uppers, lowers, conditions = self._bounds(mask)

        corner, extents, checks, rest = [], [], [], form.base
        for axis, pitch in zip(axes, pitches, strict=True):
            if axis in uppers:
                start = lowers.get(axis, uppers[axis] - uppers[axis].part(self.host.is_fixed))
                extent = start - uppers[axis]
            else:  # with no upper bound, whole rows' worth of the offset can go into the corner
                start = lowers.get(axis, rest.quotient(pitch) if axis != axes[0] else ZERO)
                extent = Polynomial.of(_FAR if start else shape[axis])
            # The engine reads zeros below coordinate 0, which is right only if the mask says so. It cannot store there.
            least = -_FAR if axis in lowers and access.name == "load" else 0
            checks += [(self._bounded(start), least, _FAR - shape[axis]), (self._fixed(extent), 1, _FAR)]
            corner.append(start)
            extents.append(extent)
            rest -= start * pitch
        offset = rest.part(self.host.is_fixed)
        rest -= offset

        aligned = [offset, rest, corner[0], *pitches[1:], *(extents[:1] if access.name == "store" else [])]
        if self.facts[form.pointer].divisor < _ALIGNMENT or any(self._divisor(x) * size < _ALIGNMENT for x in aligned):
            raise NotABox("its rows are not known to start on multiples of 16 bytes")
        in_bytes = Polynomial.of(size)
        strides = [self._fixed(pitch * in_bytes) for pitch in pitches[1:]]
        checks += [(stride, _ALIGNMENT, (1 << 40) - 1) for stride in strides]
        checks += [(self._bounded(rest), 0, (_FAR - 1) * (_ALIGNMENT // size)), (self._fixed(offset), 0, _FAR - 1)]
        if any(isinstance(number, int) and not low <= number <= high for number, low, high in checks):
            raise NotABox("its corner, extent or pitch is out of the engine's range")
        tensor = {
            "base": self.structure.parameters[form.pointer],
            "offset": self._fixed(offset * in_bytes),
            "element": size,
            "shape": (*map(self._fixed, extents), *([_FAR] if rest else [])),
            "strides": (*strides, *([_ALIGNMENT] if rest else [])),
        }
        # This corner must be aligned too. A load's extent may not be, but a load can go below the tensor.
        outside = extents[0] if access.name == "store" else Polynomial.of(-(1 << 30))
        return Box(tuple(axes), corner, rest, conditions, outside, tensor, checks)

    def _bounds(self, mask: Value) -> tuple[dict[int, Polynomial], dict[int, Polynomial], list[Polynomial]]:
        """By axis, p such that `p + index < 0` and q such that `q + index >= 0`; and the conditions on scalars."""
        uppers: dict[int, Polynomial] = {}
        lowers: dict[int, Polynomial] = {}
        conditions = []
        for form in self.affine.below_zero(mask):
            varying = [(axis, stride.number) for axis, stride in enumerate(form.strides) if stride] if form else []
            if form is None or len(varying) > 1 or any(slope not in (1, -1) for _, slope in varying):
                raise NotABox("its mask is not a bound on each axis")
            if not varying:
                conditions.append(form.base)
                continue
            ((axis, slope),) = varying
            bounds, bound = (uppers, form.base) if slope == 1 else (lowers, ZERO - form.base - ONE)
            if bounds.setdefault(axis, bound) != bound:
                raise NotABox("its mask has two bounds on one side")
        return uppers, lowers, conditions

    def _divisor(self, polynomial: Polynomial) -> int:
        terms = polynomial.terms.items()
        divisors = (power_dividing(n) * math.prod(self.facts[atom].divisor for atom in atoms) for atoms, n in terms)
        return min(divisors, default=_ALIGNMENT)

    def _bounded(self, polynomial: Polynomial) -> Expression:
        if (expression := self.host.polynomial(polynomial)) is None:
            raise NotABox("its place depends on loaded data, so the launcher cannot check its range")
        return expression

    def _fixed(self, polynomial: Polynomial) -> Expression:
        if not all(map(self.host.is_fixed, polynomial.atoms)):
            raise NotABox("its pitch or extent is not the same for the whole launch")
        return self._bounded(polynomial)
