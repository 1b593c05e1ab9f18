"""Loops of dots whose masks cut each tile anywhere: TMA must find, for any bounds, the box that moves just the rest."""

from .dots import Dots
from .shapes import OddDots
from .tiles import spread


class Edges(Dots):
    def __init__(self, seed):
        super().__init__(seed)
        self.warps = self.pick(4, 4, 8)
        self.dtype = self.pick("float16", "float16", "bfloat16", "float32", "int8")
        self.choose_sums()
        self.tidiness = self.plainness = 1
        self.host_descriptors = self.grouping = self.twistiness = 0
        self.raggedness = self.pick(0, 0, 0, 0.1)
        self.is_for_hopper = True

    def tile_counts(self):
        return self.pick((1, 1), (2, 1), (1, 2))

    def trip_count(self):
        return self.pick(2, 3, 4)

    def stages(self):
        return self.pick(2, 3)

    def loops(self):
        return [self.pick(self.matmul, self.matmul, self.attention, self.chunks)]

    def amount(self, typical):
        """A number near `typical`, which the compiler, the launcher or only the kernel knows."""
        unit = self.pick(16, 16, 16, 8, 1)
        value = (typical + self.pick(0, 0, 0, -1, -3, 5, -8, -16, 16, -40)) // unit * unit
        text = self.number(value, "bound")
        if self.chance(0.15):
            return self.let("bound", f"{text} - tl.load({self.array('cuts', 'int32', -1, 3)} + tile) * {unit}")
        return f"({text} - tile * {unit})" if self.chance(0.15) else text

    def less(self, left, right):
        return self.pick(
            *[f"({left} < {right})"] * 3,
            f"({right} > {left})",
            f"({left} <= {right} - 1)",
            f"({left} - {right} < 0)",
            f"(~({left} >= {right}))",
        )

    def bounds(self, axis):
        lane = f"tl.arange(0, {axis.size})"
        found = [self.less(axis.line(), self.pick(axis.limit, self.amount(axis.length)))] * self.chance(0.7)
        if self.chance(0.35):
            width = self.pick(axis.size * 3 // 4, axis.size // 2, self.randint(-1, axis.size + 1))
            found.append(self.less(lane, self.pick(f"({width})", f"({width})", self.amount(width))))
        if self.chance(0.15):
            found.append(f"({self.pick(axis.line(), axis.line(), lane)} >= {self.amount(self.pick(0, 16, axis.size))})")
        return found

    def address_and_mask(self, base, strides, axes):
        terms = [f"{spread(axis.line(), at)} * {strides[at]}" for at, axis in enumerate(axes)]
        masks = [spread(bound, at) for at, axis in enumerate(axes) for bound in self.bounds(axis)]
        if self.chance(0.15):
            masks.append(self.less(self.pick("m", "n") + f" * {axes[0].size}", self.amount(axes[0].size)))
        self.shuffle(masks)
        return f"{base} + {' + '.join(terms)}", " & ".join(masks) or "True"

    def by_window(self, base, strides, axes):
        return self.by_pointers(base, strides, axes)

    def by_pointers(self, base, strides, axes, grouping=None):
        address, mask = self.address_and_mask(base, strides, axes)
        if self.chance(0.85):
            return lambda: f"tl.load({address}, {mask}, 0.0)"

        def spare_the_mask():
            name = self.name("t")
            arms = [f"{mask}, {self.pick('0.0', '0.0', '1.0')}", self.pick("True", "True", f"{mask} & (m == 0), 0.0")]
            self.shuffle(arms)
            for header, arm in zip((f"if {self.less(f'{axes[1].start} + tile', self.amount(32))}:", "else:"), arms):
                with self.under(header):
                    self.write(f"{name} = tl.load({address}, {arm})")
            return name

        return spare_the_mask

    def store(self, value, axes, dtype, extra=""):
        base, strides = self.matrix("out", dtype, axes, self.chance(0.15))
        address, mask = self.address_and_mask(base + extra, strides, axes)
        method = "atomic_add" if dtype == self.sums and self.chance(0.2) else "store"
        self.write(f"tl.{method}({address}, {value}.to(tl.{dtype}), {mask})")


class OddEdges(Edges, OddDots):
    """The padding of each tile is one bound more."""
