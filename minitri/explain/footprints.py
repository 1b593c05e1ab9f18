"""Which part of each array each program reads and writes, and where one goes out of bounds.

Nothing is launched: the addresses are worked out from the IR and the launch's arguments. A large grid is sampled.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from minitri.analysis.access_cost import element_bytes
from minitri.driver.device import Grid
from minitri.errors import Location
from minitri.explain.addresses import Addresses, OutOfWork, split
from minitri.explain.arrays import Array
from minitri.ir import Kernel, Op
from minitri.ir.layout import round_up

_MOST_PROGRAMS = 128
_MOST_WORK = 100_000_000  # about half a second
_MOST_CELLS = 128  # along each side of a matrix
_NEIGHBOURS = 8


def cell_of(array: Array) -> tuple[int, int]:
    """An array is laid out with its last axis across. These are the rows and the columns that count as one cell."""
    rows = math.prod(array.shape[:-1])
    across = _MOST_CELLS if rows > 1 else 4 * _MOST_CELLS
    return round_up(max(-(-rows // _MOST_CELLS), 1)), round_up(max(-(-array.shape[-1] // across), 1))


class Region:
    """Some of an array's elements."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.cell = cell_of(array)
        sides = math.prod(array.shape[:-1]), array.shape[-1]
        self.cells = np.zeros([-(-side // size) for side, size in zip(sides, self.cell, strict=True)], bool)
        self.bounds: list[tuple[int, int]] = []  # along each axis, the first index and the one after the last
        self.is_between = False  # it has memory that belongs to a larger array, of which this is a view
        self.is_outside = False

    def add(self, offsets: NDArray[Any]) -> None:
        indices = self.array.coordinates(offsets) if all(self.array.shape) else [offsets[:0]]
        self.is_between |= indices[0].size < offsets.size
        if indices[0].size:
            rows = 0
            for index, extent in zip(indices[:-1], self.array.shape, strict=False):
                rows = rows * extent + index
            self.cells[rows // self.cell[0], indices[-1] // self.cell[1]] = True
            found = [(int(index.min()), int(index.max()) + 1) for index in indices]
            self.bounds = [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(found, self.bounds or found, strict=True)]


@attrs.frozen
class Overrun:
    location: Location | None
    writes: bool
    name: str
    array: Array
    program: Grid
    offset: int  # in elements


@attrs.define
class Footprints:
    total: int  # of the grid's programs
    # For each program that was followed: by (the parameter's position, whether it is written), what it touches.
    programs: dict[Grid, dict[tuple[int, bool], Region]] = attrs.Factory(dict)
    overruns: dict[Location | None, Overrun] = attrs.Factory(dict)
    unknown: dict[Location | None, None] = attrs.Factory(dict)  # the accesses that could not be followed
    is_cut_short: bool = False  # even the first program was not followed to its end


def _sample(total: int) -> list[int]:
    """In the order of their worth: the two ends, where masks go wrong, some neighbours, and then ever finer steps."""
    steps = (total * odd // (2 << depth) for depth in range(7) for odd in range(1, 2 << depth, 2))
    rest = range(total) if total <= _MOST_PROGRAMS else steps
    return list(dict.fromkeys([0, total - 1, *range(min(total, _NEIGHBOURS)), *rest]))[: min(total, _MOST_PROGRAMS)]


def footprints_of(kernel: Kernel, numbers: Sequence[Any], grid: Grid, arrays: Mapping[int, Array]) -> Footprints:
    found = Footprints(math.prod(grid))
    finder = Addresses(kernel, numbers, grid, arrays)

    def note(op: Op, program: Grid, position: int, offsets: NDArray[Any]) -> None:
        array = arrays[position]
        size = element_bytes(op)
        writes = op.name != "load" and op.attrs.get("kind") != "load"
        regions = found.programs[program]
        region = regions.get((position, writes)) or regions.setdefault((position, writes), Region(array))
        is_outside = (offsets < array.low) | (offsets > array.high - size)
        if is_outside.any():
            region.is_outside = True
            first = int(offsets[is_outside][0]) // array.itemsize
            name = kernel.parameters[position].name
            found.overruns.setdefault(op.location, Overrun(op.location, writes, name, array, program, first))
            offsets = offsets[~is_outside]
        for part in range(0, size, array.itemsize):  # a pointer may have been cast to a wider type
            region.add(offsets + part)

    for number in _sample(found.total):
        program = number % grid[0], number // grid[0] % grid[1], number // (grid[0] * grid[1])
        found.programs[program] = {}
        try:
            for op, addresses in finder.run(program, _MOST_WORK):
                if addresses is None:
                    found.unknown[op.location] = None
                    continue
                positions, offsets = split(addresses)
                is_one = bool((positions == positions[:1]).all())
                for position in map(int, positions[:1] if is_one else np.unique(positions)):
                    if position in arrays:
                        note(op, program, position, offsets if is_one else offsets[positions == position])
                    elif not 0 <= position < len(kernel.parameters):
                        found.unknown[op.location] = None
        except OutOfWork:
            found.is_cut_short = number == 0
            if number:
                del found.programs[program]
            break
    return found
