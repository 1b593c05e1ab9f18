"""Recognises a tile of pointers that the copy engine (TMA) can move as a box.

The engine is given a tensor (base, extents, pitches) by the host, and a corner by the kernel. It moves the box at that
corner, and treats what lies outside the tensor as a mask would. So for

    load(ptr + (m0 + i) * K + k0 + j, mask=(m0 + i < M) & (j < K - k0))

each bound of the mask is split into what the host knows, which is the extent (M; K), and the rest, which is the
corner (m0; k0). Whatever part of the address the corner does not account for, such as a batch's offset, becomes one
more axis with a pitch of 16 bytes. It makes no difference whether the user wrote pointers, a block pointer or a
descriptor.

Where the address or a bound comes from loaded data, the host knows neither, and the tensor is made to reach
*anywhere*: two extra axes carry the low and the high part of a 64-bit distance from its base, which wraps round as
addresses do. A bounded axis gets the extent of the box itself, and the box *slides* off its end by as many rows as are
masked, while the distance moves back by as much. So does an axis with two bounds, as a padded tile has if the kernel
masks it too. Its extent is the constant one.

The base is always an argument's own address. A tensor at an unmapped address faults on an H200 now and then, even
though no element that is moved lies there.

A grouped matmul loads even its pitches and widths from a table. Its box is *tested*: the kernel finds out for itself
whether the engine can move it, and writes the pitch into a copy of the tensor map. A box can slide only by multiples of
16 bytes along its rows, so what is left over of a loaded width goes into that copy too.

All these extra axes overlap the others and reach past the array, which CUDA does not document. On a target that is not
known to bear it, the offset is dealt out among axes that nest (`nesting.py`), and loaded data can give only a corner
that the mask bounds on both sides.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from minitri.analysis.affine import ONE, ZERO, Affine, Formula, Polynomial, Wrapped
from minitri.analysis.axis_info import power_dividing
from minitri.analysis.cache import Analyses
from minitri.analysis.nesting import deal_out
from minitri.analysis.wrapping import WrappingAffine
from minitri.ir import Buffer, Op, Pointer, Value
from minitri.ir.expressions import Expression
from minitri.ir.launch import TensorMap
from minitri.ir.layout import Shape, bits_in_memory_order, swizzle_width, swizzled
from minitri.ir.ops import data_of
from minitri.ir.remarks import Reason
from minitri.ir.transfers import in_order
from minitri.ir.types import I32
from minitri.target import LONGEST_SIDE, Feature, Target

ALIGNMENT = 16  # bytes
LONGEST_PITCH = (1 << 40) - ALIGNMENT
_FAR = (1 << 31) - 1
_WIDEST_NESTED = 1 << 30  # elements of a row, in a tensor whose axes nest
# The (extent, pitch) of the extra axes.
_ONE_WAY = [(_FAR, ALIGNMENT)]
ANYWHERE = [(1 << 30, ALIGNMENT), (1 << 30, 1 << 34)]
_MISALIGNED = (
    "box-misaligned",
    "its rows are not known to start on multiples of 16 bytes",
    "pad the rows to a multiple of 16 bytes, or say that they are with `tl.multiple_of`.",
)
_LOADED_BOUND = "box-loaded-bound", "a lower bound in its mask depends on loaded data"
_LOADED_PITCH = "box-pitch", "its pitch is not the same for the whole launch"
_UNDOCUMENTED = (
    "box-undocumented",
    "only a tensor map that reaches past its array could describe it, which is not safe on this target",
    "let its place and its bounds come from the arguments and the program's number, or use a tensor descriptor.",
)


class NotABox(Exception):
    def __init__(self, code: str, text: str, advice: str = "") -> None:
        self.reason = Reason(code, text, advice)


@attrs.frozen
class _Side:
    axis: int  # of the block
    pitch: Polynomial
    start: Polynomial
    extent: Polynomial
    upper: Polynomial | None  # the mask is `upper + index < 0` and `lower + index >= 0`
    lower: Polynomial | None
    slides: bool = False  # the extent is the box's own, and the start is to be clamped to it
    ragged: Polynomial = ZERO  # terms by which it may slide less than 16 bytes: the extent must make up the difference
    is_narrow: bool = False  # it slides in a tensor that is narrower than the box

    @property
    def is_open(self) -> bool:
        """Whether the mask leaves its coordinate free."""
        return self.upper is None and self.lower is None


@attrs.define
class Box:
    sides: list[_Side]  # innermost first
    rest: Polynomial  # the elements of the offset that the corner does not account for
    pointers: tuple[Value, Value] | None  # the tile's and the tensor's, where they differ
    conditions: list[Polynomial]  # scalars that must be negative, or nothing is moved
    outside: Polynomial  # an innermost coordinate that is outside the tensor
    tensor: TensorMap  # all but its box and its swizzle, which depend on the buffer
    checks: list[tuple[Expression, int, int]]
    addresses: Affine
    doubt: Reason | None  # why only the kernel can tell whether the engine can move it
    unproven: list[Polynomial]  # the terms that may be unaligned, of its first element's offset and of its column
    matrix: Polynomial | None = None  # its coordinate along an axis of matrices, which then stands for all the rest

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(side.axis for side in self.sides)

    @property
    def divides(self) -> bool:
        """Whether its corner takes a division to compute."""
        coordinates = [self.matrix or ZERO, *(side.start for side in self.sides)]
        return any(isinstance(atom, Formula) for coordinate in coordinates for atom in coordinate.atoms)


def box_sides(buffer: Buffer, axes: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The largest box that the engine lays out as this buffer is, and its swizzle in bytes."""
    shape = buffer.shape
    size = buffer.element.bytes
    inner = axes[0]
    rows = tuple(min(shape[axis], LONGEST_SIDE) for axis in axes[1:])
    if buffer.shared_layout == in_order(bits_in_memory_order(shape, inner), size):
        return (min(shape[inner], LONGEST_SIDE), *(rows if shape[inner] <= LONGEST_SIDE else (1,) * len(rows))), 0
    if buffer.shared_layout == swizzled(shape, inner, size) and buffer.size >= 8 * shape[inner]:
        width = swizzle_width(shape, inner, size)
        return (width // size, *rows), width
    raise NotABox("box-buffer", "its buffer is not laid out as the engine writes")


def _sliding(whole: _Side) -> _Side:
    return attrs.evolve(whole, start=ZERO if whole.upper is None else whole.extent + whole.upper, slides=True)


class _Bounds(NamedTuple):
    """What a mask says. All but the conditions are by axis."""

    uppers: dict[int, Polynomial]  # p such that `p + index < 0`
    lowers: dict[int, Polynomial]  # q such that `q + index >= 0`
    widths: dict[int, int]  # a constant that the index is below, beside another upper bound
    conditions: list[Polynomial]  # scalars that are negative


class BoxFinder:
    def __init__(self, analyses: Analyses, target: Target) -> None:
        self.may_overstate = target.has(Feature.OVERSTATED_MAPS)
        self.def_use = analyses.def_use
        self.aliasing = analyses.aliasing
        self.facts = analyses.axis_info
        self.ranges = analyses.ranges
        self.affine = WrappingAffine(self.ranges)

    def find(self, access: Op) -> Box:
        pointer = access.pointer
        mask = access.mask
        is_load = access.name == "load"
        shape = pointer.type.shape
        size = data_of(access).type.element.bytes
        form = self.affine(pointer)
        if form is None or form.pointer is None:
            raise NotABox("not-affine", "its addresses are not a pointer plus a stride for each axis")
        axes = sorted((axis for axis, extent in enumerate(shape) if extent > 1), key=lambda at: form.strides[at] != ONE)
        if not 1 <= len(axes) <= 2 or form.strides[axes[0]] != ONE or shape[axes[0]] * size < ALIGNMENT:
            raise NotABox("not-rows", "it is not made of contiguous rows of 16 bytes or more, on at most two axes")
        uppers, lowers, widths, conditions = self._bounds(mask)

        sides = list[_Side]()
        doubts = list[tuple[str, ...]]()
        checks = self.affine.checks([pointer, mask])
        rest = form.base
        for axis in axes:
            lower = lowers.get(axis)
            if lower is not None and self._is_loaded(lower) and self._divisor(lower) >= shape[axis]:
                conditions.append(ZERO - lower - ONE)  # it masks the whole tile or none of it
                lower = None
            width = min(widths.get(axis, shape[axis]), shape[axis])
            whole = _Side(axis, form.strides[axis], ZERO, Polynomial.of(width), uppers.get(axis), lower)
            if width < shape[axis]:
                side = attrs.evolve(_sliding(whole), is_narrow=True)
            else:
                side = self._side(whole, rest if sides else ZERO, is_load)
            if not side.slides:
                # The engine reads zeros below coordinate 0, which is right only if the mask says so. It cannot store.
                least = -_FAR if lower is not None and is_load else 0
                if not self._is_loaded(side.start):
                    checks.append((self._bounded(side.start), least, _FAR - shape[axis]))
                checks.append((self._bounded(side.extent), 1, _FAR))
                rest -= side.start * side.pitch
            elif lower is not None and self._is_loaded(lower):
                doubts.append(_LOADED_BOUND)
            elif lower is not None:
                checks.append((self._bounded(lower), 0, _FAR))
            sides.append(side)

        base = self._base(form.pointer)
        inner = sides[0]
        is_known = base is form.pointer and not self._is_loaded(rest) and not any(x.slides for x in sides)
        if is_load and inner.slides and (ragged := self._unaligned(inner.start, size)):
            inner = sides[0] = attrs.evolve(inner, ragged=ragged)
            doubts.append(_MISALIGNED)
        pitches = [side.pitch * Polynomial.of(size) for side in sides[1:]]
        doubts += [_LOADED_PITCH for pitch in pitches if not self._is_fixed(pitch)]
        aligned = [rest, inner.start - inner.ragged, *(side.pitch for side in sides[1:])]
        aligned += [] if is_load else [inner.extent]
        unproven = [self._unaligned(each, size) for each in aligned]
        if self.facts[form.pointer].divisor < ALIGNMENT or any(unproven):
            # The matrices of a table are nearly always aligned. An offset into an argument seldom is, by chance.
            is_from_table = form.pointer not in self.def_use.parameters or _LOADED_PITCH in doubts
            if not is_from_table or any(each.part(self._is_launched) for each in unproven):
                raise NotABox(*_MISALIGNED)
            doubts.append(_MISALIGNED)
        if doubts and (not is_load or len(sides) < 2):
            raise NotABox(*doubts[0])

        strides = [self._bounded(pitch) if self._is_fixed(pitch) else ALIGNMENT for pitch in pitches]
        checks += [(stride, ALIGNMENT, LONGEST_PITCH) for stride in strides]
        if is_known:
            checks.append((self._bounded(rest), 0, (_FAR - 1) * (ALIGNMENT // size)))
        if any(isinstance(number, int) and not low <= number <= high for number, low, high in checks):
            raise NotABox("box-range", "its corner, extent or pitch is out of the engine's range")
        extra = ANYWHERE if not is_known else _ONE_WAY if rest else []
        position = self.def_use.parameters[base]
        tensor = TensorMap(
            position,
            size,
            shape=(*(self._bounded(side.extent) for side in sides), *(extent for extent, _ in extra)),
            strides=(*strides, *(pitch for _, pitch in extra)),
            foreign=self.aliasing.origins(pointer) != frozenset([position]),
            copies=int(bool(inner.ragged) or _LOADED_PITCH in doubts),
            dtype=data_of(access).type.element.name if access.name == "atomic" else None,
        )
        # This corner must be aligned too. A load's extent may not be, but a load can go below the tensor.
        outside = Polynomial.of(-(1 << 30)) if is_load else inner.extent
        pointers = None if base is form.pointer else (form.pointer, base)
        doubt = Reason(*doubts[0]) if doubts else None
        unproven = [self._unaligned(form.base, size), unproven[1]]
        box = Box(sides, rest, pointers, conditions, outside, tensor, checks, form, doubt, unproven)
        if self.may_overstate:
            return box
        if doubt or not is_known:
            raise NotABox(*_UNDOCUMENTED)
        return self._nested(box, shape, is_load)

    def _nested(self, box: Box, shape: Shape, is_load: bool) -> Box:
        """The same box, in a tensor whose axes nest and end where the launch's boxes do."""
        sides = list(box.sides)
        top = sides[-1]
        rows = box.rest.quotient(top.pitch) if top.is_open else ZERO
        size = None if top.is_open else top.pitch * (ONE if top.upper is None else top.extent)
        digits = deal_out(box.rest - rows * top.pitch, self.ranges.is_fixed, top.pitch, size)
        # Half of int32's range, so that the difference of two of them fits.
        checks = box.checks + [(self._bounded(each), -_FAR // 2, _FAR // 2) for each in digits.operands]
        if top.is_open:
            sides[-1] = attrs.evolve(top, start=top.start + rows + digits.outermost)
        if sides[0].is_open:
            sides[0] = attrs.evolve(sides[0], start=sides[0].start + digits.column)
        else:
            checks.append((self._bounded(digits.column), 0, 0))

        extents = []
        for side in sides:
            extents.append(side.start + Polynomial.of(shape[side.axis]) if side.upper is None else side.extent)
            if side.is_open:
                checks.append((self._bounded(side.start), 0, _FAR - shape[side.axis]))
        pitches = [side.pitch for side in sides[1:]]
        matrix = digits.outermost if digits.outermost and not top.is_open else None
        if matrix is not None:
            extents.append(matrix + ONE)
            pitches.append(digits.pitch)
            checks.append((self._bounded(matrix), 0, _FAR - 1))
        outside = box.outside
        if not is_load and sides[0].upper is None:
            outside = Polynomial.of(_WIDEST_NESTED)
            checks.append((self._bounded(extents[0]), 1, _WIDEST_NESTED))
        strides = tuple(self._bounded(pitch * Polynomial.of(box.tensor.element)) for pitch in pitches)
        tensor = attrs.evolve(box.tensor, shape=tuple(map(self._bounded, extents)), strides=strides)
        return attrs.evolve(box, sides=sides, rest=ZERO, outside=outside, tensor=tensor, checks=checks, matrix=matrix)

    def _side(self, whole: _Side, offset: Polynomial, is_load: bool) -> _Side:
        """The corner and the extent along one axis. `whole` has them for a tensor that is just the box."""
        upper = whole.upper
        lower = whole.lower
        if upper is not None:
            start = upper - upper.part(self.ranges.is_fixed) if lower is None else lower
            extent = start - upper
        else:  # with no upper bound, whole rows' worth of the offset can go into the corner
            start = offset.quotient(whole.pitch) if lower is None else lower
            extent = Polynomial.of(_FAR)
        # Whatever int32 holds is a corner that a load can have, if its mask bounds it on both sides.
        is_any_int32 = is_load and None not in (lower, upper) and _is_one_int32(start)
        if (is_any_int32 or not self._is_loaded(start)) and self._is_fixed(extent):
            return attrs.evolve(whole, start=start, extent=extent) if start or upper is not None else whole
        return whole if whole.is_open else _sliding(whole)

    def _base(self, pointer: Value) -> Value:
        """The argument at which the tensor starts: the pointer's own, or that of the table that it was loaded from."""
        behind = sorted(self.def_use.parameters_behind(pointer), key=self.def_use.parameters.__getitem__)
        for argument in behind:
            if isinstance(argument.type.element, Pointer) and self.facts[argument].divisor >= ALIGNMENT:
                return argument
        raise NotABox(*_MISALIGNED)

    def _bounds(self, mask: Value) -> _Bounds:
        found = _Bounds({}, {}, {}, [])
        # The constants come last, so that one is known to be a second bound when it is met.
        for form in sorted(self.affine.below_zero(mask), key=lambda form: bool(form and not form.base.atoms)):
            varying = [(axis, stride.number) for axis, stride in enumerate(form.strides) if stride] if form else []
            if form is None or len(varying) > 1 or any(slope not in (1, -1) for _, slope in varying):
                raise NotABox("box-mask", "its mask is not a bound on each axis")
            if not varying:
                found.conditions.append(form.base)
                continue
            ((axis, slope),) = varying
            bounds, bound = (found.uppers, form.base) if slope == 1 else (found.lowers, ZERO - form.base - ONE)
            if bounds.setdefault(axis, bound) == bound:
                continue
            width = -(bound.number or 0)
            if slope != 1 or width < 1:
                raise NotABox("box-mask", "its mask has two bounds on one side")
            found.widths[axis] = min(width, found.widths.get(axis, width))
        return found

    def _divisor(self, polynomial: Polynomial) -> int:
        terms = polynomial.terms.items()
        divisors = (power_dividing(n) * math.prod(map(self._atom_divisor, atoms)) for atoms, n in terms)
        return min(divisors, default=ALIGNMENT)

    def _atom_divisor(self, atom: Value) -> int:
        return self._divisor(atom.polynomial) if isinstance(atom, Wrapped) else self.facts[atom].divisor

    def _unaligned(self, elements: Polynomial, size: int) -> Polynomial:
        """The terms that are not known to be multiples of 16 bytes."""
        terms = elements.terms.items()
        return Polynomial({atoms: n for atoms, n in terms if self._divisor(Polynomial({atoms: n})) * size < ALIGNMENT})

    def _is_launched(self, atom: Value) -> bool:
        return self.ranges.expression(atom) is not None

    def _is_loaded(self, polynomial: Polynomial) -> bool:
        return self.ranges.polynomial(polynomial) is None

    def _is_fixed(self, polynomial: Polynomial) -> bool:
        return all(map(self.ranges.is_fixed, polynomial.atoms))

    def _bounded(self, polynomial: Polynomial) -> Expression:
        expression = self.ranges.polynomial(polynomial)
        assert expression is not None
        return expression


def _is_one_int32(polynomial: Polynomial) -> bool:
    return any(polynomial == Polynomial.of(atom) and atom.type.element is I32 for atom in polynomial.atoms)
