"""Links a kernel with libraries of machine code, by the driver's linker."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from minitri.errors import DriverError, LinkError
from minitri.external.symbols import Library

_LOG_BYTES = 16384
_INPUTS = {"ptx": "PTX", "cubin": "CUBIN", "fatbin": "FATBINARY", "object": "OBJECT", "archive": "LIBRARY"}
_ONE_GPU_ONLY = 0x10000  # the driver's number for sm_90a is that for sm_90, plus this
# These say that the inputs do not fit together. Any other failure, such as an earlier kernel's fault, is the driver's.
_REFUSALS = (
    "INVALID_IMAGE", "INVALID_PTX", "INVALID_SOURCE", "INVALID_VALUE", "NO_BINARY_FOR_GPU", "NOT_FOUND",
    "SHARED_OBJECT_SYMBOL_NOT_FOUND", "UNSUPPORTED_PTX_VERSION", "UNKNOWN",
)  # fmt: skip


def check_gpu(library: Library, capability: int) -> None:
    """Machine code runs on the later GPUs of its own generation, and on no others."""
    if library.kind == "cubin" and not capability // 10 * 10 <= library.capability <= capability:
        raise LinkError(
            f"the library {library.path} is machine code for {library.target}, which this GPU cannot run. "
            f"Compile it with `-arch=sm_{capability}`, or give it as PTX."
        )


def load_linked(call: Callable[..., Any], name: str, gpu: str, code: bytes, libraries: Sequence[Library]) -> Any:
    """Gives the module. `code` is the kernel's relocatable cubin or its PTX, and `call` is the device's `_call`."""
    doing = f"linking {name} with {', '.join(library.path for library in libraries)}"
    log = bytearray(_LOG_BYTES)
    options: dict[Any, Any] = {
        cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER: log,
        cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log),
    }
    if gpu.endswith("a"):  # the linker would take its target from the context, without the `a`
        options[cu.CUjit_option.CU_JIT_TARGET] = cu.CUjit_target(_ONE_GPU_ONLY + int(gpu[3:-1]))
    inputs = [(name, "cubin" if code.startswith(b"\x7fELF") else "ptx", code)]
    inputs += [(library.path, library.kind, library.data) for library in libraries]
    state = call(doing, cu.cuLinkCreate, len(options), list(options), list(options.values()))
    try:
        for label, kind, data in inputs:
            form = getattr(cu.CUjitInputType, f"CU_JIT_INPUT_{_INPUTS[kind]}")
            call(doing, cu.cuLinkAddData, state, form, data, len(data), os.fsencode(label), 0, None, None)
        # The image belongs to the linker's state, so it must be loaded before that is destroyed.
        image = call(doing, lambda: cu.cuLinkComplete(state)[:2])
        return call(doing, cu.cuModuleLoadData, int(image))
    except DriverError as error:
        if error.code.removeprefix("CUDA_ERROR_") not in _REFUSALS:
            raise
        said = log.partition(b"\0")[0].decode(errors="replace").strip()
        raise LinkError(f"{error.code} while {doing}. The driver's linker said:\n{said or 'nothing'}") from None
    finally:
        call(doing, cu.cuLinkDestroy, state)
