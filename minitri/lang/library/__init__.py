"""The parts of the language that are made of its other parts, and so need nothing of their own in the compiler.

These are the math library (`mathlib/`, with CUDA's names for it in `libdevice.py`), sorting, random numbers, and small
functions such as `softmax`. A function marked `@library` is inlined from its source, as a user's helper is.
"""
