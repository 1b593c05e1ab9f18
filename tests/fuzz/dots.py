"""Loops of dots, as matmuls and attention have them: what pipelining, TMA and warp specialisation are for."""

import contextlib
import itertools

import attrs

from .case import Draft
from .reference import DTYPES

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


@attrs.frozen
class Axis:
    """`size` positions from `start`, in an array that has `length` of them, which the kernel calls `limit`."""

    start: str
    size: int
    limit: str
    length: int
    first: str = ""  # for the axis that a loop walks along: where it starts, and how far each trip goes
    step: int = 0

    def line(self, start=None):
        return f"({start or self.start} + tl.arange(0, {self.size}))"


def spread(text, axis):
    return f"{text}[{('None, :', ':, None')[axis == 0]}]"


class Dots(Draft):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, self.warps = self.choice(OPERANDS), self.pick(1, 2, 4, 4, 4, 8, 16)
        self.is_for_hopper = self.chance(0.6)  # its passes need all of many things
        if self.is_for_hopper:
            self.dtype, self.warps = self.pick("float16", "bfloat16", self.dtype), self.pick(4, 4, 8)
            self.tidiness = max(self.tidiness, 0.9)
        self.is_large = self.is_for_hopper and self.chance(0.12)  # one block fills a multiprocessor
        if self.is_large:
            self.dtype, self.warps, self.tidiness = "float16", 8, 1
        self.sums = {"int8": "int32", "float64": "float64"}.get(self.dtype, "float32")
        self.dot_options = ""
        if self.dtype == "float16" and self.chance(0.1):
            self.sums, self.dot_options = "float16", ", out_dtype=tl.float16"
        self.plainness = self.pick(0.97, 1) if self.is_large else self.pick(0.75, 0.9, 0.97, 1)

    def is_odd(self):
        """Whether to leave the beaten path here."""
        return not self.chance(self.plainness)

    def kernel(self):
        most = self.warps * (256 if self.dtype == "float64" else self.pick(1024, 1024, 2048, 4096))
        shapes = itertools.product((16, 32, 64, 64, 64, 64, 128, 128, 256), (16, 16, 32, 32, 64, 128, 256))
        shapes = [(rows, columns) for rows, columns in shapes if rows * columns <= most]
        specialised = [(rows, columns) for rows, columns in shapes if rows >= 64 and rows * columns >= 4096]
        rows, columns = self.choice(specialised if specialised and self.is_for_hopper else shapes)
        if self.is_large:
            rows, columns = self.pick((128, 256), (256, 128), (128, 128))
        if self.dtype == "float32" and rows * columns <= self.warps * 256 and self.chance(0.5):
            self.dot_options = f", input_precision='{self.pick('ieee', 'tf32x3')}'"
        elif "float8" in self.dtype and self.is_odd():
            self.dot_options = f", max_num_imprecise_acc={self.pick(0, 32)}"
        counts = self.pick((1, 1), (1, 1), (2, 1), (1, 2), (3, 1), (2, 2))
        counts = self.pick((2, 1), (1, 2), (2, 2), counts) if self.is_large else counts
        batches = 2 if counts != (2, 2) and self.chance(0.2) else 1
        with self.programs(counts, batches) as grid:
            m, n = (self.axis(f"{at} * {size}", size, count) for at, size, count in zip("mn", (rows, columns), counts))
            if self.chance(0.1):
                self.write("tl.assume(m >= 0)")
            self.write(f"acc = tl.zeros(({rows}, {columns}), tl.{self.sums})")
            if self.is_odd():
                self.write(f"acc += {self.tile(m, n, self.sums)()}")
            for _ in range(self.pick(1, 1, 1, 2)):
                self.choice([self.matmul, self.attention] * 4 + self.rarer_loops())(m, n)
            self.epilogue(m, n)
        return self.finish(grid, num_warps=self.warps, num_stages=self.pick(1, 2, 2, 3, 3, 3, 4, 5))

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
                if kind == 2:
                    loop = f"for tile in range(tl.program_id(0), {self.number(total)}, tl.num_programs(0)):"
                    stack.enter_context(self.under(loop))
                else:
                    self.write("tile = tl.program_id(0)")
                down, across = map(self.number, counts)
                self.write(f"m, n, batch = tile % {down}, tile // {down} % {across}, tile // ({down} * {across})")
            yield grid

    def axis(self, start, size, count):
        short = self.pick(0, 0, 16 if size > 16 else 0) if self.is_tidy() else self.pick(1, 2, 4, 8, size - 1)
        length = max(size * count - short, 0)
        limit = self.number(length, "size")
        if self.chance(0.1):  # a length of the tile's own, as in a batch of sequences
            cut = self.pick("tile", f"tl.load({self.array('cuts', 'int32', 0, 3)} + tile)")
            limit = self.let("size", f"{limit} - {cut} * {self.pick(16, 16, 8, 3, size)}")
        return Axis(self.let("start", start), size, limit, length)

    def inner_size(self, most=128):
        least = 32 if DTYPES[self.dtype].itemsize == 1 else 16
        return max(min(self.pick(16, 32, 32, 64, 64, 128), most, 256 // DTYPES[self.dtype].itemsize), least)

    def walk(self, size):
        """An axis that a loop walks along, and the loop's header."""
        trips, index = self.pick(0, 1, 2, 3, 3, 4, 5, 6), self.name("k")
        axis = self.axis("0", size, trips)
        first, stop, step = "0", axis.limit, size
        if self.is_odd():
            first, stop, step = self.pick(
                (str((trips - 1) * size), "-1", -size),
                (f"m * {size}", stop, size),
                ("0", f"(m + 1) * {size}", size),
                ("0", f"tl.load({self.array('trips', 'int32', -1, 3)} + tile) * {size}", size),
                (f"{self.number(-self.pick(16, 3))}", stop, size),
                ("0", stop, size // 2),
            )
        hint = self.pick(", num_stages=1", ", num_stages=3", ", loop_unroll_factor=2") if self.is_odd() else ""
        header = f"for {index} in tl.range({first}, {stop}, {step}{hint}):"
        if self.chance(0.25):
            header = f"for trip_{index} in tl.range(tl.cdiv({stop}, {size}){hint}):"
            return attrs.evolve(axis, start=f"trip_{index} * {size}", first="0", step=size), header
        return attrs.evolve(axis, start=index, first=first, step=step), header

    # Tiles in memory

    def matrix(self, stem, dtype, axes, is_transposed=False):
        """The base and the strides of a new array."""
        inner = 0 if is_transposed else 1
        padded = -(-max(axes[inner].length, 1) // axes[inner].size) * axes[inner].size
        pitch = padded + (
            self.pick(0, 0, 16, 16 // DTYPES[dtype].itemsize) if self.is_tidy() else self.pick(1, 2, 4, 8)
        )
        base = self.array(stem, dtype, -2, 2)
        if self.batches > 1:
            size = self.number(pitch * (axes[1 - inner].length + axes[1 - inner].size), "stride")
            base = f"({base} + {self.pick('batch', 'batch.to(tl.int64)')} * {size})"
        return base, (self.number(1) if self.is_odd() else "1", self.number(pitch, "pitch"))[:: 1 if inner == 0 else -1]

    def tile(self, rows, columns, dtype=None):
        """Prepares a load. Gives a function that writes it, in the loop if one of the axes is walked."""
        axes, dtype = (rows, columns), dtype or self.dtype
        flips, source = self.chance(0.25), self.pick("int8", "float16", "float32") if self.is_odd() else dtype
        axes = axes[::-1] if flips else axes
        base, strides = self.matrix("in", source, axes, self.chance(0.3))
        if self.chance(0.2) or any(axis.first.startswith(("(", "n")) for axis in axes):  # room below the array
            base = f"({base} + {self.pick(16384, self.number(16384))})"
        if self.chance(0.1):
            shift = (
                f"tl.load({self.array('shifts', 'int32', 0, 5)} + tile) * {self.pick(16, 1024, max(strides, key=len))}"
            )
            base = self.let("base", self.pick(f"{base} + {shift}", f"{base} if tile == 1 else {base} + 64"))
        axes = [attrs.evolve(x, start=f"{x.start} - {self.pick(16, 3)}") if self.chance(0.03) else x for x in axes]
        load = self.pick(self.by_pointers, self.by_pointers, self.by_window)(base, strides, axes)

        def write():
            text = load() + ".T" * flips
            if source != dtype:
                text = f"{text}.to(tl.float32).to(tl.{dtype})"
            return self.let("t", text)

        return write

    def by_window(self, base, strides, axes):
        shape, box = ", ".join(axis.limit for axis in axes), tuple(axis.size for axis in axes)
        corner, array = ", ".join(axis.start for axis in axes), f"{base}, ({shape}), ({', '.join(strides)})"
        checks = f"boundary_check={self.pick((0,), (1,), ()) if self.is_odd() else (0, 1)}"
        if self.chance(0.4):
            descriptor = self.let("d", f"tl.make_tensor_descriptor({array}, {box})")
            return lambda: f"{descriptor}.load([{corner}])"
        if self.chance(0.5) or not any(axis.step for axis in axes):
            return lambda: f"tl.load(tl.make_block_ptr({array}, ({corner}), {box}, (1, 0)), {checks})"
        first = ", ".join(axis.first or axis.start for axis in axes)
        window = self.let("w", f"tl.make_block_ptr({array}, ({first}), {box}, (1, 0))")

        def load():
            tile = self.let("t", f"tl.load({window}, {checks})")
            self.write(f"{window} = tl.advance({window}, {tuple(axis.step for axis in axes)})")
            return tile

        return load

    def by_pointers(self, base, strides, axes):
        walks = any(axis.step for axis in axes) and self.chance(0.5)
        terms, masks = [], []
        for at, (axis, stride) in enumerate(zip(axes, strides)):
            line, kind = axis.line(axis.first if walks else None), self.randrange(10)
            if kind < 3 and not axis.step and axis.length:
                line = f"({line} % {axis.limit})"
                if axis.length % axis.size == 0 and "-" not in axis.start and self.chance(0.3):
                    line = f"tl.max_contiguous(tl.multiple_of({line}, {axis.size}), {axis.size})"
            elif kind < 8:
                bounds = f"{axis.line()} < {axis.limit}", f"tl.arange(0, {axis.size}) < {axis.limit} - ({axis.start})"
                masks.append(spread(f"({self.choice(bounds)})", at))
                masks += [spread(f"({axis.line()} >= 0)", at)] * self.chance(0.15)
            if self.is_odd() and self.chance(0.5):
                table = self.array("table", "int32", 0, 5)
                one = f"(tl.load({table} + (tile + 8)) * {axis.size} + tl.arange(0, {axis.size}))"
                paged = one.replace("tile + 8", f"8 + ({axis.start}) // {axis.size}") if not walks else one
                line = self.pick(f"tl.load({table} + 64 + {line})", paged)
            terms.append(spread(line, at) + ("" if stride == "1" else f" * {stride}"))
        masks += ["(tile != 1)"] * self.chance(0.05)
        address = self.pick(f"{base} + {terms[0]} + {terms[1]}", f"{base} + ({terms[0]} + {terms[1]})")
        other = self.pick("1.0", spread(f"({axes[1].line()} % 3).to(tl.float32)", 1)) if self.is_odd() else "0.0"
        rest = f", {' & '.join(masks)}, {other}" if masks else ""
        if not walks:
            return lambda: f"tl.load({address}{rest})"
        pointers = self.let("p", address)

        def load():
            tile = self.let("t", f"tl.load({pointers}{rest})")
            self.write(f"{pointers} += {next(f'{x.step} * {stride}' for x, stride in zip(axes, strides) if x.step)}")
            return tile

        return load

    def vector(self, axis, dtype):
        array = f"{self.array('vector', dtype, -2, 2)} + 64"
        return self.let("v", f"tl.load({array} + {axis.line()}, {axis.line()} < {axis.limit}, 0)")

    def store(self, value, axes, dtype, extra=""):
        """Stores a tile where no other program does."""
        base, strides = self.matrix("out", dtype, axes, self.chance(0.15))
        value, kind = f"{value}.to(tl.{dtype})", self.randrange(10)
        corner, box = ", ".join(axis.start for axis in axes), tuple(axis.size for axis in axes)
        array = f"{base}{extra}, ({', '.join(axis.limit for axis in axes)}), ({', '.join(strides)})"
        if kind == 0:
            return self.write(f"tl.make_tensor_descriptor({array}, {box}).store([{corner}], {value})")
        if kind == 1:
            window = f"tl.make_block_ptr({array}, ({corner}), {box}, (1, 0))"
            return self.write(f"tl.store({window}, {value}, boundary_check=(0, 1))")
        terms = [f"{spread(axis.line(), at)} * {strides[at]}" for at, axis in enumerate(axes)]
        masks = [spread(f"({axis.line()} < {axis.limit})", at) for at, axis in enumerate(axes) if self.chance(0.85)]
        mask, address = f", {' & '.join(masks)}" if masks else "", self.let("p", f"{base}{extra} + {' + '.join(terms)}")
        if kind == 2 and dtype in ("float32", "int32"):
            return self.write(f"tl.atomic_add({address}, {value}{mask}, sem='relaxed')")
        if kind == 3:
            value = f"tl.maximum(tl.load({address}{mask}), {value})"
        self.write(f"tl.store({address}, {value}{mask})")
        if kind == 4 and self.is_odd():
            self.write(f"tl.store({address}, -tl.load({address}{mask}){mask})")

    def store_apart(self, value, rows, columns):
        """Stores a tile of any shape, in a place that is this tile's own."""
        axes = [Axis("0", size, str(size), size) for size in (rows, columns)]
        self.store(value, axes, self.sums, f" + tile * {(rows + 16) * (columns + 16) * 4}")

    # Loops

    def narrowed(self, text):
        """A dot's result as the next one's operand."""
        small = self.pick(f"tl.minimum(tl.maximum({text}, -2), 2)", f"(({text}).to(tl.int32) % 3).to(tl.float32)")
        return f"{small}.to(tl.{self.dtype})"

    def accumulate(self, a, b, into="acc"):
        product = f"tl.dot({a}, {b}{self.dot_options})"
        forms = [f"{into} = tl.dot({a}, {b}, {into}{self.dot_options})"] * 2 + [f"{into} += {product}"]
        self.write(f"{into} = {product} - {into}" if self.is_odd() else self.choice(forms))

    def matmul(self, m, n):
        k, header = self.walk(self.inner_size())
        a, b = self.tile(m, k), self.tile(k, n)
        twist = self.randrange(11) if self.chance(0.5) else None
        other = self.tile(k, n) if twist in (0, 1) else None
        extra = self.let("extra", f"tl.zeros(({m.size}, {(k if twist == 5 else n).size}), tl.{self.sums})")
        with contextlib.ExitStack() as stack:
            if twist == 7:
                stack.enter_context(self.under(self.pick("if tile != 1:", f"for _ in range({self.number(2)}):")))
            stack.enter_context(self.under(header))
            if twist == 8:
                stack.enter_context(self.under(f"if ({k.start}) // {k.size} % 3 != 1:"))
            left, right = a(), b()
            if twist == 2:
                right = f"({right}.to(tl.float32) * {self.vector(n, 'float32')}[None, :]).to(tl.{self.dtype})"
            if twist == 3:
                stack.enter_context(self.under(f"if tl.load({self.array('mode', 'int32')} + 64 + {k.start}) >= 0:"))
            self.accumulate(left, right)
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

    def attention(self, m, n):
        keys, header = self.walk(self.inner_size(self.warps * 2048 // m.size))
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
            if second:
                self.write(f"{s} = {s} * 2 - tl.dot({second[0]}, {second[1]()}{self.dot_options})")
            if self.chance(0.6):
                top = self.let("top", f"tl.max({s}, 1).to(tl.{self.sums})")
                self.write(f"{total} = tl.maximum({total}, {top}) + 1")
                self.write(f"acc = acc * tl.where({top} > 9, -1, 1).to(tl.{self.sums})[:, None]")
            weights = self.narrowed(s)
            if self.sums == "float32" and self.chance(0.6):
                weights = f"tl.exp2(tl.minimum(tl.maximum({s}, 0), 1)).to(tl.{self.dtype})"
            self.accumulate(self.let("weights", weights), values or v())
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
            self.accumulate(f"{k()}.T", v(), state)

    def rarer_loops(self):
        return [self.recurrence, self.backward, self.by_hand, self.chunks, self.quantised]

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
