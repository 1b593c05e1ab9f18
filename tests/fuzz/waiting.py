"""The ways in which one program waits for another.

All the spins of a program share one allowance of tries. When that is spent the program says so in the array `gave_up`
and goes on, so a fault shows as a wrong answer and not as a hang.
"""

import contextlib

from . import assembly
from .case import Draft, Sharing

TRIES = 1 << 16  # at least 10 ms on a GPU, where no honest wait here takes one


class Waiting(Draft):
    def __init__(self, seed):
        super().__init__(seed)
        self.gave_up = self.flags("gave_up")
        self.write("tries = tl.full((), 0, tl.int32)")

    def flags(self, stem, dtype="int32", sharing=Sharing.CONTENDED):
        """An array of zeros."""
        return self.array(stem, dtype, 0, 0, sharing)

    def poll(self, address, dtype):
        """What reads a flag that is not negative, and whether that acquires."""
        acquires = self.chance(0.6)
        way = self.pick("atomic", "atomic", "asm", "volatile", "volatile")
        if way == "volatile":
            return f"tl.load({address}, volatile=True)", False
        if way == "asm":
            order = self.pick("acquire.gpu", "acquire.sys") if acquires else self.pick("relaxed.gpu", "volatile")
            return assembly.load(address, order, dtype), acquires
        name = self.pick("add", "add", "or", "max")
        order = self.ordering("acquire") if acquires else ", sem='relaxed'"
        return f"tl.atomic_{name}({address}, 0{order})", acquires

    def spin(self, reading, is_early):
        """Evaluates `reading` until `is_early`, a comparison such as `< 3`, is false. Gives its last value's name."""
        seen = self.let("seen", reading)
        form = self.randrange(4)
        if form == 0:
            with self.under(f"for _ in range(tries, {TRIES}):"):
                with self.under(f"if not {seen} {is_early}:"):
                    self.write("break")
                self.write(f"{seen} = {reading}")
                self.write("tries += 1")
        else:
            both = f"{seen} {is_early} and tries < {TRIES}" if form == 1 else f"({seen} {is_early}) & (tries < {TRIES})"
            with self.under(f"while {both}:"):
                self.write(f"{seen} = {reading}")
                self.write("tries += 1")
        self.report()
        return seen

    def spin_blindly(self, reading, is_early):
        """As `spin`, for a value that is not needed afterwards."""
        if self.chance(0.4):
            self.spin(reading, is_early)
            return
        with self.under(f"while ({reading} {is_early}) & (tries < {TRIES}):"):
            self.write("tries += 1")
        self.report()

    def report(self):
        self.write(f"tl.store({self.gave_up}, 1, tries >= {TRIES})")

    def acquire(self, address):
        self.write(f"tl.atomic_add({address}, 0{self.ordering('acquire')})")

    def release(self, name, address, value):
        """An atomic that publishes all that the program has stored."""
        if self.chance(0.25):
            self.write("tl.debug_barrier()")
        self.write(f"tl.atomic_{name}({address}, {value}{self.ordering('release')})")

    def wait_for(self, address, target):
        """Waits until an int32 has reached a target, and acquires what was published with it."""
        if self.chance(0.2):
            acquires = self.chance(0.7)
            order = "acquire.gpu" if acquires else "relaxed.gpu"
            goal = self.let("goal", f"tries * 0 + {target}")
            self.write(f"tries = {assembly.spin(address, goal, 'tries', TRIES, order)}")
            self.report()
        else:
            reading, acquires = self.poll(address, "int32")
            self.spin_blindly(reading, f"< {target}")
        if not acquires:
            self.acquire(address)

    def mutex(self):
        """Makes an array of locks. Gives a context manager that holds the one at an index."""
        locks = self.flags("locks")
        tickets = self.flags("tickets") if self.chance(0.3) else None

        @contextlib.contextmanager
        def holding(index):
            lock = self.let("p", f"{locks} + ({index}) * {spacing}")
            if tickets:
                self.wait_for(lock, self.let("ticket", f"tl.atomic_add({tickets} + {index}, 1{self.ordering()})"))
            else:
                attempt = self.pick(f"cas({lock}, 0, 1", f"cas({lock}, 0, 1", f"xchg({lock}, 1", f"or({lock}, 1")
                self.spin_blindly(f"tl.atomic_{attempt}{self.ordering('acquire')})", self.pick("== 1", "!= 0"))
            yield
            name, value = ("add", 1) if tickets else self.pick(("xchg", 0), ("xchg", 0), ("and", 0), ("add", -1))
            self.release(name, lock, value)

        spacing = self.pick(1, 1, 32)
        return holding
