"""Inputs and comparisons for tests that run kernels."""

import ml_dtypes
import numpy as np
import pytest

from minitri import settings
from minitri.driver import backend
from minitri.runtime.options import find_target

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
# The device's own target, and the oldest, whose code every GPU runs.
each_target = pytest.mark.parametrize("arch", [None, "sm_80"], ids=["native", "sm_80"])


def is_hopper(arch=None):
    return (arch or settings.arch() or f"sm_{backend.current_device().properties.capability}a") == "sm_90a"


def has(feature, arch=None):
    """Whether a target has it: by default the one that the suite runs for."""
    return find_target(arch or settings.arch() or backend.current_device().properties.capability).has(feature)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def small_integers(*shape, dtype=np.float16, seed=0):
    """Values whose products and sums are exact in every type, so that results can be compared bit for bit."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def unwritten(*shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)


def assert_near(actual, expected, tolerance):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    assert error <= tolerance, f"the largest error is {error:.2e} of the largest value"


def remarks(compiled, origin):
    return "\n".join(remark.message for remark in compiled.remarks if remark.origin == origin)
