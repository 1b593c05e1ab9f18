"""Lesson 1: a first kernel.

A CPU has a few cores, each built to finish one task soon. A GPU has about a hundred simpler ones, called
*multiprocessors*, and each of them keeps up to two thousand *threads* going. So a GPU is fast only at work that can be
cut into many pieces.

A *kernel* is a function that runs on the GPU. You *launch* many copies of it at once. Each copy is a *program*, and all
of them together are the *grid*. The programs run the same code, in no fixed order. They differ only in their number,
which each uses to pick its own piece of the work.

Read this file from top to bottom, and run it: `python lesson1_first_kernel.py`. It needs no GPU.
"""

import numpy as np
from grader.running import an_a100

import minitri
import minitri.language as tl
from minitri.check import Finding, checking

# `@minitri.jit` makes a function a kernel. Python does not run its body: the compiler reads it, and translates it.
#
# Inside a kernel an array is only a *pointer*, the address of its first element. It has no length. `x_ptr + 3` points
# at element 3. Most values are *blocks*: small arrays whose size is known when the kernel is compiled. A parameter that
# is marked `tl.constexpr` is such a constant.


@minitri.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # Program 0 takes elements 0 to BLOCK - 1, program 1 takes the next BLOCK, and so on.
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # The last program's block may reach past the end. Where the *mask* is false, nothing is loaded or stored.
    inside = at < n
    x = tl.load(x_ptr + at, mask=inside)
    tl.store(out_ptr + at, 2 * x, mask=inside)


x = np.arange(300, dtype=np.float32)
out = np.zeros_like(x)
grid = (minitri.cdiv(len(x), 128),)  # 300 / 128, rounded up
with an_a100():  # the course compiles for NVIDIA's A100, and runs on minitri's simulator
    kernel = double[grid](x, out, len(x), BLOCK=128)
np.testing.assert_array_equal(out, 2 * x)
print(f"{grid[0]} programs doubled {len(x)} numbers. The last three are {out[-3:]}.")

# The hardware knows nothing of blocks. The compiler deals each block's elements out to the program's threads, and
# writes the code of one thread in *PTX*, NVIDIA's assembly language. Threads run in groups of 32 called *warps*, and
# the threads of a warp execute each instruction together.
#
# In PTX, a name with `%` is a *register*: a variable that belongs to one thread. `%tid.x` is the thread's number and
# `%ctaid.x` is the program's. `@%p0` before an instruction is the mask.

print(f"\nEach program has {kernel.metadata.threads} threads. This is part of what each thread runs:")
for line in kernel.asm["ptx"].splitlines():
    if any(word in line for word in ("%tid", "%ctaid", "setp", ".global", ".f32 %")) and line.endswith(";"):
        print(line)

# Leave the mask out, and the last program reads and writes memory that is not its own. A GPU usually says nothing, and
# some other array is spoilt. The simulator stops, and names the line.


@minitri.jit
def careless(x_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at))


try:
    with an_a100(), checking():
        careless[grid](x, out, BLOCK=128)
except Finding as finding:
    print(f"\nWith no mask:\n{finding}")

print("\nNow do exercises/first_kernel.py, and run `python grade.py 1`.")
