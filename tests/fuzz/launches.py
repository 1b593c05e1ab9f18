"""Inline PTX that sees the launch: the block's place, the sizes of the grid and the block, its threads, its barrier."""

import re

from . import assembly
from .case import Draft
from .large import LargeTiles
from .operands import TidyDots
from .streams import Streams, TileStreams


class Observing(Draft):
    """Comes before a family that has `warps` and calls `meddle`. `own` names a number that no other program has."""

    def __init__(self, seed):
        super().__init__(seed)
        # One kind of asm may switch off the pass that another would have caught out, so a kernel has few kinds.
        sights = self.see_register, self.see_register, self.see_threads, self.count_once, self.synchronise
        self.sights = self.sample(sights, self.pick(0, 1, 1, 1, 1, 2))

    def meddle(self):
        super().meddle()
        if self.chance(0.15):
            self.observe()

    def observe(self):
        if self.sights:
            self.choice(self.sights)()

    def record(self, value):
        self.write(f"tl.store({self.array('seen', 'int32')} + {self.own}, {value})")

    def see_register(self):
        register = self.pick("ctaid.x", "ctaid.x", "ctaid.y", "ctaid.z", "nctaid.x", "nctaid.y", "ntid.x", "ntid.x")
        self.record(assembly.special(register, self.chance(0.7)))

    def see_threads(self):
        threads = assembly.threads_of(f"tl.arange(0, {32 * self.warps * self.pick(1, 4)})", self.chance(0.7))
        self.record(f"tl.max({threads}) // {32 * self.warps}")

    def count_once(self):
        self.write(assembly.count_once(f"{self.array('count', 'int32')} + {self.own}"))

    def synchronise(self):
        counted = f"bar.sync {self.pick(0, 1, 2)}, {32 * self.warps}"
        self.write(assembly.barrier(self.pick("bar.sync 0", "bar.sync 0", "bar.sync 0", "barrier.sync 0", counted)))

    def finish(self, grid, **options):
        """The kernel may also learn its place from asm alone."""

        def by_asm(call):
            register = {"program_id": "ctaid", "num_programs": "nctaid"}[call[1]]
            return assembly.special(f"{register}.{'xyz'[int(call[2])]}", is_pure)

        is_pure = self.chance(0.7)
        if not self.sights or self.chance(0.2):
            self.lines = [re.sub(r"tl\.(program_id|num_programs)\((\d)\)", by_asm, line) for line in self.lines]
        return super().finish(grid, **options)


class StreamLaunches(Observing, Streams):
    own = "pid"

    def work(self):
        super().work()
        self.observe()


class ObservingTiles(Observing):
    own = "tile"

    def loops(self):
        loops = super().loops()
        loops.insert(self.pick(0, len(loops)), lambda m, n: self.observe())
        return loops


class MatmulLaunches(ObservingTiles, TidyDots):
    def tile_counts(self):
        return self.pick((3, 1), (2, 2), (3, 2), (7, 1))


class LargeLaunches(ObservingTiles, LargeTiles):
    pass


class TileStreamLaunches(ObservingTiles, TileStreams):
    pass
