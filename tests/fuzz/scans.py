"""Single-pass scans, in which each program looks back over what earlier programs have published."""

from .case import Sharing
from .streams import Streams
from .waiting import TRIES, Waiting

_PARTIAL = 1 << 29  # the flag holds its own tile's sum
_FINAL = 1 << 30  # the flag holds the sum of all the tiles up to its own


class Scans(Waiting, Streams):
    def program_count(self):
        return self.pick(4, 8, 12, 16, 24)

    def identity(self):
        if self.chance(0.7):
            return super().identity()
        return f"tl.atomic_add({self.flags('tickets')}, 1{self.ordering()})"

    def surround(self):
        if self.count <= 12:  # the reference's time grows with the programs
            super().surround()

    def work(self):
        size = self.warps * self.pick(32, 128, 256, 512)
        bins = self.pick(1, 2, 3, 4)
        at = self.let("at", f"pid * {size} + tl.arange(0, {size})")
        keys = self.let("x", f"tl.load({self.array('in', self.pick('int32', 'int8', 'int64'), 0, bins)} + {at})")
        ranks = self.array("out", self.pick("int32", "int64"))
        look_back = self.pick(
            self.packed_flags, self.packed_flags, self.packed_flags, self.window, self.apart, self.chain
        )
        with self.repeated(bins) as index:
            hits = self.let("hits", f"({keys} == {index}).to(tl.int32)")
            before = look_back(hits, size, f"{index} * {self.count}")
            counted = self.pick(f"tl.cumsum({hits}, 0)", f"tl.cumsum({hits}, 0)", f"tl.sum({hits})", hits)
            self.write(f"tl.store({ranks} + {at}, {before} + {counted}, {hits} != 0)")
            self.surround()

    def publish(self, address, value):
        """A flag that holds its own data needs no ordering."""
        stores = [f"tl.store({address}, {value}{hint})" for hint in ("", ", cache_modifier='.cg'")]
        self.write(self.pick(*stores, f"tl.atomic_xchg({address}, {value}{self.ordering()})"))

    def step_back(self, other, is_final):
        form = self.randrange(4)
        if form < 2:
            self.write(f"{other} = tl.where({is_final}, -1, {other} - 1)")
            return
        with self.under(f"if {is_final}:"):
            self.write("break" if form == 2 else f"{other} = pid * 0")
        self.write(f"{other} -= 1")

    def packed_flags(self, hits, size, row):
        dtype = self.pick("int32", "int32", "int64")
        flags = self.let("p", f"{self.flags('flags', dtype)} + {row}")
        own = self.let("own", f"tl.sum({hits}).to(tl.{dtype})")
        self.publish(f"{flags} + pid", f"{own} | {_PARTIAL}")
        before = self.let("before", f"tl.full((), 0, tl.{dtype})")
        other = self.let("other", "pid - 1")
        with self.under(f"while {other} >= 0:"):
            flag = self.spin(self.poll(f"{flags} + {other}", dtype)[0], "== 0")
            self.write(f"{before} += {flag} & {_PARTIAL - 1}")
            if self.chance(0.2):  # a reduction, whose barriers all warps must meet equally often
                self.write(f"{before} += tl.sum({hits} + {other}) - {other} * {size} - {own}")
            self.step_back(other, f"({flag} & {_FINAL}) != 0")
        self.publish(f"{flags} + pid", f"({before} + {own}) | {_FINAL}")
        return before

    def window(self, hits, size, row):
        """Reads the flags of all earlier programs at once, until none is missing."""
        flags = self.let("p", f"{self.flags('flags')} + {row}")
        self.publish(f"{flags} + pid", f"tl.sum({hits}) | {_PARTIAL}")
        line = self.let("line", f"tl.arange(0, {self.pick(32, 32, 64, 256)})")
        reading = f"tl.load({flags} + {line}, {line} < pid, {_PARTIAL}, volatile=True)"
        seen = self.let("seen", reading)
        with self.under(f"while (tl.min({seen}) == 0) & (tries < {TRIES}):"):
            self.write(f"{seen} = {reading}")
            self.write("tries += 1")
        self.report()
        return self.let("before", f"tl.sum({seen} & {_PARTIAL - 1})")

    def sums(self, hits, size):
        """What a program publishes beside a flag: a sum, or a block of them. Gives it, its offsets and its size."""
        width = self.pick(1, 1, 4, 32, size)
        if width == 1:
            return self.let("own", f"tl.sum({hits})"), "0", 1
        own = self.let("own", f"tl.sum(tl.reshape({hits}, ({size // width}, {width})), 0)")
        return own, f"tl.arange(0, {width})", width

    def apart(self, hits, size, row):
        """A state of 1 publishes the partial sums, and one of 2 the final ones."""
        own, line, width = self.sums(hits, size)
        states = self.let("p", f"{self.flags('states')} + {row}")
        values = self.let(
            "p", f"{self.array('sums', 'int32', sharing=Sharing.CONTENDED)} + {row} * {2 * width} + {line}"
        )
        self.write(f"tl.store({values} + pid * {2 * width}, {own})")
        self.release("xchg", f"{states} + pid", 1)
        before = self.let("before", f"{own} * 0")
        other = self.let("other", "pid - 1")
        with self.under(f"while {other} >= 0:"):
            reading, acquires = self.poll(f"{states} + {other}", "int32")
            state = self.spin(reading, "== 0")
            if not acquires:
                self.acquire(f"{states} + {other}")
            self.write(f"{before} += tl.load({values} + ({other} * 2 + {state} // 2) * {width})")
            self.step_back(other, f"{state} == 2")
        self.write(f"tl.store({values} + (pid * 2 + 1) * {width}, {before} + {own})")
        self.release(*self.pick(("xchg", f"{states} + pid", 2), ("add", f"{states} + pid", 1)))
        return before if width == 1 else self.let("before", f"tl.sum({before})")

    def chain(self, hits, size, row):
        """Each program waits for the one before it, and adds to a total that all of them use."""
        own, line, width = self.sums(hits, size)
        turn = self.let("p", f"{self.flags('turns')} + {row}")
        total = self.let("p", f"{self.array('sums', 'int32', sharing=Sharing.CONTENDED)} + {row} * {width} + {line}")
        self.wait_for(turn, "pid")
        before = self.let("before", f"tl.load({total})")
        self.write(f"tl.store({total}, {before} + {own})")
        self.release(*self.pick(("xchg", turn, "pid + 1"), ("add", turn, 1)))
        return before if width == 1 else self.let("before", f"tl.sum({before})")
