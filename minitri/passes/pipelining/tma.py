"""What TMA's loads and stores need: a box's tensor map, its corner, and for a tested box the test."""

from __future__ import annotations

import attrs

from minitri.analysis.affine import ZERO, Polynomial
from minitri.analysis.boxes import ALIGNMENT, ANYWHERE, LONGEST_PITCH, Box, box_sides
from minitri.context import Context
from minitri.ir import Buffer, Builder, Type, Value
from minitri.ir.launch import TMA, TensorMap
from minitri.ir.layout import log2
from minitri.ir.types import I32, I64

_WIDE = Type(I64)


def request_tensor_map(context: Context, box: Box, buffer: Buffer) -> int:
    """Ask the launcher for the tensor map that moves this buffer, and give its number."""
    for check in box.checks:
        context.require(TMA, *check)
    sides, swizzle = box_sides(buffer, box.axes)
    tensor = attrs.evolve(box.tensor, box=sides + (1,) * (len(box.tensor.shape) - len(sides)), swizzle=swizzle)
    return number_of_map(context, tensor)


def number_of_map(context: Context, tensor: TensorMap) -> int:
    """Its place in the launch plan, to which it is added if it is new."""
    kernel = context.kernel
    if tensor in kernel.launch.tensor_maps and not tensor.copies:
        return kernel.launch.tensor_maps.index(tensor)
    kernel.plan_launch(tensor_maps=(*kernel.launch.tensor_maps, tensor))
    return len(kernel.launch.tensor_maps) - 1


def load_box(context: Context, builder: Builder, box: Box, buffer: Value, barrier: Value) -> None:
    """A tested box announces its own bytes at the barrier, since the engine may not be the one to bring them."""
    assert isinstance(buffer.type, Buffer)
    named = {"map": request_tensor_map(context, box, buffer.type), "axes": box.axes}
    coordinates = corner(builder, box)
    if box.doubt is None:
        builder.op("tma_load", [buffer, barrier, *coordinates], **named)
        return
    inner, outer = box.sides
    size = Polynomial.of(box.tensor.element)
    assert box.addresses.pointer is not None
    pointer = builder.value("bitcast", box.addresses.pointer, type=_WIDE)
    pitch = (outer.pitch * size).build(builder, _WIDE)
    with builder.region() as by_engine:
        if box.tensor.copies:
            extent = inner.extent + Polynomial.of(_remainder(builder, box) if inner.ragged else 0)
            builder.op("tensor_map_update", [extent.build(builder, Type(I32)), pitch], map=named["map"])
        builder.op("mbarrier_expect", [barrier], bytes=buffer.type.bytes, arrive=False)
        builder.op("tma_load", [buffer, barrier, *coordinates], **named)
        builder.finish()
    with builder.region() as by_threads:
        origin = (Polynomial.of(pointer) + box.addresses.base * size).build(builder, _WIDE)
        builder.op("copy_box", [buffer, origin, pitch, *_bounds(builder, box, buffer.type)], **named)
        builder.finish()
    builder.op("if", [_suits_the_engine(builder, box, pointer, pitch)], [], [by_engine, by_threads])


def _suits_the_engine(builder: Builder, box: Box, pointer: Value, pitch: Value) -> Value:
    origin, column = (each * Polynomial.of(box.tensor.element) for each in box.unproven)
    either = builder.value("or", *(each.build(builder, _WIDE) for each in (Polynomial.of(pointer) + origin, column)))
    low_bits = builder.binary("and", either, ALIGNMENT - 1)
    stray_bits = builder.value("or", low_bits, builder.binary("and", pitch, ~LONGEST_PITCH))
    suits = builder.value("and", builder.binary("eq", stray_bits, 0), builder.binary("ne", pitch, 0))
    for side in box.sides:
        if side.slides and side.lower is not None:
            suits = builder.value("and", suits, builder.binary("ge", side.lower.build(builder, _WIDE), 0))
    return suits


