"""flash-linear-attention. It chooses some kernels and configurations by Triton's version."""

import os

os.environ["FLA_CACHE_RESULTS"] = "0"

import torch.nn.functional as F
from fla import ops
from fla.modules.causal_conv1d.ops import causal_conv1d
from fla.modules.fused_cross_entropy.ops import cross_entropy_loss
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.rotary.ops import rotary_embedding
from fla.ops.gated_delta_rule.naive import naive_chunk_gated_delta_rule
from fla.utils import IS_NVIDIA_HOPPER, TRITON_ABOVE_3_7_1

from inputs import *

PACKAGES = {"fla-core==0.6.2": ["fla/*"]}
PER_PROCESS = 2
B = 2
T = 4096
H = 16
D = 128


def _qkv(batch: int = B, length: int = T, heads: int = H, width: int = D) -> list[torch.Tensor]:
    return [randn(batch, length, heads, width, scale=width**-0.5) for _ in "qkv"]


def _decay(*shape: int) -> torch.Tensor:
    return uniform(-0.2, -0.001, *shape)


def _beta(*shape: int) -> torch.Tensor:
    return uniform(0.1, 0.9, *shape, dtype=bf16)


def kda() -> Call:
    return train(ops.chunk_kda, *_qkv(), _decay(B, T, H, D), _beta(B, T, H), use_qk_l2norm_in_kernel=True)


def short_conv() -> Call:
    return train(causal_conv1d, randn(B, T, 4096), randn(4096, 4), activation="silu")


def gla() -> Call:
    return train(ops.chunk_gla, *_qkv(), _decay(B, T, H, D))


def gated_norm() -> Call:
    return train(rms_norm_gated, randn(B * T * H, D), randn(B * T * H, D), randn(D), None)


def gated_delta_prefill() -> Call:
    lengths = ragged(6, 2000)
    total = sum(lengths)
    return infer(
        ops.chunk_gated_delta_rule,
        *_qkv(1, total, 32),
        _decay(1, total, 32),
        _beta(1, total, 32),
        initial_state=randn(6, 32, D, D, dtype=fp32),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=starts(lengths, int64),
    )


def _gated_delta_rule_in_torch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *gates: torch.Tensor) -> torch.Tensor:
    normalised = (F.normalize(each.float(), dim=-1) for each in (q, k))
    return naive_chunk_gated_delta_rule(*normalised, v, *gates)[0].to(v.dtype)


def gated_delta_rule() -> Call:
    """On Hopper fla refuses this backward pass under Triton 3.6. Plain torch then gives the answer, but no time."""
    arguments = *_qkv(), _decay(B, T, H), _beta(B, T, H)
    if IS_NVIDIA_HOPPER and not TRITON_ABOVE_3_7_1:
        return train(_gated_delta_rule_in_torch, *arguments)
    return train(ops.chunk_gated_delta_rule, *arguments, use_qk_l2norm_in_kernel=True)


def gated_delta_decode() -> Call:
    return infer(
        ops.fused_recurrent_gated_delta_rule,
        *_qkv(128, 1, 32),
        g=_decay(128, 1, 32),
        beta=_beta(128, 1, 32),
        initial_state=randn(128, 32, D, D, dtype=fp32),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )


def delta_rule() -> Call:
    return train(ops.chunk_delta_rule, *_qkv(), _beta(B, T, H))


def rotary() -> Call:
    cos = randn(T, D // 2)
    sin = randn(T, D // 2)
    return train(lambda x: rotary_embedding(x, cos, sin), randn(B, T, 32, D))


def rwkv7() -> Call:
    r, k, v = _qkv(heads=32, width=64)
    a = F.normalize(randn(B, T, 32, 64), dim=-1)
    return train(ops.chunk_rwkv7, r, _decay(B, T, 32, 64).to(bf16), k, v, -a, a * 0.5)


def hgrn() -> Call:
    return train(ops.fused_recurrent_hgrn, randn(8, 2048, 2048), _decay(8, 2048, 2048).to(bf16))


def nsa() -> Call:
    blocks = uniform(0, 1, 1, 8192, 4, 128) + (tensor(range(128)) > tensor(range(8192))[:, None, None] // 64)
    chosen = blocks.argsort(-1)[..., :16].sort(-1).values.int()
    return train(
        ops.parallel_nsa, randn(1, 8192, 64, D), randn(1, 8192, 4, D), randn(1, 8192, 4, D), block_indices=chosen
    )


def recurrent_gla() -> Call:
    return train(ops.fused_recurrent_gla, *_qkv(4, 512), _decay(4, 512, H, D))


def forgetting_attention() -> Call:
    return train(ops.parallel_forgetting_attn, *(randn(B, T, H, D) for _ in "qkv"), _decay(B, T, H) / 16)


def cross_entropy() -> Call:
    return train(cross_entropy_loss, randn(2048, 32000), ints(0, 32000, 2048, dtype=int64))
