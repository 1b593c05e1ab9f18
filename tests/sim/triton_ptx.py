"""Compiles the benchmark kernels with stock Triton, in a process of its own where `triton` is never an alias."""

import functools
import importlib.util
import os
import pathlib
import sys

KERNELS = pathlib.Path(__file__).parents[2] / "bench" / "kernels.py"


@functools.cache
def _kernels(folder):
    os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "cache"))
    path = folder / "triton_kernels.py"
    path.write_text(KERNELS.read_text().replace("minitri", "triton"))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compile_kernel(folder, name, arch, types, aligned, constants, options):
    """Gives the PTX, the threads and shared bytes of a block, and the swizzle and box of each tensor map."""
    kernel = getattr(_kernels(folder), name)
    import triton
    from triton.backends.compiler import GPUTarget

    signature = dict(zip(kernel.arg_names, types)) | dict.fromkeys(constants, "constexpr")
    attributes = {(index,): [["tt.divisibility", 16]] for index in aligned}
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    metadata = compiled.metadata
    return compiled.asm["ptx"], 32 * metadata.num_warps, metadata.shared, getattr(metadata, "tensordesc_meta", None)