def _bounds(builder: Builder, box: Box, buffer: Buffer) -> list[Value]:
    """For each side, the first index that the mask lets through, and how many it does."""
    bounds = []
    for side in box.sides:
        length = side.extent if side.slides else Polynomial.of(buffer.shape[side.axis])
        first = _clamped(builder, ZERO - (side.lower or ZERO), length)
        stop = length if side.upper is None else Polynomial.of(_clamped(builder, ZERO - side.upper, length))
        count = _clamped(builder, stop - Polynomial.of(first), length)
        bounds += [builder.cast(first, I32), builder.cast(count, I32)]
    bounds[-1] = _if_conditions_hold(builder, box, bounds[-1], ZERO)
    return bounds


def _clamped(builder: Builder, number: Polynomial, most: Polynomial) -> Value:
    return builder.binary("min", builder.binary("max", number.build(builder, _WIDE), 0), most.build(builder, _WIDE))


def _if_conditions_hold(builder: Builder, box: Box, value: Value, otherwise: Polynomial) -> Value:
    for condition in box.conditions:
        holds = builder.binary("lt", condition.build(builder, _WIDE), 0)
        value = builder.value("select", holds, value, otherwise.build(builder, Type(I32)))
    return value


def _remainder(builder: Builder, box: Box) -> Value:
    """The elements by which a ragged box must slide further, to get to a multiple of 16 bytes."""
    inner = box.sides[0]
    # The tensor grows by as much. A narrow one that has not slid must not, or the box would take in what it gained.
    slide = Polynomial.of(_clamped(builder, inner.start, inner.extent)) if inner.is_narrow else inner.ragged
    return builder.binary("and", (ZERO - slide).build(builder, _WIDE), ALIGNMENT // box.tensor.element - 1)


def corner(builder: Builder, box: Box) -> list[Value]:
    """The box's coordinates in its tensor, innermost first."""
    coordinates = []
    rest = box.rest
    unit = ALIGNMENT // box.tensor.element
    for side in box.sides:
        if side.ragged and side.is_narrow:
            start = builder.value("add", _clamped(builder, side.start, side.extent), _remainder(builder, box))
        elif side.ragged:
            furthest = side.extent + Polynomial.of(unit)
            start = _clamped(builder, side.start + Polynomial.of(_remainder(builder, box)), furthest)
        elif side.slides:
            # A box that has slid right off the end of its rows must still start on a multiple of 16 bytes.
            beyond = -(side.extent.number or 0) % unit if side is box.sides[0] else 0
            start = _clamped(builder, side.start, side.extent + Polynomial.of(beyond))
        else:
            start = side.start.build(builder, Type(I32))
        if side.slides:
            rest -= Polynomial.of(start) * side.pitch
        coordinates.append(builder.cast(start, I32))
    coordinates[0] = _if_conditions_hold(builder, box, coordinates[0], box.outside)
    if box.matrix is not None:
        return [*coordinates, box.matrix.build(builder, Type(I32))]
    return coordinates + _along_extra_axes(builder, box, rest)


def _along_extra_axes(builder: Builder, box: Box, elements: Polynomial) -> list[Value]:
    distance = elements * Polynomial.of(box.tensor.element)
    if box.pointers:
        tile, base = (Polynomial.of(builder.value("bitcast", each, type=_WIDE)) for each in box.pointers)
        distance += tile - base
    axes = list(zip(box.tensor.shape[1:], box.tensor.strides, strict=True))[len(box.sides) - 1 :]
    if not axes:
        return []
    in_bytes = distance.build(builder, _WIDE)
    coordinates = []
    for extent, pitch in axes:
        assert isinstance(extent, int) and isinstance(pitch, int)
        steps = builder.cast(builder.binary("shr", in_bytes, log2(pitch)), I32)
        coordinates.append(builder.binary("and", steps, extent - 1) if axes == ANYWHERE else steps)
    return coordinates
