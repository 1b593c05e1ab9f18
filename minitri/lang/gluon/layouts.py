"""Distributed layouts: which thread holds which element of a block.

Each gives, for a shape, a basis for each bit of the register's, the lane's and the warp's number (`ir/layout.py`). A
layout describes one tile. More registers repeat the tile over a larger block, and in a smaller one the bases that
reach outside become zero, so those threads hold copies.

A `cga_layout` first cuts the shape into equal pieces for the blocks of a cluster. It has a basis for each bit of a
block's rank, counted in pieces. The tile is then fitted to one piece.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from minitri.errors import CompilationError
from minitri.ir.layout import LANE_BITS, Layout, Shape, axis_bits, axis_stride, bits_of, is_legal, spread
from minitri.lang.semantics.checks import require
from minitri.lang.semantics.constants import constexpr_type, unwrap

T = TypeVar("T")
Step = tuple[int, int]  # an axis, and a distance along it
Vectors = list[list[int]]  # bases, each as a coordinate for every axis


def as_lists(value: Any) -> Any:
    """A kernel's lists are tuples, and the host's may hold `constexpr`s. A layout keeps plain lists, as Triton's do."""
    value = unwrap(value)
    return [as_lists(item) for item in value] if isinstance(value, tuple) else value


@dataclass_transform(frozen_default=True)
def layout_class(cls: type[T]) -> type[T]:
    """An immutable dataclass that can be hashed, though its fields are lists."""
    made: Any = dataclasses.dataclass(frozen=True)(cls)
    made.__hash__ = lambda self: hash(unwrap(list(vars(self).values())))
    return cls


