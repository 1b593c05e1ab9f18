"""Tiles of matrices in memory, and the many ways in which a kernel may load and store them."""

import attrs

from .case import Descriptor, Draft
from .reference import DTYPES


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


class Tiles(Draft):
    """A subclass sets `dtype`, `sums`, `batches` and `plainness`. Its kernel defines `tile`, `batch` and `m`."""

    def __init__(self, seed):
        super().__init__(seed)
        self.raggedness = self.pick(0, 0, 0.1, 0.5)  # how much of a tile's place and length is loaded data
        self.host_descriptors = self.pick(0, 0, 0.3, 1)
        self.grouping = self.pick(0, 0, 0, 0.3)
        self.paddings = 0, 0, 32, 16  # bytes between rows

    def is_odd(self):
        """Whether to leave the beaten path here."""
        return not self.chance(self.plainness)

    def loaded(self, stem, low, high, index="tile"):
        """A number that no launcher can know."""
        place = f"{self.array(stem, self.pick('int32', 'int32', 'int64'), low, high)} + {index}"
        # A producer needs all its warps for a short search, and has to be handed the others.
        search = f"tl.max(tl.load({place} + tl.arange(0, {self.pick(2, 64, 512, 1024)}) % 2), 0)"
        slow = [search, search, f"tl.load({place}, volatile=True)"]
        slow += [f"tl.atomic_add({place}, 0{self.ordering()})"] * (index == "tile")
        return f"{self.choice(slow) if self.chance(0.25) else f'tl.load({place})'}.to(tl.int32)"

    def axis(self, start, size, count):
        short = self.pick(0, 0, 16 if size > 16 else 0) if self.is_tidy() else self.pick(1, 2, 4, 8, size - 1)
        length = max(size * count - short, 0)
        limit = self.number(length, "size")
        if self.chance(self.raggedness):  # a length of the tile's own, as in a batch of sequences
            cut = self.pick("tile", self.loaded("cuts", 0, 3), self.loaded("cuts", 0, 3, "batch"))
            limit = self.let("size", f"{limit} - {cut} * {self.pick(16, 16, 8, 3, size)}")
        return Axis(self.let("start", start), size, limit, length)

    def trip_count(self):
        return self.pick(0, 1, 2, 3, 3, 4, 5, 6)

    def step_text(self, step):
        return str(step)

    def walk(self, size):
        """An axis that a loop walks along, and the loop's header."""
        trips, index = self.trip_count(), self.name("k")
        axis = self.axis("0", size, trips)
        first, stop, step = "0", axis.limit, size
        if self.is_odd() or self.chance(self.raggedness):
            first, stop, step = self.pick(
                (str((trips - 1) * size), "-1", -size),
                (f"m * {size}", stop, size),
                ("0", f"(m + 1) * {size}", size),
                ("0", f"{self.loaded('trips', -1, 3)} * {size}", size),
                ("0", f"tl.where({self.loaded('live', 0, 3)} > 0, 1, 0) * tl.minimum({stop}, (m + 2) * {size})", size),
                (self.let("first", f"{self.loaded('firsts', 0, 2)} * {self.pick(size, size, 8, 1)}"), stop, size),
                (f"{self.number(-self.pick(16, 3))}", stop, size),
                ("0", stop, size // 2),
            )
        hint = self.pick(", num_stages=1", ", num_stages=3", ", loop_unroll_factor=2") if self.is_odd() else ""
        header = f"for {index} in tl.range({first}, {stop}, {self.step_text(step)}{hint}):"
        if self.chance(0.25):
            header = f"for trip_{index} in tl.range(tl.cdiv({stop}, {size}){hint}):"
            return attrs.evolve(axis, start=f"trip_{index} * {size}", first="0", step=size), header
        return attrs.evolve(axis, start=index, first=first, step=step), header

    # Tiles in memory

    def padding(self, dtype):
        return self.choice(self.paddings) // DTYPES[dtype].itemsize

    def on_host(self, stem, dtype, axes, is_one_row=False):
        """A descriptor among the arguments. Gives its name, the text of the tile's corner, and its box."""
        name, unit = self.array(stem, dtype, -2, 2), 16 // DTYPES[dtype].itemsize
        shape, box = [max(axis.length, 1) for axis in axes], [1 if is_one_row else axes[0].size, axes[1].size]
        pitch = -(-shape[1] // unit) * unit + self.padding(dtype)
        strides, corner = [pitch, 1], [axis.start for axis in axes]
        if not is_one_row and (self.batches > 1 or self.chance(0.15)):
            shape, strides = [self.batches, *shape], [shape[0] * pitch, *strides]
            box, corner = [1, *box], ["batch", *corner]
        array, offset = attrs.evolve(self.arguments[name], skew=0), self.pick(0, 0, unit, 1024)
        self.arguments[name] = Descriptor(array, offset, tuple(shape), tuple(strides), tuple(box))
        return name, f"[{', '.join(corner)}]", tuple(box)

    def matrix(self, stem, dtype, axes, is_transposed=False):
        """The base and the strides of a new array."""
        inner = 0 if is_transposed else 1
        padded = -(-max(axes[inner].length, 1) // axes[inner].size) * axes[inner].size
        pitch = padded + (self.padding(dtype) if self.is_tidy() else self.pick(1, 2, 4, 8))
        base = self.array(stem, dtype, -2, 2)
        if self.chance(self.raggedness / 4):  # as from a table of addresses: it might point into any argument
            address = f"{base}.to(tl.int64) + {self.loaded('addresses', 0, 3, 'batch')} * 32"
            pointer = f"({address}).to(tl.pointer_type(tl.{dtype}))"
            base = self.let("base", pointer if self.arguments[base].skew else f"tl.multiple_of({pointer}, 16)")
        if self.batches > 1:
            size = self.number(pitch * (axes[1 - inner].length + axes[1 - inner].size), "stride")
            base = f"({base} + {self.pick('batch', 'batch.to(tl.int64)')} * {size})"
        return base, (self.number(1) if self.is_odd() else "1", self.number(pitch, "pitch"))[:: 1 if inner == 0 else -1]

    def tile(self, rows, columns, dtype=None):
        """Prepares a load. Gives a function that writes it, in the loop if one of the axes is walked."""
        axes, dtype = (rows, columns), dtype or self.dtype
        flips, source = self.chance(0.25), self.pick("int8", "float16", "float32") if self.is_odd() else dtype
        axes = axes[::-1] if flips else axes
        axes = list(map(self.displaced, axes))
        load = (self.by_host_descriptor if self.chance(self.host_descriptors) else self.by_address)(source, axes)

        def write():
            text = load() + ".T" * flips
            if source != dtype:
                text = f"{text}.to(tl.float32).to(tl.{dtype})"
            return self.let("t", text)

        return write

    def displaced(self, axis):
        if self.chance(self.raggedness / 3):  # as a sequence's first row is, in a packed batch
            shift = self.let("shift", f"{self.loaded('starts', self.pick(0, 0, -1), 3)} * {self.pick(1, 8, 16, 16)}")
            return attrs.evolve(axis, start=f"({axis.start} + {shift})")
        is_early = self.is_odd() and self.chance(0.3)
        return attrs.evolve(axis, start=f"{axis.start} - {self.pick(16, 3)}") if is_early else axis

    def by_host_descriptor(self, dtype, axes):
        gathers = self.is_odd()
        name, corner, box = self.on_host("in", dtype, axes, gathers)
        if gathers:
            return lambda: f"{name}.gather({axes[0].line()} ^ 5, {axes[1].start})"
        return lambda: f"tl.reshape({name}.load({corner}), {box[1:]})" if len(box) > 2 else f"{name}.load({corner})"

    def by_address(self, dtype, axes):
        base, strides = self.matrix("in", dtype, axes, self.chance(0.3))
        if self.chance(0.2) or any(axis.first.startswith(("(", "n")) for axis in axes):  # room below the array
            base = f"({base} + {self.pick(16384, self.number(16384))})"
        if self.chance(self.raggedness):
            shift = f"{self.loaded('shifts', 0, 5)} * {self.pick(16, 1024, max(strides, key=len))}"
            base = self.let("base", self.pick(*[f"{base} + {shift}"] * 2, f"{base} if tile == 1 else {base} + 64"))
        return self.pick(self.by_pointers, self.by_pointers, self.by_window)(base, strides, axes)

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

    def by_pointers(self, base, strides, axes, grouping=None):
        walks = any(axis.step for axis in axes) and self.chance(0.5)
        terms, masks = [], []
        for at, (axis, stride) in enumerate(zip(axes, strides)):
            line, kind = axis.line(axis.first if walks else None), self.randrange(10)
            if kind < 3 and not axis.step and axis.length:
                clamps = f"tl.minimum({line}, {axis.limit} - 1)", f"tl.where({line} < {axis.limit}, {line}, 0)"
                line = self.pick(*[f"({line} % {axis.limit})"] * 4, *clamps)
                if axis.length % axis.size == 0 and "-" not in axis.start and self.chance(0.3):
                    line = f"tl.max_contiguous(tl.multiple_of({line}, {axis.size}), {axis.size})"
            elif kind < 8:
                bounds = f"{axis.line()} < {axis.limit}", f"tl.arange(0, {axis.size}) < {axis.limit} - ({axis.start})"
                masks.append(spread(f"({self.choice(bounds)})", at))
                masks += [spread(f"({axis.line()} >= 0)", at)] * self.chance(0.15)
            if (self.is_odd() and self.chance(0.5)) or self.chance(self.raggedness / 4):
                table = self.array("table", self.pick("int32", "int32", "int64"), 0, 5)
                one = f"(tl.load({table} + (tile + 8)) * {axis.size} + tl.arange(0, {axis.size}))"
                paged = (
                    one.replace("tile + 8", f"({axis.start} + {8 * axis.size}) // {axis.size}") if not walks else one
                )
                line = self.pick(f"tl.load({table} + 64 + {line}{self.pick('', f', {line} < {axis.limit}, 0')})", paged)
            elif self.chance(
                self.grouping if grouping is None else grouping
            ):  # as packed weights and their scales are indexed
                line = f"({line} // {self.number(self.pick(2, 8, 8, 32, 128, 24))})"
            terms.append(spread(line, at) + ("" if stride == "1" else f" * {stride}"))
        masks += ["(tile != 1)"] * (self.is_odd() and self.chance(0.5))
        address = self.pick(f"{base} + {terms[0]} + {terms[1]}", f"{base} + ({terms[0]} + {terms[1]})")
        other = self.pick("1.0", spread(f"({axes[1].line()} % 3).to(tl.float32)", 1)) if self.is_odd() else "0.0"
        rest = f", {' & '.join(masks)}, {other}" if masks else ""
        if not walks:
            return lambda: f"tl.load({address}{rest})"
        pointers = self.let("p", address)
        step, stride = next((axis.step, stride) for axis, stride in zip(axes, strides) if axis.step)
        if stride in self.arguments and self.chance(0.25):  # the kernel takes the pitch for granted, rightly or not
            stride = self.arguments[stride] + self.pick(0, 0, 0, 16, -16)

        def load():
            tile = self.let("t", f"tl.load({pointers}{rest})")
            self.write(f"{pointers} += {step} * {stride}")
            return tile

        return load

    def vector(self, axis, dtype):
        array = f"{self.array('vector', dtype, -2, 2)} + 64"
        return self.let("v", f"tl.load({array} + {axis.line()}, {axis.line()} < {axis.limit}, 0)")

    def store(self, value, axes, dtype, extra=""):
        """Stores a tile where no other program does."""
        value, kind = f"{value}.to(tl.{dtype})", self.randrange(10)
        adds = dtype in ("float32", "int32") and self.chance(0.15)
        method = "atomic_add" if adds else "store"
        if not extra and self.chance(self.host_descriptors):
            name, corner, box = self.on_host("out", dtype, axes)
            return self.write(f"{name}.{method}({corner}, tl.reshape({value}, {box}))")
        base, strides = self.matrix("out", dtype, axes, self.chance(0.15))
        if self.chance(self.raggedness):
            extra += f" + {self.loaded('places', 0, 3, 'batch')} * {self.pick(16, max(strides, key=len))}"
        corner, box = ", ".join(axis.start for axis in axes), tuple(axis.size for axis in axes)
        array = f"{base}{extra}, ({', '.join(axis.limit for axis in axes)}), ({', '.join(strides)})"
        if kind == 0:
            return self.write(f"tl.make_tensor_descriptor({array}, {box}).{method}([{corner}], {value})")
        if kind == 1:
            window = f"tl.make_block_ptr({array}, ({corner}), {box}, (1, 0))"
            return self.write(f"tl.store({window}, {value}, boundary_check=(0, 1))")
        terms = [f"{spread(axis.line(), at)} * {strides[at]}" for at, axis in enumerate(axes)]
        masks = [spread(f"({axis.line()} < {axis.limit})", at) for at, axis in enumerate(axes) if self.chance(0.85)]
        mask, address = f", {' & '.join(masks)}" if masks else "", self.let("p", f"{base}{extra} + {' + '.join(terms)}")
        if adds:
            return self.write(f"tl.atomic_add({address}, {value}{mask}{self.ordering()})")
        if kind == 3:
            value = f"tl.maximum(tl.load({address}{mask}), {value})"
        self.write(f"tl.store({address}, {value}{mask})")
        if kind == 4 and self.is_odd():
            self.write(f"tl.store({address}, -tl.load({address}{mask}){mask})")

    def store_apart(self, value, rows, columns):
        """Stores a tile of any shape, in a place that is this tile's own."""
        axes = [Axis("0", size, str(size), size) for size in (rows, columns)]
        self.store(value, axes, self.sums, f" + tile * {(rows + 16) * (columns + 16) * 4}")
