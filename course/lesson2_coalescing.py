"""Lesson 2: coalescing.

Arrays lie in *global memory*, which is large and far from the multiprocessors. Most kernels spend longer waiting for it
than they do computing.

Global memory is not read a number at a time. It is read in *sectors* of 32 bytes. When a warp executes a load, the
hardware gathers the addresses of its 32 threads, and fetches each sector that any of them touches. If neighbouring
threads ask for neighbouring addresses, every byte that is fetched is used. Such a load is *coalesced*.

    the threads ask for    x x x x x x x x                                      1 sector of eight float32
    or for                 x . . . x . . . | x . . . x . . . | x . . . x ...    4 sectors, for as many numbers
"""

from grader import cases
from grader.running import measure
from grader.showing import explain

# `copy_every`, in grader/kernels.py, copies 1024 float32 numbers: `out[i * STEP] = x[i * STEP]`. At best that is
# 1024 * 4 / 32 = 128 sectors to load, and as many to store. `measure` runs a kernel on the simulator, checks its
# result, and counts what it did.

print("step   sectors   load instructions")
for step in (1, 2, 4, 8, 16):
    counts = measure(cases.copy_every(step)).counts
    print(f"{step:4}   {counts.sectors:7}   {counts.loads:17}")

# From a step of 8 on, each number has a sector to itself, and it can get no worse.
#
# The last column shows a second gain. One thread can load 16 bytes with one instruction, if they are side by side and
# start at a multiple of 16. The compiler has to prove that from your index arithmetic. It says what it found:

for step in (1, 2):
    print(f"\nWith a step of {step}:")
    for remark in explain(cases.copy_every(step))["coalesce"].remarks:
        print(f"  {remark.message}")

# A matrix is stored row after row, so element (row, column) is at `row * columns + column`. Going along a row is a step
# of 1. Going down a column is a step of `columns`. The compiler chooses which thread holds which element of a block,
# but you choose which elements are in the block. So give every block some neighbours along a row.

print("\nNow do exercises/coalescing.py, and run `python grade.py 2`.")
