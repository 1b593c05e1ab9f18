"""Rows so wide that the compiler spreads each over a cluster, with the reductions that norms and softmaxes have."""

from .case import Draft


class WideRows(Draft):
    def kernel(self):
        size = self.pick(16384, 32768, 65536, 65536, 131072)
        self.length = self.number(size - self.pick(0, 0, 16, 3, size // 2 + 16), "length")
        self.pitch = self.number(size + self.pick(0, 16), "pitch")
        self.write(f"at = tl.arange(0, {size})")
        self.mask = f", at < {self.length}" if self.chance(0.7) else ""
        self.rows = [self.load() for _ in range(self.pick(1, 1, 2))]
        self.totals = []
        for _ in range(self.randint(1, 3)):
            self.reduce()
            for _ in range(self.pick(1, 1, 2)):
                self.combine()
            if self.chance(0.2):
                self.keep(self.choice(self.rows))
        self.keep(self.rows[-1])
        for total in self.totals:
            self.write(f"tl.store({self.array('out', 'float32')} + tl.program_id(0), {total})")
        return self.finish((self.pick(1, 2),), num_warps=self.pick(4, 8, 16), num_ctas=self.pick(1, 1, 2, 4, 8))

    def place(self, name):
        return f"{name} + tl.program_id(0) * {self.pitch} + at"

    def load(self):
        self.source = self.array("in", self.pick("bfloat16", "bfloat16", "float16", "float32"), -2, 2)
        other = f", {self.pick(0, 0, 1)}" if self.mask else ""
        return self.let("x", f"tl.load({self.place(self.source)}{self.mask}{other}).to(tl.float32)")

    def keep(self, row):
        target = self.source if self.chance(0.2) else self.array("out", self.pick("bfloat16", "float32"))
        self.write(f"tl.store({self.place(target)}, {row}{self.mask})")

    def reduce(self):
        row = self.choice(self.rows)
        whole = self.pick(
            f"tl.sum({row}, 0)", f"tl.sum({row} * {row}, 0)", f"tl.max({row} * (at % 7).to(tl.float32), 0)"
        )
        self.totals.append(self.let("total", f"({whole}.to(tl.int32) % 5).to(tl.float32)"))

    def combine(self):
        row = self.choice(self.rows)
        total = self.choice(self.totals)
        other = self.load() if self.chance(0.2) else self.choice(self.rows)
        forms = [f"{row} - {total}", f"{row} * {total} - {other}", f"tl.where({row} > {total}, {other}, -{row})"]
        forms += [f"tl.where(at < {self.length}, {row} + {total}, 0)", f"tl.abs({row}) + tl.minimum({other}, {total})"]
        self.rows.append(self.let("x", self.choice(forms)))
        if self.chance(0.15):
            with self.under(self.pick(f"if {total} > 1:", f"for _ in range({self.number(2)}):")):
                self.write(f"{self.rows[-1]} -= {self.pick(row, f'tl.max({row}, 0)')}")
