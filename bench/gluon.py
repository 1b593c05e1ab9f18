"""Times the same Gluon files under Triton and under minitri, on one Hopper GPU.

    python bench/gluon.py [--tutorials FOLDER] [--only PREFIX ...]

The files are `examples/gluon_matmul.py`, `gluon_attention.py` and, given Triton 3.6's `python/tutorials/gluon`, its
tutorials. Only what they import is changed. Each result is checked against torch.
"""

import argparse
import functools
import importlib.util
import re
import sys
import tempfile
from pathlib import Path

import torch
from compilers import HERE
from timing import interleaved

COMPILERS = "triton", "minitri"


@functools.cache
def load(path, compiler, folder):
    text = re.sub(r"(?m)^(from|import) (triton|minitri)\.", rf"\1 {compiler}.", path.read_text())
    text = re.sub(r"(?m)^import triton$", f"import {compiler} as triton", text)
    text = re.sub(r'(?<=import_module\(")(?=\d)', f"{compiler}-", text)  # a tutorial imports earlier ones
    text = re.sub(r"(?m)^if torch.cuda.is_available\(\):", "if False:", text)  # where it would load cuBLAS
    copy = folder / f"{compiler}-{path.name}"
    copy.write_text(text)
    for earlier in re.findall(rf'import_module\("{compiler}-([^"]+)"', text):
        load(path.with_name(f"{earlier}.py"), compiler, folder)
    spec = importlib.util.spec_from_file_location(copy.stem, copy)
    module = sys.modules[copy.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def product(size):
    a, b = torch.randn(2, size, size, dtype=torch.float16, device="cuda").unbind()
    return a, b, a @ b


def total(size):
    a, b = torch.randn(2, 2 * size, 2 * size, device="cuda").unbind()
    return a, b, a + b


def copied(size):
    """A second operand would go unused."""
    a = torch.randn(2 * size, 2 * size, device="cuda")
    return a, None, a


def turned(size):
    a, _, _ = copied(size)
    return a.T, None, a.T.contiguous()


def accumulated(_):
    a, b = torch.randn(2, 128, 128, dtype=torch.float16, device="cuda").unbind()
    c = torch.randn(64, 128, device="cuda")
    return a[:64], (b, c), a[:64].float() @ b.float() + c


def attended(size):
    qkv = torch.randn(3, size // 256, size, 128, dtype=torch.float16, device="cuda")
    return qkv[0], qkv[1:], torch.nn.functional.scaled_dot_product_attention(*qkv[:, None])[0]


def example(module, a, b, c):
    module.launch(a, b, c, torch.cuda.get_device_properties(0).multi_processor_count)


def blocked(module, *fields):
    return module.gl.BlockedLayout(*fields)


def rows_of_tiles(module, a, _, c):
    module.memcpy_2d_impl(a, c, 1, 2048, blocked(module, [1, 1], [1, 32], [1, 4], [1, 0]), 4)


def staged_add(module, *arrays):
    module.elementwise_add_cpasync(*arrays, module.gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


ROWS = {
    "example": (HERE.parent / "examples" / "gluon_matmul.py", product, example),
    "attention": (HERE / "gluon_attention.py", attended, lambda module, *arrays: module.launch(*arrays)),
    "copy-scalars": ("01", copied, lambda module, a, _, c: module.memcpy(a, c, 256)),
    "copy": ("02", copied, lambda m, a, _, c: m.memcpy_1d_impl(a, c, 2048, blocked(m, [1], [32], [4], [0]), 4)),
    "copy-rows": ("02", copied, rows_of_tiles),
    "copy-transposed": ("02", turned, lambda module, a, _, c: module.memcpy_2d_inout(a, c)),
    "copy-cp-async": ("03", copied, lambda module, a, _, c: module.memcpy_1d_cpasync(a, c)),
    "copy-tma": ("04", copied, lambda module, a, _, c: module.memcpy_1d_tma(a.view(-1), c.view(-1))),
    "add": ("03", total, lambda module, *arrays: module.elementwise_add(*arrays)),
    "add-staged": ("03", total, staged_add),
    "add-cp-async": ("03", total, lambda module, *arrays: module.elementwise_add_pipelined(*arrays, 32, 64, 2)),
    "add-tma": ("04", total, lambda module, *arrays: module.elementwise_add_tma(*arrays, 32, 64, 2)),
    "add-specialised": ("08", total, lambda module, *arrays: module.elementwise_add_warp_specialized(*arrays)),
    "matmul-one-tile": ("05", accumulated, lambda module, a, rest, d: module.small_mma(a, *rest, d, 128)),
    "matmul-two-buffers": ("05", product, lambda m, *arrays: m.blocked_matmul_pipelined(*arrays, 128, 256, 64, 8)),
    "matmul-blocked": ("05", product, lambda module, *arrays: module.blocked_matmul(*arrays, 128, 256, 128, False, 8)),
    "matmul-pipelined": ("07", product, lambda module, *arrays: module.matmul_pipelined(*arrays, 128, 256, 64, 4, 8)),
    "matmul-persistent-plain": (
        "07",
        product,
        lambda module, *arrays: module.persistent_matmul(*arrays, 128, 256, 64, 3, 8, module.schedulers[0]),
    ),
    "matmul-persistent": (
        "07",
        product,
        lambda module, *arrays: module.persistent_matmul_pipelined(*arrays, 128, 256, 64, 4, 8, module.schedulers[1]),
    ),
}
"""Each has its file or the number of its tutorial, what makes its operands and their answer, and its launch."""


def checked_runs(path, make, launch, size, folder):
    a, b, expected = make(size)
    runs = {}
    for compiler in COMPILERS:
        c = torch.zeros_like(expected)
        runs[compiler] = functools.partial(launch, load(path, compiler, folder), a, b, c)
        runs[compiler]()
        torch.testing.assert_close(
            c, expected, rtol=2e-3, atol={product: 0.1, attended: 2e-3, accumulated: 1e-3}.get(make, 0)
        )
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tutorials", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX")
    parser.add_argument("--size", type=int, default=4096)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Kernel | Triton, us | minitri, us | Speed, x Triton |", "|---" * 4 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, make, launch) in ROWS.items():
            if name.startswith(tuple(options.only)) and (options.tutorials or isinstance(source, Path)):
                path = source if isinstance(source, Path) else next(options.tutorials.glob(f"{source}-*.py"))
                theirs, ours = interleaved(checked_runs(path, make, launch, options.size, Path(folder))).values()
                print(f"| {name} | {1e3 * theirs:.1f} | {1e3 * ours:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
