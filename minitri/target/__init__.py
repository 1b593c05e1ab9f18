"""The one table of GPUs: what each can do, how much it has, and how fast it is.

Nothing else compares compute capabilities. A pass asks for a feature or a limit, so a new GPU is a new row.
"""

from __future__ import annotations

import enum

import attrs

WARPGROUP = 128  # the threads that issue a wgmma together, and that make up a producer
MOST_THREADS = 1024  # in a block
PORTABLE_CLUSTER = 8  # blocks: the most that every GPU with clusters can run together
LARGEST_CLUSTER = 16  # on some GPUs, for a kernel that asks the driver
PAIR = 1  # the bit in which the ranks of a pair's blocks differ
REGISTERS = 65536  # of a multiprocessor
MOST_REGISTERS = 248  # of a thread, in the steps of eight in which they are given out
SENT_WORD = 4  # bytes: the least that st.async moves
WIDEST_ACCESS = 16  # bytes that a thread moves in one instruction
LONGEST_SIDE = 256  # of a box that the copy engine moves
MOST_PIXELS = 1024  # in a box that it moves by im2col

# The shapes of the tensor cores' instructions
DOT_DEPTH_BYTES = 32  # of K
WGMMA_ROWS = 64
WGMMA_COLUMNS = 8, 256  # the fewest and the most
TCGEN05_COLUMNS = 16, 256

# Tensor memory, in which tcgen05 keeps its sums, is a grid of 32-bit cells.
TENSOR_LANES = 128
TENSOR_COLUMNS = 512
FEWEST_TENSOR_COLUMNS = 32  # that a block can take
COLUMN_BYTES = 4 * TENSOR_LANES
TENSOR_ALIGNMENT = 4 * COLUMN_BYTES  # of a buffer there. The tensor cores fault on one that starts at an odd column


class Feature(enum.Enum):
    CP_ASYNC = "cp.async"
    MBARRIERS = "mbarriers"
    DEEP_MMA = "mma.sync that takes 32 bytes along K"
    BF16 = "bf16 conversions, multiply-adds and dots"
    TF32 = "tf32 conversions and dots"
    F64_MMA = "mma.sync of f64"
    PAIRED_CONVERSIONS = "conversions of two f32 to a pair of halves"
    HALF_EXTREMES = "min and max of halves"
    NAN_EXTREMES = "min and max that keep a NaN"
    REDUX = "redux.sync"
    CACHE_POLICIES = "eviction policies for the L2 cache"
    FP8 = "fp8 conversions and dots"
    BF16_ARITHMETIC = "bf16 sums, products, comparisons and atomics"
    STMATRIX = "stmatrix"
    PDL = "programmatic dependent launch"
    CLUSTERS = "clusters"
    TMA = "TMA"
    ASYNC_DOTS = "dots that run while the warps go on"  # by wgmma or by tcgen05
    WGMMA = "wgmma"
    ROLES = "warp roles that trade registers"
    MULTICAST = "TMA loads for several blocks at once"
    OVERSTATED_MAPS = "tensor maps whose rows overlap, or reach past their array"
    SCALED_MMA = "mma.sync with a scale for each block along K"
    TCGEN05 = "tcgen05 and tensor memory"
    TCGEN05_INTEGERS = "tcgen05 dots of integers"


@attrs.frozen
class Target:
    name: str
    capability: int  # 90 for 9.0
    ptx_version: str  # from 8.1 on, parameters may take over 4 KB
    features: frozenset[Feature]
    shared_limit: int  # bytes for one block
    most_warps: int  # on a multiprocessor
    most_blocks: int
    widest_atomic: int  # bytes in one atomic sum of floats
    dot_rate: int  # operations on 16-bit numbers that a multiprocessor's tensor cores do in a cycle
    float_rate: int  # multiply-adds of f32 in a cycle
    special_rate: int = 16  # exponentials, reciprocals and the like in a cycle
    reserved_shared: int = 1024  # bytes of a multiprocessor's shared memory that each block costs besides its own
    is_proven: bool = True  # some GPU has run each kind of instruction that it uses. If not, it is never a default

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def memories(self) -> dict[str, int]:
        """The spaces that a buffer can lie in, each with the bytes that a block may have."""
        tensor = {"tensor": TENSOR_COLUMNS * COLUMN_BYTES} if self.has(Feature.TCGEN05) else {}
        return {"shared": self.shared_limit} | tensor

    def runs_on(self, capability: int) -> bool:
        """PTX runs on later GPUs too, unless its target's name ends in `a`."""
        return capability == self.capability or (capability > self.capability and not self.name.endswith("a"))


