"""The checks of `bench/ecosystem.py`, at small sizes on the simulator. They need the optional group `ecosystem`."""

import importlib.util
import json

import pytest
from support.kernels import ROOT, start_python


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def run_checks(program, checks, folder, workers=1):
    """Gives the names of the checks that passed, and how many processes they took."""
    process = start_python(
        "-m", "minitri", "run", ROOT / "bench" / f"ecosystem_{program}.py", *checks,
        MINITRI_BACKEND="sim", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1",
        TORCHINDUCTOR_CACHE_DIR=str(folder), TORCHINDUCTOR_COMPILE_THREADS=str(workers),
    )  # fmt: skip
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    *records, last = [json.loads(line.removeprefix("record: ")) for line in output.splitlines() if "record: " in line]
    with_libtriton, processes = last["libtriton"]
    assert not with_libtriton
    return [record["check"] for record in records if "note" in record], processes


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
    passed, processes = run_checks("compile", ["workers"], tmp_path, workers=2)
    assert passed == ["workers"] and processes != 1
