"""The Gluon front end: Triton's Python, with layouts, shared memory, copies and warp roles in the author's hands.

The walk and the arithmetic are those of `lang.python` and `lang.semantics`. What is added here writes ops that a
Triton kernel gets only from the passes, and marks the kernel as scheduled `by_hand`.

    layouts.py, shared_layouts.py    the layouts, each as a linear map
    tracking.py                      the layout of each block, and the anchors that keep it
    blocks.py, memory.py             blocks with layouts, and global memory
    scalars.py                       blocks that stand inside a function of scalars
    buffers.py, shared.py            descriptors of buffers, and shared memory
    copies.py, tma.py, mbarriers.py  cp.async, the copy engine, and the barriers at which they arrive
    dots.py, tcgen05.py, pairs.py    the tensor cores up to Hopper's, Blackwell's, and its arithmetic on pairs
    tensor_memory.py                 Blackwell's tensor memory, whose layouts are in tensor_layouts.py
    clusters.py                      a program that runs in several blocks
    launch_control.py                how a program takes over the work of one that has not started
    roles.py, sums.py, in_flight.py  warp roles, wgmma's pending sums, and the buffers that each wait is for
    state.py, dialect.py             what is kept while a kernel is built, and the last steps
"""
