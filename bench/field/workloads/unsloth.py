"""Unsloth's kernels for fine-tuning. Most work in place, hence the copies."""

import contextlib

import triton
import triton.language as tl
from packaging.version import Version
from triton.language.extra import libdevice

from inputs import *
from stubs import stub

PACKAGES = {
    "unsloth==2026.9.14": [
        "unsloth/kernels/??glu.py",
        "unsloth/kernels/swiglu.py",
        "unsloth/kernels/*layernorm.py",
        "unsloth/kernels/cross_entropy_loss.py",
        "unsloth/kernels/rope_embedding.py",
    ]
}
PER_PROCESS = 10


def _settings(n: int) -> tuple[int, int]:
    block = triton.next_power_of_2(n)
    return block, 32 if block >= 32768 else 16 if block >= 8192 else 8 if block >= 2048 else 4


stub(
    "unsloth",
    "unsloth_zoo",
    "transformers",
    calculate_settings=_settings,
    MAX_FUSED_SIZE=65536,
    triton_tanh=libdevice.tanh,
    triton_cast=tl.cast,
    torch_gpu_device=contextlib.nullcontext,
    Version=Version,
    DEVICE_COUNT=1,
)

from unsloth.kernels import cross_entropy_loss, geglu, layernorm, rms_layernorm, rope_embedding, swiglu


def rms_norm() -> Call:
    weight = randn(4096)
    return train(lambda x: rms_layernorm.Fast_RMS_Layernorm.apply(x, weight, 1e-5, False), randn(4, 2048, 4096))


def layer_norm() -> Call:
    weight = randn(1280)
    bias = randn(1280)
    return train(lambda x: layernorm.Fast_Layernorm.apply(x, weight, bias, 1e-5), randn(8, 2048, 1280))


def rope() -> Call:
    cos = randn(2048, 128)
    sin = randn(2048, 128)
    return train(
        lambda q, k: rope_embedding.fast_rope_embedding(q.clone(), k.clone(), cos, sin),
        randn(4, 32, 2048, 128),
        randn(4, 8, 2048, 128),
    )


def _gate(forward: Callable[..., Any], backward: Callable[..., Any]) -> Call:
    tensors = [randn(1, 4096, 14336) for _ in "deg"]
    return lambda: (forward(*tensors[1:]), backward(*(each[0].clone() for each in tensors)))


def silu_gate() -> Call:
    return _gate(swiglu.swiglu_fg_kernel, swiglu.swiglu_DWf_DW_dfg_kernel)


def gelu_gate() -> Call:
    return _gate(geglu.geglu_exact_forward_kernel, geglu.geglu_exact_backward_kernel)


def _loss(words: int, **keywords: Any) -> Call:
    labels = ints(0, words, 1, 1024, dtype=int64)
    return train(
        lambda x: cross_entropy_loss.fast_cross_entropy_loss(x.clone(), labels, **keywords), randn(1, 1024, words)
    )


def cross_entropy() -> Call:
    return _loss(32000)


def cross_entropy_capped() -> Call:
    return _loss(128256, logit_softcapping=30.0)
