"""The analyses of a kernel as it stands. Each is computed when it is first asked for, and then kept.

They hold for as long as the kernel does not change. No pass has to say whether it changed anything: a snapshot of the
ops shows it (`Context.refresh`).
"""

from __future__ import annotations

from functools import cached_property

from minitri.analysis.affine import AffineAnalysis
from minitri.analysis.aliasing import Aliasing, Writes
from minitri.analysis.axis_info import AxisAnalysis
from minitri.analysis.def_use import DefUse, Users
from minitri.analysis.dependence import MemoryDependence
from minitri.analysis.liveness import find_dead
from minitri.analysis.ordering import Ordering
from minitri.analysis.ranges import RangeAnalysis
from minitri.analysis.uniformity import Uniformity
from minitri.ir import Kernel, Op, Value


class Analyses:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.ops = kernel.body.walk()
        launch = kernel.launch
        self.snapshot = (
            (kernel.stage, launch.overlapping, launch.tensor_maps, launch.listens),
            [(op, op.name, *op.operands, *op.attrs.items()) for op in self.ops],
            [result.type for op in self.ops for result in op.results],
        )

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(op.name for op in self.ops)

    def find(self, *names: str) -> list[Op]:
        return [] if self.names.isdisjoint(names) else [op for op in self.ops if op.name in names]

    @cached_property
    def def_use(self) -> DefUse:
        return DefUse(self.kernel)

    @property
    def users(self) -> Users:
        return self.def_use.users

    @cached_property
    def dead(self) -> set[Op | Value]:
        return find_dead(self.def_use)

    @cached_property
    def aliasing(self) -> Aliasing:
        return Aliasing(self.def_use)

    @cached_property
    def writes(self) -> Writes:
        return Writes(self.aliasing)

    @cached_property
    def ordering(self) -> Ordering:
        return Ordering(self.def_use)

    @cached_property
    def dependence(self) -> MemoryDependence:
        return MemoryDependence(self.aliasing, self.ordering)

    @cached_property
    def uniformity(self) -> Uniformity:
        return Uniformity(self.def_use, self.writes)

    @cached_property
    def axis_info(self) -> AxisAnalysis:
        return AxisAnalysis(self.kernel)

    @cached_property
    def affine(self) -> AffineAnalysis:
        return AffineAnalysis(self.def_use)

    @cached_property
    def ranges(self) -> RangeAnalysis:
        return RangeAnalysis(self.def_use)
