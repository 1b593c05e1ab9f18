"""What a compiled kernel asks of its launcher.

Some facts that make a kernel fast cannot be proved from its text, yet hold in nearly every launch: a tile's first
column is not negative, two arguments do not overlap. A pass may assume such a fact if it records a guard here, under
the name of a switch. The launcher checks it before the kernel runs, and where it fails, uses a variant compiled with
that switch off. So the kernel carries no slow path, and is never wrong.

For `noalias` and `int32-offsets` the variant gives up the assumption only where it fails. The switch is then followed
by groups of positions, as in "noalias:0+2,3+4".

After its own parameters a kernel takes, if a block runs several programs, the grid as three i32, and then each tensor
map as 128 bytes aligned to 64.
"""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from minitri.ir.expressions import EXPRESSION, Expression
from minitri.ir.kinds import FLAG, INTEGER, NATURAL, TEXT, field, integer, one_of, power_of_two, records, row, tuple_of
from minitri.target import LARGEST_CLUSTER, MOST_PIXELS, MOST_THREADS

GRID_LIMITS = 2**31 - 1, 65535, 65535
MOST_PROGRAMS = 1 << 30  # where blocks share the programs out: one that steps past the end must not overflow
# Guesses about a launch, which choose the faster of two right kernels. Who cannot compile again may ignore them.
GUESSES = FEW_PROGRAMS, FULL_GRID, LONG_LOOPS = "few-programs", "full-grid", "long-loops"
TMA = "tma"  # the switch without which a kernel has no tensor maps
ADDED_BY_TMA = "f16", "bf16", "f32"  # the floats
NOALIAS = "noalias"
INT32_OFFSETS = "int32-offsets"
OFFSET_MARGIN = 1 << 28  # int32 is taken to span an array only if it has this many elements to spare

Positions = tuple[int, ...]  # of parameters
Guard = tuple[str, Expression, int, int]  # a switch; and each value of the expression must lie between the two numbers
_POSITIONS = tuple_of(NATURAL)
# For each axis of an image: how far a window starts after its first pixel and ends after its last, and the step.
Window = tuple[tuple[int, int, int], ...]


TYPES_OF_TENSOR_MAPS = "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64"


@attrs.frozen
class TensorMap:
    """Describes a tensor to the copy engine (TMA). The innermost axis comes first.

    Each stride must have one value in a launch. So must each extent, on a target whose maps may be overstated. On
    another, the launcher takes an extent's greatest value, and fits the map to its array or turns `tma` off.
    """

    base: int = field(NATURAL)  # the position of a pointer parameter, which must not be null
    element: int = field(power_of_two(1, 8))  # bytes
    shape: tuple[Expression, ...] = field(tuple_of(EXPRESSION))
    strides: tuple[Expression, ...] = field(tuple_of(EXPRESSION))  # in bytes; the innermost axis has none
    box: tuple[int, ...] = field(tuple_of(integer(1, MOST_PIXELS)), ())  # the extents of what one instruction moves
    swizzle: int = field(one_of(0, 16, 32, 64, 128), 0)  # bytes
    foreign: bool = field(FLAG, False)  # the boxes may lie in other memory than the base's
    # If not 0, the kernel uses copies of it, whose width and pitch it sets itself. So many may be in use at once.
    copies: int = field(NATURAL, 0)
    # The engine needs the elements' type only to combine them, or to give NaN in place of zero past the edge.
    # With "e2m1", the elements are bytes of two numbers, and a load leaves a gap of eight bytes after each eight.
    # With "tf32", they are f32, and a load rounds them to the nearest.
    dtype: str | None = field(one_of(*TYPES_OF_TENSOR_MAPS, "e2m1", "tf32"), None)
    pads_with_nan: bool = field(FLAG, False)
    # For im2col, the axes are the channels, one to three of an image, and the batch. A box is so many channels of so
    # many pixels, which follow each other through a window of each image.
    window: Window = field(tuple_of(row(INTEGER, INTEGER, integer(1, 8))), ())


@attrs.frozen
class LaunchPlan:
    threads: int | None = field(integer(32, MOST_THREADS), None)  # in a block, if it has roles
    shared: int = field(NATURAL, 0)  # bytes of dynamic shared memory
    columns: int = field(one_of(0, 32, 64, 128, 256, 512), 0)  # of tensor memory
    blocks: int | None = field(integer(1, 32), None)  # the registers must allow so many on a multiprocessor
    resident: int = field(integer(0, 32), 0)  # if not 0, launch min(programs, resident * multiprocessors) blocks
    programs: int = field(power_of_two(1, 64), 1)  # launch one block for so many programs, of any axes
    cluster: int = field(power_of_two(1, LARGEST_CLUSTER), 1)  # the blocks of a cluster; launch a multiple of it
    paired: bool = field(FLAG, False)  # each two blocks of a cluster take tensor memory, and multiply, as one
    spread: int = field(power_of_two(1, LARGEST_CLUSTER), 1)  # launch so many blocks along x for each program
    split: int = field(power_of_two(1, LARGEST_CLUSTER), 1)  # the same, for blocks that each have a program's layouts

    # The parameters that may be read through and written through, and those whose divisors were of use. None is all.
    read: Positions | None = field(_POSITIONS, None)
    written: Positions | None = field(_POSITIONS, None)
    sensitive: Positions | None = field(_POSITIONS, None)

    listens: bool = field(FLAG, False)  # a program branches on memory that another may be changing
    waits: bool = field(FLAG, False)  # a program may wait for another, so as many as can must run at once

    requires: tuple[Guard, ...] = field(tuple_of(row(TEXT, EXPRESSION, INTEGER, INTEGER)), ())
    # A switch; and no parameter of the one group may overlap a different one of the other.
    disjoint: tuple[tuple[str, Positions, Positions], ...] = field(tuple_of(row(TEXT, _POSITIONS, _POSITIONS)), ())
    overlapping: tuple[Positions, ...] = field(tuple_of(_POSITIONS), ())  # groups that may overlap none the less
    # A parameter, and a size in bytes that its array must be under, or int32 could not span it.
    small: tuple[tuple[int, int], ...] = field(tuple_of(row(NATURAL, INTEGER)), ())
    tensor_maps: tuple[TensorMap, ...] = records(TensorMap)

    @property
    def blocks_of_a_program(self) -> int:
        return self.spread * self.split

    @property
    def takes_grid(self) -> bool:
        """Whether the blocks are not the programs, so that the kernel has to be told the grid."""
        return bool(self.resident) or self.programs > 1


def switch_for(switch: str, groups: Iterable[Iterable[int]]) -> str:
    """The name that turns a switch off for some groups of parameters alone."""
    return f"{switch}:" + ",".join("+".join(map(str, group)) for group in groups)


def split_switch(name: str) -> tuple[str, list[tuple[int, ...]]]:
    """The inverse of `switch_for`."""
    switch, _, groups = name.partition(":")
    return switch, [tuple(map(int, group.split("+"))) for group in groups.split(",") if group]
