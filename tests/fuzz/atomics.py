"""Atomics and stores among a loop's dots, which decide how early its loads may start."""

from .reference import DTYPES
from .tiles import Tiles, spread


class Atomics(Tiles):
    """Its kernel also defines the sums `acc`."""

    aliasing = 0.3  # how often an array is written through another argument than it is read through

    def start_atomics(self, m, n):
        self.meddling, self.result_shape = self.pick(0, 0, 0, 0.2, 0.5) * 2 * self.twistiness, (m.size, n.size)
        self.tickets = self.meddling and self.let("tickets", "tile * 0")

    def finish_atomics(self):
        if self.tickets:
            self.write(f"tl.store({self.array('out', 'int32')} + tile, {self.tickets})")

    def meddle(self):
        """Perhaps writes an atomic to an array that no dot reads."""
        if self.chance(self.meddling):
            self.pick(self.count, self.take_ticket, self.add_tile, self.add_tile, self.merge_rows)()

    def count(self):
        counter = self.array("counter", self.pick("int32", "int64", "float32"))
        self.write(f"tl.atomic_add({counter}{self.pick('', ' + tile')}, 1{self.ordering()})")

    def take_ticket(self):
        place = f"{self.array('counter', 'int32', 0, 3)} + tile"
        call = self.pick(f"add({place}, 1", f"xchg({place}, {self.tickets}", f"cas({place}, 1, {self.tickets}")
        self.write(f"{self.tickets} = ({self.tickets} * 3 + tl.atomic_{call}{self.ordering()})) % 7")
        if self.chance(0.4):
            self.write(f"acc += {self.tickets}.to(tl.{self.sums})")

    def add_tile(self):
        """As attention's backward pass adds up the gradient of its queries."""
        (rows, columns), dtype = self.result_shape, self.pick("float32", "float32", "float16", "int32")
        lines = [spread(f"tl.arange(0, {size})", at) for at, size in enumerate(self.result_shape)]
        pitch, is_read = columns + self.padding(dtype), self.chance(0.3)
        own = f" + tile * {rows * pitch}" * (is_read or self.chance(0.3))
        address = f"{self.array('total', dtype)}{own} + {lines[0]} * {self.number(pitch, 'pitch')} + {lines[1]}"
        mask = self.pick("", "", f", {lines[0]} < {self.number(rows - 3)}", f", {lines[1]} < {self.number(8)}")
        value = f"tl.minimum(tl.maximum(acc, -2), 2).to(tl.{dtype})"
        call = f"tl.atomic_add({address}, {value}{mask * (not is_read)}{self.ordering()})"
        self.write(f"acc += {call}.to(tl.{self.sums})" if is_read else call)

    def merge_rows(self):
        axis, dtype = self.randrange(2), self.pick("int32", "float32")
        address = f"{self.array('total', dtype)} + tl.arange(0, {self.result_shape[1 - axis]})"
        name = self.pick("max", "min", "add")
        self.write(f"tl.atomic_{name}({address}, tl.max(acc, {axis}).to(tl.{dtype}){self.ordering()})")

    def scratch(self, rows, columns, index):
        """A row of tiles that is this program's own. Gives what loads the one at `index`, and what changes one."""
        dtype = self.pick(self.dtype, self.dtype, "float32", "int32")
        name, pitch = self.array("scratch", dtype, -2, 2), columns * 9 + self.padding(dtype)
        lines = [spread(f"tl.arange(0, {size})", at) for at, size in enumerate((rows, columns))]
        offsets = f"tile * {rows * pitch} + {lines[0]} * {self.number(pitch, 'pitch')} + {lines[1]} + {columns}"
        target = self.alias(name) if self.chance(self.aliasing) else name

        def load():
            text = f"tl.load({name} + {offsets} + {index})"
            return text if dtype == self.dtype else f"{text}.to(tl.float32).to(tl.{self.dtype})"

        def change():
            ahead = self.pick(-columns, 0, columns, columns, 2 * columns, columns // 2)
            address = f"{target} + {offsets} + {index} + {ahead}"
            value = f"(({lines[0]} + {lines[1]} + {index}) % 3 - 1).to(tl.float32).to(tl.{dtype})"
            ways = ["store", *["atomic_add"] * 3 * (DTYPES[dtype].itemsize > 1), *["atomic_xchg"] * ("32" in dtype)]
            way = self.choice(ways)
            self.write(f"tl.{way}({address}, {value}{self.ordering() * (way != 'store')})")

        return load, change
