"""The exported launcher's dealings with the driver: contexts, threads, loading, choices and errors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import libraries, mock_cuda

import minitri
import minitri.language as tl
from minitri import settings
from minitri.driver import ptxas
from minitri.export import ExportError, export
from minitri.tools.tensor_descriptor import TensorDescriptor
from tests.export.toolchain import INVALID_VALUE, NO_BINARY, OUT_OF_RESOURCES, ptx_only

FIRST, SECOND = mock_cuda.CONTEXTS


@minitri.jit
def fill(out_ptr, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at * step, BLOCK, mask=at < n)


@pytest.fixture(scope="module")
def filler(toolchain):
    configs = ["BLOCK=32, when=n <= 32", "BLOCK=64, min_shared_mem=200000", "BLOCK=128, launch_pdl=True"]
    signatures = "*i32:16, i32, i32", "*i32:16, i32:4, i32:1"
    with pytest.warns(UserWarning, match=r"configuration 2 .* does not fit sm_80"):
        exported = ptx_only(fill, signatures, grid="cdiv(n, BLOCK)", configs=configs, targets=[90, 80], when="n < 999")
    return toolchain.build(exported)


@pytest.fixture
def out(mock_gpu):
    array = minitri.zeros(256, np.int32)
    mock_gpu.log.clear()
    return array


@pytest.mark.parametrize(
    ("capability", "n", "config", "expected", "block"),
    [
        (90, 32, 0, "sm_90a, configuration 1", 32),
        (90, 33, 0, "sm_90a, configuration 2", 64),
        (90, 32, 3, "sm_90a, configuration 3", 128),
        (80, 200, 0, "sm_80, configuration 3", 128),
        (120, 8, 0, "sm_80, configuration 1", 32),
    ],
)
def test_the_first_configuration_that_applies_and_fits_is_used(
    filler, mock_gpu, out, capability, n, config, expected, block
):
    mock_gpu.capability = capability
    assert filler(out, n, 1, config=config).startswith(expected)
    assert out.numpy().tolist() == [block] * n + [0] * (256 - n)
    assert mock_gpu.attributes == ([(6, 1)] if expected == "sm_90a, configuration 3" else [])


@pytest.mark.parametrize("grid", ["(triton.cdiv(n, BLOCK),)", "[cdiv(n, BLOCK), 1]", "(n + 31) // (BLOCK)"])
def test_a_grid_may_be_written_as_in_a_launch(toolchain, out, grid):
    toolchain.build(ptx_only(fill, "*i32:16, i32, i32:1", grid=grid, configs="BLOCK=32", targets=80))(out, 70, 1)
    assert out.numpy().tolist() == [32] * 70 + [0] * 186


def test_a_gpu_with_less_shared_memory_than_its_target(filler, mock_gpu, out, monkeypatch):
    monkeypatch.setitem(mock_cuda.ATTRIBUTES, 97, 99 * 1024)
    assert filler.load(None) == 0 and "configuration 3" in filler(out, 40, 1)
    assert filler.attempt(out, 40, 1, config=2) == (OUT_OF_RESOURCES, None)


@pytest.mark.parametrize(
    ("offset", "n", "step", "expected"),
    [(0, 8, 1, "alignment 1"), (0, 7, 1, "alignment 2"), (0, 8, 17, "alignment 2"), (1, 8, 1, "the last resort")],
)
def test_the_strictest_alignment_that_holds_is_used(filler, out, offset, n, step, expected):
    assert expected in filler(out.data_ptr() + 4 * offset, n, step)
    np.testing.assert_array_equal(np.flatnonzero(out.numpy()), offset + step * np.arange(n))


def test_what_cannot_be_launched_gives_an_error_and_runs_nothing(filler, mock_gpu, out):
    assert filler.attempt(out, 0, 1) == (0, None)  # an empty grid
    assert filler.attempt(out, -100, 1) == (INVALID_VALUE, None)  # a negative one
    assert filler.attempt(out, 999, 1) == (INVALID_VALUE, None)  # no configuration applies
    assert filler.attempt(out.data_ptr() + 2, 8, 1) == (INVALID_VALUE, None)
    for config in (-1, 1, 4):
        assert filler.attempt(out, 40, 1, config=config) == (INVALID_VALUE, None)
    assert not mock_gpu.calls("cuLaunchKernel") and not mock_gpu.calls("cuModuleLoadData")


def test_a_gpu_that_is_older_than_every_target(filler, mock_gpu, out):
    mock_gpu.capability = 75
    assert filler.plain(None, out, 8, 1) == filler.load(None) == filler.unload(None) == NO_BINARY


@pytest.mark.parametrize(
    "function", ["cuStreamGetCtx", "cuDeviceGetAttribute", "cuModuleLoadData", "cuFuncSetAttribute", "cuLaunchKernel"]
)
def test_a_failure_is_returned_and_leaves_nothing_behind(filler, mock_gpu, out, function):
    mock_gpu.stream_contexts[0x77] = SECOND
    mock_gpu.failures[function] = 2
    modules = len(mock_gpu.modules)
    assert filler.attempt(out, 40, 1, stream=0x77) == (2, None) and mock_gpu.context == FIRST
    assert len(mock_gpu.modules) == modules or function == "cuLaunchKernel"
    mock_gpu.failures.clear()
    assert filler(out, 40, 1, stream=0x77) and out.numpy().sum() == 40 * 64
    assert mock_gpu.calls("cuLaunchKernel")[-1][8] == 0x77


def test_threads_on_two_gpus_load_once_for_each(filler, mock_gpu):
    mock_gpu.stream_contexts = {0x70: FIRST, 0x80: SECOND}
    arrays = [minitri.zeros(32, np.int32) for _ in range(8)]
    together = threading.Barrier(len(arrays))

    def launch(at):
        mock_gpu.context = mine = (FIRST, SECOND)[at // 4]
        together.wait()
        filler(arrays[at], 4 * at + 4, 1, stream=(0x70, 0x80)[at % 2])
        return mock_gpu.context == mine

    with ThreadPoolExecutor(len(arrays)) as pool:
        assert all(pool.map(launch, range(len(arrays))))
    assert [int(array.numpy().sum()) for array in arrays] == [32 * (4 * at + 4) for at in range(8)]
    assert len(mock_gpu.calls("cuModuleLoadData")) == 2


def test_a_thread_with_no_context_gets_the_primary_one(filler, mock_gpu, out):
    mock_gpu.context = None
    assert filler.plain(None, out, 8, 1) == 0 and mock_gpu.context == FIRST
    assert out.numpy().sum() == 8 * 32


def test_loading_and_unloading(filler, mock_gpu, out):
    before = set(mock_gpu.modules)
    assert filler.load(None) == 0
    loads = len(mock_gpu.calls("cuModuleLoadData"))
    filler(out, 8, 1)
    filler(out.data_ptr() + 4, 41, 2)
    assert len(mock_gpu.calls("cuModuleLoadData")) == loads > 2
    assert filler.unload(None) == 0 and set(mock_gpu.modules) == before
    assert filler(out, 200, 1) and (out.numpy()[:200] == 64).all()


def test_a_context_that_was_reset_gets_its_modules_again(filler, mock_gpu, out):
    filler(out, 8, 1)
    mock_gpu.reset()
    filler(out, 8, 1)
    assert len(mock_gpu.calls("cuModuleLoadData")) == 1


@pytest.mark.parametrize("keeps_ptx", [True, False])
def test_machine_code_is_loaded_where_it_runs_and_else_the_ptx(toolchain, mock_gpu, out, keeps_ptx):
    with settings.override(ptxas=""):
        if ptxas.find() is None:
            pytest.skip("needs ptxas")
        kernel = fill.warmup(out, 16, 1, BLOCK=32, arch="sm_80", grid=(1,))
        cubin = kernel.asm["cubin"]
        exported = export(fill, "*i32:16, i32:16, i32:1, 32", grid="1", targets=80, ptx=keeps_ptx)
    function = toolchain.build(exported)
    for capability, is_readable, loads in (86, True, 1), (86, False, 2), (90, True, 1):
        mock_gpu.reset()
        mock_gpu.capability = capability
        mock_gpu.cubins = {cubin: kernel.program.ptx} if is_readable else {}
        status = function.plain(None, out.zero_(), 16, 1)
        if keeps_ptx or (is_readable and capability == 86):
            assert status == 0 and out.numpy().sum() == 16 * 32 and len(mock_gpu.calls("cuModuleLoadData")) == loads
        else:
            assert status == (NO_BINARY if is_readable else mock_cuda.INVALID_IMAGE)


@minitri.jit
def everything(out_ptr, flag, tiny, pair, half, single, double, absent, KIND: tl.constexpr, SCALE: tl.constexpr = 2):
    tl.static_assert(absent is None)
    values = flag, tiny, pair[0], pair[1], half, single, double
    for at in tl.static_range(7):
        tl.store(out_ptr + at, values[at].to(KIND) * SCALE)


def test_every_kind_of_argument(toolchain, mock_gpu):
    signature = "*fp64, i1, i8, (u16, u64), fp16, fp32, fp64, None, tl.float64"
    exported = ptx_only(everything, signature, targets=80, configs="launch_cooperative_grid=True")
    out = minitri.zeros(7, np.float64)
    function = toolchain.build(exported, "c++")
    function(out, True, -5, 65535, 2**63 + 2048, int(np.float16(1.5).view(np.uint16)), 0.25, 0.1, 1, 1, 1)
    assert out.numpy().tolist() == [2, -10, 131070, 2.0**64 + 4096, 3, 0.5, 0.2] and mock_gpu.attributes == [(2, 1)]
    assert function.plain(None, out, *[0] * 7, 1, 65536, 1) == INVALID_VALUE


@minitri.autotune([minitri.Config({"BM": 64}), minitri.Config({"BM": 128}, num_warps=8)], key=[])
@minitri.jit
def gram(x, out_ptr, depth, BM: tl.constexpr):
    total = tl.zeros((BM, BM), tl.float32)
    for start in range(0, depth, 32):
        tile = x.load([0, start])
        total = tl.dot(tile, tile.T, total)
    at = tl.arange(0, BM)
    tl.store(out_ptr + at[:, None] * 128 + at[None, :], total)


def test_a_descriptor_and_the_configurations_of_autotune(toolchain, mock_gpu):
    function = toolchain.build(ptx_only(gram, "tensordesc<fp16[BM, 32]>, *fp32:16, i32", grid="1", targets=90))
    x = np.random.default_rng(0).integers(-3, 4, (100, 72)).astype(np.float16)
    there = minitri.to_device(x)
    for config, side in (1, 64), (2, 100):
        ours, theirs = (minitri.zeros((128, 128)) for _ in range(2))
        function(there, 100, 72, 72, ours, 72, config=config)
        np.testing.assert_array_equal(ours.numpy()[:side, :side], (x @ x.T)[:side, :side])
        gram.fn[(1,)](TensorDescriptor.from_tensor(there, [64 * config, 32]), theirs, 72, BM=64 * config)
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
    assert function.plain(None, there, 100, 70, 70, ours, 70) == INVALID_VALUE  # its rows are not aligned


def test_a_library_of_ptx_is_exported_and_one_of_machine_code_is_refused(toolchain, mock_gpu, out, tmp_path):
    library = libraries.write(tmp_path, libraries.adding("add_five", 5))
    signature = "*i32, (*i32,), 'add_five', True, 256"
    exported = ptx_only(libraries.mapping, signature, grid="1", configs={"extern_libs": {"a": library}}, targets=80)
    toolchain.build(exported)(out, minitri.to_device(np.arange(256, dtype=np.int32)))
    np.testing.assert_array_equal(out.numpy(), np.arange(256) + 5)

    with settings.override(ptxas=""):
        assembler = ptxas.find() or pytest.skip("needs ptxas")
    cubin = library.with_suffix(".cubin")
    cubin.write_bytes(assembler.assemble(library.read_text(), "sm_80", ["--compile-only"]).cubin)
    with pytest.raises(ExportError, match="Only libraries of PTX"):
        ptx_only(libraries.mapping, signature, configs={"extern_libs": {"a": cubin}}, targets=80)
