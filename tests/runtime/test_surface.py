"""The rest of Triton's host side: compiling ahead of time, `testing`, the alias, and the names that libraries use."""

import csv
import functools
import pickle

import numpy as np
import pytest
from support.kernels import ROOT, afresh, put, run_python, scale

import minitri
import minitri.language as tl
from minitri import errors, settings, testing
from minitri.backends.compiler import GPUTarget
from minitri.compat.triton.driver import Driver
from minitri.compiler import ASTSource
from minitri.driver import ptxas
from minitri.tools.tensor_descriptor import TensorDescriptor

SIGNATURE = {"x_ptr": "*fp32", "out_ptr": "*fp32", "n": "i32", "factor": "fp32", "BLOCK": "constexpr"}
ALIGNED = {(at,): [["tt.divisibility", 16]] for at in range(3)}


@pytest.mark.parametrize(("capability", "name"), [(80, "sm_80"), (90, "sm_90a"), (120, "sm_120")])
def test_compiling_needs_no_device(capability, name):
    with settings.override(backend="cuda"):
        kernel = minitri.compile(
            ASTSource(scale, SIGNATURE, {"BLOCK": 512}, ALIGNED), GPUTarget("cuda", capability, 32)
        )
    assert f".target {name}" in kernel.asm["ptx"] and ".v4." in kernel.asm["ptx"]
    if ptxas.find():
        assert kernel.asm["cubin"].startswith(b"\x7fELF") and kernel.n_regs > 0 and kernel.n_spills == 0


def test_a_source_is_the_same_specialisation_as_a_launch():
    launched = scale.warmup(np.float32, np.float32, 16, 2.0, 512, grid=(1,), num_warps=2)
    assert (launched.src.signature, launched.src.attrs, launched.src.constants) == (SIGNATURE, ALIGNED, {(4,): 512})
    assert minitri.compile(launched.src, options={"num_warps": 2}) is launched


def test_a_descriptor_in_a_signature():
    @minitri.jit
    def double(tensor):
        tensor.store([0, 0], 2 * tensor.load([0, 0]))

    kernel, values = (
        minitri.compile(ASTSource(double, {"tensor": "tensordesc<fp32[4, 8]>"})),
        np.ones((3, 8), np.float32),
    )
    kernel[(1,)](TensorDescriptor.from_tensor(values, [4, 8]))
    assert (values == 2).all()


def test_a_wrong_source_is_refused_by_name():
    with pytest.raises(TypeError, match="no parameter named 'size'"):
        ASTSource(scale, {"size": "i32"})
    with pytest.raises(TypeError, match="'out_ptr' of scale has neither"):
        minitri.compile(ASTSource(scale, {"x_ptr": "*fp32"}))


@pytest.mark.parametrize(
    ("shape", "strides", "block", "words"),
    [
        ([4, 8], [8, 2], [4, 8], "contiguous"),
        ([4, 6], [6, 1], [4, 8], "16 bytes"),
        ([4, 8], [8, 1], [0, 8], "must be positive"),
    ],
)
def test_a_wrong_descriptor_says_which_rule_it_breaks(shape, strides, block, words):
    with pytest.raises(ValueError, match=words):
        TensorDescriptor(minitri.zeros(64), shape, strides, block)


def test_no_name_can_alter_the_ptx_or_a_path(fresh_cache):
    kernel, out = afresh(put, repr=lambda _: "../put(); trap;\n// é"), np.zeros(1, np.float32)
    compiled = kernel[(1,)](out, 2.0)
    assert out[0] == 2 and compiled.name.isidentifier() and "trap;" not in compiled.asm["ptx"]
    assert all(len(path.stem) == 64 for path in fresh_cache.iterdir())


def test_remarks_are_printed_on_request(capsys):
    with settings.override(remarks="all"):
        kernel = afresh(scale).warmup(np.float32, np.float32, 16, 2.0, grid=(1,))
    assert capsys.readouterr().err.splitlines() == list(map(str, kernel.remarks)) != []


def test_a_wrong_setting_is_refused_by_name():
    with settings.override(backend="rocm"), pytest.raises(ValueError, match="MINITRI_BACKEND='rocm'.*auto, cuda, sim"):
        minitri.zeros(1)
    with pytest.raises(TypeError, match="no setting 'colour'"), settings.override(colour=1):
        pass


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "runtime.md").read_text(encoding="utf-8")
    assert [each.variable for each in settings.SETTINGS.values() if f"| `{each.variable}` |" not in page] == []


def test_grid_arithmetic():
    assert [minitri.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, np.int64(1025))] == [0, 1, 2, 4, 1024, 2048]
    assert [minitri.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]


@pytest.mark.parametrize(
    "error",
    [
        errors.CompilationError("wrong", errors.Location("a.py", 1)),
        errors.OutOfResources(2, 1, "threads", "Reduce."),
        errors.PTXASError("failed"),
        errors.DriverError("failed", "CUDA_ERROR_UNKNOWN"),
        errors.IRError("bad", "line 1"),
    ],
)
def test_errors_pickle(error):
    again = pickle.loads(pickle.dumps(error))
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_do_bench_summarises_as_asked(each_device):
    bench = functools.partial(testing.do_bench, lambda: None, warmup=0, rep=0.2)
    assert isinstance(bench(), float) and isinstance(bench(quantiles=[0.5]), float) and bench(return_mode="all")
    middle, low, high = bench(quantiles=[0.5, 0.2, 0.8])
    assert low <= middle <= high
    with pytest.raises(ValueError, match="return_mode"):
        bench(return_mode="best")


