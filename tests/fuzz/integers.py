"""Integers that wrap, and remainders that are negative, wherever an analysis might forget that they can."""

from .blocks import Blocks
from .case import Draft
from .operands import TidyDots
from .rows import Rows
from .streams import Streams

_GREATEST = 2**31 - 1
_LARGE = 1103515245, 1664525, 3_000_001, -1640531535, -2048144789, 1 << 30, 1 << 24, 3 << 28, _GREATEST, 541_104


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


class Disguising(Draft):
    """Comes before any family, whose sizes, pitches and steps are then the results of such arithmetic."""

    def __init__(self, seed):
        super().__init__(seed)
        self.disguising = self.pick(0.15, 0.3, 0.6)

    def number(self, number, stem="n"):
        if not self.chance(self.disguising):
            return super().number(number, stem)
        form = self.randrange(6)
        if form < 3:
            divisor = self.pick(32, 64, 64, 48, 7)
            size = self.pick(16, 80, 112, 5, 37)
            sign = self.pick(-1, -1, -1, 1)
            symbol = "%" if form < 2 else "//"
            part = size % divisor if form < 2 else size // divisor
            rest = super().number(number - sign * part, stem)
            return f"({rest} + {self.argument(sign * size)} {symbol} {super().number(divisor)})"
        if form == 3:
            large = self.pick(_GREATEST - 15, _GREATEST, -_GREATEST + 15)
            half = self.argument(large)
            return f"({half} + {half} + {super().number(wrapped(number - 2 * large), stem)})"
        factors = [self.choice(_LARGE) for _ in range(2)]
        rest = wrapped(number - factors[0] * factors[1])
        return f"({self.argument(factors[0])} * {super().number(factors[1])} + {self.argument(rest, stem)})"

    def step_text(self, step):
        return self.number(step, "step")


class DisguisedDots(Disguising, TidyDots):
    pass


class DisguisedBlocks(Disguising, Blocks):
    pass


class DisguisedRows(Disguising, Rows):
    pass


