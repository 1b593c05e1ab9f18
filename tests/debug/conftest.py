import pytest

from minitri import knobs


@pytest.fixture
def interpreting():
    """Launches go to the debugger."""
    with knobs.runtime.scope():
        knobs.runtime.interpret = True
        yield
