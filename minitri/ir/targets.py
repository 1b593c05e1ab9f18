"""What each generation of GPU can do."""

from __future__ import annotations

import attrs

WARPGROUP = 128  # the threads that issue a wgmma together, and that make up a producer
REGISTERS = 65536  # of a multiprocessor, in every generation here


@attrs.frozen
class Target:
    name: str
    capability: int
    shared_limit: int  # bytes for one block; a multiprocessor has 1024 more, and reserves 1024 for each block
    ptx_version: str  # from 8.1 on, parameters may take over 4 KB

    @property
    def is_hopper(self) -> bool:
        """Whether there are wgmma and setmaxnreg, which no later generation kept."""
        return self.name == "sm_90a"

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89


TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", 80, 163 * 1024, "8.1"),
        Target("sm_86", 86, 99 * 1024, "8.1"),
        Target("sm_87", 87, 163 * 1024, "8.1"),
        Target("sm_89", 89, 99 * 1024, "8.4"),
        Target("sm_90a", 90, 227 * 1024, "8.4"),
        Target("sm_100", 100, 227 * 1024, "8.6"),
        Target("sm_120", 120, 99 * 1024, "8.7"),
    )
}


def target_for(capability: int) -> Target:
    """The best target whose PTX runs on a GPU of this compute capability (90 for 9.0)."""
    usable = [
        target
        for target in TARGETS.values()
        if target.capability == capability or (target.capability < capability and not target.is_hopper)
    ]
    if not usable:
        raise ValueError(f"minitri needs compute capability 8.0 or later, not {capability / 10}")
    return usable[-1]