_TURING: frozenset[Feature] = frozenset()
_AMPERE = _TURING | {
    Feature.CP_ASYNC, Feature.MBARRIERS, Feature.DEEP_MMA, Feature.BF16, Feature.TF32, Feature.F64_MMA,
    Feature.PAIRED_CONVERSIONS, Feature.HALF_EXTREMES, Feature.NAN_EXTREMES, Feature.REDUX, Feature.CACHE_POLICIES,
}  # fmt: skip
_ADA = _AMPERE | {Feature.FP8}
_BLACKWELL = _ADA | {Feature.BF16_ARITHMETIC, Feature.STMATRIX, Feature.PDL, Feature.CLUSTERS, Feature.TMA}
_HOPPER = _BLACKWELL | {Feature.ASYNC_DOTS, Feature.WGMMA, Feature.ROLES, Feature.MULTICAST, Feature.OVERSTATED_MAPS}
_B300 = _BLACKWELL | {Feature.ASYNC_DOTS, Feature.ROLES, Feature.MULTICAST, Feature.TCGEN05}
_B200 = _B300 | {Feature.TCGEN05_INTEGERS}
_RTX_50 = _BLACKWELL | {Feature.ROLES, Feature.SCALED_MMA}
_KB = 1024

TARGETS = {
    target.name: target
    for target in (
        #                      PTX    features    shared   warps blocks atomic dots floats
        Target("sm_75",   75,  "8.1", _TURING,     64 * _KB, 32,   16,    4,   1024,  64, reserved_shared=0),
        Target("sm_80",   80,  "8.1", _AMPERE,    163 * _KB, 64,   32,    4,   2048,  64),
        Target("sm_86",   86,  "8.1", _AMPERE,     99 * _KB, 48,   16,    4,   1024, 128),
        Target("sm_87",   87,  "8.1", _AMPERE,    163 * _KB, 48,   16,    4,   2048, 128),
        Target("sm_89",   89,  "8.4", _ADA,        99 * _KB, 48,   24,    4,   1024, 128),
        Target("sm_90a",  90,  "8.4", _HOPPER,    227 * _KB, 64,   32,   16,   4096, 128),
        Target("sm_100",  100, "8.6", _BLACKWELL, 227 * _KB, 64,   32,   16,   8192, 128),
        Target("sm_100a", 100, "8.8", _B200,      227 * _KB, 64,   32,   16,   8192, 128, is_proven=False),
        Target("sm_103a", 103, "8.8", _B300,      227 * _KB, 64,   32,   16,   8192, 128, 32, is_proven=False),
        Target("sm_120",  120, "8.7", _BLACKWELL,  99 * _KB, 48,   24,   16,   1024, 128),
        Target("sm_120a", 120, "8.8", _RTX_50,     99 * _KB, 48,   24,   16,   1024, 128, is_proven=False),
        Target("sm_121a", 121, "8.8", _RTX_50,     99 * _KB, 48,   24,   16,   1024, 128, is_proven=False),
    )
}  # fmt: skip
OLDEST = min(target.capability for target in TARGETS.values())


def registers_at_launch(threads: int, blocks: int) -> int:
    """The most that each thread can start with, if so many blocks are to share a multiprocessor."""
    return REGISTERS // (threads * blocks) // 8 * 8


def target_for(capability: int) -> Target:
    """The best proven target whose PTX runs on a GPU of this compute capability."""
    usable = [target for target in TARGETS.values() if target.is_proven and target.runs_on(capability)]
    if not usable:
        raise ValueError(f"minitri needs compute capability {OLDEST / 10} or later, not {capability / 10}")
    return usable[-1]


def own_target(capability: int) -> Target:
    """The best target for such a GPU, proven or not."""
    unproven = (target for target in TARGETS.values() if not target.is_proven and target.runs_on(capability))
    return next(unproven, None) or target_for(capability)


def portable_target(capability: int) -> Target:
    """The best target for such a GPU that has none of the instructions which later GPUs may lack."""
    return [target for target in TARGETS.values() if target.runs_on(capability) and target.runs_on(capability + 1)][-1]
