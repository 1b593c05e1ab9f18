"""Lesson 7: allocating shared memory.

A multiprocessor of an A100 has 164 KB of shared memory, and the programs that run on it at one time divide that between
them. The less each takes, the more of them fit. How full the multiprocessor is of warps is its *occupancy*. It matters
because, while one warp waits for memory, the multiprocessor runs another.

There is no `malloc` for shared memory. A program is given one stretch of bytes when it starts, and the compiler has
already chosen each buffer's *offset* in it. A buffer is *live* from where it is made to where it is last used, and that
span is its *lifetime*. Two buffers can have the same bytes if they are never live together.
"""

from grader import cases
from grader.running import WrongResult, check, measure
from grader.showing import explain

import minitri
from minitri.ir.storage import footprint
from minitri.passes import Context

# A pipelined matmul has buffers for the tiles of A and of B. After the loop it needs one more, through which the result
# passes from the tensor cores' layout to one whose stores coalesce. The pass `allocate` says where it put each.

case = cases.matmul(stages=3)
remarks = explain(case)["allocate"].remarks
end = max(remark.facts["last"] for remark in remarks)
print("lifetime, from the first op to the last")
for remark in remarks:
    first, last = (40 * remark.facts[name] // end for name in ("first", "last"))
    print(f"|{' ' * first + '#' * (last - first + 1):41}|  {remark.message}")

apart = sum(remark.facts["bytes"] for remark in remarks)
shared = measure(case).counts.shared_bytes
print()
for title, size in (("Kept apart", apart), ("Sharing bytes", shared)):
    # The system takes 1 KB more for each program. Registers set a limit too, which is left out here.
    print(f"{title}, they take {size:,} bytes, which leaves room for {164 * 1024 // (size + 1024)} programs.")

# Finding the least total is NP-hard, so compilers use a rule of thumb: take the largest buffer first, and put each at
# the lowest offset that is free for its whole life. That is called *first fit*.
#
# `replace_pass` can replace a pass that the compiler cannot do without. Here is an allocator that saves even more:


def all_at_zero(context: Context) -> None:
    buffers = context.kernel.body.find("allocate")
    for op in buffers:
        op.attrs["offset"] = 0
    context.kernel.plan_launch(shared=max(map(footprint, buffers)))


# The IR that it leaves is well formed, so the compiler accepts it. But B's tile is now stored on top of A's.

try:
    with minitri.replace_pass("allocate", all_at_zero):
        check(cases.matmul())
except WrongResult as error:
    print(f"\nWith every buffer at offset 0: {error}")

print("\nNow do exercises/allocation.py, and run `python grade.py 7`.")
