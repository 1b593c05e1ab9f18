"""A generated kernel with its arguments and options: how it is written, and how it is checked."""

import ast
import collections
import contextlib
import enum
import itertools
import linecache
import math
import os
import random
import re
import types
import zlib

import attrs
import numpy as np

import minitri
import minitri.language as tl
from minitri import settings
from minitri.tools.tensor_descriptor import TensorDescriptor

from .drift import lagging
from .reference import DTYPES, Language, Memory, Pointer, Undefined

HELPERS = {
    "first_largest": """(a, i, b, j):
    wins = (a > b) | ((a == b) & (i < j))
    return tl.where(wins, a, b), tl.where(wins, i, j)""",
    "sum_and_least": """(a, b, c, d):
    return a + c, tl.minimum(b, d)""",
    "compose": """(a, b, c, d):
    return a * c, b * c + d""",
}
MARGIN = 40  # elements after a written array, where a GPU would not notice a stray store
_COUNTERS = collections.defaultdict(itertools.count)


def _next_seed():
    """Each test counts its own arrays, so that its data does not depend on which tests ran before it."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    return zlib.crc32(test.encode()) + next(_COUNTERS[test])


class Sharing(enum.IntEnum):
    """How programs share an array. Each way allows all that the ones before it do."""

    ORDERLY = 0  # the reference sees to it that they do not race
    CONTENDED = 1  # they synchronise, so that it ends the same in any order
    UNDETERMINED = 2  # it may end with any values
    COMMON = 3  # all the replicas of a soak use the one array


@attrs.frozen
class Array:
    """A pointer argument, `skew` elements past an aligned address. Equal arrays are the same memory."""

    dtype: str
    low: int = -3
    high: int = 3
    skew: int = 0
    seed: int = attrs.Factory(_next_seed)
    sharing: Sharing = attrs.field(default=Sharing.ORDERLY, repr=lambda sharing: sharing.name)

    def in_numpy(self, language, memory):
        return Pointer(memory)

    def over(self, values):
        return values


@attrs.frozen
class View:
    """A pointer argument, `offset` elements into an array."""

    array: Array
    offset: int

    def in_numpy(self, language, memory):
        memory.reserve(self.offset + 1)
        return Pointer(memory, self.offset)

    def over(self, values):
        return values[self.offset :]


@attrs.frozen
class Descriptor:
    """A tensor descriptor that the host makes, `offset` elements into an array."""

    array: Array
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]

    def in_numpy(self, language, memory):
        # The copy engine may read anything within the shape, so all of it must exist.
        memory.reserve(self.offset + sum((extent - 1) * step for extent, step in zip(self.shape, self.strides)) + 1)
        return language.make_tensor_descriptor(Pointer(memory, self.offset), self.shape, self.strides, self.box)

    def over(self, values):
        return TensorDescriptor(values[self.offset :], self.shape, self.strides, self.box)


def array_of(argument):
    return argument if isinstance(argument, Array) else getattr(argument, "array", None)


@attrs.frozen
class Case:
    lines: tuple[str, ...]
    arguments: dict[str, Array | View | Descriptor | int]
    grid: tuple[int, ...]
    options: dict[str, object] = attrs.Factory(dict)
    slow_warps: int = 0  # a bit mask of the warps that the simulator holds back, for a test of one particular race
    sim_seed: int | None = None  # how the simulator varies the order of warps, if not as the settings say
    resident: int = 0  # if all programs must run at once, how many of them a multiprocessor has room for
    races: bool = False  # its programs race with each other on purpose

    @staticmethod
    def of(kernel, grid, *arguments, slow_warps=0, **options):
        """The case of a kernel that a person wrote. Its constants become its first lines."""
        keywords = [options.pop(name) for name in kernel.arg_names[len(arguments) :]]
        named = dict(zip(kernel.arg_names, (*arguments, *keywords), strict=True))
        constants = [f"{name}: tl.constexpr = {named.pop(name)}" for name in sorted(kernel.constexpr_names)]
        body = "\n".join(map(ast.unparse, kernel.parse().body[0].body))
        return Case((*constants, *body.splitlines()), named, grid, options, slow_warps)

    @property
    def source(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        helpers = "".join(f"@minitri.jit\ndef {name}{text}\n\n\n" for name, text in HELPERS.items() if name in body)
        return f"{helpers}@minitri.jit\ndef kernel({', '.join(self.arguments)}):\n{body}"

    def __str__(self):
        arguments = "".join(f"  {name} = {value}\n" for name, value in self.arguments.items())
        return f"{self.source}\n{arguments}  grid = {self.grid}, options = {self.options}, sim_seed = {self.sim_seed}"

    @property
    def arrays(self):
        """Each array, with the name of the first argument that points into it."""
        names = {}
        for name, argument in self.arguments.items():
            if array := array_of(argument):
                names.setdefault(array, name)
        return names

    @property
    def is_contended(self):
        return any(array.sharing >= Sharing.CONTENDED for array in self.arrays)

    def reference(self, varied=()):
        """Each array's memory after NumPy has run the kernel. `varied` arrays get other data. May raise `Undefined`."""
        memories = {}
        for array in self.arrays:
            seed = array.seed + (array in varied)
            memories[array] = Memory(DTYPES[array.dtype], array.low, array.high, seed, array.sharing > Sharing.ORDERLY)
        language = Language(self.grid, self.options.get("num_warps", 4))
        names = {"tl": language, "range": language.range, "minitri": types.SimpleNamespace(jit=lambda plain: plain)}
        exec(re.sub(r"(?m)^( *while) (.*):$", r"\1 tl.goes_on(\2):", self.source), names)
        given = [x.in_numpy(language, memories[array_of(x)]) if array_of(x) else x for x in self.arguments.values()]
        language.run(names["kernel"], given, self.is_contended)
        return memories

    def inputs(self, memories):
        """What to pass for each array, view and descriptor."""
        return self.pointing_into({array: _placed(memory, array.skew) for array, memory in memories.items()})

    def pointing_into(self, arrays):
        return arrays | {x: x.over(arrays[array_of(x)]) for x in self.arguments.values() if array_of(x)}

    def tolerated(self):
        """A context in which the simulator does not report what this kernel does on purpose."""
        return settings.override(sim_checks=[*settings.sim_checks(), *["-grid_races"] * self.races])

    def check(self, memories=None):
        """Compile, run and compare. Gives the compiled kernel."""
        seeded = {} if self.sim_seed is None else {"sim_seed": self.sim_seed}
        with defined(self.source) as kernel, self.tolerated(), settings.override(**seeded), lagging(self.slow_warps):
            compiled = self._launch(kernel, memories or self.reference())
            # The same code will serve any value of the arguments whose alignment it claims not to rely on.
            program = compiled.program
            free = [name for at, name in enumerate(program.parameter_names) if at not in program.sensitive]
            nudged = {name: x + 1 for name in free if type(x := self.arguments.get(name)) is int and x and x % 2 == 0}
            if nudged and not self.is_contended:  # other numbers might break the programs' protocol
                with contextlib.suppress(Undefined):
                    other = attrs.evolve(self, arguments=self.arguments | nudged)
                    other._launch(kernel, other.reference())
        return compiled

    def assemble(self, memories):
        """Compile, and have ptxas make machine code for the target. Gives the compiled kernel."""
        arrays = self.inputs(memories)
        with defined(self.source) as kernel:
            given = (arrays.get(x, x) for x in self.arguments.values())
            compiled = kernel.warmup(*given, grid=self.grid, **self.options)
            assert compiled.asm["cubin"]
        return compiled

    def _launch(self, kernel, memories):
        arrays = self.inputs(memories)
        compiled = kernel[self.grid](*(arrays.get(x, x) for x in self.arguments.values()), **self.options)
        for array, name in self.arrays.items():
            if array.sharing < Sharing.UNDETERMINED:
                assert_right(name, arrays[array], memories[array])
        return compiled


