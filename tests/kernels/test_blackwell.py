"""ptxas accepts the benchmark's kernels for sm_100 and sm_120, whose dots use mma.sync. Nothing here is launched."""

import numpy as np
import pytest
from support.arrays import BF16, E4M3

from bench import kernels
from minitri import settings
from minitri.backends.compiler import GPUTarget
from minitri.compiler import ASTSource, compile
from minitri.driver import ptxas

F16, F32, N = np.float16, np.float32, 4096
TILES = 128, 128, 32
WITHOUT_DOTS = {
    "add": (F32, F32, F32, N, 1024),
    "geglu": (BF16, BF16, BF16, N, 1024),
    "dropout": (F32, F32, N, 0.25, 1234, 1024),
    "softmax": (F16, F16, N, N, N),
    "layer_norm": (BF16, BF16, BF16, BF16, N, 1e-5, N),
    "rms_norm_backward": (BF16, BF16, BF16, BF16, F32, N, N, 1e-5, N),
    "cross_entropy": (BF16, np.int64, F32, N, 1024),
    "cumsum": (F32, F32, N),
    "transpose": (F16, F16, N, N, 64),
}
WITH_DOTS = {
    "matmul": (F16, F16, F16, N, N, N, N, 1, *TILES),
    "matmul-fp8": (E4M3, E4M3, F32, N, N, N, 1, N, *TILES),
    "matmul-tf32": (F32, F32, F32, N, N, N, N, 1, *TILES),
    "matmul_block_pointers": (F16, F16, F16, N, N, N, *TILES),
    "matmul_int4": (F16, np.uint8, F16, F32, N, N, N, 16, 64, 128),
    "attention": (F16, F16, F16, F16, F32, N, 0.125, 64, True, 64, 64),
    "attention_backward": (F16, F16, F16, F16, F32, F32, F16, F16, F16, N, 0.125, 64, 32, 64),
    "linear_attention": (BF16, BF16, BF16, BF16, N, 64, 64, 64),
}

pytestmark = pytest.mark.parametrize("capability", [100, 120])


def assert_assembles(compiled, capability, has_dots):
    ptx = compiled.asm["ptx"]
    assert f".target sm_{capability}\n" in ptx and "wgmma" not in ptx and ("mma.sync" in ptx) == has_dots
    if ptxas.find() is None:
        pytest.skip("needs ptxas")
    assert compiled.asm["cubin"].startswith(b"\x7fELF") and f"'sm_{capability}'" in compiled.assembly.log


@pytest.mark.parametrize("name", WITHOUT_DOTS | WITH_DOTS)
def test_a_kernel_of_pointers_assembles(capability, name):
    kernel, arguments = getattr(kernels, name.partition("-")[0]), (WITHOUT_DOTS | WITH_DOTS)[name]
    assert_assembles(kernel.warmup(*arguments, grid=(1,), arch=f"sm_{capability}"), capability, name in WITH_DOTS)


def test_a_kernel_of_descriptors_assembles(capability):
    signature = {"a": "tensordesc<fp16[128, 32]>", "b": "tensordesc<fp16[128, 32]>", "c": "tensordesc<fp16[128, 128]>"}
    tiles = dict(zip(("BM", "BN", "BK"), TILES))
    source = ASTSource(kernels.matmul_descriptors, signature | dict.fromkeys("MNK", "i32"), tiles)
    with settings.override(arch=""):  # which would name the GPU's other target
        assert_assembles(compile(source, GPUTarget("cuda", capability, 32)), capability, has_dots=True)
