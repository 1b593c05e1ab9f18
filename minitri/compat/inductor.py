"""`triton.compile` as Inductor needs it.

With `cpp_wrapper` or AOTInductor, kernels are launched from C++. That code is given a cubin, a count of warps and the
arguments. It adds no warps, makes no tensor maps, shortens no grid and checks no assumption, so such a kernel has to
do without the passes that ask any of that of the launcher.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from minitri.errors import OutOfResources
from minitri.runtime import ahead_of_time
from minitri.runtime.kernel import CompiledKernel

_CHANGE_THE_LAUNCH = "widen", "specialize", "box-stores", "persist"


def _is_launched_elsewhere(src: Any) -> bool:
    """In Inductor's module, the function's name is bound to the autotuner that is compiling it."""
    function = getattr(src, "fn", None)
    autotuner = function.__globals__.get(function.__name__) if function else None
    return bool(getattr(autotuner, "inductor_meta", {}).get("store_cubin"))


def hide_oversized_configurations() -> None:
    """Inductor skips a configuration that is too big. Triton finds that out on loading, and minitri on compiling,
    where Inductor would first print the kernel's whole text."""
    logger = logging.getLogger("torch._inductor.runtime.triton_heuristics")
    logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], OutOfResources)))


def compile(src: Any, target: Any = None, options: Mapping[str, Any] | None = None) -> CompiledKernel:
    """`triton.compile`."""
    if not _is_launched_elsewhere(src):
        return ahead_of_time.compile(src, target, options)
    kernel = ahead_of_time.compile(src, target, {**(options or {}), "disable": _CHANGE_THE_LAUNCH})
    while assumptions := kernel.program.requires or kernel.program.disjoint:
        kernel = kernel.without(assumptions[0][0])
    program = kernel.program
    assert not (program.tensor_maps or program.resident) and program.threads == 32 * kernel.metadata.num_warps
    return kernel
