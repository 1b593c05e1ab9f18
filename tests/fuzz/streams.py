"""Loops that stream through memory with no dot, long enough for a ring of buffers to go round."""

import contextlib
import math

from .blocks import Blocks
from .case import packed
from .dots import Dots

_STREAMED = ("int32", "int32", "float32", "float32", "float16", "bfloat16", "int8", "int64")


class Streams(Blocks):
    """Also the base of the kinds whose programs work together, which put a few random statements round their own."""

    room = 8192

    def __init__(self, seed):
        super().__init__(seed)
        self.warps = self.pick(1, 2, 2, 4, 4, 4, 4, 8, 8, 16)
        self.most_bits = min(self.warps.bit_length() + self.pick(4, 5, 6), 10)
        self.tidiness = max(self.tidiness, 0.9)
        self.busyness = self.pick(0, 0, 0.3, 0.6)
        self.count = self.program_count()

    def program_count(self):
        return self.pick(1, 2, 3)

    def kernel(self):
        self.write(f"pid = {self.identity()}")
        self.surround()
        self.work()
        self.surround()
        return self.finish((self.count,), num_warps=self.warps, num_stages=self.pick(1, 2, 3, 3, 3, 4))

    def identity(self):
        return "tl.program_id(0)"

    def work(self):
        for _ in range(self.pick(1, 1, 2)):
            self.keep(*self.stream())

    def leave(self):
        """Other programs may be waiting for this one, so it never leaves early."""

    def surround(self):
        if self.chance(self.busyness):
            self.statements(self.pick(1, 1, 2, 3))

    def meddle(self):
        """Is called at each place in a streaming loop where a subclass may add something."""

    def block_shape(self, most_each=16):
        """Up to `most_each` elements for each thread."""
        size = min(32 * self.warps * min(self.pick(1, 2, 4, 4, 8, 8, 16, 16), most_each), 4096)
        size >>= self.pick(0, 0, 0, 0, 0, 0, 2, 4)
        rows = self.pick(2, 8, 16, 32, 64)
        return (rows, size // rows) if rows < size and self.chance(0.3) else (size,)

    def block(self):
        """A block of this program's own, with its shape and its type."""
        if self.chance(0.5):
            return self.stream()
        shape = self.block_shape()
        dtype = self.pick("int32", "float32", "int64")
        return self.let("x", f"tl.load({self.array('in', dtype)} + pid * 16 + {packed(shape)})"), shape, dtype

    def keep(self, value, shape, dtype, slot="pid"):
        """Stores a block in a new array."""
        offsets = f" + {packed(shape)}" if shape else ""
        self.write(f"tl.store({self.array('out', dtype)} + ({slot}) * {math.prod(shape)}{offsets}, {value})")

    @contextlib.contextmanager
    def repeated(self, trips, may_hint=True):
        """A loop in any form. Gives the name of its index, which takes each value below `trips`."""
        index = self.name("i")
        bound = self.number(trips)
        headers = [f"for {index} in range({bound}):"] * 4 + [f"while {index} < {bound}:"]
        headers += [f"for {index} in tl.static_range({trips}):"] * (trips < 4)
        if may_hint:
            hint = self.pick("num_stages=2", "num_stages=3", "num_stages=4", "loop_unroll_factor=2")
            headers += [f"for {index} in tl.range(0, {bound}, {hint}):"] * 2
        header = self.choice(headers)
        is_while = header.startswith("while")
        if is_while:
            self.write(f"{index} = 0")
        with self.under(header):
            yield index
            if is_while:
                self.write(f"{index} += 1")

    def source(self, shape, length):
        """Prepares to read `length` elements of a new array. Gives what writes the load of the block at an offset."""
        name = self.array("in", self.choice(_STREAMED), -2, 2)
        base = f"{name} + pid * {self.number(self.pick(length, length, 64, 0))}"
        offsets = packed(shape)
        limit = self.number(length - self.pick(0, 16, 3)) if self.chance(0.4) else None
        hint = self.pick(*[""] * 6, ", cache_modifier='.cg'", ", eviction_policy='evict_first'")
        pointers = self.let("p", f"{base} + {offsets}") if self.chance(0.3) else None

        def load(start):
            mask = f", {start} + {offsets} < {limit}, {self.pick(0, 0, 1)}" if limit else ""
            block = self.let("x", f"tl.load({pointers or f'{base} + {start} + {offsets}'}{mask}{hint})")
            if pointers:
                self.write(f"{pointers} += {math.prod(shape)}")
            return block

        return load

    def stream(self, shape=None, is_lean=False):
        """Gives a block of totals, its shape and its type. A lean loop needs few registers and no shared memory."""
        shape = shape or self.block_shape()
        size = math.prod(shape)
        trips = self.pick(1, 3, 4, 4, 6, 8, 12)
        dtype = self.pick("int32", "float32")
        loads = [self.source(shape, trips * size) for _ in range(self.pick(1, 2, 2, 2 if is_lean else 3))]
        total = self.let("total", f"tl.zeros({shape}, tl.{dtype})")
        self.meddle()
        with self.repeated(trips, may_hint=not is_lean) as index:
            blocks = [f"{load(f'{index} * {size}')}.to(tl.{dtype})" for load in loads]
            term = self.let("x", self.pick(" * ", " * ", " - ").join(blocks))
            self.meddle()
            axis = self.randrange(len(shape))
            forms = [f"{total} + {term}"] * 3 + [f"tl.maximum({total}, {term}) + 1", f"{term} - {total}"]
            if not is_lean:
                forms += [f"{total} + {term} - tl.{self.pick('max', 'sum')}({term}, {axis}, keep_dims=True)"]
                forms += [f"{total} + tl.cumsum({term}, {axis})", f"{term} + tl.flip({total}, {axis})"]
            self.write(f"{total} = {self.choice(forms)}")
            if self.chance(0.25):
                self.keep(self.pick(term, total), shape, dtype, f"pid * {trips} + {index}")
            if not is_lean and self.chance(0.3):
                self.surround()
        self.meddle()
        return total, shape, dtype


class TileStreams(Dots):
    """Tiles come as a matmul's do, by pointers, block pointers and descriptors, and are only added up."""

    def choose_sums(self):
        self.dtype = self.pick("float16", "bfloat16", "float32", "float32", "int8")
        super().choose_sums()

    def tile_shape(self):
        return self.pick(16, 32, 64), self.pick(32, 32, 64, 128 if self.warps > 2 else 32)

    def trip_count(self):
        return self.pick(2, 5, 7, 9, 12)

    def loops(self):
        return [self.stream] * self.pick(1, 1, 2)

    def stream(self, m, n):
        k, header = self.walk(n.size)
        loads = [self.tile(m, k) for _ in range(self.pick(1, 2, 2, 3))]
        if header.endswith(f"{n.size}):") and self.chance(0.5):
            header = f"{header[:-2]}, num_stages={self.pick(2, 3, 4)}):"
        with self.under(header):
            term = self.let("x", self.pick(" * ", " + ").join(f"{load()}.to(tl.{self.sums})" for load in loads))
            self.meddle()
            reduced = f"tl.{self.pick('sum', 'max')}({term}, {self.randrange(2)}, keep_dims=True).to(tl.{self.sums})"
            self.write(f"acc += {self.pick(term, term, reduced, f'{term} - {reduced}')}")
            if self.chance(0.3):
                self.store(term, (m, k), self.sums, " + (tile + 1) * 131072")
