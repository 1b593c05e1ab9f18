"""flash-linear-attention's Gluon kernels. Their author chose the schedules, so they have no part in the headline."""

import os

os.environ["FLA_CACHE_RESULTS"] = "0"
os.environ["FLA_GLUON"] = "1"

from fla.modules.causal_conv1d import causal_conv1d
from fla.modules.fused_cross_entropy import cross_entropy_loss
from fla.ops.attnres import fused_attnres
from fla.ops.hc import fused_hc_post, fused_hc_pre
from fla.ops.utils.sinkhorn import sinkhorn

from inputs import *

PACKAGES = {"fla-core==0.6.2": ["fla/*"]}
PER_PROCESS = 1
ON_REQUEST = True
TOKENS = 8192
STREAMS = 4
D = 4096


def short_conv() -> Call:
    return train(causal_conv1d, randn(2, TOKENS // 2, D), randn(D, 4), activation="silu")


def cross_entropy() -> Call:
    return train(cross_entropy_loss, randn(2048, 128256), ints(0, 128256, 2048, dtype=int64))


def attention_residuals() -> Call:
    return train(fused_attnres, randn(D, scale=D**-0.5), [randn(TOKENS, D) for _ in range(STREAMS)], randn(D))


def read_streams() -> Call:
    return train(fused_hc_pre, randn(TOKENS, STREAMS, D), uniform(0, 1, TOKENS, STREAMS))


def write_streams() -> Call:
    weights = uniform(0, 2, TOKENS, STREAMS)
    mixing = uniform(0, 1, TOKENS, STREAMS, STREAMS)
    return train(fused_hc_post, randn(TOKENS, STREAMS, D), randn(TOKENS, D), weights, mixing)


def normalise_mixing() -> Call:
    return train(sinkhorn, randn(8 * TOKENS, STREAMS, STREAMS, dtype=fp32))
