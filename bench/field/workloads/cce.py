"""Cut Cross Entropy: the last linear layer and the loss in one."""

from cut_cross_entropy import linear_cross_entropy

from inputs import *

PACKAGES = {"cut-cross-entropy==25.1.1": ["cut_cross_entropy/*"]}
PER_PROCESS = 10


def llama() -> Call:
    return train(
        linear_cross_entropy, randn(4096, 4096), randn(32000, 4096, scale=0.04), ints(0, 32000, 4096, dtype=int64)
    )


def gemma() -> Call:
    targets = ints(0, 256000, 2, 1024, dtype=int64)
    targets[:, :100] = -100
    return train(
        linear_cross_entropy, randn(2, 1024, 2304), randn(256000, 2304, scale=0.06), targets, softcap=30.0, shift=True
    )
