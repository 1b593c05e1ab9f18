"""Loops of `dot_scaled`. Blackwell's tensor cores apply the scales, and every other target does so in software."""

import attrs

from .dots import Dots
from .tiles import Axis

_TYPES = {"e4m3": "float8e4nv", "e5m2": "float8e5", "e2m1": "uint8", "bf16": "bfloat16", "fp16": "float16"}
_FORMATS = [("e4m3", "e4m3")] * 3 + [("e2m1", "e2m1")] * 4 + [("e4m3", "e5m2"), ("e4m3", "e2m1"), ("e2m1", "e5m2")]
_FORMATS += [("bf16", "e2m1"), ("e4m3", "fp16")]


def divided(axis, group, each=1):
    """The axis that has `each` positions for every `group` of this one's."""
    start = f"({axis.start}) // {group} * {each}"
    limit = f"(({axis.limit}) + {group - 1}) // {group} * {each}"
    return Axis(start, axis.size // group * each, limit, -(-axis.length // group) * each)


class Scaled(Dots):
    def __init__(self, seed):
        super().__init__(seed)
        self.warps = self.pick(4, 4, 4, 8)
        self.dtype = self.pick("float16", "bfloat16")
        self.sums = "float32"
        self.dot_options = ""
        self.tidiness = self.pick(0.95, 1, 1)
        self.plainness = self.pick(0.95, 1, 1)
        self.raggedness = self.pick(0, 0, 0, 0.1)
        self.grouping = 0
        self.values = None  # the range of the next matrix's numbers, if it is not the usual one
        self.is_by_the_book = self.chance(0.5)  # the role for dots needs every tile to lie as libraries have it

    def tile_shape(self):
        if self.is_by_the_book:
            return 128, self.pick(128, 128, 256)
        return self.pick(128, 128, 128, 128, 64, 32, 256), self.pick(128, 128, 128, 256, 64, 32, 16)

    def tile_counts(self):
        return self.pick((1, 1), (2, 1), (2, 1), (1, 2), (4, 1))

    def trip_count(self):
        return self.pick(0, 1, 2, 3, 3, 5)

    def loops(self):
        return self.pick(
            *[[self.scaled]] * 5, [self.scaled] * 2, [self.matmul, self.scaled], [self.scaled, self.matmul]
        )

    def array(self, stem, dtype, *bounds, **sharing):
        return super().array(stem, dtype, *(self.values if self.values and stem == "in" else bounds), **sharing)

    def tile_of(self, values, rows, columns, dtype):
        self.values = values
        if self.is_by_the_book and self.chance(0.5):
            load = self.by_host_descriptor(dtype, (rows, columns))
        elif self.is_by_the_book:
            load = self.by_window(*self.matrix("in", dtype, (rows, columns)), (rows, columns))
        else:
            load = self.tile(rows, columns, dtype)
        self.values = None
        return load

    def operand(self, form, line, k):
        """Gives what writes the load of a tile whose rows lie along K."""
        if form == "e2m1":
            return self.tile_of((0, 255), line, divided(k, 2), "uint8")
        return self.tile_of(None, line, k, _TYPES[form])

    def scales(self, form, line, k, group):
        if form in ("bf16", "fp16"):
            return lambda: "None"
        values, dtype = ((1, 3), "float8e4nv") if group == 16 else ((126, 128), "uint8")
        columns = k.size // group
        if line.size < 128 or columns < 4 or self.chance(0.2):
            return self.tile_of(values, line, divided(k, group), dtype)
        # As libraries store them: 512 bytes for each 128 rows of 4.
        load = self.tile_of(values, divided(line, 128), divided(k, 4 * group, 512), dtype)
        packed = line.size // 128, columns // 4, 32, 4, 4
        return lambda: f"tl.reshape(tl.permute(tl.reshape({load()}, {packed}), (0, 3, 2, 1, 4)), {line.size, columns})"

    def product(self, m, n, k):
        """Gives what writes a dot's loads, and then the text of the dot."""
        left, right = self.choice(_FORMATS)
        group = 16 if left == right == "e2m1" and self.chance(0.5) else 32
        a = self.operand(left, m, k)
        b = self.operand(right, n, k)
        a_scales = self.scales(left, m, k, group)
        b_scales = self.scales(right, n, k, group)
        return lambda *acc: (
            f"tl.dot_scaled({a()}, {a_scales()}, '{left}', {b()}.T, {b_scales()}, '{right}', {', '.join(acc)})"
        )

    def scaled(self, m, n):
        k, header = self.walk(self.pick(64, 128, 128, 128, 256))
        first = self.product(m, n, k)
        twist = self.randrange(6) if self.chance(0.3) else None
        second = self.product(m, n, attrs.evolve(k, first="", step=0)) if twist == 0 else None
        with self.loop_along(k, header, is_nested=twist == 1, skips_steps=twist == 2):
            self.write(f"acc = {first()} - acc" if twist == 3 else f"acc = {first('acc')}")
            if second:
                self.write(f"acc = {second('acc')}")
            if twist == 4:
                self.store_apart("acc", m.size, n.size)
            if twist == 5:
                self.meddle()