class AnyLayout:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = [] if value is None else as_lists(value)
        self.check()

    def check(self) -> None:
        """Refuse fields that describe no layout."""

    def demand(self, condition: object, rule: str) -> None:
        if not condition:
            raise ValueError(f"in {self}, {rule}")

    def demand_powers(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            numbers = value if isinstance(value, list) else [value]
            are_powers = all(isinstance(each, int) and each > 0 and each.bit_count() == 1 for each in numbers)
            self.demand(are_powers, f"`{name}` must be in powers of two")

    def demand_order(self, order: Any) -> None:
        self.demand(
            isinstance(order, list) and sorted(order) == [*range(len(order))], "`order` must name each axis once"
        )

    def pieces(self, shape: Shape) -> list[Step]:
        """The bases of the blocks of a cluster, from `cga_layout`."""
        vectors = self.cga_layout  # type: ignore[attr-defined]
        fit = all(isinstance(each, list) and len(each) == len(shape) for each in vectors)
        require(fit, f"in {self}, each basis of `cga_layout` needs a number for each axis")
        in_pieces = list(map(self.step, vectors))
        counts = [
            1 << sum(along == axis and distance > 0 for along, distance in in_pieces) for axis in range(len(shape))
        ]
        wanted = [step for axis, count in enumerate(counts) for step in steps(axis, 1, count)]
        are_whole = sorted(step for step in in_pieces if step[1]) == wanted
        require(are_whole, f"in {self}, `cga_layout` must give each piece to some block, and have no basis twice")
        return [(axis, distance * max(shape[axis] // counts[axis], 1)) for axis, distance in in_pieces]

    def blocks(self, shape: Shape) -> tuple[int, ...]:
        """For each bit of a block's rank, the index bit that says which block has an element, or zero if both do."""
        return as_indices(self.pieces(shape), shape)

    def step(self, vector: list[int]) -> Step:
        if min(vector, default=0) < 0 or sum(each.bit_count() for each in vector) > 1:
            raise CompilationError(f"minitri needs each basis to be zero or one power of two, not {vector}, in {self}")
        return vector.index(max(vector)), max(vector)

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self)


class Bases(NamedTuple):
    """As the IR's `Layout`, but the registers keep their order, and any that only repeat others."""

    registers: tuple[int, ...]
    lanes: tuple[int, ...]
    warps: tuple[int, ...]
    blocks: tuple[int, ...] = ()

    @property
    def in_ir(self) -> Layout:
        """Until the pass `distribute`, the blocks of a cluster stand among the warps."""
        return Layout(*self).over_blocks(1)

    @property
    def anchor(self) -> tuple[tuple[int, ...], ...]:
        """As an op's attribute."""
        return self.in_ir.registers, self.lanes, self.in_ir.warps

    def relabel(self, move: Callable[[int], int]) -> Bases:
        registers, *threads = (tuple(map(move, level)) for level in self)
        return Bases(tuple(filter(None, registers)), *threads)

    def over(self, blocks: tuple[int, ...]) -> Bases:
        """The layout of a whole, of which each block of a cluster holds its piece like this."""
        return self.relabel(lambda basis: spread(basis, sum(blocks)))._replace(blocks=blocks)

    def as_layout(self, shape: Shape) -> DistributedLinearLayout:
        registers, lanes, warps, blocks = (as_vectors(level, shape) for level in self)
        return DistributedLinearLayout(registers, lanes, warps, blocks, list(shape))


def as_vectors(indices: Iterable[int], shape: Shape) -> Vectors:
    return [[index // axis_stride(shape, axis) % extent for axis, extent in enumerate(shape)] for index in indices]


def steps(axis: int, first: int, count: int) -> list[Step]:
    """The bases that go over `count` places along an axis, `first` apart."""
    return [(axis, first * bit) for bit in bits_of(count - 1)]


def as_indices(level: Iterable[Step], shape: Shape) -> tuple[int, ...]:
    return tuple(distance * axis_stride(shape, axis) * (distance < shape[axis]) for axis, distance in level)


def _fitted(shape: Shape, order: Iterable[int], pieces: Sequence[Step], *tile: Sequence[Step]) -> Bases:
    """A tile's registers, lanes and warps on each piece of a shape. The tile is repeated along the axes in `order`."""
    blocks = as_indices(pieces, shape)
    registers, lanes, warps = (tuple(bit & ~sum(blocks) for bit in as_indices(level, shape)) for level in tile)
    covered = {*registers, *lanes, *warps, *blocks}
    repeats = (bit for axis in order for bit in axis_bits(shape, axis) if bit not in covered)
    return Bases((*registers, *repeats), lanes, warps, blocks)


class DistributedLayout(AnyLayout):
    @property
    def rank(self) -> int:
        raise ValueError(f"{self} has no rank")

    @property
    def is_swizzled(self) -> bool:
        parent = vars(self).get("parent")
        return isinstance(parent, DistributedLayout) and parent.is_swizzled

    def bases(self, shape: Shape) -> Bases | None:
        """None if the compiler is to choose."""
        return None

    def on(self, shape: Shape) -> Bases | None:
        """As `bases`, once the shape is seen to suit."""
        if not isinstance(self, AutoLayout | CoalescedLayout):
            require(self.rank == len(shape), f"a block of shape {list(shape)} cannot have {self}, of rank {self.rank}")
            require(is_legal(shape), f"a block with a layout needs extents that are powers of two, not {list(shape)}")
        return self.bases(shape)


@layout_class
class AutoLayout(DistributedLayout):
    """The layout of the blocks that this one meets."""


@layout_class
class CoalescedLayout(DistributedLayout):
    """The layout that suits the access to global memory."""


@layout_class
class BlockedLayout(DistributedLayout):
    """Each axis is dealt out to a thread's registers, then to lanes, then to warps. `order` has the fastest first."""

    size_per_thread: list[int]
    threads_per_warp: list[int]
    warps_per_cta: list[int]
    order: list[int]
    cga_layout: Vectors = dataclasses.field(default_factory=list)

    def check(self) -> None:
        self.demand_order(self.order)
        self.demand_powers("size_per_thread", "threads_per_warp", "warps_per_cta")
        self.demand(all(len(level) == self.rank for level in self._levels), "the lists must be equally long")

    @property
    def _levels(self) -> tuple[list[int], ...]:
        return self.size_per_thread, self.threads_per_warp, self.warps_per_cta

    @property
    def rank(self) -> int:
        return len(self.order)

    def tile(self) -> list[list[Step]]:
        tile = []
        reach = [1] * self.rank
        for level in self._levels:
            tile.append([step for axis in self.order for step in steps(axis, reach[axis], level[axis])])
            reach = [so_far * count for so_far, count in zip(reach, level, strict=True)]
        return tile

    def bases(self, shape: Shape) -> Bases:
        """A thread has no more registers along an axis than there are elements."""
        fitted = _fitted(shape, self.order, self.pieces(shape), *self.tile())
        return fitted._replace(registers=tuple(filter(None, fitted.registers)))

    def joined(self) -> BlockedLayout:
        """With a last axis of two, which each thread holds whole."""
        sizes, threads, warps = self._levels
        blocks = [[*vector, 0] for vector in self.cga_layout]
        return BlockedLayout([*sizes, 2], [*threads, 1], [*warps, 1], [self.rank, *self.order], blocks)

    def permuted(self, order: Sequence[int]) -> BlockedLayout:
        sizes, threads, warps, *blocks = ([each[axis] for axis in order] for each in (*self._levels, *self.cga_layout))
        return BlockedLayout(sizes, threads, warps, [order.index(axis) for axis in self.order], blocks)


@layout_class
class SliceLayout(DistributedLayout):
    """What is left of `parent` when the axis `dim` is reduced."""

    dim: int
    parent: DistributedLayout

    def check(self) -> None:
        self.demand(isinstance(self.parent, DistributedLayout), "`parent` must be a distributed layout")
        self.demand(self.dim in range(self.parent.rank), "`dim` must be an axis of `parent`")

    @property
    def rank(self) -> int:
        return self.parent.rank - 1

    @property
    def cga_layout(self) -> Vectors:
        return [vector[: self.dim] + vector[self.dim + 1 :] for vector in getattr(self.parent, "cga_layout", ())]

    def parent_shape(self, shape: Shape) -> Shape:
        return *shape[: self.dim], 1, *shape[self.dim :]

    def bases(self, shape: Shape) -> Bases | None:
        bases = self.parent.on(self.parent_shape(shape))
        return bases and bases.relabel(lambda basis: basis)


@layout_class
class DistributedLinearLayout(DistributedLayout):
    """The bases outright."""

    reg_bases: Vectors
    lane_bases: Vectors
    warp_bases: Vectors
    block_bases: Vectors
    shape: list[int]

    def check(self) -> None:
        vectors = self.reg_bases + self.lane_bases + self.warp_bases + self.block_bases
        self.demand(all(len(vector) == self.rank for vector in vectors), "each basis needs a number for each axis")
        self.demand(all(each >= 0 for vector in vectors for each in vector), "no basis may be negative")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def bases(self, shape: Shape) -> Bases:
        pieces, *tile = self._plain_steps()
        require(pieces == list(map(self.step, self.block_bases)), f"{self} has a basis of the blocks twice")
        order = dict.fromkeys([*(axis for axis, distance in tile[0] if distance), *reversed(range(self.rank))])
        inside = [(axis, distance) for axis, distance in tile[0] if distance < shape[axis]]
        return _fitted(shape, order, pieces, inside, *tile[1:])

    @property
    def is_swizzled(self) -> bool:
        """Whether a basis has several bits, or repeats others. The IR then has the plain layout that is nearest."""
        bits = [(axis, each) for level in self._levels for vector in level for axis, each in enumerate(vector) if each]
        return bits != [step for level in self._plain_steps() for step in level if step[1]]

    @property
    def _levels(self) -> tuple[Vectors, ...]:
        return self.block_bases, self.reg_bases, self.lane_bases, self.warp_bases

    def _plain_steps(self) -> list[list[Step]]:
        """By Gaussian elimination: each basis keeps one bit that the earlier ones cannot reach, if it has any."""
        reached: dict[Step, list[int]] = {}

        def pivot(vector: list[int]) -> Step:
            for (axis, bit), earlier in reached.items():
                if vector[axis] & bit:
                    vector = [ours ^ theirs for ours, theirs in zip(vector, earlier, strict=True)]
            step = next(((axis, max(bits_of(each))) for axis, each in enumerate(vector) if each), (0, 0))
            reached[step] = vector
            return step

        return [list(map(pivot, level)) for level in self._levels]


@layout_class
class NVMMADistributedLayout(DistributedLayout):
    """The sum of mma.sync (version 2) or of wgmma (version 3)."""

    version: list[int]
    warps_per_cta: list[int]
    instr_shape: list[int]
    cga_layout: Vectors = dataclasses.field(default_factory=list)

    def check(self) -> None:
        self.demand(self.version[:1] in ([2], [3]), "the version must be 2 or 3")
        self.demand(self.rank in (2, 3) and len(self.instr_shape) >= 2, "the rank must be 2 or 3")
        self.demand_powers("warps_per_cta")

    @property
    def rank(self) -> int:
        return len(self.warps_per_cta)

    @property
    def is_wgmma(self) -> bool:
        return self.version[0] == 3

    @property
    def instruction(self) -> tuple[int, int]:
        """The rows and the columns that one warp has of one instruction."""
        rows, columns = self.instr_shape[:2] if self.is_wgmma else self.instr_shape[-2:]
        require(rows in (8, 16) and columns >= 8 and is_legal((columns,)), f"no instruction has the shape of {self}")
        return rows, columns

    def warps(self, rows: int, columns: int) -> list[Step]:
        """For warps that are so many rows and so many columns apart."""
        apart = [1, rows, columns][-self.rank :]
        order = range(self.rank) if self.is_wgmma else reversed(range(self.rank))
        return [step for axis in order for step in steps(axis, apart[axis], self.warps_per_cta[axis])]

    def bases(self, shape: Shape) -> Bases:
        row = self.rank - 2
        column = self.rank - 1
        rows, columns = self.instruction
        registers = [(column, 1), *steps(row, 8, rows // 8), *steps(column, 8, columns // 8)]
        lanes = steps(column, 2, 4) + steps(row, 1, 8)
        warps = self.warps(rows, columns)
        return _fitted(shape, reversed(range(self.rank)), self.pieces(shape), registers, lanes, warps)


@layout_class
class DotOperandLayout(DistributedLayout):
    """A (0) or B (1) of a dot whose sum has the layout `parent`. A thread holds `k_width` neighbours along K."""

    operand_index: int
    parent: DistributedLayout
    k_width: int

    def check(self) -> None:
        self.demand(self.operand_index in (0, 1), "`operand_index` must be 0 or 1")
        self.demand(isinstance(self.parent, DistributedLayout), "`parent` must be a distributed layout")

    @property
    def rank(self) -> int:
        return self.parent.rank

    @property
    def cga_layout(self) -> Vectors:
        """Each block has all of K."""
        depth = self.rank - 1 - self.operand_index
        return [[*vector[:depth], 0, *vector[depth + 1 :]] for vector in getattr(self.parent, "cga_layout", ())]

    def bases(self, shape: Shape) -> Bases:
        depth = self.rank - 1 - self.operand_index
        if isinstance(self.parent, BlockedLayout):
            return self._for_multiply_adds(shape, self.parent, depth)
        if not isinstance(self.parent, NVMMADistributedLayout):
            raise CompilationError(f"the parent of {self} must be a `BlockedLayout` or an `NVMMADistributedLayout`")
        width = self.k_width
        require(width > 0 and is_legal((width,)), f"the `k_width` of {self} must be a power of two")
        outer = self.rank - 2 + self.operand_index
        rows = self.parent.instruction[0]
        ninth_row = [] if self.operand_index else steps(outer, 8, rows // 8)
        registers = steps(depth, 1, width) + ninth_row + steps(depth, 4 * width, rows // 8)
        lanes = steps(depth, width, 4) + steps(outer, 1, 8)
        warps = [(axis, distance * (axis != depth)) for axis, distance in self.parent.warps(rows, 8)]
        return _fitted(shape, [depth, outer, *range(self.rank - 2)], self.pieces(shape), registers, lanes, warps)

    def _for_multiply_adds(self, shape: Shape, parent: BlockedLayout, depth: int) -> Bases:
        """Each thread has all of K."""
        order = [*reversed(range(self.rank))]
        sizes = [shape[axis] if axis == depth else size for axis, size in enumerate(parent.size_per_thread)]
        registers = [step for axis in order for step in steps(axis, 1, sizes[axis])]
        lanes, warps = ([(axis, distance * (axis != depth)) for axis, distance in level] for level in parent.tile()[1:])
        return _fitted(shape, order, self.pieces(shape), registers, lanes, warps)


def warps_per_cta(layout: DistributedLayout, shape: Sequence[int]) -> list[int]:
    """How many warps lie along each axis. Those that hold copies count with the axis before them."""
    if isinstance(layout, SliceLayout | DotOperandLayout):
        return warps_per_cta(layout.parent, shape)
    if not isinstance(layout, DistributedLinearLayout):
        return list(vars(layout)["warps_per_cta"])
    counts = [1] * len(shape)
    axis = 0
    for vector in layout.warp_bases:
        axis = vector.index(max(vector)) if any(vector) else axis
        counts[axis] *= 2
    return counts


def require_threads(layout: DistributedLayout, bases: Bases, warps: int) -> None:
    lanes = 1 << len(bases.lanes)
    require(len(bases.lanes) == LANE_BITS, f"{layout} is for warps of {lanes} threads, and a warp has 32")
    own = 1 << len(bases.warps)
    require(own == warps, f"{layout} is for {own} warps, and this code runs in {warps}")
