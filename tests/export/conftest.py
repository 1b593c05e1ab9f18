import pytest

from tests.export.toolchain import Toolchain


@pytest.fixture(scope="session")
def toolchain(_mock_driver, tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("exported"), _mock_driver)
