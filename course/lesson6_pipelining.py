"""Lesson 6: software pipelining.

Global memory takes hundreds of clock cycles to answer. That delay is its *latency*. A warp does not stop when it starts
a load. It stops when it first needs the value. In between, the load is *in flight*, and the warp can do other work.

The matmul of lesson 5 has no other work: it loads two tiles and needs them at once. The latency is *exposed*, and the
tensor cores stand idle. *Software pipelining* starts each iteration's loads during an earlier iteration, so that the
latency is *hidden* behind that iteration's arithmetic.

    plain        load 0 ..... dot 0   load 1 ..... dot 1   load 2 ..... dot 2

    pipelined    load 0 ..... dot 0   dot 1   dot 2
                              load 1  load 2

The loads that come before the loop are the *prologue*. Nothing can hide those of the first iteration.
"""

from grader import cases
from grader.running import measure
from grader.showing import outline

# The simulator does not know how long anything takes. But it can count the loads that a warp waited for with no use of
# the tensor cores since it started them. The option `num_stages` says how many iterations are under way at once.

print("stages   loads   exposed loads   bytes of shared memory")
for stages in (1, 2, 3):
    counts = measure(cases.matmul(K=256, stages=stages)).counts
    print(f"{stages:6}   {counts.loads:5}   {counts.exposed_loads:13}   {counts.shared_bytes:22,}")

# By that count, two stages are enough. On a GPU one iteration is often shorter than the latency, and a third stage
# hides more of it.
#
# Data that comes early has to wait somewhere. minitri uses `cp_async`, an *asynchronous copy* from global memory
# straight into shared memory, with a buffer for each stage. `cp_async_commit` makes the copies so far one group, and
# `cp_async_wait {pending=1}` waits until at most one group is still in flight.

names = "load", "shared_store", "cp_async", "cp_async_commit", "cp_async_wait", "mma"
print("\nBefore the pass `pipeline`:")
print(outline(cases.matmul(stages=3), "dots", *names))
print("\nAfter it:")
print(outline(cases.matmul(stages=3), "pipeline", *names))

# The `if` is there because the last iterations have no later ones to load for.
#
# Data can wait in registers too. That is called *prefetching*. It is how GPUs before the A100 did it, and how you will.
# In SSA no value changes, so a loop *carries* its variables: each has a first value, a name inside the body, and a next
# value that the body *yields* at its end. `total` is carried in that way. Your pass will carry the tiles as well.

print("\nNow do exercises/pipelining.py, and run `python grade.py 6`.")
