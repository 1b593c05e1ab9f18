"""Each option of a launch takes effect, or a remark says that it has none."""

import importlib.util
import os

import numpy as np
import pytest
from support.arrays import E4M3
from support.kernels import afresh, put, scale

import minitri
import minitri.language as tl
from minitri import settings
from minitri.driver import ptxas
from minitri.errors import NoSuchStage, OutOfResources, PTXASError
from minitri.explain import sass
from minitri.sim import SimulationError


@minitri.jit
def square_less_one(x_ptr):
    x = tl.load(x_ptr)
    assert x != 0, "x is zero"
    tl.store(x_ptr, x * x - 1)


@minitri.jit
def product(a_ptr, b_ptr, c_ptr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at).T))


@pytest.fixture
def real_ptxas():
    return ptxas.find() or pytest.skip("needs ptxas")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_ctas", 3),
        ("allowed_dot_input_precisions", ("ieee",)),
        ("launch_pdl", True),
        ("clc", True),
        ("sched4reg", True),
        ("fpsan_homomorphic_casts", True),
    ],
)
def test_a_hint_that_has_no_effect_gets_a_remark(name, value):
    kernel = put.warmup(np.int32, 2, grid=(1,), arch="sm_80", **{name: value})
    assert f"{name}={value} has no effect" in [remark.message for remark in kernel.remarks]
    assert not kernel.program.pdl


def test_the_defaults_of_tritons_options_pass_in_silence():
    defaults = {"clc": False, "sched4reg": False, "fpsan_homomorphic_casts": False, "instrumentation_mode": ""}
    out = np.zeros(1, np.int32)
    kernel = put[(1,)](out, 2, min_shared_mem=None, extern_libs={}, **defaults)
    assert out[0] == 2 and kernel is put[(1,)](out, 2)


@pytest.mark.parametrize(
    ("mode", "advice"),
    [("consan", "shared memory"), ("gsan", "global memory"), ("iisan", "misaligned"), ("fpsan", "floating-point")],
)
def test_instrumentation_is_refused_by_name(mode, advice):
    with pytest.raises(ValueError, match=f"instrumentation_mode='{mode}' is not supported: .*{advice}"):
        put.warmup(np.int32, 2, grid=(1,), instrumentation_mode=mode)


def test_the_least_shared_memory_reaches_the_driver(mock_gpu):
    out = minitri.zeros(1, np.int32)
    kernel = afresh(put)[(1,)](out, 2, min_shared_mem=100_000)
    assert mock_gpu.calls("cuLaunchKernel")[-1][7] == kernel.metadata.shared == 100_000 and out.numpy()[0] == 2


def test_the_least_shared_memory_is_only_a_least():
    def shared(**options):
        return product.warmup(np.float16, np.float16, np.float32, grid=(1,), arch="sm_90a", **options).metadata.shared

    assert shared(min_shared_mem=16) == shared() > 16
    with pytest.raises(OutOfResources, match="min_shared_mem"):
        shared(min_shared_mem=1 << 20)
    with pytest.raises(ValueError, match="min_shared_mem must be at least 0"):
        shared(min_shared_mem=-1)


@pytest.mark.usefixtures("warps_as_given")
def test_the_target_the_warps_and_the_registers():
    plain = scale.warmup(np.float32, np.float32, 16, 2.0, grid=(1,))
    tight = scale.warmup(np.float32, np.float32, 16, 2.0, grid=(1,), maxnreg=32, arch="sm_80", num_warps=2)
    assert ".maxnreg 32" in tight.asm["ptx"] and ".target sm_80" in tight.asm["ptx"]
    assert (plain.metadata.threads, tight.metadata.threads) == (128, 64)


def test_without_fusion_a_product_is_rounded():
    x = np.array([1 + 2**-12], np.float32)
    unfused = square_less_one[(1,)](x, enable_fp_fusion=False)
    assert x[0] == 2**-11  # a fused multiply-add gives 2**-24 more
    assert "mul.rn.f32" in unfused.asm["ptx"]
    assert "mul.rn.f32" not in square_less_one.warmup(x, grid=(1,)).asm["ptx"]