def test_a_graph_can_be_timed():
    torch = pytest.importorskip("torch")
    x = torch.ones(128, device=minitri.runtime.driver.active.get_active_torch_device())
    assert len(testing.do_bench_cudagraph(lambda: scale[(1,)](x, x, 128, 0.0), 1, quantiles=[0.2, 0.8])) == 2
    assert not x.any()


def test_perf_report_prints_and_saves_a_table(tmp_path, capsys):
    benchmark = testing.Benchmark(
        ["m", "n"], [2, (3, 4)], "who", [1, 2], ["one", "two"], "rate", {"k": 0.5}, ylabel="GB/s"
    )
    testing.perf_report(benchmark)(lambda m, n, k, who: (m * n * k * who, 0, 99)).run(
        print_data=True, save_path=tmp_path
    )
    rows = list(csv.reader((tmp_path / "rate.csv").read_text().splitlines()))
    assert rows[0] == ["m", "n", "one (GB/s)", "two (GB/s)"] and list(map(float, rows[2])) == [3, 4, 6, 12]
    assert "12.000000" in capsys.readouterr().out


def test_assert_close():
    testing.assert_close(minitri.to_device([1.0, np.nan]), [1.005, np.nan])
    with pytest.raises(AssertionError):
        testing.assert_close(np.ones(2), np.ones(2) + 0.005, atol=lambda dtype: 1e-3)


@pytest.mark.simulator
def test_peak_rates_are_an_h100s_for_each_multiprocessor_and_the_simulator_says_so():
    with pytest.warns(RuntimeWarning, match="the simulator has no peak rate") as caught:
        assert testing.get_dram_gbps() == pytest.approx(3352, rel=1e-3)
        assert testing.get_max_tensorcore_tflops(tl.float16, 1.83e6) * 132 / 2 == pytest.approx(989, rel=1e-2)
        assert testing.get_max_simd_tflops(np.float32, 1.98e6) * 132 / 2 == pytest.approx(67, rel=1e-2)
    assert [each.filename for each in caught] == [__file__] * 3


@pytest.mark.simulator
def test_a_time_on_the_simulator_comes_with_a_warning():
    with pytest.warns(RuntimeWarning, match="says nothing about a GPU"):
        testing.do_bench(lambda: None)


def test_every_top_level_name_exists():
    assert all(getattr(minitri, name) is not None for name in minitri.__all__) and not hasattr(minitri, "nothing")


def test_importing_loads_nothing_heavy():
    text = "import sys, minitri; m = sys.modules; print('numpy' in m); minitri.jit; print({'torch', 'cuda'} & set(m))"
    assert run_python("-c", text)[0].split() == ["False", "set()"]


EXTENSIONS = """
import sys, numpy, minitri
sys.path.insert(0, "tests")
from support.kernels import scale
x = numpy.ones(8, numpy.float32)
compiled = scale[(1,)](x, x, 8, 2.0, BLOCK=8)
print([name for name in sys.modules if name.startswith(("minitri.explain", "minitri.compat"))])
print(type(compiled.explain()).__name__, type(scale.explain(x, x, 8, 2.0, BLOCK=8)).__name__)
"""


def test_what_is_built_on_the_runtime_is_imported_only_when_used():
    printed = run_python("-c", EXTENSIONS, cwd=ROOT, MINITRI_BACKEND="sim")[0]
    assert printed.split() == ["[]", "Explanation", "Explanation"]


def test_tritons_path_to_the_driver_sees_another_made_active(monkeypatch):
    from minitri.runtime.driver import Driver, driver, set_active

    monkeypatch.setattr(driver, "active", driver.active)  # to have it restored
    chosen = Driver()
    set_active(chosen)
    assert minitri.runtime.driver.active is driver.active is chosen


@pytest.mark.simulator
@pytest.mark.parametrize(("arch", "capability", "kilobytes"), [("sm_75", (7, 5), 64), ("sm_120a", (12, 0), 99)])
def test_the_simulator_describes_itself_as_the_named_target(arch, capability, kilobytes):
    with settings.override(arch=arch):
        assert Driver().get_device_capability() == capability
        assert Driver().get_device_properties(0)["max_shared_mem"] == kilobytes * 1024


ALIAS = """
import importlib.util, sys, minitri
minitri.alias_triton()
assert importlib.util.find_spec("triton")
import triton, triton.language as tl, triton.language.extra.libdevice, triton.language.core
from triton.backends import backends
from triton.compiler.compiler import CompiledKernel, make_backend
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner, OutOfResources
from triton.runtime.cache import FileCacheManager, triton_key
from triton.runtime.driver import driver as again
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor
assert triton is minitri and triton.__version__ == "3.9.0" and triton.JITFunction is JITFunction and driver is again
assert tl is minitri.language and tl.__name__ == tl.__spec__.name == "minitri.language"
assert isinstance(driver.active, backends["nvidia"].driver) and callable(triton.jit) and callable(triton.compile)
assert "num_warps" in vars(make_backend(driver.active.get_current_target()).parse_options({}))
modules = [module for name, module in sys.modules.items() if "triton" in name]
assert all("minitri" in getattr(module, "__file__", "minitri") for module in modules)
for missing in ("triton.profiler", "triton.experimental.gsan", "triton.language.nothing"):
    try:
        __import__(missing)
    except ModuleNotFoundError:
        print("missing")
"""


def test_the_alias_gives_minitris_own_modules():
    assert run_python("-c", ALIAS, MINITRI_BACKEND="sim")[0].split() == ["missing"] * 3


def test_the_alias_refuses_once_triton_is_imported(tmp_path):
    (tmp_path / "triton.py").touch()
    _, message = run_python("-c", "import triton, minitri; minitri.alias_triton()", cwd=tmp_path, status=1)
    assert "already been imported" in message
