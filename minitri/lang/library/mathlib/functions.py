"""The functions that `tl` and `tl.math` name. On fp32 they favour speed, as Triton's do."""

from minitri.lang.library.mathlib import exponential, logarithm, roots, rounding, statistics, tools, trigonometry
from minitri.lang.library.mathlib.exports import export

exp = export("exp", exponential.quick_exp, summary="e ** x. In fp32 the error grows with |x|, to about |x| ulps.")
exp2 = export("exp2", exponential.exp2)
log = export("log", logarithm.log)
log2 = export("log2", logarithm.log2)
sin = export("sin", trigonometry.sin)
cos = export("cos", trigonometry.cos)
erf = export("erf", statistics.erf)
sqrt = export("sqrt", roots.sqrt)
sqrt_rn = export("sqrt_rn", roots.sqrt_rn)
rsqrt = export("rsqrt", roots.rsqrt)
div_rn = export("div_rn", tools.divide, arity=2, summary="x / y, correctly rounded.")
floor = export("floor", rounding.floor)
ceil = export("ceil", rounding.ceil)
