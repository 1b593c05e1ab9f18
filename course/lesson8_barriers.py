"""Lesson 8: barriers.

The warps of a program do not run in step. One may be many instructions ahead of another, and it differs from run to
run. If two warps touch the same bytes, one of them writes, and nothing says which goes first, that is a *race*.

A *barrier* makes every warp of the program wait until all have reached it. Whatever any of them did before it is then
over. There are three *hazards* that call for one:

    read after write     a warp must not read a buffer until the others have filled it
    write after read     a warp must not refill a buffer while the others are still reading it
    write after write    a late write must not land on top of a newer one

Two reads need nothing. A barrier leaves the early warps idle, so a compiler places as few as it can.
"""

from grader import cases
from grader.running import check, measure
from grader.showing import outline

import minitri
from minitri.passes import Context, run_builtin
from minitri.sim import SimulationError

case = cases.matmul()
print("A matmul, after the pass `barriers`. Each `mma` reads two buffers.")
print(outline(case, "barriers", "allocate", "shared_store", "shared_load", "mma", "barrier"))
print(f"Its warps come to a barrier {measure(case).counts.barriers} times in all.")

# The barrier before the `mma` is for a read after a write. The one at the top of the loop seems to have nothing before
# it. But it has the iteration before, whose `mma` a slow warp may still be executing: a write after a read.
#
# After the loop there is a buffer that no op has used yet. It needs a barrier all the same, because the allocator
# (lesson 7) gave it the bytes of a tile. So hazards are between bytes and not between buffers, and this pass has to run
# after that one.
#
# Let us take one barrier out. `run_builtin` runs minitri's own pass, so that ours need only change what it leaves.


def one_too_few(context: Context) -> None:
    run_builtin("barriers", context)
    body = context.kernel.body.find("for")[0].body
    body.ops.remove(body.find("barrier")[0])


# On a GPU this kernel might give the right answer thousands of times, and then a wrong one. So a test of results is not
# enough. The simulator notes who last touched each byte, and reports two accesses that nothing orders, whichever of
# them happened to run first.

try:
    with minitri.replace_pass("barriers", one_too_few):
        check(case)
except SimulationError as error:
    print(f"\nWithout the first barrier in the loop:\n{error}")

print("\nNow do exercises/barriers.py, and run `python grade.py 8`.")
