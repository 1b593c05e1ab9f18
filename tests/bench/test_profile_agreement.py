"""The script that compares the profiler with Nsight Compute finds the counts that it is to compare."""

import pytest

from bench import profile_agreement
from minitri import settings


@pytest.mark.simulator
def test_each_launch_has_its_own_kernel_and_counts():
    with settings.override(arch="sm_90a"):
        found = profile_agreement.simulate()
    assert found["strided load"][1].total.load_sectors == 16 * 1024
    for name, columns in ("matmul, wgmma", 64), ("matmul, mma.sync", 8):
        kernel, profile = found[name]
        assert profile.total.flops == 2 * 256**3
        assert profile_agreement.flops_per_warp(kernel) == 2 * 16 * columns * 16
