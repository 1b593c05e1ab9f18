"""`tl.math`: the elementary functions that `tl` itself also has. The others are in `tl.extra.libdevice`."""

from minitri.lang.library.mathlib.functions import (
    ceil,
    cos,
    div_rn,
    erf,
    exp,
    exp2,
    floor,
    log,
    log2,
    rsqrt,
    sin,
    sqrt,
    sqrt_rn,
)
from minitri.lang.semantics.arithmetic import abs, fdiv, fma, umulhi

__all__ = [
    "abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "floor", "fma", "log", "log2", "rsqrt", "sin", "sqrt",
    "sqrt_rn", "umulhi",
]  # fmt: skip
