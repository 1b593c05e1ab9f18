"""Lesson 5: tensor cores.

To multiply an M x K matrix by a K x N one takes M * N * K multiply-adds. With ordinary instructions a warp does 32 of
them at a time, one in each thread. A *tensor core* is a unit that multiplies small matrices. With the one instruction
`mma.sync`, a warp multiplies a 16 x 16 matrix by a 16 x 8 one and adds the result to a running total, the
*accumulator*. That is 2,048 multiply-adds.

The price is precision and freedom. The inputs are narrow numbers such as float16, although the accumulator can be
float32. And the hardware dictates which thread must hold which element.

In a kernel you write `tl.dot(a, b, total)` on blocks, and the compiler sees to the rest.
"""

from grader import cases
from grader.running import measure
from grader.showing import outline

# A whole matrix does not fit in a multiprocessor. So each program computes one *tile* of the result, BM x BN, and goes
# along K in steps of BK.

case = cases.matmul()
print(case.kernel.src)

print("                    instructions   of which mma.sync")
for title, variant in (("multiply-adds", case.using(disable="tensor-cores")), ("tensor cores", case)):
    counts = measure(variant).counts
    print(f"{title:17}   {counts.instructions:12,}   {counts.tensor_instructions:17,}")
print(f"64 * 64 * 128 multiply-adds / 2,048 = {64 * 64 * 128 // 2048}")

# A tile is loaded in the way that coalesces (lesson 2), which is not the way that the tensor cores want. So the pass
# `dots` sends it through a swizzled buffer in shared memory (lesson 4), from which each warp reads the parts it needs.

print("\nAfter the pass `dots`:")
print(outline(case, "dots", "load", "allocate", "shared_store", "mma", "store"))

# The size of the tile matters. A step loads BK * (BM + BN) numbers, and does BK * BM * BN multiply-adds with them. So a
# larger tile does more work for each byte that it loads. That ratio is the *arithmetic intensity*. What limits the tile
# is that its accumulator must fit in registers.

print("\ntile       multiply-adds for each sector")
for columns in (16, 32, 64):
    counts = measure(cases.matmul(BN=columns)).counts
    print(f"64 x {columns:<3}   {64 * columns * 128 // counts.sectors:29}")

print("\nNow do exercises/tensor_cores.py, and run `python grade.py 5`.")
