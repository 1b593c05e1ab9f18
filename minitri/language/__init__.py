"""The language that kernels are written in: `import minitri.language as tl`.

This package only gives Triton's import paths to what `minitri.lang` implements. `docs/language.md` is the reference.
"""

from minitri.lang.semantics.dtypes import str_to_ty as str_to_ty
from minitri.lang.semantics.tensor import method as _method
from minitri.language import core as core
from minitri.language import extra as extra
from minitri.language import math as math
from minitri.language import random as random
from minitri.language import standard as standard
from minitri.language import target_info as target_info
from minitri.language.core import *  # noqa: F403
from minitri.language.math import *  # noqa: F403
from minitri.language.random import *  # noqa: F403
from minitri.language.standard import *  # noqa: F403

for _name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "sqrt_rn", "rsqrt", "floor", "ceil"):
    _method(getattr(math, _name))