def assert_right(name, actual, memory):
    expected = memory.values[: len(actual)]
    wrong = np.flatnonzero(actual != expected)
    assert not len(wrong), (
        f"`{name}` is wrong in {len(wrong)} places: at {wrong[:4]} it holds {actual[wrong[:4]]}, "
        f"not {expected[wrong[:4]]}"
    )


def compare(kernel, grid, *arguments, **options):
    """Checks a kernel against NumPy, on random arrays. Gives the compiled kernel."""
    return Case.of(kernel, grid, *arguments, **options).check()


def _placed(memory, skew):
    values = memory.before[: memory.used + MARGIN * memory.written.any()]
    room = np.empty((skew + len(values)) * values.itemsize + 256, np.uint8)
    array = room[-room.ctypes.data % 256 + skew * values.itemsize :][: values.nbytes].view(values.dtype)
    array[:] = values
    return array


FILE = "<generated kernel>"


@contextlib.contextmanager
def defined(source):
    """The function `kernel` of some text, which Python remembers as if it were a file."""
    linecache.cache[FILE] = len(source), None, source.splitlines(keepends=True), FILE
    names = {"minitri": minitri, "tl": tl, "__name__": "generated"}
    try:
        exec(compile(source, FILE, "exec"), names)
        yield names["kernel"]
    finally:
        linecache.cache.pop(FILE, None)


