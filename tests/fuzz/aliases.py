"""One array that comes through several arguments, whole or as views that overlap."""

import math

from .blocks import ATOMIC
from .case import packed
from .operands import TidyDots
from .streams import Streams


class Aliases(Streams):
    def work(self):
        self.extents = self.block_shape()
        size = math.prod(self.extents)
        self.element = self.pick("float16", "float16", "bfloat16", "float32", "int32", "int32", "int8", "int64")
        name = self.array("data", self.element)
        offsets = [self.pick(0, 0, 0, 0, 1, 16, size // 2, size, 2 * size) for _ in range(self.pick(1, 1, 2))]
        self.views = [name, *(self.alias(name, offset) for offset in offsets)]
        patterns = self.read_then_clear, self.read_then_clear, self.write_then_read, self.move, self.through_a_scalar
        for pattern in self.choices(patterns, k=self.pick(1, 1, 2, 3)):
            start = f"pid * {12 * size + 32}"
            if self.chance(0.5):
                pattern(start, "pid")
            else:
                trips = self.pick(2, 3, 5, 8)
                with self.repeated(trips) as index:
                    step = self.pick(index, index, f"({trips - 1} - {index})", f"({index} & 1)", "0")
                    pattern(f"{start} + {step} * {self.number(self.pick(size, size, size // 2))}", f"pid * 8 + {index}")
            self.surround()

    def addresses(self, start):
        """Two blocks of addresses, through different arguments."""
        is_alike = self.chance(0.6)  # even then, the types of the other accesses may give them different layouts
        offsets = [packed(self.extents) if is_alike else self.scrambled(self.extents) for _ in range(2)]
        return [f"{view} + {start} + {each}" for view, each in zip(self.sample(self.views, 2), offsets)]

    def keep_converted(self, value, slot):
        dtype = self.pick("float32", "float32", "float64", "float16", "int32")
        self.keep(f"{value}.to(tl.float32).to(tl.{dtype})", self.extents, dtype, slot)

    def change(self, address, value):
        if self.element in ATOMIC and self.chance(0.25):
            self.write(f"tl.atomic_{self.pick('add', 'xchg')}({address}, {value}{self.ordering()})")
        else:
            self.write(f"tl.store({address}, {value})")

    def read_then_clear(self, start, slot):
        source, target = self.addresses(start)
        old = self.let("x", f"tl.load({source})")
        self.change(target, f"tl.full({self.extents}, {self.pick(0, 0, 5)}, tl.{self.element})")
        self.keep_converted(old, slot)

    def write_then_read(self, start, slot):
        target, source = self.addresses(start)
        fresh = (
            f"tl.load({self.array('in', self.pick('int8', 'float32', 'int64'))} + ({slot}) + {packed(self.extents)})"
        )
        self.change(target, f"{fresh}.to(tl.{self.element})")
        self.keep_converted(self.let("x", f"tl.load({source})"), slot)

    def move(self, start, slot):
        source, target = self.addresses(start)
        self.change(target, self.pick(f"tl.load({source}) + 1", f"tl.load({source})", f"1 - tl.load({source})"))

    def through_a_scalar(self, start, slot):
        """All threads read one element, which one of them overwrites."""
        first, second = self.sample(self.views, 2)
        element = f"tl.load({first} + {start} + {self.randrange(math.prod(self.extents))})"
        before = self.let("x", element)
        address = f"{second} + {start} + {packed(self.extents)}"
        self.change(address, f"tl.load({address}) - {before}")
        self.keep_converted(self.let("x", f"tl.load({address}) + {element}"), slot)


class TileAliases(TidyDots):
    """A loop of dots reads through one argument what the program writes through another."""

    aliasing = 1

    def loops(self):
        return self.choices([self.feedback, self.feedback, self.chained], k=self.pick(1, 1, 2))
