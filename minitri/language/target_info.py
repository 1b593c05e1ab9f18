"""Constants that describe the target: that of the kernel being compiled, or on the host that of the current device."""

from typing import Any

from minitri.lang.python.source import constexpr_function
from minitri.lang.semantics.context import active, foreign_builtin
from minitri.target import TARGETS

__all__ = [
    "cuda_capability_geq",
    "current_target",
    "is_cuda",
    "is_hip",
    "is_hip_cdna3",
    "is_hip_cdna4",
    "is_hip_gfx1250",
]


@foreign_builtin
def current_target() -> Any:
    from minitri.compat.triton.driver import Driver
    from minitri.runtime.source import GPUTarget

    if (context := active.get(None)) is None:
        return Driver().get_current_target()
    return GPUTarget("cuda", TARGETS[context.options.target].capability, 32)


@constexpr_function
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return bool(current_target().arch >= 10 * major + minor)


@constexpr_function
def is_cuda() -> bool:
    return True


@constexpr_function
def is_hip() -> bool:
    return False


is_hip_cdna3 = is_hip_cdna4 = is_hip_gfx1250 = is_hip
