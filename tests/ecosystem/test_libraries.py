"""The checks of `bench/ecosystem.py`, at small sizes on the simulator. They need the optional group `ecosystem`.

The tests of vLLM, SGLang, Helion and a later torch also need TEST_LIBRARIES to name a folder that holds libraries.txt's
packages.
"""

import importlib.util
import json
import os

import pytest
from support.kernels import ROOT, start_python


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


LIBRARIES = os.environ.get("TEST_LIBRARIES", "")
needs_libraries = pytest.mark.skipif(not LIBRARIES, reason="needs TEST_LIBRARIES")


def run_program(path, arguments, folder, **variables):
    process = start_python(
        "-m", "minitri", "run", path, *arguments,
        MINITRI_BACKEND="sim", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", TORCHINDUCTOR_CACHE_DIR=str(folder),
        **variables,
    )  # fmt: skip
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    return output.splitlines()


def with_libraries():
    return {"PYTHONPATH": os.pathsep.join([str(ROOT), os.path.abspath(LIBRARIES)])}


def run_checks(program, checks, folder, workers=1, **variables):
    """Gives the names of the checks that passed, how many processes they took, and torch's version."""
    path = ROOT / "bench" / f"ecosystem_{program}.py"
    lines = run_program(path, checks, folder, TORCHINDUCTOR_COMPILE_THREADS=str(workers), **variables)
    *records, last = [json.loads(line.removeprefix("record: ")) for line in lines if "record: " in line]
    with_libtriton, processes = last["libtriton"]
    assert not with_libtriton
    return [record["check"] for record in records if "note" in record], processes, last["torch"]


@needs("torch", "liger_kernel")
def test_liger_agrees_with_torch(tmp_path):
    checks = ["rms_norm", "layer_norm", "rope", "swiglu", "geglu", "cross_entropy", "fused_linear_cross_entropy"]
    checks += ["kl_divergence", "jsd", "under_torch_compile"]
    assert run_checks("liger", checks, tmp_path)[0] == checks


@needs("torch")
@pytest.mark.parametrize(
    "checks",
    [
        "pointwise reductions scatter dropout user_kernels graph_breaks",
        pytest.param("dynamic_shapes scans matmul_template transformer", marks=pytest.mark.slow),
    ],
)
def test_compiled_functions_agree_with_eager_ones(tmp_path, checks):
    assert run_checks("compile", checks.split(), tmp_path)[0] == checks.split()


@needs("torch")
def test_kernels_come_back_from_inductors_workers(tmp_path):
    passed, processes, _ = run_checks("compile", ["workers"], tmp_path, workers=2)
    assert passed == ["workers"] and processes != 1


@needs_libraries
def test_the_inductor_of_torch_2_14_agrees_with_eager_torch(tmp_path):
    checks = ["pointwise", "reductions", "user_kernels", "matmul_template"]
    passed, _, version = run_checks("compile", checks, tmp_path, **with_libraries())
    assert passed == checks and version.startswith("2.14.")


@needs_libraries
@pytest.mark.parametrize(
    ("library", "checks"),
    [
        ("vllm", "paged_prefill split_decode warm_up gluon"),
        ("sglang", "prefill plain_decode grouped_decode gluon"),
        ("helion", "dots tuning precompiling"),
    ],
)
def test_a_librarys_kernels_agree_with_torch(tmp_path, library, checks):
    path = ROOT / "tests" / "ecosystem" / "programs" / f"with_{library}.py"
    # The libraries keep caches under the home folder.
    lines = run_program(path, [], tmp_path, HOME=str(tmp_path), VLLM_TARGET_DEVICE="cpu", **with_libraries())
    assert [line.removeprefix("passed: ") for line in lines if line.startswith("passed: ")] == checks.split()
