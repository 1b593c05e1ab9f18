"""Probes: statements that show the checker which elements of a block are at fault.

A probe is put into the front end's IR as a `print`, because the legaliser cuts one of those into tiles and says where
each tile lies. After that it becomes the simulator's instruction `probe`, with each element's index in the user's
block. Padding shows as `CLEAN`, and the kernel is cut just as it is without probes.

    print %code, %detail {prefix='probe 3'}      =>      asm 'probe 3, %code, %detail, %row, %column'
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from minitri.check.findings import Finding, Step
from minitri.errors import Location
from minitri.ir import Builder, Kernel, Op, Value, rewrite
from minitri.ir.types import I32
from minitri.passes.shapes.tiles import line
from minitri.sim.errors import Point

CLEAN = I32.limits[1]
"""The code of an element with nothing wrong."""
_PREFIX = "\0probe "


class Hit(NamedTuple):
    """An element that is not clean."""

    program: Point
    element: tuple[int, ...]
    code: int
    detail: int

    def at(self, location: Location | None, argument: str = "") -> Step:
        return Step(location, self.program, self.element, argument)


class Probe(NamedTuple):
    explain: Callable[[Hit], Finding]
    stops: bool  # whether a hit ends the launch


def emit_probe(builder: Builder, number: int, operands: Sequence[Value] = ()) -> None:
    """Have the simulator show the checker a number, and then each element of some blocks of i32."""
    text = ", ".join([f"probe {number}", *(f"${at}" for at in range(len(operands)))]) + ";"
    builder.op("asm", operands, text=text, constraints=",".join("r" * len(operands)), pack=1, pure=False)


def clean_unless(builder: Builder, condition: Value, code: Value | int) -> Value:
    type = condition.type.of(I32)
    chosen = code if isinstance(code, Value) else builder.constant(code, type)
    return builder.value("select", condition, chosen, builder.constant(CLEAN, type))


class Probes:
    def __init__(self) -> None:
        self._probes: list[Probe] = []

    def __getitem__(self, number: int) -> Probe:
        return self._probes[number]

    def add(self, builder: Builder, probe: Probe, code: Value, detail: Value | None = None) -> None:
        builder.op("print", [code, detail or code], prefix=f"{_PREFIX}{len(self._probes)}", hex=False)
        self._probes.append(probe)

    def lower(self, kernel: Kernel) -> None:
        """For a kernel whose blocks have been cut into tiles."""
        rewrite(kernel.body, _lower)


def _lower(op: Op, builder: Builder) -> list[Value] | None:
    if op.name != "print" or not op.attrs["prefix"].startswith(_PREFIX):
        return None
    code, detail = op.values
    shape = code.type.shape
    origin = op.attrs.get("origin", (0,) * len(shape))
    index = [line(builder, shape, axis, start) for axis, start in enumerate(origin)]
    for axis, whole in enumerate(op.attrs.get("whole", ())):
        if origin[axis] + shape[axis] > whole:
            code = clean_unless(builder, builder.binary("lt", index[axis], whole), code)
    emit_probe(builder, int(op.attrs["prefix"].removeprefix(_PREFIX)), [code, detail, *index])
    return []
