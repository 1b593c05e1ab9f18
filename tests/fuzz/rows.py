"""Loops over rows with no dot, as rotary embeddings, recurrences and decoding have them.

Strides and lengths are often smaller than a block, so that accesses which are apart in a real model here overlap.
"""

from .case import Draft
from .tiles import spread

_OWN = 1 << 15  # elements for each program


class Rows(Draft):
    def __init__(self, seed):
        super().__init__(seed)
        self.warps, self.size = self.pick(1, 1, 2, 4, 4, 4, 8, 16), self.pick(8, 32, 64, 64, 128, 128, 256, 1024)
        self.dtype = self.pick("float32", "float32", "float16", "int32", "int8")

    def kernel(self):
        self.write("pid = tl.program_id(0)")
        for _ in range(self.pick(1, 1, 2)):
            usual = [self.rotate, self.recur, self.scatter, self.reduce_tiles, self.reduce_tiles, self.decode]
            self.choice(usual * 2 + [self.relay])()
        return self.finish((self.pick(1, 2, 3),), num_warps=self.warps, num_stages=self.pick(1, 2, 3, 3))

    def own(self, stem, dtype=None):
        return self.let("p", f"{self.array(stem, dtype or self.dtype)} + (pid * {_OWN} + {_OWN // 2})")

    def known(self, number):
        """A literal, an argument, or loaded data."""
        if self.chance(0.1):
            return self.let("n", f"tl.load({self.array('lengths', 'int32', number, number)} + pid)")
        return self.number(number)

    def near(self, size):
        return self.pick(size, size, size, size // 2, size - 16 * (size > 16), size - 3, size + 16, 2 * size, 1)

    def line(self):
        """A range, its length, and the mask that is its accesses' last argument."""
        line, length = self.let("line", f"tl.arange(0, {self.size})"), self.known(self.near(self.size))
        bound = self.pick(*[f"{line} < {length}"] * 4, f"{line} <= {length}", f"{line} + pid * 4 < {length}", "")
        return line, length, f", {bound}" * bool(bound)

    def step(self, length):
        other = self.known(self.pick(self.near(self.size), self.near(self.size), 0, -self.size, -5))
        return self.pick(length, length, other)

    def loop(self):
        index, trips = self.name("i"), self.pick(1, 2, 3, 4, 5)
        ranges = [f"range({self.number(trips)})"] * 3 + [f"range({trips - 1}, -1, -1)", f"tl.static_range({trips})"]
        return index, self.under(f"for {index} in {self.choice(ranges)}:")

    def rotate(self):
        """Both halves of each head change in place."""
        (line, length, mask), base = self.line(), self.own("data")
        half, other = self.step(length), ", 0" * bool(mask)
        pitch, (index, loop) = self.pick(f"2 * {half}", f"2 * {half}", self.step(length)), self.loop()
        with loop:
            first = self.let("p", f"{base} + {index} * {pitch} + {line}")
            x, y = (self.let("x", f"tl.load({at}{mask}{other})") for at in (first, f"{first} + {half}"))
            for store in self.sample([f"{first}, {x} - {y}", f"{first} + {half}, {x} + {y} + 1"], 2):
                self.write(f"tl.store({store}{mask})")

    def recur(self):
        """Each trip stores a state, perhaps over what another trip loads or stores."""
        (line, length, mask), source = self.line(), self.own("data")
        target, step = self.pick(source, self.own("out"), self.own("out")), self.step(length)
        state = self.let("state", f"tl.zeros(({self.size},), tl.{self.dtype})")
        shift, (index, loop) = self.pick("0", "0", step, "1"), self.loop()
        pointers = [self.let("p", f"{source} + {line}"), self.let("p", f"{target} + {shift} + {line}")]
        walks = self.chance(0.5)
        with loop:
            load, store = pointers if walks else [f"{each} + {index} * {step}" for each in pointers]
            self.write(f"{state} = tl.load({load}{mask}{', 1' * bool(mask)}) - {state}")
            self.write(f"tl.store({store}, {state}{self.pick(mask, mask, mask, '')})")
            for pointer in pointers * walks:
                self.write(f"{pointer} += {step}")

    def relay(self):
        """Each thread loads what it stored on the trip before, through another argument for the same array."""
        source, target, size = self.array("in", self.dtype), self.name("out"), self.warps * self.pick(32, 128, 512)
        self.arguments[target], (index, loop) = self.arguments[source], self.loop()
        with loop:
            place = self.let("place", f"pid * {8 * size} + {index} * {size} + tl.arange(0, {size})")
            self.write(f"tl.store({target} + {size} + {place}, tl.load({source} + {place}) + 1)")

    def scatter(self):
        """Rows go to the slots of a cache, and some to the same one."""
        (line, length, mask), source, cache = self.line(), self.own("in"), self.own("out")
        slots, pitch, (index, loop) = self.array("slots", "int32", 0, 3), self.step(length), self.loop()
        with loop:
            row = self.let("x", f"tl.load({source} + {index} * {self.size} + {line})")
            slot = self.pick(f"tl.load({slots} + {index})", f"(tl.load({slots} + pid) + {index})")
            self.write(f"tl.store({cache} + {slot} * {pitch} + {line}, {row}{mask})")

    def tile_shape(self):
        rows = self.pick(4, 16, 32, 64, 128)
        return rows, max(min(self.size, self.warps * 2048 // rows, 8192 // rows), 2)

    def reduce_tiles(self):
        """Many results for each thread, as in a product of a matrix and a vector."""
        shape, axis, (index, loop) = self.tile_shape(), self.pick(0, 1, 1), self.loop()
        kept, dtype = shape[1 - axis], self.pick("float32", "int32")
        inner = self.pick(1, 1, 1, 3)  # with 3, no axis is contiguous
        strides = self.number(inner * shape[1] + self.pick(0, 0, 16, 1)), self.number(inner)
        offsets = " + ".join(f"{spread(f'tl.arange(0, {shape[at]})', at)} * {strides[at]}" for at in range(2))
        mask = f", {spread(f'tl.arange(0, {shape[axis]})', axis)} < {self.known(self.near(shape[axis]))}, 0"
        results = self.let("p", f"{self.own('out', dtype)} + {self.pick(0, 0, 3)} + tl.arange(0, {kept})")
        total, name = self.let("total", f"tl.zeros(({kept},), tl.{dtype})"), self.pick("sum", "sum", "max", "argmax")
        with loop:
            address = f"{self.array('in', self.dtype)} + (pid + {index}) * 64 + {offsets}"
            tile = self.let("x", f"tl.load({address}{mask * self.chance(0.5)}).to(tl.{dtype})")
            if self.chance(0.5):
                vector = f"tl.load({self.array('vector', dtype)} + {index} + tl.arange(0, {shape[axis]}))"
                self.write(f"{tile} *= {spread(vector, axis)}")
            part, kind = self.let("part", f"tl.{name}({tile}, {axis}).to(tl.{dtype})"), self.randrange(5)
            if kind == 0:
                self.write(f"tl.store({results}, tl.load({results}) + {part})")
            elif kind == 1:
                self.write(f"tl.atomic_add({results}, {part}{self.ordering()})")
            elif kind == 2:
                self.write(f"{total} += tl.sum({tile} - {spread(part, 1 - axis)}, {axis})")
            else:
                self.write(f"{total} = {self.pick(f'{total} + {part}', f'tl.maximum({total}, {part})')}")
        self.write(f"tl.store({results} + {kept}, {total})")

    def decode(self):
        """Weights and gathered rows, for a sequence whose start and length are loaded."""
        (rows, columns), index = self.tile_shape(), self.name("i")
        length = self.let("n", f"tl.load({self.array('lengths', 'int32', 0, 3 * rows)} + pid)")
        first = self.let("n", f"tl.load({self.array('starts', 'int32', 0, 9)} + pid) * {self.pick(1, 16)}")
        total = self.let("total", f"tl.zeros(({columns},), tl.float32)")
        with self.under(f"for {index} in range(0, {length}, {rows}):"):
            line = self.let("line", f"{index} + tl.arange(0, {rows})")
            score, slot = (
                self.let("x", f"tl.load({array} + {first} + {line}, {line} < {length}, 0)")
                for array in (self.array("scores", "float32", 0, 2), self.array("slots", "int32", 0, 20))
            )
            offsets = f"{slot}[:, None] * {self.number(columns)} + tl.arange(0, {columns})[None, :]"
            values = f"tl.load({self.array('in', self.dtype)} + {offsets}).to(tl.float32)"
            self.write(f"{total} += tl.sum(tl.exp2({score})[:, None] * {values}, 0) - tl.max({score}, 0)")
        self.write(f"tl.store({self.own('out', 'float32')} + tl.arange(0, {columns}), {total})")
