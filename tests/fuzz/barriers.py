"""Barriers of the whole grid, which need every program to be resident at once.

A kernel states how many of its programs a multiprocessor has room for as it is written, with registers to spare. The
grid here is that for one or two multiprocessors, and a soak multiplies it to fill the device.
"""

import contextlib
import math

from .case import Sharing, packed
from .operands import TidyDots
from .streams import Streams
from .waiting import Waiting

_EVERYONE = "(tl.num_programs(0) * tl.num_programs(1) * tl.num_programs(2))"


class Meeting(Waiting):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrived = self.flags("arrived", sharing=Sharing.COMMON)
        self.opened = self.flags("opened", sharing=Sharing.COMMON) if self.chance(0.3) else None
        self.write("barriers = tl.full((), 0, tl.int32)")

    def grid_barrier(self):
        self.write("barriers += 1")
        if self.opened:  # the last to arrive lets the others go
            with self.under(f"if tl.atomic_add({self.arrived}, 1) == barriers * {_EVERYONE} - 1:"):
                self.release("add", self.opened, 1)
            self.wait_for(self.opened, "barriers")
        else:
            self.release("add", self.arrived, 1)
            self.wait_for(self.arrived, f"barriers * {_EVERYONE}")

    def exchange(self, value, shape, dtype, own, count):
        """Adds another program's block to this one's."""
        size = math.prod(shape)
        blocks = self.array("blocks", dtype, sharing=Sharing.CONTENDED)
        other = f"({own} + {self.randrange(1, count)}) % {count}"
        self.write(f"tl.store({blocks} + {own} * {size} + {packed(shape)}, {value})")
        self.grid_barrier()
        self.write(f"{value} += tl.load({blocks} + {other} * {size} + {packed(shape)})")


class Barriers(Meeting, Streams):
    def program_count(self):
        # With 256 threads on a multiprocessor each may have every register, with 512 it has 128, and with 768, 80.
        threads = max(self.pick(256, 512, 512, 768, 768), 32 * self.warps)
        self.resident = min(threads // (32 * self.warps), 8)
        self.registers = 65536 // (self.resident * 32 * self.warps)
        if self.registers < 255 or self.resident > 2:  # random statements may need any registers, and tens of KB
            self.busyness = 0
        return max(self.pick(1, 2) * self.resident, 2)

    def work(self):
        shape = (math.prod(self.block_shape(most_each=16 if self.registers >= 128 else 8)),)
        rounds = self.pick(1, 1, 2, 3)
        with self.repeated(rounds, may_hint=False) if rounds > 1 else contextlib.nullcontext("0") as index:
            value, _, dtype = self.stream(shape, is_lean=True)
            self.write(f"{value} += {index}")
            if self.chance(0.5):
                self.exchange(value, shape, dtype, "pid", self.count)
            else:
                total = self.flags("total")
                self.write(f"tl.atomic_add({total}, tl.sum({value}).to(tl.int32){self.ordering()})")
                self.grid_barrier()
                self.write(f"{value} += {self.pick(f'tl.load({total})', f'tl.atomic_add({total}, 0)')}.to(tl.{dtype})")
            self.keep(value, shape, dtype)
            if rounds > 1:  # nobody may store the next round's values while others still read this one's
                self.grid_barrier()
        if self.chance(0.3):
            self.keep(*self.stream(shape, is_lean=True))


class TileBarriers(Meeting, TidyDots):
    skipping = 0

    def __init__(self, seed):
        super().__init__(seed)
        self.resident = self.pick(1, 2, 2, 3) if self.warps <= 4 else 1
        if self.resident > 1:  # a plain matmul of small tiles needs under 128 registers and 50 KB
            self.warps = 4
            self.dtype = self.pick("float16", "bfloat16")
            self.tidiness = 1
            self.plainness = 1
            self.twistiness = 0
            self.raggedness = 0
            self.grouping = 0
            self.choose_sums()

    def tile_shape(self):
        return super().tile_shape() if self.resident == 1 else (64, self.pick(32, 64))

    def inner_size(self, most=128):
        return super().inner_size(most if self.resident == 1 else 32)

    def tile_counts(self):
        return self.pick((2, self.resident), (self.resident, 2))

    def batch_count(self, counts):
        return 1

    def loops(self):
        first = super().loops() if self.resident == 1 else [self.matmul]
        return [*first, self.meet, *[self.matmul] * (self.resident == 1 and self.chance(0.4))]

    def meet(self, m, n):
        self.exchange("acc", (m.size, n.size), self.sums, "tile", 2 * self.resident)

    def epilogue(self, m, n):
        self.store("acc", (m, n), self.sums)

    @contextlib.contextmanager
    def programs(self, counts, batches):
        self.batches = batches
        self.write("tile = tl.program_id(0)")
        self.place_tile(counts)
        yield (2 * self.resident,)
