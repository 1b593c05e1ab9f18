"""Exercise 7: write the allocator of shared memory. The grader puts your `allocate` in place of minitri's.

This one is right, but it gives every buffer bytes of its own. Let buffers share bytes if their lifetimes do not meet.

1. Number the ops. `context.kernel.body.walk()` lists them in order, those inside loops too.
2. A buffer lives from its `allocate` op to its last use. `allocations_used(op)`, from `minitri.ir.storage`, lists the
   `allocate` ops of the buffers that an op uses.
3. Think about a buffer that is filled before a loop and read inside it, as `q` is in `attention`. When is it last
   used? `loop.walk()` lists a loop and all the ops in it.
4. Place the buffers one by one, each at the lowest offset that is free for its whole life. Large ones first is best.

Then run `python grade.py 7`.
"""

import minitri
from minitri.ir.storage import alignment, footprint
from minitri.passes import Context


def allocate(context: Context) -> None:
    total = 0
    for op in context.kernel.body.find("allocate"):
        # A buffer takes `footprint(op)` bytes, and must start at a multiple of `alignment(op)`.
        op.attrs["offset"] = minitri.cdiv(total, alignment(op)) * alignment(op)
        total = op.attrs["offset"] + footprint(op)
    context.kernel.plan_launch(shared=total)  # the bytes that each program is given
