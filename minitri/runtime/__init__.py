"""From a decorated function to a launch: specialisation, the caches, compiling and autotuning.

    jit.py           the decorator
    warm.py          the generated code of a warm launch, which repeats what the files below decided
    dispatch.py      a launch in full
    specialise.py    arguments -> what the compiler may know about them
    options.py       the other keywords of a launch
    compiler.py      the look in the caches, and on a miss the front end and `lowering.py`
    kernel.py        the compiled kernel, which loads and launches itself
    direct.py        the generated code of its low-level launch, for Inductor

Names are imported when first used, so that a worker process that only lowers IR starts quickly.
"""

import importlib
from typing import Any

_EXPORTS = {
    "autotuner": ("Autotuner", "Config", "Heuristics", "autotune", "heuristics"),
    "errors": ("InterpreterError", "OutOfResources"),
    "jit": ("JITFunction", "KernelInterface", "MockTensor", "TensorWrapper", "reinterpret"),
    "cache": (),
    "driver": (),
}


def __getattr__(name: str) -> Any:
    for home, names in _EXPORTS.items():
        if name == home or name in names:
            module = importlib.import_module(f"minitri.runtime.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module 'minitri.runtime' has no attribute {name!r}")
