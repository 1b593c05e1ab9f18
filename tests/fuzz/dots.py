"""Loops of dots, as matmuls and attention have them: what pipelining, TMA and warp specialisation are for."""

import contextlib
import itertools

import attrs

from .atomics import Atomics
from .reference import DTYPES
from .tiles import Axis, spread

OPERANDS = ("float16",) * 6 + (
    "bfloat16",
    "bfloat16",
    "float32",
    "float32",
    "int8",
    "float8e4nv",
    "float8e5",
    "float64",
)


class Dots(Atomics):
    skipping = 0.5  # how often a ragged kernel leaves out some of its tiles
    imprecise = 32  # products of fp8 that may be summed with fewer digits, which must not be more than any K

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, self.warps = self.choice(OPERANDS), self.pick(1, 2, 4, 4, 4, 8, 16)
        self.is_for_hopper = self.chance(0.6)  # its passes need all of many things
        if self.is_for_hopper:
            self.dtype, self.warps = self.pick("float16", "bfloat16", self.dtype), self.pick(4, 4, 4, 8, 8, 16)
            self.tidiness = max(self.tidiness, 0.9)
        self.choose_sums()
        self.plainness, self.twistiness = self.pick(0.75, 0.9, 0.97, 1), 0.5

    def choose_sums(self):
        self.sums = {"int8": "int32", "float64": "float64"}.get(self.dtype, "float32")
        self.dot_options = ""
        if self.dtype == "float16" and self.chance(0.1):
            self.sums, self.dot_options = "float16", ", out_dtype=tl.float16"

    def tile_shape(self):
        most = self.warps * (256 if self.dtype == "float64" else self.pick(1024, 1024, 2048, 4096))
        shapes = itertools.product((16, 32, 64, 64, 64, 64, 128, 128, 256), (16, 16, 32, 32, 64, 128, 256))
        shapes = [(rows, columns) for rows, columns in shapes if rows * columns <= most]
        specialised = [(rows, columns) for rows, columns in shapes if rows >= 64 and rows * columns >= 4096]
        return self.choice(specialised if specialised and self.is_for_hopper else shapes)

    def tile_counts(self):
        return self.pick((1, 1), (1, 1), (2, 1), (1, 2), (3, 1), (2, 2))

    def batch_count(self, counts):
        return 2 if counts != (2, 2) and self.chance(0.2) else 1

    def loops(self):
        rarer = [self.recurrence, self.backward, self.by_hand, self.chunks, self.quantised, self.grouped]
        return self.choices(
            [self.matmul, self.attention] * 4 + [self.feedback, self.chained] + rarer, k=self.pick(1, 1, 1, 2)
        )

    def stages(self):
        return self.pick(1, 2, 2, 3, 3, 3, 4, 5)

    def kernel(self):
        (rows, columns), counts = self.tile_shape(), self.tile_counts()
        if self.dtype == "float32" and rows * columns <= self.warps * 256 and self.chance(0.5):
            self.dot_options = f", input_precision='{self.pick('ieee', 'tf32x3')}'"
        elif "float8" in self.dtype and self.is_odd():
            self.dot_options = f", max_num_imprecise_acc={self.pick(0, self.imprecise)}"
        with self.programs(counts, self.batch_count(counts)) as grid:
            m, n = (self.axis(f"{at} * {size}", size, count) for at, size, count in zip("mn", (rows, columns), counts))
            if self.chance(0.1):
                self.write("tl.assume(m >= 0)")
            if self.chance(self.raggedness * self.skipping):
                with self.under(f"if {m.start} + {self.loaded('skips', -1, 1)} * {rows} >= {m.limit}:"):
                    self.write("continue" if self.depth > 1 else "return")
            self.write(f"acc = tl.zeros(({rows}, {columns}), tl.{self.sums})")
            if self.is_odd():
                self.write(f"acc += {self.tile(m, n, self.sums)()}")
            self.start_atomics(m, n)
            for loop in self.loops():
                loop(m, n)
                self.meddle()
            self.finish_atomics()
            self.epilogue(m, n)
        return self.finish(grid, num_warps=self.warps, num_stages=self.stages())

    @contextlib.contextmanager
    def programs(self, counts, batches):
        """Defines the tile's row `m`, its column `n`, its `batch`, and a number `tile` that no other has."""
        total, kind = counts[0] * counts[1] * batches, self.randrange(5)
        self.batches = batches
        with contextlib.ExitStack() as stack:
            if kind < 2:
                self.write("m, n, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)")
                self.write(f"tile = (batch * tl.num_programs(1) + n) * {counts[0]} + m")
                grid = (*counts, batches)
            else:
                grid = (min(self.pick(1, 2), total),) if kind == 2 else (total,)
                if kind == 2 and self.chance(0.5):
                    # Each program has its own queue: with one for all, who gets which tile would be left to chance.
                    ticket = (
                        f"tl.atomic_add({self.array('queue', 'int32', 1, 1)} + tl.program_id(0), 1{self.ordering()})"
                    )
                    following = self.pick("following", f"tl.program_id(0) + ({ticket} - 1) * tl.num_programs(0)")
                    self.write("following = tl.program_id(0)")
                    stack.enter_context(self.under(f"while following < {self.number(total)}:"))
                    self.write(f"tile, following = following, {following} + tl.num_programs(0)")
                elif kind == 2:
                    loop = f"for tile in range(tl.program_id(0), {self.number(total)}, tl.num_programs(0)):"
                    stack.enter_context(self.under(loop))
                else:
                    self.write("tile = tl.program_id(0)")
                self.place_tile(counts)
            yield grid

    def place_tile(self, counts):
        down, across = map(self.number, counts)
        row = self.pick(f"tile % {down}", f"tile % {down}", f"tile - tile // {down} * {down}")
        self.write(f"m, n, batch = {row}, tile // {down} % {across}, tile // ({down} * {across})")

    def inner_size(self, most=128):
        least = 32 if DTYPES[self.dtype].itemsize == 1 else 16
        return max(min(self.pick(16, 32, 32, 64, 64, 128), most, 256 // DTYPES[self.dtype].itemsize), least)

    # Loops

    def narrowed(self, text):
        """A dot's result as the next one's operand."""
        small = self.pick(f"tl.minimum(tl.maximum({text}, -2), 2)", f"(({text}).to(tl.int32) % 3).to(tl.float32)")
        return f"{small}.to(tl.{self.dtype})"

    def accumulate(self, a, b, into="acc"):
        product = f"tl.dot({a}, {b}{self.dot_options})"
        forms = [f"{into} = tl.dot({a}, {b}, {into}{self.dot_options})"] * 2 + [f"{into} += {product}"]
        if self.dtype == "float16" and not self.dot_options and self.is_odd():
            forms = [f"{into} += tl.dot({a}, {b}, out_dtype=tl.float16)"]
        self.write(f"{into} = {product} - {into}" if self.is_odd() else self.choice(forms))

    @contextlib.contextmanager
    def loop_along(self, k, header, is_nested, skips_steps):
        """Gives the stack of open blocks, to which the loop's body may add."""
        with contextlib.ExitStack() as stack:
            if is_nested:
                stack.enter_context(self.under(self.pick("if tile != 1:", f"for _ in range({self.number(2)}):")))
            stack.enter_context(self.under(header))
            if skips_steps:
                stack.enter_context(self.under(f"if ({k.start}) // {k.size} % 3 != 1:"))
            yield stack

    def matmul(self, m, n):
        k, header = self.walk(self.inner_size())
        a, b = self.tile(m, k), self.tile(k, n)
        twist = self.randrange(11) if self.chance(self.twistiness) else None
        other = self.tile(k, n) if twist in (0, 1) else None
        extra = self.let("extra", f"tl.zeros(({m.size}, {(k if twist == 5 else n).size}), tl.{self.sums})")
        with self.loop_along(k, header, is_nested=twist == 7, skips_steps=twist == 8) as stack:
            self.meddle()
            left, right = a(), b()
            self.meddle()
            if twist == 2:
                right = f"({right}.to(tl.float32) * {self.vector(n, 'float32')}[None, :]).to(tl.{self.dtype})"
            if twist == 3:
                stack.enter_context(self.under(f"if tl.load({self.array('mode', 'int32')} + 64 + {k.start}) >= 0:"))
            self.accumulate(left, right)
            self.meddle()
            if other:
                self.accumulate(left, other(), extra if twist else "acc")
            elif twist == 4:
                self.store_apart("acc", m.size, n.size)
            elif twist == 5:
                self.write(f"{extra} += {left}.to(tl.float32).to(tl.{self.sums})")
            elif twist == 6:
                self.write(f"{extra} = {self.pick('acc', f'tl.maximum({extra}, acc)')}")
            elif twist == 9:
                self.write("tl.debug_barrier()")
        if twist in (1, 5, 6):
            self.store_apart(extra, m.size, (k if twist == 5 else n).size)

    def keys_size(self, m):
        return self.inner_size(self.warps * 2048 // m.size)

    def attention(self, m, n):
        keys, header = self.walk(self.keys_size(m))
        d = self.axis("0", self.inner_size(64), 1)
        q, k, v = self.tile(m, d), self.tile(d, keys), self.tile(keys, n)
        second = (self.tile(m, d)(), self.tile(d, keys)) if self.chance(0.2) else None
        total, is_outside = self.let("total", f"tl.zeros(({m.size},), tl.{self.sums})"), not self.is_odd()
        left = q() if is_outside else None
        with self.under(header):
            values = v() if self.chance(0.3) else None
            s = self.let("s", f"tl.dot({left or q()}, {k()}{self.dot_options})")
            if self.chance(0.3):
                self.write(f"{s} = tl.where({spread(m.line(), 0)} >= {spread(keys.line(), 1)}, {s}, 0)")
            if self.chance(0.3):
                self.write(f"{s} += {self.vector(keys, self.sums)}[None, :]")
            if self.chance(0.15):  # a scale for each tile of keys
                self.write(f"{s} *= tl.load({self.array('scales', self.sums, -1, 1)} + 64 + ({keys.start}) // 16)")
            if second:
                self.write(f"{s} = {s} * 2 - tl.dot({second[0]}, {second[1]()}{self.dot_options})")
            if self.chance(0.6):
                top = self.let("top", f"tl.max({s}, 1).to(tl.{self.sums})")
                self.write(f"{total} = tl.maximum({total}, {top}) + 1")
                self.write(f"acc = acc * tl.where({top} > 9, -1, 1).to(tl.{self.sums})[:, None]")
            self.meddle()
            weights = self.narrowed(s)
            if self.sums == "float32" and self.chance(1 - self.twistiness * 0.8):
                weights = f"tl.exp2(tl.minimum(tl.maximum({s}, 0), 1)).to(tl.{self.dtype})"
            self.accumulate(self.let("weights", weights), values or v())
            self.meddle()
            if self.is_odd():
                self.store_apart(s, m.size, keys.size)
        self.write(f"acc += {total}[:, None]")

    def recurrence(self, m, n):
        """A state that one dot adds to and another reads, as in linear attention."""
        t, header = self.walk(self.inner_size(32))
        d = self.axis("0", self.inner_size(64), 1)
        q, k, v = self.tile(m, d), self.tile(t, d), self.tile(t, n)
        state = self.let("state", f"tl.zeros(({d.size}, {n.size}), tl.{self.sums})")
        with self.under(header):
            self.accumulate(q(), self.narrowed(state))
            self.meddle()
            self.accumulate(f"{k()}.T", v(), state)

    def feedback(self, m, n):
        """A loop that changes the operands of its own trips."""
        size, trips, index = self.inner_size(64), self.pick(1, 2, 3, 4, 5), self.name("k")
        load, change = self.scratch(m.size, size, index)
        k = Axis(index, size, self.number(trips * size), trips * size, "0", size)
        b, place = self.tile(k, n), self.randrange(5)
        self.write(f"{index} = tile * 0")
        if place == 0:
            change()
        with self.under(f"for {index} in range(0, {k.limit}, {size}):"):
            steps = [lambda: self.write(f"left_{index} = {load()}"), lambda: self.accumulate(f"left_{index}", b())]
            if 0 < place < 4:
                steps.insert(place - 1, change)
            for step in steps:
                step()
        if place == 4:
            self.write(f"{index} = tile * 0")
            change()

    def backward(self, m, n):
        """Each tile feeds two dots, once transposed, as in attention's backward pass."""
        t, header = self.walk(self.inner_size(self.warps * 1024 // m.size))
        d = attrs.evolve(n, start=f"{n.start} * 0") if 32 <= n.size <= 64 else self.axis("0", self.inner_size(32), 1)
        own, q, do = self.tile(m, d)(), self.tile(t, d), self.tile(t, d)
        sums = [self.let("sums", f"tl.zeros(({m.size}, {d.size}), tl.{self.sums})") for _ in range(2)]
        with self.under(header):
            first, second = q(), do()
            s = self.let("s", f"tl.dot({own}, {first}.T{self.dot_options}) - {self.vector(t, self.sums)}[None, :]")
            self.accumulate(self.narrowed(s), second, sums[0])
            if self.chance(0.6):
                s = self.let("s", f"{s} + tl.dot({own}, {second}.T{self.dot_options}) * {self.vector(t, self.sums)}")
                self.accumulate(self.narrowed(s), first, sums[1])
            if self.is_odd() and m.size >= 32:
                self.store_apart(f"tl.dot({self.narrowed(s)}.T, {own}{self.dot_options})", t.size, d.size)
            self.meddle()
        for each in sums:
            self.store_apart(each, m.size, d.size)

    def by_hand(self, m, n):
        """A loop that carries its next tile, or counts for itself."""
        size, count = self.inner_size(), self.let("count", "tile * 0")
        k = attrs.evolve(self.axis("0", size, self.pick(0, 2, 3)), start=count, first="0", step=size)
        a, b = self.tile(m, k), self.tile(k, n)
        carried = self.let("carried", a()) if self.chance(0.6) else None
        with self.under(self.pick(f"while {count} < {k.limit}:", *[f"for _ in range(0, {k.limit}, {size}):"] * 2)):
            self.accumulate(carried or a(), b())
            self.write(f"{count} += {size}")
            if carried:
                self.write(f"{carried} = {a()}")

    def chunks(self, m, n):
        """Each trip stores a product of its own, perhaps summed by an inner loop."""
        t, header = self.walk(m.size)
        d, inner = self.walk(self.inner_size(64)) if self.chance(0.4) else (self.axis("0", self.inner_size(64), 1), "")
        t = attrs.evolve(t, first="", step=0)
        weights = None if inner else self.tile(d, n)()
        with self.under(header):
            a, b = self.tile(t, d), self.tile(d, n)
            self.write(f"chunk = tl.zeros(({t.size}, {n.size}), tl.{self.sums})")
            with self.under(inner) if inner else contextlib.nullcontext():
                self.accumulate(a(), weights or b(), "chunk")
            self.store("chunk", (t, n), self.sums, " + (tile + 1) * 131072")
            self.meddle()
            if self.chance(0.3):
                self.write("acc += chunk")

    def quantised(self, m, n):
        """Two weights to a byte, along either axis."""
        k, header = self.walk(max(self.inner_size(), 32))
        along_k = self.chance(0.5)
        halved = k if along_k else n
        half = attrs.evolve(halved, start=f"({halved.start}) // 2", size=halved.size // 2, first="", step=0)
        a, packed = self.tile(m, k), self.tile(*((n, half) if along_k else (k, half)), "int8")
        with self.under(header):
            byte = packed()
            weights = f"(tl.interleave({byte} & 3, {byte} >> 1) - 1).to(tl.float32).to(tl.{self.dtype})"
            self.accumulate(a(), weights + ".T" * along_k)

    def grouped(self, m, n):
        """Weights and scales that neighbouring rows or columns share."""
        k, header = self.walk(self.inner_size())
        a, dtypes = self.tile(m, k), (self.pick("int32", "int8"), self.pick("float16", "float32"))
        words, scales = (self.by_pointers(*self.matrix("in", each, (k, n)), (k, n), 0.6) for each in dtypes)
        with self.under(header):
            shifts = spread(f"({k.line()} & 1)", 0)
            weights = f"(({words()}.to(tl.int32) >> {shifts}) & 1).to(tl.float32) * {scales()}.to(tl.float32)"
            self.accumulate(a(), self.let("weights", f"({weights}).to(tl.{self.dtype})"))

    def chained(self, m, n):
        """A product goes to memory and comes back as the next one's operand, as in two fused layers."""
        self.matmul(m, n)
        size, index = min(self.inner_size(), n.size), self.name("k")
        name, pitch = self.array("hidden", self.dtype), self.number(n.size + self.padding(self.dtype), "pitch")
        rows = f"{name} + tile * {m.size * (n.size + 64)} + {spread(f'tl.arange(0, {m.size})', 0)} * {pitch}"
        self.write(f"tl.store({rows} + {spread(f'tl.arange(0, {n.size})', 1)}, {self.narrowed('acc')})")
        if self.chance(0.3):
            self.write("tl.debug_barrier()")
        if self.chance(self.aliasing):
            rows = rows.replace(name, self.alias(name), 1)
        k = Axis(index, max(size, self.inner_size(16)), self.number(n.size), n.size, "0", size)
        b = self.tile(k, n)
        with self.under(f"for {index} in range(0, {k.limit}, {size}):"):
            self.accumulate(f"tl.load({rows} + {spread(k.line(), 1)})", b())

    def epilogue(self, m, n):
        for kind in self.sample(range(7), self.pick(0, 0, 1, 1, 2)):
            if kind == 0:
                self.write(f"acc += {self.vector(n, self.sums)}[None, :]")
            elif kind == 1:
                self.write(f"acc = tl.maximum(acc, 0) + {self.tile(m, n, self.sums)()}")
            elif kind == 2:
                self.write(f"acc -= tl.max(acc, {self.randrange(2)}, keep_dims=True).to(tl.{self.sums})")
            elif kind == 3:
                self.store("acc.T", (n, m), self.sums)
            elif kind == 4 and 32 <= n.size <= 64:
                square = Axis("0", n.size, str(n.size), n.size)
                self.write(f"acc = tl.dot({self.narrowed('acc')}, {self.tile(square, n)()}{self.dot_options})")
            elif kind == 5:
                self.write(f"even, odd = tl.split(tl.reshape(acc, ({m.size}, {n.size // 2}, 2)))")
                self.store_apart("(even - odd)", m.size, n.size // 2)
        self.store("acc", (m, n), self.pick(self.sums, self.sums, "float16", "bfloat16"))
