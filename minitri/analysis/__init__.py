"""Analyses answer questions about a kernel, and change nothing. Passes get them from `cache.py`.

def_use.py       where each op stands, what each value is computed from, and who uses it
liveness.py      what can affect memory
aliasing.py      which arguments an access may go through
dependence.py    what a load may not be moved past; with `ordering.py`, for other programs' sake
uniformity.py    the values on which threads could disagree; `waiting.py`, whether programs wait for each other
axis_info.py     which elements are equal, adjacent or aligned
affine.py        a block as a base and a stride for each axis; `wrapping.py` and `boxes.py` build on it for TMA
ranges.py        the least and the greatest value of an integer, now or at launch
resources.py     the registers and the shared memory that a kernel takes
"""
