"""The math library, written in the language itself.

Most functions take three steps: reduce the argument to a short interval, evaluate a polynomial there, and undo the
reduction. They work on fp32 and fp64 alike, looking their constants up by the argument's type. Both sides of a
choice are computed and one is selected, since a warp's threads would take both anyway. A costly side that is often
wanted by none of them is chosen with `lazy_where`, and the compiler branches round it.
"""
