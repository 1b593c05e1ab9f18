"""The language that kernels are written in: `import minitri.language as tl`.

This package only gives Triton's import paths to what `minitri.lang` implements. `docs/language.md` is the reference.
"""

import functools as _functools
import sys as _sys

from minitri.lang.python import advice as _advice
from minitri.lang.semantics.dtypes import str_to_ty as str_to_ty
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

_advice.MODULES |= {
    "tl": _sys.modules[__name__],
    "tl.math": math,
    "tl.extra.libdevice": extra.libdevice,
    "tl.extra.cuda": extra.cuda,
    "tl.extra.cuda.libdevice": extra.cuda.libdevice,
}
# A type checker that saw a `__getattr__` would take any misspelt name to exist.
for _module in _advice.MODULES.values():
    vars(_module)["__getattr__"] = _functools.partial(_advice.refuse_attribute, _module.__name__)
