"""The CUDA driver's failures, each put as a cause and a remedy."""

from __future__ import annotations

from typing import Any

from minitri.errors import DriverError, OutOfDeviceMemory

FORKED = (
    "CUDA does not survive a fork. Start processes with the 'spawn' method, or fork before the first use of the GPU."
)
_UPDATE = "Update the NVIDIA driver."
_AFTER_FAULT = (
    "The kernel may be any launched since the last wait, and the process cannot use the GPU again. "
    "Run it with MINITRI_BACKEND=sim, which names the line and the argument."
)
_EXPLANATIONS = {
    "OUT_OF_MEMORY": "The GPU is out of memory. Drop arrays, or free torch's with `torch.cuda.empty_cache()`.",
    "NOT_INITIALIZED": f"CUDA did not start. If this process was forked: {FORKED}",
    "NO_DEVICE": "There is no GPU. Check CUDA_VISIBLE_DEVICES, or set MINITRI_BACKEND=sim.",
    "STUB_LIBRARY": "libcuda is only the toolkit's stub. Install the NVIDIA driver, or set MINITRI_BACKEND=sim.",
    "SYSTEM_DRIVER_MISMATCH": "The driver's library and its kernel module differ in version. Restart the machine.",
    "UNSUPPORTED_PTX_VERSION": f"The driver is older than the kernel's PTX. {_UPDATE}",
    "INVALID_IMAGE": f"The driver is older than the ptxas that assembled the kernel. {_UPDATE}",
    "NO_BINARY_FOR_GPU": "The kernel was compiled for another GPU. Unset MINITRI_ARCH, or name an older target.",
    "INVALID_PTX": "The driver refused the PTX. Install ptxas (`pip install nvidia-cuda-nvcc-cu12`) to see why.",
    "JIT_COMPILER_NOT_FOUND": "The driver has no assembler. Install ptxas: `pip install nvidia-cuda-nvcc-cu12`.",
    "LAUNCH_OUT_OF_RESOURCES": "A block needs more registers than the GPU has. Reduce `num_warps` or `maxnreg`.",
    "COOPERATIVE_LAUNCH_TOO_LARGE": "The programs of a cooperative launch must all fit on the GPU. Use a smaller grid.",
    "LAUNCH_TIMEOUT": "A kernel ran for longer than a GPU with a display allows. Split the work among launches.",
    "ILLEGAL_ADDRESS": f"A kernel read or wrote out of bounds. {_AFTER_FAULT}",
    "MISALIGNED_ADDRESS": f"A kernel used a misaligned address: check its `multiple_of` hints. {_AFTER_FAULT}",
    "ASSERT": f"An assertion in a kernel failed; its message is on standard error. {_AFTER_FAULT}",
    "ILLEGAL_INSTRUCTION": f"A kernel ran an illegal instruction. {_AFTER_FAULT}",
    "LAUNCH_FAILED": f"A kernel trapped or faulted. {_AFTER_FAULT}",
}


def failure(status: Any, doing: str) -> DriverError:
    code = str(status.name)
    explanation = _EXPLANATIONS.get(code.removeprefix("CUDA_ERROR_"), "")
    kind = OutOfDeviceMemory if code == "CUDA_ERROR_OUT_OF_MEMORY" else DriverError
    return kind(f"{code} while {doing}. {explanation}".rstrip(), code)


def checked(answer: tuple[Any, ...], doing: str) -> Any:
    """The result of a driver call. The bindings give a status first, and then the results."""
    if answer[0]:
        raise failure(answer[0], doing)
    return answer[-1]
