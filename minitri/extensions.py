"""What the runtime offers on behalf of the packages that are built on it.

`kernel.explain()` is a method of a runtime class, but `explain` imports the runtime, and so does `compat`. The runtime
therefore imports neither. It uses a name of this module, and the provider is imported when that name is first used.
Device arrays reach their kernels in the same way. The table lists every use that a lower layer makes of a higher one.
"""

import importlib
from typing import TYPE_CHECKING, Any

# Each name is a member of its provider, or the provider itself where the member is None.
_PROVIDERS = {
    "arrays": ("arrays.strided", None),
    "Explanation": ("explain", "Explanation"),
    "explain_launch": ("explain", "explain_launch"),
    "explain_compiled": ("explain", "explain_compiled"),
    "sass_text": ("explain.sass", "sass_text"),
    "join_check": ("check.session", "join_check"),
    "interpreted": ("debug.kernel", "interpreted"),
    "DetachedFunction": ("compat.torch.detached", "DetachedFunction"),
    "write_run": ("compat.torch.direct", "write_run"),
    "compile_hooks": ("compat.triton.hooks", None),
    "preload": ("compat.triton.preloading", "preload"),
    "triton_cache": ("compat.triton.cache", None),
    "triton_driver": ("compat.triton.driver", None),
}

if TYPE_CHECKING:
    from minitri.arrays import strided as arrays
    from minitri.check.session import join_check as join_check
    from minitri.compat.torch.detached import DetachedFunction
    from minitri.compat.torch.direct import write_run
    from minitri.compat.triton import cache as triton_cache
    from minitri.compat.triton import driver as triton_driver
    from minitri.compat.triton import hooks as compile_hooks
    from minitri.compat.triton.preloading import preload
    from minitri.debug.kernel import interpreted
    from minitri.explain import Explanation, explain_compiled, explain_launch
    from minitri.explain.sass import sass_text

__all__ = [
    "DetachedFunction", "Explanation", "compile_hooks", "explain_compiled", "explain_launch", "preload", "sass_text",
    "interpreted", "triton_cache", "triton_driver", "write_run",
    "arrays",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _PROVIDERS:
        raise AttributeError(f"module 'minitri.extensions' has no attribute {name!r}")
    provider, member = _PROVIDERS[name]
    module = importlib.import_module(f"minitri.{provider}")
    return module if member is None else getattr(module, member)
