"""A generated kernel with its arguments and options: how it is written, and how it is checked."""

import ast
import contextlib
import itertools
import linecache
import random
import types

import attrs
import numpy as np

import minitri
import minitri.language as tl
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
_MARGIN = 40  # elements after a written array, where a GPU would not notice a stray store


@attrs.frozen
class Array:
    """A pointer argument, `skew` elements past an aligned address. Equal arrays are the same memory."""

    dtype: str
    low: int = -3
    high: int = 3
    skew: int = 0
    seed: int = attrs.Factory(itertools.count().__next__)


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
    return argument.array if isinstance(argument, Descriptor) else argument if isinstance(argument, Array) else None


@attrs.frozen
class Case:
    lines: tuple[str, ...]
    arguments: dict[str, Array | Descriptor | int]
    grid: tuple[int, ...]
    options: dict[str, object] = attrs.Factory(dict)
    slow_warps: int = 0  # a bit mask, for the simulator

    @staticmethod
    def of(kernel, grid, *arguments, slow_warps=0, **options):
        """The case of a kernel that a person wrote. Its constants become its first lines."""
        named = dict(zip(kernel.arg_names, arguments, strict=True))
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
        return (
            f"{self.source}\n{arguments}  grid = {self.grid}, options = {self.options}, slow_warps = {self.slow_warps}"
        )

    def reference(self):
        """Each array's memory after NumPy has run the kernel. May raise `Undefined`."""
        arrays = set(filter(None, map(array_of, self.arguments.values())))
        memories = {each: Memory(DTYPES[each.dtype], each.low, each.high, each.seed) for each in arrays}
        language = Language(self.grid)
        names = {"tl": language, "range": language.range, "minitri": types.SimpleNamespace(jit=lambda plain: plain)}
        exec(self.source, names)
        given = {array: Pointer(memory) for array, memory in memories.items()}
        given |= {x: x.in_numpy(language, memories[x.array]) for x in self._descriptors()}
        language.run(names["kernel"], [given.get(x, x) for x in self.arguments.values()])
        return memories

    def _descriptors(self):
        return [each for each in self.arguments.values() if isinstance(each, Descriptor)]

    def inputs(self, memories):
        """What to pass for each array and each descriptor."""
        arrays = {array: _placed(memory, array.skew) for array, memory in memories.items()}
        return arrays | {each: each.over(arrays[each.array]) for each in self._descriptors()}

    def check(self, memories=None):
        """Compile, run and compare. Gives the compiled kernel."""
        with defined(self.source) as kernel, lagging(self.slow_warps):
            compiled = self._launch(kernel, memories or self.reference())
            # The same code will serve any value of the arguments whose alignment it claims not to rely on.
            program = compiled.program
            free = [name for at, name in enumerate(program.parameter_names) if at not in program.sensitive]
            nudged = {name: x + 1 for name in free if type(x := self.arguments.get(name)) is int and x and x % 2 == 0}
            if nudged:
                with contextlib.suppress(Undefined):
                    other = attrs.evolve(self, arguments=self.arguments | nudged)
                    other._launch(kernel, other.reference())
        return compiled

    def _launch(self, kernel, memories):
        arrays = self.inputs(memories)
        compiled = kernel[self.grid](*(arrays.get(x, x) for x in self.arguments.values()), **self.options)
        for name, argument in self.arguments.items():
            if array := array_of(argument):
                actual, expected = arrays[array], memories[array].values[: len(arrays[array])]
                wrong = np.flatnonzero(actual != expected)
                assert not len(wrong), (
                    f"`{name}` is wrong in {len(wrong)} places: at {wrong[:8]} it holds {actual[wrong[:8]]}, "
                    f"not {expected[wrong[:8]]}"
                )
        return compiled


def compare(kernel, grid, *arguments, **options):
    """Checks a kernel against NumPy, on random arrays. Gives the compiled kernel."""
    return Case.of(kernel, grid, *arguments, **options).check()


def _placed(memory, skew):
    values = memory.before[: memory.used + _MARGIN * memory.written.any()]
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


class Draft(random.Random):
    """A kernel being written."""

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

    def array(self, stem, dtype, low=-3, high=3):
        name, skew = self.name(stem), 0 if self.is_tidy() else self.pick(1, 2, 3, 4, 8)
        low = max(low, 0) if dtype.startswith("u") or dtype == "int1" else low
        self.arguments[name] = Array(dtype, low, 1 if dtype == "int1" else high, skew, self.getrandbits(32))
        return name

    def argument(self, number, stem="n"):
        name = self.name(stem)
        self.arguments[name] = number
        return name

    def number(self, number, stem="n"):
        """A literal, or an argument."""
        return self.argument(number, stem) if self.chance(0.6) else f"({number})" if number < 0 else str(number)

    def ordering(self):
        """An atomic's last arguments."""
        sem = self.pick(None, "relaxed", "relaxed", "acquire", "release", "acq_rel")
        return f", sem='{sem}'" * bool(sem) + self.pick("", "", "", "", ", scope='gpu'", ", scope='sys'")

    def finish(self, grid, **options):
        return Case(tuple(self.lines), self.arguments, grid, options)
