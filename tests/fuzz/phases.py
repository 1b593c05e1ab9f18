"""One program whose loops of dots stand among ops that change their operands and their indices.

Stores, atomics, reductions and barriers come before, between and inside those loops, in branches and outer loops, so
that a producer has to wait for the consumers in every kind of place.
"""

from .case import Draft

_MATRIX = 1 << 14  # elements from one matrix of an array to the next


class Phases(Draft):
    def kernel(self):
        rows = self.pick(64, 64, 128)
        self.left, self.right, self.spare = (self.array(stem, "float16", -1, 1) for stem in ("left", "right", "spare"))
        self.table, self.fixed, self.counters = (
            self.array(stem, "int32", 0, 4) for stem in ("table", "fixed", "count")
        )
        self.write(f"tall = tl.arange(0, {rows})[:, None] * 64 + tl.arange(0, 64)[None, :]")
        self.write("square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]")
        self.write(f"acc = tl.zeros(({rows}, 64), tl.float32)")
        known = self.phases([self.argument(3)], 2)
        self.dot_loop(known)
        self.phases(known, 1)
        self.write(f"tl.store({self.array('out', 'float32')} + tall, acc)")
        return self.finish((1,), num_warps=self.pick(4, rows // 16), num_stages=self.pick(2, 3))

    def index(self, known):
        """A number from 0 to 2, mostly computed from the scalars that are known so far."""
        scalar = self.choice(known)
        return self.pick(f"({scalar} % 3)", f"(({scalar} + 1) % 3)", f"({scalar} & 1)", "0", "2")

    def matrix(self, array, index, shape="tall"):
        return f"{array} + {index} * {_MATRIX} + {shape}"

    def phases(self, known, nesting):
        """Gives the scalars that are known afterwards."""
        for _ in range(self.randint(1, 4)):
            if self.chance(0.25):
                self.dot_loop(known)
            elif nesting and self.chance(0.3):
                known = [*known, self.control(known, nesting - 1)]
            else:
                known = self.interruption(known)
        return known

    def control(self, known, nesting):
        variable, kind = self.let("j", "0"), self.pick("for", "if", "while")
        bound = self.index(known)
        header = {"for": f"for _ in range({bound}):", "if": f"if {bound} < 2:", "while": f"while {variable} < 2:"}
        with self.under(header[kind]):
            self.write(f"{variable} += 1 + {self.index(self.phases([*known, variable], nesting))} // 2")
        return variable

    def interruption(self, known):
        at = self.index(known)
        scalars = [
            f"tl.load({self.pick(self.table, self.fixed)} + {at})",
            f"tl.load({self.table} + {at}, volatile={self.chance(0.5)})",
            f"tl.atomic_add({self.pick(self.table, self.counters)} + {at}, 1{self.ordering()})",
            f"tl.sum(tl.load({self.table} + tl.arange(0, 4)))",
            "tl.max(tl.abs(acc)).to(tl.int32)",
        ]
        if self.chance(0.5):
            return [*known, self.let("i", self.choice(scalars))]
        anywhere = self.pick(self.left, self.left, self.right, self.spare)
        effects = [
            f"tl.store({self.matrix(anywhere, at)}, acc % 2)",
            f"tl.atomic_add({self.matrix(anywhere, at)}, (acc % 2).to(tl.float16){self.ordering()})",
            f"tl.store({self.table} + {at}, {self.choice(known)} + 1)",
            f"tl.atomic_add({self.pick(self.table, self.counters)}, 1{self.ordering()})",
            "tl.debug_barrier()",
        ]
        self.write(self.choice(effects))
        return known

    def seldom_interrupted(self, known):
        return self.interruption(known) if self.chance(0.1) else known

    def dot_loop(self, known):
        which, trips, trip = self.index(known), self.pick("2", "3", self.index(known)), self.name("k")
        left = self.let("a", f"tl.load({self.matrix(self.left, which)})") if self.chance(0.25) else None
        known, is_while = self.seldom_interrupted(known), self.chance(0.15)
        if is_while:
            self.write(f"{trip} = 0")
        with self.under(f"while {trip} < {trips}:" if is_while else f"for {trip} in range({trips}):"):
            known = self.seldom_interrupted([*known, trip])
            left = left or self.let("a", f"tl.load({self.matrix(self.left, which)} + {trip} % 2 * {_MATRIX // 2})")
            known = self.seldom_interrupted(known)
            right = self.matrix(self.right, self.pick(trip, trip, self.index(known)), "square")
            self.write(f"acc += tl.dot({left}, tl.load({right}))")
            self.seldom_interrupted(known)
            if is_while:
                self.write(f"{trip} += 1")
        self.write("acc = acc % 7")
