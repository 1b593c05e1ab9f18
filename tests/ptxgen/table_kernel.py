"""One kernel that evaluates a list of expressions, in text that minitri and Triton both compile."""

import importlib.util
import os
import sys

SIZE = 2048
TEXT = """
import {package}
import {package}.language as tl
from {package}.language.extra import libdevice


@{package}.jit
def keep(bits_ptr, types_ptr, at, row: tl.constexpr, value):
    width: tl.constexpr = value.dtype.primitive_bitwidth
    tl.store(types_ptr + 2 * row, width)
    if value.dtype.is_floating():
        tl.store(types_ptr + 2 * row + 1, value.dtype.fp_mantissa_width)
    else:
        tl.store(types_ptr + 2 * row + 1, -1 if value.dtype.is_int_signed() else 0)
    if width == 1:
        bits = value
    else:
        bits = value.to(tl.core.get_int_dtype(width, False), bitcast=True)
    tl.store(bits_ptr + row * {size} + at, bits.to(tl.uint64))


@{package}.jit
def table(bits_ptr, types_ptr, x_ptr, y_ptr, small_ptr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x, y, small = tl.load(x_ptr + at), tl.load(y_ptr + at), tl.load(small_ptr + at)
"""


def load(package, folder, expressions):
    path = folder / f"{package}_table.py"
    rows = [f"    keep(bits_ptr, types_ptr, at, {row}, {text})\n" for row, text in enumerate(expressions)]
    path.write_text(TEXT.format(package=package, size=SIZE) + "".join(rows))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.table


def tritons_ptx(folder, expressions, types, capability):
    """Run this in a process of its own, where `triton` is never an alias of minitri."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = load("triton", folder, expressions)
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types)), {}, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["ptx"]
