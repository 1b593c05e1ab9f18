"""What TMA's loads and stores share: a box's tensor map, and its corner."""

from __future__ import annotations

import attrs

from minitri.analysis.affine import Polynomial
from minitri.analysis.boxes import ANYWHERE, Box, box_sides
from minitri.context import Context
from minitri.ir import Buffer, Builder, Type, Value
from minitri.ir.launch import TMA
from minitri.ir.layout import log2
from minitri.ir.types import I32, I64

_WIDE = Type(I64)


def request_tensor_map(context: Context, box: Box, buffer: Buffer) -> int:
    """Ask the launcher for the tensor map that moves this buffer, and give its number."""
    for check in box.checks:
        context.require(TMA, *check)
    sides, swizzle = box_sides(buffer, box.axes)
    tensor = attrs.evolve(box.tensor, box=sides + (1,) * (len(box.tensor.shape) - len(sides)), swizzle=swizzle)
    kernel = context.kernel
    if tensor not in kernel.launch.tensor_maps:
        kernel.plan_launch(tensor_maps=(*kernel.launch.tensor_maps, tensor))
    return kernel.launch.tensor_maps.index(tensor)


def corner(builder: Builder, box: Box) -> list[Value]:
    """The box's coordinates in its tensor, innermost first."""
    coordinates = []
    rest = box.rest
    for side in box.sides:
        start = side.start.build(builder, _WIDE if side.slides else Type(I32))
        if side.slides:
            start = builder.binary("min", builder.binary("max", start, 0), side.extent.build(builder, _WIDE))
            rest -= Polynomial.of(start) * side.pitch
        coordinates.append(builder.cast(start, I32))
    for condition in box.conditions:
        holds = builder.binary("lt", condition.build(builder, _WIDE), 0)
        coordinates[0] = builder.value("select", holds, coordinates[0], box.outside.build(builder, Type(I32)))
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
