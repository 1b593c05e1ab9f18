"""Programs that take their work from one queue, so that who does what differs from launch to launch."""

import contextlib
import math

from .case import Sharing, packed
from .operands import TidyDots
from .streams import Streams
from .waiting import Waiting


class Taking(Waiting):
    @contextlib.contextmanager
    def items(self, name, total):
        """A loop in which `name` is each of the items that this program gets."""
        ticket = f"tl.atomic_add({self.flags('queue')}, 1{self.ordering()})"
        bound = self.number(total)
        form = self.randrange(4)
        if form == 0:
            with self.under(self.pick("while True:", f"for _ in range({total + 1}):")):
                self.write(f"{name} = {ticket}")
                with self.under(f"if {name} >= {bound}:"):
                    self.write("break")
                yield
            return
        starts_at_own = self.chance(0.5)
        following = f"{ticket} + tl.num_programs(0)" if starts_at_own else ticket
        self.write(f"following = {'tl.program_id(0)' if starts_at_own else ticket}")
        with self.under(f"while following < {bound}:"):
            self.write(f"{name} = following")
            if form == 1:  # the next ticket is on its way during the work
                self.write(f"following = {following}")
            yield
            if form != 1:
                self.write(f"following = {following}")


class Queues(Taking, Streams):
    def program_count(self):
        return 2 if self.chance(0.4) else self.pick(3, 4, 6)

    def work(self):
        self.busyness = self.pick(0, 0.6, 1)
        self.write("own = pid")
        with self.items("pid", self.pick(3, 7, 10)):
            value, shape, dtype = self.block()
            self.surround()
            if self.count == 2 and self.chance(0.7):  # even the smallest device keeps two programs resident
                self.follow(value, shape, dtype)
            else:
                self.keep(value, shape, dtype)
            self.write(f"tl.atomic_add({self.array('done', 'int32')} + pid, 1{self.ordering()})")
        self.write("pid = own")

    def follow(self, value, shape, dtype):
        """An item needs the result of an earlier one, as the tasks of a megakernel do."""
        size = math.prod(shape)
        distance = self.pick(1, 1, 2, 3)
        results = self.array("results", dtype, sharing=Sharing.CONTENDED)
        ready = self.flags("ready")
        with self.under(f"if pid >= {distance}:"):
            self.wait_for(f"{ready} + (pid - {distance})", 1)
            self.write(f"{value} += tl.load({results} + (pid - {distance}) * {size} + {self.scrambled(shape)})")
        self.write(f"tl.store({results} + pid * {size} + {packed(shape)}, {value})")
        self.release("xchg", f"{ready} + pid", 1)


class TileQueues(Taking, TidyDots):
    skipping = 0

    def tile_counts(self):
        return self.pick((3, 1), (2, 2), (3, 2), (1, 5))

    def batch_count(self, counts):
        return 1

    @contextlib.contextmanager
    def programs(self, counts, batches):
        self.batches = batches
        with self.items("tile", counts[0] * counts[1]):
            self.place_tile(counts)
            yield (self.pick(2, 3),)
