"""Programs that add to one total under a lock, as a norm's backward pass, split-K and stream-K do."""

import math

from .case import Sharing, packed
from .operands import TidyDots
from .streams import Streams
from .waiting import Waiting


class Merging(Waiting):
    def merge(self, value, shape, dtype, group, rank, members):
        """Adds a block to its group's total. The group has `members` blocks, of which this is number `rank`."""
        size = math.prod(shape)
        totals = self.array("total", dtype, sharing=Sharing.CONTENDED)
        total = self.let("p", f"{totals} + ({group}) * {size}")
        way = self.randrange(6)
        if way == 0:  # in a fixed order
            turn = self.let("p", f"{self.flags('turns')} + {group}")
            self.wait_for(turn, f"({rank})")
            self.add(total, value, shape)
            self.release("add", turn, 1)
        elif way == 1:  # the last to arrive adds up all the parts
            parts = self.let(
                "p", f"{self.array('parts', dtype, sharing=Sharing.CONTENDED)} + ({group}) * {members * size}"
            )
            self.write(f"tl.store({parts} + ({rank}) * {size} + {packed(shape)}, {value})")
            arrival = f"tl.atomic_add({self.flags('arrived')} + {group}, 1{self.ordering('acq_rel')})"
            with self.under(f"if {arrival} == {members - 1}:"):
                offsets = self.scrambled(shape)
                whole = self.let("whole", f"tl.zeros({shape}, tl.{dtype})")
                with self.under(f"for part in range({self.number(members)}):"):
                    self.write(f"{whole} += tl.load({parts} + part * {size} + {offsets})")
                self.write(f"tl.store({total} + {offsets}, {whole})")
        else:
            with self.mutex()(group):
                if self.chance(0.6):
                    self.add(total, value, shape)
                else:
                    self.add_or_start(total, value, shape, group)

    def add(self, total, value, shape):
        hint = self.pick("", "", "", ", cache_modifier='.cg'", ", volatile=True")
        address = self.let("p", f"{total} + {packed(shape)}")
        self.write(f"tl.store({address}, tl.load({address}{hint}) + {value})")
        if self.chance(0.3):  # other threads change the same elements again
            address = self.let("p", f"{total} + {self.scrambled(shape)}")
            self.write(f"tl.store({address}, tl.load({address}) + 1)")

    def add_or_start(self, total, value, shape, group):
        """The first to come overwrites the total. A plain scalar, which the lock guards too, says who that is."""
        counter = self.let("p", f"{self.flags('count')} + {group}")
        count = self.let("count", f"tl.load({counter})")
        address = self.let("p", f"{total} + {packed(shape)}")
        with self.under(f"if {count} == 0:"):
            self.write(f"tl.store({address}, {value})")
        with self.under("else:"):
            self.write(f"tl.store({address}, tl.load({address}) + {value})")
        self.write(self.pick(f"tl.store({counter}, {count} + 1)", f"tl.atomic_xchg({counter}, 1)"))


class Locks(Merging, Streams):
    def program_count(self):
        return self.pick(4, 6, 6, 12)

    def work(self):
        groups = self.pick(1, 1, 2)
        members = self.count // groups
        rounds = self.pick(1, 2, 3)
        value, shape, dtype = self.block()
        with self.repeated(rounds) as index:
            group = f"pid % {groups} + {index} * {groups}"
            self.merge(f"({value} + {index})", shape, dtype, group, f"pid // {groups}", members)
            self.surround()
        if self.chance(0.5):  # one lock, taken again and again for a scalar
            holding = self.mutex()
            counter = self.flags("count", self.pick("int32", "int64", "float32"))
            with self.repeated(self.pick(1, 2, 4)), holding("0"):
                self.write(f"tl.store({counter}, tl.load({counter}) + 1)")


class SplitK(Merging, TidyDots):
    """Each batch stands for a part of the inner dimension. Where programs loop over tiles, this is stream-K."""

    skipping = 0

    def tile_counts(self):
        self.counts = self.pick((1, 1), (1, 1), (2, 1), (1, 2))
        return self.counts

    def batch_count(self, counts):
        return self.pick(2, 3, 4)

    def epilogue(self, m, n):
        dtype = "float32" if self.sums == "float16" else self.sums
        group = f"n * {self.counts[0]} + m"
        self.merge(f"acc.to(tl.{dtype})", (m.size, n.size), dtype, group, "batch", self.batches)
        if self.chance(0.3):
            super().epilogue(m, n)
