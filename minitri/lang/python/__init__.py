"""The Python front end: it walks a function's syntax tree, and builds tile IR with `lang.semantics`.

`kernel.py` is the entry. Constants are evaluated as Python would, calls are inlined, and branches and loops on
run-time values become regions. `reads.py` records what the walk took from Python's world, so that a launch can tell
whether the IR is still right.
"""