def along(text, axis, rank):
    return text if rank == 1 else f"({text})[{', '.join(':' if at == axis else 'None' for at in range(rank))}]"


def packed(shape, first_line=None, by_columns=False):
    """The offsets of a block that has no gaps."""
    terms = []
    for axis, extent in enumerate(shape):
        line = first_line if first_line and axis == 0 else f"tl.arange(0, {extent})"
        stride = math.prod(shape[:axis] if by_columns else shape[axis + 1 :])
        terms.append(along(line, axis, len(shape)) + f" * {stride}" * (stride > 1))
    return f"({' + '.join(terms)})"


class Draft(random.Random):
    """A kernel being written."""

    resident = 0
    races = False

    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.arguments, self.depth, self.numbers = [], {}, 0, itertools.count()
        self.tidiness = self.choice([0.6, 0.9, 1, 1])  # the fast paths need everything to be aligned at once

    def chance(self, probability):
        return self.random() < probability

    def pick(self, *choices):
        return self.choice(choices)

    def is_tidy(self):
        return self.chance(self.tidiness)

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def let(self, stem, expression):
        name = self.name(stem)
        self.write(f"{name} = {expression}")
        return name

    @contextlib.contextmanager
    def under(self, header):
        self.write(header)
        self.depth += 1
        yield
        self.depth -= 1

    def array(self, stem, dtype, low=-3, high=3, sharing=Sharing.ORDERLY):
        name, skew = self.name(stem), 0 if self.is_tidy() else self.pick(1, 2, 3, 4, 8)
        low = max(low, 0) if dtype.startswith("u") or dtype == "int1" else low
        self.arguments[name] = Array(dtype, low, 1 if dtype == "int1" else high, skew, self.getrandbits(32), sharing)
        return name

    def alias(self, name, offset=0):
        """Another argument for an array, or for the part of it from `offset`."""
        array = self.arguments[name]
        return self.argument(View(array, offset) if offset else array, "alias")

    def argument(self, number, stem="n"):
        name = self.name(stem)
        self.arguments[name] = number
        return name

    def number(self, number, stem="n"):
        """A literal, or an argument."""
        return self.argument(number, stem) if self.chance(0.6) else f"({number})" if number < 0 else str(number)

    def scrambled(self, shape):
        """The offsets of `packed`, probably in an order that gives each element to another thread."""
        line = f"tl.arange(0, {shape[0]})"
        first_line = self.pick(line, f"({shape[0] - 1} - {line})", f"({line} ^ {shape[0] // 2})")
        return packed(shape, first_line, by_columns=self.chance(0.4))

    def ordering(self, least="relaxed"):
        """An atomic's last arguments."""
        weak = ("relaxed", "relaxed", "acquire", "release") if least == "relaxed" else (least, least)
        sem = self.pick(None, *weak, "acq_rel")
        return f", sem='{sem}'" * bool(sem) + self.pick("", "", "", "", ", scope='gpu'", ", scope='sys'")

    def finish(self, grid, **options):
        return Case(tuple(self.lines), self.arguments, grid, options, resident=self.resident, races=self.races)
