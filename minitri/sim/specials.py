"""The shape of a launch, and the special registers that tell a thread its place in it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs

from minitri.sim.errors import Point
from minitri.sim.lanes import WARP
from minitri.sim.residency import MULTIPROCESSORS
from minitri.sim.types import Array


def _unravel(index: Array, shape: Point) -> tuple[Array, Array, Array]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@attrs.frozen
class Geometry:
    """Blocks are numbered cluster by cluster, so that a batch holds whole clusters."""

    grid: Point
    block: Point
    cluster: Point
    dynamic_shared_bytes: int

    @property
    def block_threads(self) -> int:
        return math.prod(self.block)

    @property
    def block_lanes(self) -> int:
        return -(-self.block_threads // WARP) * WARP

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def clusters(self) -> Point:
        x, y, z = (blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    def block_ids(self, blocks: Array) -> list[Array]:
        outer = _unravel(blocks // self.cluster_size, self.clusters)
        inner = _unravel(blocks % self.cluster_size, self.cluster)
        return [outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3)]


class _Where(NamedTuple):
    geometry: Geometry
    block: Array
    thread: Array
    lane: Array
    axis: int


_VECTORS: dict[str, Callable[[_Where], Array | int]] = {
    "%tid": lambda at: _unravel(at.thread, at.geometry.block)[at.axis],
    "%ntid": lambda at: at.geometry.block[at.axis],
    "%ctaid": lambda at: at.geometry.block_ids(at.block)[at.axis],
    "%nctaid": lambda at: at.geometry.grid[at.axis],
    "%clusterid": lambda at: at.geometry.block_ids(at.block)[at.axis] // at.geometry.cluster[at.axis],
    "%nclusterid": lambda at: at.geometry.clusters[at.axis],
    "%cluster_ctaid": lambda at: at.geometry.block_ids(at.block)[at.axis] % at.geometry.cluster[at.axis],
    "%cluster_nctaid": lambda at: at.geometry.cluster[at.axis],
}
_SCALARS: dict[str, Callable[[_Where], Array | int]] = {
    "%laneid": lambda at: at.lane,
    "%warpid": lambda at: at.thread // WARP,
    "%nwarpid": lambda at: 64,
    "%smid": lambda at: at.block % MULTIPROCESSORS,
    "%nsmid": lambda at: MULTIPROCESSORS,
    "%lanemask_eq": lambda at: 1 << at.lane,
    "%lanemask_lt": lambda at: (1 << at.lane) - 1,
    "%lanemask_le": lambda at: (2 << at.lane) - 1,
    "%lanemask_ge": lambda at: -1 << at.lane,
    "%lanemask_gt": lambda at: -2 << at.lane,
    "%cluster_ctarank": lambda at: at.block % at.geometry.cluster_size,
    "%cluster_nctarank": lambda at: at.geometry.cluster_size,
    "%dynamic_smem_size": lambda at: at.geometry.dynamic_shared_bytes,
}
SPECIALS = {*_SCALARS, *(f"{name}.{axis}" for name in _VECTORS for axis in "xyz")}
TIMERS = {"%clock", "%clock_hi", "%clock64", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"}


def special_register(name: str, geometry: Geometry, block: Array, thread: Array, lane: Array) -> Array | int:
    name, _, axis = name.partition(".")
    return (_VECTORS if axis else _SCALARS)[name](_Where(geometry, block, thread, lane, "xyz".index(axis)))
