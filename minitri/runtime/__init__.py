"""From a decorated function to a launch: specialisation, the caches, compiling and autotuning.

    jit.py           the decorator
    warm.py          the generated code of a warm launch, which repeats what the files below decided
    dispatch.py      a launch in full
    specialise.py    arguments -> what the compiler may know about them
    options.py       the other keywords of a launch
    translation.py   the front end's IR, kept for as long as what it read is unchanged
    compiler.py      the look in the caches, by that IR, and on a miss `lowering.py`
    kernel.py        the compiled kernel, which loads and launches itself
    relaunch.py      new arguments for a kernel that is already compiled
    autotuner.py     `autotune`, with `config.py`; `choosers.py` has `heuristics`
    trials.py        what a timed launch changes, and undoing it
    choices.py       the autotuner's choices on disk
    source.py        a specialisation spelled out in type strings, for `ahead_of_time.py` to compile
    opaque.py        the mark that keeps torch.compile from tracing a launch

`cache.py`, `driver.py` and `errors.py` are only Triton's import paths, and no other file of minitri imports them.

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
