import pytest

from minitri import knobs, settings
from minitri.driver import backend


@pytest.fixture(autouse=True)
def _hopper(_marked_device):
    """Most of these kernels need sm_90."""
    if not backend.uses_simulator() and backend.current_device().properties.capability != 90:
        pytest.skip("needs a Hopper GPU")
    with settings.override(arch="sm_90a"):
        yield


@pytest.fixture
def _blackwell(_hopper):
    with settings.override(arch="sm_100a"):
        yield


@pytest.fixture(params=["compiled", "debugger"])
def _either_way(request):
    with knobs.runtime.scope():
        knobs.runtime.interpret = request.param == "debugger"
        yield
