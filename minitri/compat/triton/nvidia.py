"""What libraries ask of Triton's NVIDIA back end about the assembler, the tensor cores and C's types."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from typing import Any, NoReturn

from minitri import knobs
from minitri.compat.triton.signatures import type_canonicalisation_dict
from minitri.runtime.options import find_target
from minitri.runtime.source import GPUTarget


def get_ptxas(arch: int) -> knobs.NvidiaTool:
    """minitri has one ptxas for every GPU."""
    return knobs.nvidia.ptxas


def get_ptxas_version(arch: int = 80) -> str:
    """All that `ptxas --version` prints."""
    return subprocess.check_output([get_ptxas(arch).path, "--version"], text=True)


def ptx_get_version(cuda_version: str) -> int:
    """The latest PTX that a release of CUDA reads: 88, which means 8.8, for "12.9"."""
    major, minor = map(int, cuda_version.split("."))
    if major < 10:
        raise RuntimeError(f"CUDA {cuda_version} is too old")
    # Each minor release has raised the version by one, but for 12.6, and for 10.0 having begun at 6.3.
    skew = 3 if major == 10 else -1 if major == 12 and minor >= 6 else 0
    return 10 * (major - 4) + minor + skew


def sm_arch_from_capability(capability: int) -> str:
    """The target that minitri compiles for on such a GPU."""
    return find_target(capability).name


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """Gives a function from the operands' types to a dot's least M, N and K: one instruction takes 256 bits of K."""

    def least(lhs_type: Any, rhs_type: Any) -> tuple[int, int, int]:
        bits = lhs_type.scalar.primitive_bitwidth
        if bits != rhs_type.scalar.primitive_bitwidth:
            raise ValueError(f"a dot's operands must be as wide, and {lhs_type} and {rhs_type} are not")
        return 1, 1, 256 // bits

    return least


def ty_to_cpp(ty: str) -> str:
    """The type in C through which a launcher takes an argument of this type in a signature."""
    if ty.startswith("*"):
        return "CUdeviceptr"
    if ty.startswith(("tensordesc", "nvTmaDesc")):
        return "CUtensorMap"
    short = "fp32" if ty == "f32" else ty if ty == "i1" else type_canonicalisation_dict[ty]
    if short[0] in "fb":
        return "double"  # as Python holds every float
    return f"{'u' * (short[0] == 'u')}int{max(int(short[1:]), 8)}_t"


def make_tensordesc_arg(arg: Any, metadata: Any, *_: Any) -> NoReturn:
    """Inductor's static launcher imports this. It cannot launch minitri's kernels, and Inductor does not choose it."""
    raise NotImplementedError("`make_tensordesc_arg` is not supported: only minitri's launcher knows a kernel's maps")
