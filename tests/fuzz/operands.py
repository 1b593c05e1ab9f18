"""Operands that are cast, scaled, transposed or also reduced on the way to a dot.

Threads then read a ring's slots for themselves, and the loops are long enough for every slot to be filled again.
"""

from .dots import Dots
from .tiles import spread

_STORED = ("float32", "float32", "float32", "float16", "bfloat16", "int8", "float8e4nv", "float8e5")


class TidyDots(Dots):
    """Mostly what Hopper's passes take: aligned tiles of 16-bit floats, for whole warpgroups."""

    def __init__(self, seed):
        super().__init__(seed)
        if self.chance(0.8):
            self.is_for_hopper = True
            self.warps = self.pick(4, 4, 4, 8)
            self.dtype = self.pick("float16", "float16", "bfloat16", self.dtype)
            self.tidiness = 1
            self.plainness = self.pick(0.97, 1, 1)
            self.raggedness = self.pick(0, 0, 0, 0.1)
            self.twistiness = self.pick(0, 0.1, 0.3)
            self.choose_sums()

    def stages(self):
        return self.pick(2, 3, 3, 3, 4)

    def inner_size(self, most=128):
        return super().inner_size(min(most, 64))

    def loops(self):
        return [self.matmul] if self.chance(0.7) else super().loops()


class Operands(TidyDots):
    def trip_count(self):
        return self.pick(3, 5, 8, 8, 12, 16)

    def tile_counts(self):
        return self.pick((1, 1), (2, 1), (1, 2), (2, 1), (2, 2))

    def loops(self):
        return [self.pick(*[self.reducing] * 3, *[self.matmul] * 4, self.attention, self.backward, self.recurrence)]

    def tile(self, rows, columns, dtype=None):
        if dtype or self.chance(0.2):
            return super().tile(rows, columns, dtype)
        stored = self.pick(self.dtype, *_STORED)
        load = super().tile(rows, columns, stored)
        changes = [self.change(rows, columns) for _ in range(self.pick(0, 0, 0, 1, 1, 2))]
        is_direct = not changes and "8" not in self.dtype

        def write():
            text = load() if is_direct else f"{load()}.to(tl.float32)"
            for change in changes:
                text = self.let("t", change(text))
            return self.let("t", f"{text}.to(tl.{self.dtype})")

        return write

    def change(self, rows, columns):
        """Prepares some arithmetic on a tile of float32. Gives what writes it."""
        kind = self.randrange(6)
        axis = self.randrange(2)
        if kind == 0:
            factor = self.pick("2.0", "-1.0", f"{self.argument(2)}.to(tl.float32)")
            return lambda tile: f"{tile} * {factor}"
        if kind == 1:
            return lambda tile: f"{tile} * {spread(self.vector((rows, columns)[axis], 'float32'), axis)}"
        if kind == 2:  # a gate, as in linear attention
            gate = super().tile(rows, columns, self.pick("float32", "float16"))
            return lambda tile: f"{tile} * tl.exp2(tl.maximum({gate()}.to(tl.float32), 1) - 1)"
        if kind == 3:
            other = super().tile(rows, columns, self.choice(_STORED))
            return lambda tile: f"{tile} - {other()}.to(tl.float32)"
        if kind == 4:
            return lambda tile: f"tl.where({spread(rows.line(), 0)} >= {spread(columns.line(), 1)}, {tile}, 0)"
        return lambda tile: f"{tile} - tl.max({tile}, {axis}, keep_dims=True)"

    def reducing(self, m, n):
        """An operand is also summed, as for a bias's gradient or a fused norm."""
        k, header = self.walk(self.inner_size())
        loads = self.tile(m, k), self.tile(k, n)
        sides = self.sample(range(2), self.pick(1, 1, 2))
        totals = [self.let("total", f"tl.zeros(({(m, n)[side].size},), tl.float32)") for side in sides]
        with self.under(header):
            tiles = [load() for load in loads]
            product_first = self.chance(0.5)
            if product_first:
                self.accumulate(*tiles)
            for side, total in zip(sides, totals):
                wide = self.let("t", f"{tiles[side]}.to(tl.float32)")
                terms = self.pick(wide, f"{wide} * {wide}")
                self.write(f"{total} += tl.{self.pick('sum', 'sum', 'max')}({terms}, {1 - side})")
            if not product_first:
                self.accumulate(*tiles)
        for side, total in zip(sides, totals):
            self.write(f"acc += {spread(total, side)}.to(tl.{self.sums})")
