"""The host's costs, for pytest-benchmark: `python dev.py test bench -n 0`. They need no GPU, but for the launches."""

import numpy as np
import pytest

import minitri
from bench import growth, kernels
from minitri import settings, testing
from minitri.driver import backend

HALF, SINGLE = minitri.MockTensor(np.float16), minitri.MockTensor(np.float32)
COMPILES = {
    "add": (kernels.add, (SINGLE,) * 3 + (1 << 20, 1024), {}),
    "softmax": (kernels.softmax, (HALF, HALF, 4096, 4096, 4096), {}),
    "matmul": (kernels.matmul, (HALF,) * 3 + (4096, 4096, 4096, 4096, 1, 128, 256, 64), {"num_warps": 8}),
    "attention": (kernels.attention, (HALF,) * 4 + (SINGLE, 8192, 0.1, 128, True, 128, 128), {"num_warps": 8}),
}


def compile_afresh(name):
    kernel, arguments, options = COMPILES[name]
    return minitri.jit(kernel.fn).warmup(*arguments, grid=(1,), arch="sm_90a", **options)


@pytest.mark.benchmark(group="cold compile")
@pytest.mark.parametrize("stage", ["ptx", "cubin"])
@pytest.mark.parametrize("name", COMPILES)
def test_cold_compile(benchmark, name, stage):
    with settings.override(cache_megabytes=0):
        assert benchmark.pedantic(lambda: compile_afresh(name).asm[stage], rounds=5, warmup_rounds=1)


@pytest.mark.benchmark(group="disk-cache hit")
@pytest.mark.parametrize("name", COMPILES)
def test_disk_cache_hit(benchmark, tmp_path, name):
    with settings.override(cache_dir=tmp_path):
        cubin = compile_afresh(name).asm["cubin"]
        assert benchmark(lambda: compile_afresh(name).asm["cubin"]) == cubin


@pytest.mark.benchmark(group="growth with length and with elements")
@pytest.mark.parametrize(("longer", "wider"), [(1, 1), (10, 1), (1, 16)])
@pytest.mark.parametrize("function", growth.STEPS, ids=lambda function: function.__name__)
def test_growth(benchmark, function, longer, wider):
    arguments = function, growth.STEPS[function] * longer, growth.BLOCK * wider
    assert benchmark.pedantic(growth.compile_afresh, arguments, rounds=3)


@pytest.mark.benchmark(group="warm launch")
@pytest.mark.parametrize("way", ["plain", "heuristics", "autotune"])
def test_warm_launch(benchmark, way):
    """With no GPU the grid is empty, which leaves all of the cost but the packing and the driver's call."""
    x, grid = minitri.zeros(1024), (0 if backend.uses_simulator() else 1,)
    kernel, block = {
        "plain": (kernels.add, (1024,)),
        "heuristics": (minitri.heuristics({"BLOCK": lambda named: 1024})(kernels.add), ()),
        "autotune": (minitri.autotune([minitri.Config({"BLOCK": n}) for n in (1024, 2048)], ["n"])(kernels.add), ()),
    }[way]
    launched = benchmark.pedantic(
        lambda: kernel[grid](x, x, x, 1024, *block), rounds=20, iterations=500, warmup_rounds=1
    )
    assert launched.name == "add"


@pytest.mark.skipif(backend.uses_simulator(), reason="needs a GPU, and no other work on it")
def test_a_profiled_time_is_close_to_a_timed_one_for_a_long_kernel():
    x = pytest.importorskip("torch").ones(1 << 26, device="cuda")
    assert testing.do_bench_proton(x.neg_, 5, 20) == pytest.approx(testing.do_bench(x.neg_, 5, 20), rel=0.2)


@pytest.mark.benchmark(group="simulator")
def test_simulate_an_add_of_a_million(benchmark):
    x, out = np.arange(1 << 20, dtype=np.float32), np.empty(1 << 20, np.float32)
    with settings.override(backend="sim"):
        benchmark.pedantic(lambda: kernels.add[(1024,)](x, x, out, 1 << 20, 1024), rounds=3, warmup_rounds=1)
    np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.benchmark(group="simulator")
def test_simulate_a_matmul_of_256(benchmark):
    a, out = np.ones((256, 256), np.float16), np.empty((256, 256), np.float16)
    arguments = a, a, out, 256, 256, 256, 256, 1, 128, 128, 64
    with settings.override(backend="sim"):
        benchmark.pedantic(lambda: kernels.matmul[(4,)](*arguments), rounds=3, warmup_rounds=1)
    assert (out == 256).all()