class Integers(Streams):
    def __init__(self, seed):
        super().__init__(seed)
        self.literalness = self.pick(0.4, 0.8, 1, 1)  # an analysis can be misled only by the numbers that it knows

    def number(self, number, stem="n"):
        return f"({number})" if self.chance(self.literalness) else self.argument(number, stem)

    def work(self):
        uses = self.widen, self.compare, self.compare_with_exact, self.hashed_start, self.hashed_start
        uses += self.masked_off, self.count_by_steps, self.wrap_back
        for use in self.choices(uses, k=self.pick(2, 3, 4)):
            self.size = self.warps * self.pick(8, 32, 128, 256)
            self.line = self.let("line", f"tl.arange(0, {self.size})")
            use()

    def large(self):
        return self.number(self.choice(_LARGE))

    def hashed(self, text):
        """An int32 that has probably overflowed."""
        text = self.let("h", f"({text}) * {self.large()}")
        for _ in range(self.pick(0, 0, 1, 2)):
            unsigned = f"{text}.to(tl.uint32)"
            forms = [f"{text} + {self.large()}", f"{text} * {self.large()}", f"{text} << {self.pick(1, 7, 16)}"]
            forms += [f"{text} ^ ({text} >> {self.pick(13, 16)})", f"{text} ^ ({unsigned} >> 15).to(tl.int32)"]
            forms += [f"tl.umulhi({unsigned}, {unsigned} | 77).to(tl.int32)", f"-{text}", f"tl.abs({text})"]
            text = self.let("h", self.choice(forms))
        return text

    def overflowing(self):
        """A block that overflows in some of its elements."""
        near = f"{self.line} + {self.number(_GREATEST - self.pick(self.size // 2, self.size // 2 - 1, 3))}"
        if self.chance(0.3):
            return self.let("h", self.pick(near, f"{near} + pid", f"-2 - ({near})"))
        return self.hashed(self.pick(self.line, f"{self.line} + pid * {self.size}", f"{self.size - 1} - {self.line}"))

    def widen(self):
        narrow = self.overflowing()
        divisor = self.number(self.pick(2, 16, 1024, 7, 1000, -8))
        forms = [narrow, narrow, f"({narrow} // {divisor})", f"({narrow} % {divisor})", f"({narrow} >> 4)"]
        forms += [f"{narrow}.to(tl.{self.pick('uint32', 'int16', 'uint8')})", f"tl.maximum({narrow}, 0)"]
        exact = self.pick("", f" - {self.line}.to(tl.int64) * {self.large()}")
        self.keep(f"{self.choice(forms)}.to(tl.int64){exact}", (self.size,), "int64")

    def compare(self):
        value = self.overflowing()
        other = self.pick("0", "0", self.line, self.large(), f"{value} + {self.large()}")
        test = self.let("test", f"{value} {self.pick('<', '>=', '>', '<=')} {other}")
        address = f"{self.array('in', self.pick('int32', 'float16', 'int8'), 1, 5)} + {self.line}"
        result = self.pick(f"tl.where({test}, {self.line}, -1)", f"tl.load({address}, {test}, 0).to(tl.int32)")
        self.keep(result, (self.size,), "int32")

    def compare_with_exact(self):
        """The same sums and products in int32 and in int64, which differ from somewhere within the block."""
        factor = min(2**31 // self.size * self.pick(2, 3, 8) + self.pick(0, 1, 16), _GREATEST)
        terms = self.pick(f"* {self.number(factor)}", f"* {self.number(-factor)}", f"<< {factor.bit_length() - 1}")
        if self.chance(0.3):
            terms = f"+ {self.number(_GREATEST - self.pick(2, self.size // 2 - 1, self.size // 2))}"
        line = self.pick(self.line, self.line, f"({self.line} + pid)", f"({self.size - 1} - {self.line})")
        error = self.let("error", f"({line} {terms}).to(tl.int64) - ({line}.to(tl.int64) {terms})")
        results = f"tl.where({error} {self.pick('!=', '==', '<')} 0, -1, {self.line})", f"({error} >> 32).to(tl.int32)"
        loaded = f"tl.load({self.array('in', 'int32', 1, 9)} + {self.line}, {error} == 0, 0)"
        self.keep(self.pick(*results, results[0], loaded), (self.size,), "int32")

    def hashed_start(self):
        """A table is read from a place that a hash picks, which may lie before the pointer."""
        slots = self.pick(16, 64, 64, 256, 1024, 1000, 48)
        modulus = self.number(slots)
        table = f"{self.array('in', self.pick('int32', 'float16', 'int8'), -9, 9)} + {16 * slots}"
        total = self.let("total", f"{self.line} * 0")
        with self.repeated(self.pick(1, 3, 5)) as index:
            key = f"pid + {self.pick(index, index, '0')} + {self.number(self.pick(1, 2, 16))}"
            # A product of aligned numbers that are not negative looks like the start of a whole vector.
            aligned = f"({key}) * {self.number(self.pick(1103515248, 3 << 28, 1 << 30, 1_664_525 * 1024))}"
            start = self.let("h", aligned) if self.chance(0.6) else self.hashed(key)
            place = self.pick(
                f"({start} + {self.line}) % {modulus}",
                f"({start} + {self.line}) // {self.pick(4, 16)} % {modulus}",
                f"({start} + {self.line}) % {modulus}",
                f"({start} % {modulus} + {self.line}) % {modulus}",
                f"{start} % {modulus} * {self.pick(1, 16)} + {self.line}",
                f"(({start} + {self.line}) & {slots - 1})",
                f"({start} + {self.line}) // {1 << 26}",
            )
            self.write(f"{total} += tl.load({table} + ({place})).to(tl.int32)")
        self.keep(total, (self.size,), "int32")

    def masked_off(self):
        """Only the first few rows exist, and the offsets of the others overflow."""
        size = self.pick(4096, 8192) if self.warps >= 4 else 4096
        stride = 2**31 // size + self.pick(160, 1024, 16_812, 16_816, 40_001)
        line = f"tl.arange(0, {size})"
        row = self.let("row", self.pick(line, f"{size - 1} - {line}", f"{size - 1} - {line}", f"{line} ^ {size - 1}"))
        live = self.let("live", f"{row} < {self.number(3)}")
        address = f"{self.array('in', 'int8', 1, 9)} + pid + {row} * {self.number(stride)}"
        found = self.let("x", f"tl.load({address}, {live}, 0).to(tl.int32)")
        value = self.pick(
            found, f"tl.cumsum({found}, 0)", f"tl.cumsum({found}, 0, reverse=True)", f"tl.sum({found}) + {row}"
        )
        self.write(f"tl.store({self.array('out', 'int32')} + pid * 3 + {row}, {value}, {live})")

    def wrap_back(self):
        """An offset leaves the range of int32 and comes back into the array."""
        away = self.choice(_LARGE)
        factor = self.pick(1, 3, 16)
        gone = self.let("h", f"({self.line} + {self.number(away)}) * {factor}")
        offsets = self.let("h", f"{gone} + {self.number(wrapped(-away * factor))}")
        self.keep(f"tl.load({self.array('in', 'int32', -9, 9)} + {offsets})", (self.size,), "int32")

    def count_by_steps(self):
        """A loop whose step is known only at run time, or whose index ends next to a limit of int32."""
        step = self.pick(-1, -3, -16, -self.size, 2, self.size, -(1 << 29), 1 << 29)
        trips = self.pick(0, 1, 3, 3, 5) if abs(step) < 1 << 29 else 3
        edge = _GREATEST if step > 0 else -_GREATEST
        stop = self.pick(0, -1, 7, edge)
        start = stop - step * trips + self.pick(0, 0, step // 2) * (trips > 0)
        loaded = f"tl.load({self.array('steps', 'int32', step, step)} + pid)"
        stride = self.pick(self.argument(step), self.argument(step), loaded, f"-{self.argument(-step)}", str(step))
        hint = self.pick("", "", ", num_stages=3", ", loop_unroll_factor=2")
        total = self.let("total", f"{self.line}.to(tl.int64)")
        index = self.name("i")
        data = f"{self.array('in', 'int32')} + {8 * self.size}"
        with self.under(f"for {index} in tl.range({self.number(start)}, {self.number(stop)}, {stride}{hint}):"):
            place = index if abs(stop) < 8 and abs(step) < 1 << 29 else f"{index} % 64"
            terms = f"tl.load({data} + {place} + {self.line})", f"({index} * {self.large()} + {self.line})"
            self.write(f"{total} = {total} * 3 + {self.choice(terms)}.to(tl.int64)")
        self.keep(total, (self.size,), "int64")
