"""What sm_90 has."""

import sys

from minitri.experimental.gluon.language.nvidia.ampere import CachePolicy, FractionalEvictionPolicy, async_copy, mma_v2
from minitri.experimental.gluon.language.nvidia.hopper import cluster, mbarrier, tma
from minitri.lang.gluon.copies import async_store
from minitri.lang.gluon.dots import warpgroup_mma, warpgroup_mma_accumulator, warpgroup_mma_init, warpgroup_mma_wait
from minitri.lang.gluon.tma import fence_async_shared

__all__ = [
    "CachePolicy", "FractionalEvictionPolicy", "async_copy", "async_store", "cluster", "fence_async_shared", "mbarrier",
    "mma_v2", "tma", "warpgroup_mma", "warpgroup_mma_accumulator", "warpgroup_mma_init", "warpgroup_mma_wait",
]  # fmt: skip

sys.modules[f"{__name__}.async_copy"] = async_copy
