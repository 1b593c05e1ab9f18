"""Scalars that are read from memory which other programs keep changing.

Any value may come, so nothing that depends on it is stored. What is stored is zero if all threads saw the same one.
"""

from . import assembly
from .case import Draft, Sharing, packed
from .operands import TidyDots
from .streams import Streams
from .tiles import spread


class Watching(Draft):
    races = True

    def __init__(self, seed):
        super().__init__(seed)
        self.clock_type = self.pick("int32", "int32", "int32", "int64")
        self.clock = self.array("clock", self.clock_type, 0, 9, self.pick(Sharing.UNDETERMINED, Sharing.COMMON))
        self.ticks_by_storing = self.chance(0.3)

    def tick(self, own):
        if self.ticks_by_storing:
            self.write(f"tl.store({self.clock}, {own} + {self.randrange(4)})")
        else:
            self.write(f"tl.atomic_add({self.clock}, {self.pick(1, 1, 3)}, sem='relaxed')")

    def read_clock(self):
        hints = "", "", ", volatile=True", ", volatile=True", ", cache_modifier='.cg'", ", cache_modifier='.cv'"
        ways = [f"tl.load({self.clock}{hint})" for hint in hints]
        ways += [f"tl.load({self.clock}, tl.program_id(0) >= {self.argument(0)}, 0, volatile={self.chance(0.5)})"]
        ways += [f"tl.atomic_add({self.clock}, 1{self.ordering()})"]
        ways += [assembly.load(self.clock, self.pick("volatile", "relaxed.gpu", "acquire.gpu"), self.clock_type)]
        return self.let("now", f"{self.choice(ways)}.to(tl.int32)")


class Scalars(Watching, Streams):
    def program_count(self):
        return self.pick(4, 8, 12)

    def work(self):
        size = 32 * self.warps * self.pick(1, 1, 4)
        # The compiler cannot know that these are zeros, so it cannot fold the comparisons away.
        zeros = self.let("zeros", f"tl.load({self.array('zeros', 'int32', 0, 0)} + {packed((size,))})")
        faults = self.let("faults", zeros)
        uses = self.as_value, self.as_value, self.as_bound, self.as_condition, self.as_address, self.as_block
        with self.repeated(self.pick(1, 3, 6)) as index:
            for use in self.choices(uses, k=self.pick(1, 1, 2)):
                if self.chance(0.8):
                    self.tick(f"pid + {index}")
                self.write(f"{faults} |= {use(zeros, size)}")
            self.surround()
        self.keep(faults, (size,), "int32")

    def as_value(self, zeros, size):
        now = self.read_clock()
        seen = self.let("x", f"{zeros} + {now}")
        if self.chance(0.4):
            scratch = self.let("p", f"{self.array('scratch', 'int32', sharing=Sharing.UNDETERMINED)} + pid * {size}")
            self.write(f"tl.store({scratch} + {packed((size,))}, {seen})")
            return f"tl.load({scratch} + {size - 1} - {packed((size,))}) - {now}"
        return self.pick(f"tl.max({seen}) - tl.min({seen})", f"tl.flip({seen}, 0) - {seen}", f"tl.max({seen}) - {now}")

    def as_bound(self, zeros, size):
        trips = self.let("trips", f"{self.read_clock()} & 3")
        total = self.let("total", zeros)
        with self.under(f"for _ in range({trips}):"):
            self.write(f"{total} += {self.pick('1', f'tl.max({total} + 1) - tl.min({total})')}")
        return f"tl.max({total}) + tl.min({total}) - 2 * {trips}"

    def as_condition(self, zeros, size):
        side = self.let("side", zeros)
        with self.under(f"if {self.read_clock()} & 1 == 1:"):
            self.write(f"{side} += {self.pick('1', f'tl.sum({zeros} + 1)')}")
        if self.chance(0.5):
            with self.under("else:"):
                self.write(f"{side} -= tl.cumsum({zeros}, 0) + 1")
        return f"tl.max({side}) - tl.min({side})"

    def as_address(self, zeros, size):
        """Sets the one of two rows that the clock picks. All of one row must then be set, and none of the other."""
        name = self.array("rows", "int32", sharing=Sharing.UNDETERMINED)
        first = self.let("p", f"{name} + pid * {2 * size} + {packed((size,))}")
        self.write(f"tl.store({first}, {zeros})")
        self.write(f"tl.store({first} + {size}, {zeros})")
        self.write(f"tl.store({first} + ({self.read_clock()} & 1) * {size}, {zeros} + 1)")
        found = self.let("x", f"tl.load({first}) - tl.load({first} + {size})")
        return f"tl.abs(tl.sum({found})) - {size}"

    def as_block(self, zeros, size):
        """An element of a small block has one value too, though many threads hold it."""
        width = self.pick(1, 2, 4)
        few = self.let("x", f"tl.load({self.clock} + tl.arange(0, {width}), volatile={self.chance(0.7)}).to(tl.int32)")
        seen = self.let("x", f"{zeros}[:, None] + {few}[None, :]")
        return f"tl.max(tl.max({seen}, 0) - tl.min({seen}, 0))"


class TileScalars(Watching, TidyDots):
    """A scalar decides what a loop of dots loads, which a producer must see as the consumers do."""

    def loops(self):
        return self.sample([self.watched, *[self.matmul] * self.chance(0.4), self.watched], self.pick(1, 2))

    def tile_counts(self):
        return self.pick((2, 2), (3, 1), (3, 2))

    def watched(self, m, n):
        """Multiplies ones, so that the product counts the columns that were loaded."""
        size = self.inner_size()
        ones = [self.array("ones", self.dtype, 1, 1) for _ in range(2)]
        for name in ones:  # an array ends where the reference stops reading, which may see a shorter loop
            self.write(f"tl.load({name} + {8 * size * max(m.size, n.size)})")
        self.tick("tile")
        now = self.read_clock()
        trips = self.let("trips", self.pick(f"2 + ({now} & 3)", "tile * 0 + 4"))
        columns = self.let("columns", self.pick(f"{trips} * {size}", f"{trips} * {size} - ({now} & 1) * 16"))
        product = self.let("product", f"tl.zeros(({m.size}, {n.size}), tl.{self.sums})")
        index = self.name("k")
        with self.under(f"for {index} in range(0, {trips} * {size}, {size}):"):
            line = self.let("line", f"{index} + tl.arange(0, {size})")
            left = f"{ones[0]} + {spread(f'tl.arange(0, {m.size})', 0)} * {8 * size} + {spread(line, 1)}"
            right = f"{ones[1]} + {spread(line, 0)} * {n.size} + {spread(f'tl.arange(0, {n.size})', 1)}"
            self.accumulate(f"tl.load({left}, {spread(line, 1)} < {columns}, 0.0)", f"tl.load({right})", product)
        self.write(f"acc += tl.abs({product}) - {columns}.to(tl.{self.sums})")

    def accumulate(self, a, b, into="acc"):
        """Only ever adds, or the product would not be the count."""
        self.write(f"{into} = tl.dot({a}, {b}, {into}{self.dot_options})")
