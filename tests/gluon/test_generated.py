"""Random chains of Gluon's steps give NumPy's answers."""

import pytest

from tests.gluon.generate import Chain


@pytest.mark.parametrize("seed", range(60))
def test_a_random_kernel_gives_numpys_answer(seed, tmp_path):
    Chain(seed).check(tmp_path)