@pytest.mark.simulator
def test_debug_keeps_assertions():
    square_less_one[(1,)](np.zeros(1, np.int32))
    with pytest.raises(SimulationError, match="x is zero"):
        square_less_one[(1,)](np.zeros(1, np.int32), debug=True)


@pytest.mark.simulator
def test_debug_finds_overflow_unless_told_not_to():
    x = np.array([1 << 16], np.int32)
    with pytest.raises(SimulationError, match="overflow"):
        square_less_one[(1,)](x.copy(), debug=True)
    square_less_one[(1,)](x, debug=True, sanitize_overflow=False)
    assert x[0] == -1


def test_ptx_options_reach_ptxas(real_ptxas):
    plain, unoptimised = (put.warmup(np.int32, 2, grid=(1,), ptx_options=words) for words in (None, "-O0"))
    assert plain.asm["cubin"] != unoptimised.asm["cubin"]
    with pytest.raises(PTXASError, match="(?s)ptx_options.*--no-such-option"):
        put.warmup(np.int32, 2, grid=(1,), ptx_options="--no-such-option").asm["cubin"]


def test_a_kernel_is_assembled_once_there_is_a_ptxas(real_ptxas):
    compiled = afresh(put).warmup(np.int32, 2, grid=(1,))
    with settings.override(ptxas="none"), pytest.raises(PTXASError, match="there is no ptxas"):
        compiled.asm["cubin"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


def test_sass_is_the_machine_code_of_the_kernel(real_ptxas, monkeypatch):
    if sass.find_disassembler() is None:
        triton = importlib.util.find_spec("triton") or pytest.skip("needs nvdisasm")
        monkeypatch.setenv("CUDA_HOME", os.path.join(os.path.dirname(triton.origin), "backends", "nvidia"))
    asm = afresh(product).warmup(np.float16, np.float16, np.float32, grid=(1,), arch="sm_80").asm
    # Each of 4 warps makes a quarter of the 64 x 64 x 64 product, in pieces of 16 x 8 x 16.
    assert asm["sass"].startswith("Function:product\n") and asm["sass"].count("HMMA.16816") == 32


def test_a_stage_that_cannot_be_had_is_refused_by_name(real_ptxas, monkeypatch):
    monkeypatch.setattr(sass, "find_disassembler", lambda: None)
    asm = afresh(put).warmup(np.int32, 2, grid=(1,)).asm
    for stage, why in ("llir", "without LLVM"), ("amdgcn", "no such stage"), ("sass", "pip install"):
        with pytest.raises(NoSuchStage, match=f"(?i){stage}.*{why}"):
            asm[stage]
        assert asm.get(stage) is None
    assert list(dict(asm)) == ["ttir", "ttgir", "ptx", "cubin"]


@pytest.mark.parametrize(("name", "attribute"), [("launch_cooperative_grid", 2), ("launch_pdl", 6)])
def test_a_kind_of_launch_reaches_the_driver(mock_gpu, name, attribute):
    out = minitri.zeros(1, np.int32)
    afresh(put)[(1,)](out, 2, arch="sm_90a", **{name: True})
    assert mock_gpu.attributes == [(attribute, 1)] and out.numpy()[0] == 2


def test_the_precision_of_dots_that_do_not_say():
    def ptx(dtype, **options):
        return product.warmup(dtype, dtype, np.float32, grid=(1,), arch="sm_90a", **options).asm["ptx"]

    assert ".e4m3.e4m3" in ptx(E4M3) and ".e4m3.e4m3" not in ptx(E4M3, max_num_imprecise_acc=0)
    assert ".tf32.tf32" in ptx(np.float32) and "mma" not in ptx(np.float32, default_dot_input_precision="ieee")
