"""One suite for both devices: it runs on a GPU where there is one, and else on the simulator.

MINITRI_BACKEND and MINITRI_ARCH choose otherwise. Mark a test `gpu` or `simulator` if it needs that device.
"""

import os
import shutil
import tempfile

import pytest
from support.arrays import has

from minitri import settings
from minitri.driver import backend, ptxas
from minitri.target import Feature


def pytest_configure(config):
    # The environment carries these to pytest-xdist's workers, and to the processes that tests start.
    if "MINITRI_CACHE_DIR" not in os.environ:
        folder = os.environ["MINITRI_CACHE_DIR"] = tempfile.mkdtemp(prefix="minitri-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    # So that those processes test this checkout too, whether or not it is installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(config.rootpath), os.environ.get("PYTHONPATH")]))
    if settings.backend() == "auto":
        os.environ["MINITRI_BACKEND"] = "sim" if backend.why_no_gpu() else "cuda"
    os.environ.setdefault("MINITRI_VERIFY", "1")
    os.environ.setdefault("MINITRI_SIM_CHECKS", "all")
    os.environ.setdefault("MINITRI_SIM_SEED", "1")
    os.environ.setdefault("MINITRI_ASSEMBLE", "1")
    os.environ.setdefault("MINITRI_TUNING", "none")


def pytest_report_header():
    assembler = ptxas.find()
    device = backend.current_device().properties.name
    return f"minitri: {device}, target {settings.arch() or 'native'}, ptxas {assembler.path if assembler else 'none'}"


@pytest.fixture(autouse=True)
def _marked_device(request):
    if request.node.get_closest_marker("gpu") and backend.uses_simulator():
        pytest.skip("needs a GPU")
    if request.node.get_closest_marker("simulator") and not backend.uses_simulator():
        with settings.override(backend="sim"):
            yield
    else:
        yield


@pytest.fixture(autouse=True)
def _marked_features(request):
    for mark in request.node.iter_markers("needs"):
        if not has(feature := Feature[mark.args[0]]):
            pytest.skip(f"needs {feature.value}")


@pytest.fixture
def warps_as_given():
    """For tests of what happens at a certain number of warps, which replanning might change."""
    with settings.override(disable={*settings.disable(), "replan"}):
        yield


@pytest.fixture
def fresh_cache(tmp_path):
    """An empty disk cache."""
    with settings.override(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"


@pytest.fixture(scope="session")
def _mock_driver(tmp_path_factory):
    if backend.why_no_gpu() is None:
        pytest.skip("a real driver is loaded")
    pytest.importorskip("cuda.bindings")
    from support.mock_cuda import install

    return install(tmp_path_factory.mktemp("libcuda"))


@pytest.fixture
def mock_gpu(_mock_driver):
    """Sends launches down the CUDA path, through the real bindings, to a driver that the simulator stands behind.

    They are compiled for the GPU that it pretends to have, whatever target the rest of the suite is for.
    """
    _mock_driver.reset()
    with settings.override(backend="cuda", ptxas="none", arch=""):
        yield _mock_driver


@pytest.fixture(params=["sim", "cuda"])
def each_device(request):
    """Runs a test on the simulator, and again on the GPU or else the mock of one."""
    if request.param == "cuda" and backend.uses_simulator():
        request.getfixturevalue("mock_gpu")
    with settings.override(backend=request.param):
        yield backend.current_device()
