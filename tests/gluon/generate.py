"""Random Gluon kernels, each with the answer that NumPy gives. `python -m tests.gluon.generate FIRST COUNT` runs many.

A kernel takes one block of int32 through a chain of steps. Each draws its layouts, over any number of warps and blocks.
"""

import math
import random
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

from minitri import settings
from minitri.errors import OutOfResources
from tests.support.kernels import load_module, write_module

HEAD = """
from minitri.experimental import gluon
from minitri.experimental.gluon import language as gl
from minitri.experimental.gluon.language.nvidia import hopper
from minitri.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier

@gluon.jit
def add(x, y):
    return x + y

@gluon.jit
def flat(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    return N * gl.arange(0, M, gl.SliceLayout(1, layout))[:, None] + gl.arange(0, N, gl.SliceLayout(0, layout))[None, :]

@gluon.constexpr_function
def triple(outputs, inputs):
    return "".join(f"mul.lo.s32 {y}, {x}, 3;" for y, x in zip(outputs[0], inputs[0]))

@gluon.jit
def idle():
    pass
"""
SCRATCH = 1 << 17  # elements


class Chain:
    """`x` is what the kernel's variable of that name holds, in the layout `self.layout`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        choice = self.random.choice
        self.blocks = choice([1, 1, 2, 2, 4, 8])
        self.warps = choice([1, 2, 4, 4, 8])
        self.is_worker = self.random.random() < 0.25
        shape = choice([2, 8, 16, 32, 64]), choice([4, 16, 32, 64])
        numbers = np.random.default_rng(seed)
        self.x = self.given = numbers.integers(-99, 99, shape, np.int32)
        self.scratch = numbers.integers(-99, 99, SCRATCH, np.int32)
        self.scratch_after = self.scratch.copy()
        self.used = 0
        self.layout = self.distributed()
        self.lines = [f"x = gl.load(x_ptr + {self.places()})"]
        for _ in range(self.random.randint(2, 7)):
            choice(STEPS)(self)
            if self.random.random() < 0.3:  # so that a step's result often has no use but to be stored in a buffer
                self.through_a_buffer()
        self.lines.append(f"gl.store(out_ptr + {self.places()}, x)")

    @property
    def source(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        call = "work(x_ptr, out_ptr, scratch_ptr, two)"
        if self.is_worker:
            call = f"gl.warp_specialize([(idle, ()), (work, (x_ptr, out_ptr, scratch_ptr, two))], [{self.warps}])"
        parameters = "(x_ptr, out_ptr, scratch_ptr, two):\n"
        return f"{HEAD}\n@gluon.jit\ndef work{parameters}{body}\n@gluon.jit\ndef kernel{parameters}    {call}\n"

    def check(self, folder):
        out = np.zeros_like(self.x, order="C")
        scratch = self.scratch.copy()
        kernel = load_module(write_module(folder, self.source)).kernel
        kernel[(1,)](self.given, out, scratch, 2, num_warps=4 if self.is_worker else self.warps, num_ctas=self.blocks)
        np.testing.assert_array_equal(out, self.x)
        np.testing.assert_array_equal(scratch, self.scratch_after)

    # Layouts

    def split(self, count):
        first = 1 << self.random.randint(0, int(math.log2(count)))
        return [first, count // first]

    def order(self):
        return self.random.choice([[0, 1], [1, 0]])

    def pieces(self):
        counts = [1, 1]
        bases = []
        axes = self.random.choice([[0, 1], [0, 1, None], [None]])
        for _ in range(int(math.log2(self.blocks))):
            axis = self.random.choice(axes)
            bases.append([0, 0])
            if axis is not None and counts[axis] < self.x.shape[axis]:
                bases[-1][axis] = counts[axis]
                counts[axis] *= 2
        self.random.shuffle(bases)
        return bases

    def distributed(self, pieces=None):
        pieces = self.pieces() if pieces is None else pieces
        warps = self.split(self.warps)
        sums = f"gl.NVMMADistributedLayout([2, 0], {warps}, [16, 8], {pieces})"
        sizes = [self.random.choice([1, 1, 2, 4]) for _ in range(2)]
        blocked = f"gl.BlockedLayout({sizes}, {self.split(32)}, {warps}, {self.order()}, {pieces})"
        operand = f"gl.DotOperandLayout({self.random.randint(0, 1)}, {sums}, {self.random.choice([1, 2, 4])})"
        return self.random.choice([blocked, blocked, blocked, sums, operand])

    def buffer(self, pieces=None, value="x"):
        pieces = self.pieces() if pieces is None else pieces
        swizzle = ", ".join(str(self.random.choice([1, 2, 4])) for _ in range(3))
        layout = f"gl.SwizzledSharedLayout({swizzle}, {self.order()}, {pieces})"
        name = f"buffer{len(self.lines)}"
        self.lines.append(f"{name} = gl.allocate_shared_memory(gl.int32, {list(self.x.shape)}, {layout}, {value})")
        return name

    def places(self):
        return f"flat({self.x.shape[0]}, {self.x.shape[1]}, {self.layout})"

    def take_scratch(self, size):
        self.used += size
        return self.used - size, self.scratch_after[self.used - size : self.used]

    def assign(self, text, value):
        self.lines.append(f"x = {text}")
        self.x = np.asarray(value, np.int64).astype(np.int32)

    def rotation(self):
        """Indices along an axis that take each place once, as text and as an array."""
        axis = self.random.randint(0, 1)
        height, width = self.x.shape
        places = np.arange(self.x.size).reshape(self.x.shape)
        text = f"({self.places()} // {width} * 3 + {self.places()} % {width} * 5 + two) % {self.x.shape[axis]}"
        return axis, text, (places // width * 3 + places % width * 5 + 2) % self.x.shape[axis]

    # Steps

    def convert(self):
        self.layout = self.distributed()
        self.assign(f"gl.convert_layout(x, {self.layout})", self.x)

    def reduce(self):
        axis = self.random.randint(0, 1)
        name = self.random.choice(["sum", "max"])
        reduced = getattr(np, name)(self.x, axis, keepdims=True)
        self.assign(f"x - gl.expand_dims(gl.{name}(x, {axis}), {axis})", self.x - reduced)

    def branch(self):
        self.lines.append("if gl.sum(x) & 1:")
        before = self.x
        self.lines.append(f"    x = gl.convert_layout(gl.convert_layout(x, {self.distributed()}) + 1, {self.layout})")
        self.x = before + np.int32(before.sum() & 1)

    def scan(self):
        axis = self.random.randint(0, 1)
        reverse = self.random.random() < 0.3
        flip = (lambda each: np.flip(each, axis)) if reverse else np.asarray
        self.assign(f"gl.associative_scan(x, {axis}, add, reverse={reverse})", flip(flip(self.x).cumsum(axis)))

    def rearrange(self):
        height, width = self.x.shape
        if self.random.random() < 0.5:
            self.assign("gl.permute(x, (1, 0))", self.x.T)
        else:
            self.assign(f"gl.reshape(x, [{width}, {height}])", self.x.reshape(width, height))
        self.convert()

    def pair(self):
        self.lines.append("low, high = gl.split(gl.join(x, x * 5))")
        self.assign(f"gl.convert_layout(high - low, {self.layout})", 4 * self.x)

    def through_a_buffer(self):
        buffer = self.buffer()
        if self.random.random() < 0.4:
            buffer += ".permute((1, 0))"
            self.x = self.x.T
        self.layout = self.distributed()
        self.assign(f"{buffer}.load({self.layout})", self.x)

    def loop(self):
        buffer = self.buffer()
        other = self.distributed()
        self.lines += [
            "for _ in range(two):",
            f"    {buffer}.store({buffer}.load({other}) + 1)",
            f"    x += {buffer}.load({self.layout}) + gl.max(x)",
        ]
        kept = self.x
        for step in 1, 2:
            self.x = self.x + (kept + step) + self.x.max()

    def gather(self):
        axis, text, at = self.rotation()
        source = f"gl.gather(x, {text}, {axis})"
        if self.blocks > 1 or self.random.random() < 0.6:
            source = f"{self.buffer()}.gather({text}, {axis})"
        self.assign(source, np.take_along_axis(self.x, at, axis))

    def scatter(self):
        """A block reaches only its own copy of a piece, so the buffer has no copies unless all the blocks are alike."""
        pieces = self.pieces()
        if not all(map(any, pieces)):
            pieces = [[0, 0]] * len(pieces)
            self.layout = self.distributed(pieces)
            self.assign(f"gl.convert_layout(x, {self.layout})", self.x)
        axis, text, at = self.rotation()
        buffer = self.buffer(pieces)
        self.lines.append(f"old = {buffer}.atomic_scatter_add(x, {text}, {axis})")
        moved = np.zeros_like(self.x)
        np.put_along_axis(moved, at, self.x, axis)
        old = np.take_along_axis(self.x, at, axis)
        self.assign(f"{buffer}.load({self.layout}) + 7 * old", self.x + moved + 7 * old)

    def atomic(self):
        start, memory = self.take_scratch(self.x.size)
        old = memory.reshape(self.x.shape).copy()
        memory += self.x.ravel()
        self.assign(f"gl.atomic_add(scratch_ptr + {start} + {self.places()}, x)", old)

    def scalar_atomic(self):
        start, memory = self.take_scratch(4)
        old = memory[0]
        memory[:1] += self.x.max()
        self.assign(f"x + gl.atomic_add(scratch_ptr + {start}, gl.max(x))", self.x + old)

    def update_in_place(self):
        start, memory = self.take_scratch(self.x.size)
        old = memory.reshape(self.x.shape).copy()
        memory[:] = self.x.ravel()
        self.lines.append(f"old = gl.load(scratch_ptr + {start} + {self.places()})")
        self.lines.append(f"gl.store(scratch_ptr + {start} + {self.places()}, x)")
        self.assign("old", old)

    def copy(self):
        pieces = self.pieces()
        start, memory = self.take_scratch(self.x.size)
        buffer = self.buffer(pieces, None)
        height, width = self.x.shape
        layout = f"gl.BlockedLayout([1, 1], {self.split(32)}, {self.split(self.warps)}, [1, 0], {pieces})"
        self.lines.append(f"async_copy.async_load({buffer}, scratch_ptr + {start} + flat({height}, {width}, {layout}))")
        self.lines += ["async_copy.commit_group()", "async_copy.wait_group(0)"]
        self.assign(f"x + {buffer}.load({self.layout})", self.x + memory.reshape(self.x.shape))

    def assembly(self):
        is_pure = self.random.random() < 0.5
        self.assign(f"gl.inline_asm(triple, ('=r', 'r'), [x], x.type, {is_pure})", 3 * self.x)

    def send(self):
        held = self.pieces()
        kept = self.pieces()
        if self.blocks == 1:
            return
        if not all(map(any, held + kept)):
            kept = held
        layout = f"gl.BlockedLayout([1, 2], {self.split(32)}, {self.split(self.warps)}, {self.order()}, {held})"
        buffer = self.buffer(kept, None)
        full = f"full{len(self.lines)}"
        self.lines += [
            f"{full} = mbarrier.allocate_mbarrier()",
            f"mbarrier.init({full}, 1)",
            f"mbarrier.expect({full}, {buffer}.nbytes_per_cta)",
            f"hopper.async_store({buffer}, gl.convert_layout(x, {layout}), {full})",
            f"mbarrier.wait({full}, 0)",
        ]
        self.assign(f"{buffer}.load({self.layout})", self.x)


STEPS = [
    getattr(Chain, name)
    for name in """convert reduce branch scan rearrange pair through_a_buffer loop gather scatter atomic scalar_atomic
    update_in_place copy assembly send""".split()
]


def main(first, count):
    failures = 0
    with tempfile.TemporaryDirectory() as folder, settings.override(arch="sm_90a", verify=True):
        for seed in range(first, first + count):
            try:
                Chain(seed).check(Path(folder))
            except OutOfResources:
                print(f"{seed}: too big")
            except Exception as error:
                failures += 1
                print(f"{seed}:", *traceback.format_exception_only(error))
    print(f"{failures} of {count} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
