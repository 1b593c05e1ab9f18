"""vLLM's kernels, with the configurations that it ships for the H100."""

import importlib
import json
from types import ModuleType

import triton
import triton.language as tl

from inputs import *
from stubs import SITE, Stub, stub

PACKAGES = {
    "vllm==0.19.1": [
        "vllm/envs.py",
        "vllm/utils/math_utils.py",
        "vllm/v1/attention/ops/triton_*",
        "vllm/v1/attention/ops/prefix_prefill.py",
        "vllm/v1/sample/ops/topk_topp_triton.py",
        "vllm/v1/worker/gpu/sample/gumbel.py",
        "vllm/v1/worker/gpu/sample/logprob.py",
        "vllm/lora/ops/triton_ops/*.py",
        "*/fused_moe/fused_moe.py",
        "*/fused_moe/configs/E=128,N=384,*H100_80GB_HBM3.json",
        "*/quantization/utils/fp8_utils.py",
        "*/quantization/utils/configs/N=4096,K=7168,*H100*",
        "*/quantization/awq_triton.py",
        "*/compressed_tensors/triton_scaled_mm.py",
        "*/rotary_embedding/mrope.py",
        "*/layers/batch_invariant.py",
        "*/mamba/ops/causal_conv1d.py",
        "!*/__init__.py",
    ]
}
PER_PROCESS = 9

_platform = Stub(
    "platform",
    (),
    {
        "is_cuda": lambda: True,
        "is_cuda_alike": lambda: True,
        "fp8_dtype": lambda: fp8,
        "get_device_capability": lambda: (9, 0),
        "has_device_capability": lambda least: least <= 90,
        "get_device_name": lambda: "NVIDIA H100 80GB HBM3",
    },
)
stub("vllm", triton=triton, tl=tl, current_platform=_platform, num_compute_units=lambda *_: 132, PAD_SLOT_ID=-1)


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"vllm.{name}")


def _unified(
    queries: list[int],
    lengths: list[int],
    dtype: torch.dtype = bf16,
    window: int = -1,
    heads: int = 32,
    width: int = 128,
    **keywords: Any,
) -> Call:
    pages = triton.cdiv(max(lengths), 16)
    count = len(lengths)
    q = randn(sum(queries), heads, width)
    out = zeros(sum(queries), heads, width)
    k, v = (randn(count * pages, 16, 8, width, dtype=dtype) for _ in "kv")
    scale = uniform(0.9, 1.1, 1).expand(count, 8)
    return writes(
        out,
        _load("v1.attention.ops.triton_unified_attention").unified_attention,
        q,
        k,
        v,
        out,
        starts(queries),
        max(queries),
        tensor(lengths),
        max(lengths),
        width**-0.5,
        True,
        (window, 0 if window > 0 else -1),
        shuffled(count * pages).view(count, pages),
        0,
        None,
        scale,
        scale,
        **keywords,
    )


def unified_prefill() -> Call:
    return _unified(ragged(4, 2048), [length + 512 for length in ragged(4, 2048)])


def unified_decode() -> Call:
    return _unified([1] * 64, ragged(64, 2048))


def unified_decode_fp8() -> Call:
    return _unified([1] * 64, ragged(64, 2048), dtype=fp8)


def unified_decode_split() -> Call:
    parts = {
        f"softmax_segm_{name}": zeros(16, 32, 16, *rest, dtype=fp32)
        for name, *rest in (("output", 128), ("max",), ("expsum",))
    }
    return _unified([1] * 8, ragged(8, 16384), seq_threshold_3D=16, num_par_softmax_segments=16, **parts)


def unified_window_sinks() -> Call:
    return _unified(ragged(4, 2048), ragged(4, 2048), window=127, heads=64, width=64, sinks=randn(64))


def prefix_prefill() -> Call:
    new = ragged(4, 1024)
    one = tensor(1.0, fp32)
    q, k, v, out = (randn(sum(new), heads, 128) for heads in (32, 8, 8, 32))
    return writes(
        out,
        _load("v1.attention.ops.prefix_prefill").context_attention_fwd,
        q,
        k,
        v,
        out,
        "auto",
        randn(1024, 8, 16, 16, 8),
        randn(1024, 8, 128, 16),
        shuffled(1024).view(4, 256),
        starts(new),
        tensor([length + 2048 for length in new]),
        3072,
        1024,
        one,
        one,
    )


def encoder_attention() -> Call:
    lengths = ragged(8, 1500)
    q, k, v, out = (randn(sum(lengths), 16, 80) for _ in "qkvo")
    attend = _load("v1.attention.ops.triton_prefill_attention").context_attention_fwd
    return writes(out, attend, q, k, v, out, starts(lengths)[:-1], tensor(lengths), 1500, is_causal=False)


def mla_decode() -> Call:
    cache = randn(32 * 256, 16, 1, 576)
    out = zeros(32, 16, 512)
    lse = zeros(32, 16)
    one = tensor(1.0, fp32)
    return writes(
        (out, lse),
        _load("v1.attention.ops.triton_decode_attention").decode_attention_fwd,
        randn(32, 16, 576),
        cache,
        cache[..., :512],
        out,
        lse,
        shuffled(32 * 256).view(32, 256),
        tensor(ragged(32, 4096)),
        zeros(32, 16, 4, 513, dtype=fp32),
        4,
        576**-0.5,
        16,
        k_scale=one,
        v_scale=one,
    )


def merge_states() -> Call:
    out = zeros(4096, 32, 128)
    parts = [each for _ in "ab" for each in (randn(4096, 32, 128), randn(32, 4096, dtype=fp32))]
    return writes(out, _load("v1.attention.ops.triton_merge_attn_states").merge_attn_states, out, *parts)


def cache_write_fp8() -> Call:
    caches = [zeros(1024, 16, 8, 128, dtype=torch.uint8).view(fp8) for _ in "kv"]
    one = tensor(0.5, fp32)
    write = _load("v1.attention.ops.triton_reshape_and_cache_flash").triton_reshape_and_cache_flash
    return writes(
        caches, write, randn(8192, 8, 128), randn(8192, 8, 128), *caches, shuffled(16384, int64)[:8192], "fp8", one, one
    )


def _routed(tokens: int, experts: int, top: int, block: int) -> tuple[torch.Tensor, ...]:
    """What moe_align_block_size gives: each expert's tokens in whole blocks, the blocks' experts, and the total."""
    chosen = torch.rand(tokens, experts).topk(top).indices.flatten()
    order = []
    owners = []
    for expert in range(experts):
        own = (chosen == expert).nonzero().flatten().tolist()
        order += own + [len(chosen)] * (-len(own) % block)
        owners += [expert] * triton.cdiv(len(own), block)
    return tensor(order), tensor(owners), tensor([len(order)])


def _moe(tokens: int, quantised: bool = False) -> Call:
    """Both matmuls of Qwen3-30B-A3B's experts on one of two GPUs."""
    moe = _load("model_executor.layers.fused_moe.fused_moe")
    dtype = fp8 if quantised else bf16
    tuned = json.loads(next(SITE.glob("vllm/**/E=128,N=384,*")).read_text())
    config = (
        moe.get_default_config(tokens, 128, 384, 2048, 8, "fp8_w8a8", [128, 128]) if quantised else tuned[str(tokens)]
    )
    routes = _routed(tokens, 128, 8, config["BLOCK_SIZE_M"])
    weights = uniform(0, 1, tokens, 8)
    calls = []
    for rows, n, k, top in (tokens, 768, 2048, 8), (tokens * 8, 2048, 384, 1):
        scales = (
            (uniform(0.5, 1, rows, k // 128), uniform(0.5, 1, 128, n // 128, k // 128)) if quantised else (None, None)
        )
        out = zeros(tokens, 8, n)
        calls.append(
            writes(
                out,
                moe.invoke_fused_moe_triton_kernel,
                randn(rows, k, dtype=dtype),
                randn(128, n, k, dtype=dtype),
                out,
                *scales,
                weights,
                *routes,
                top == 1,
                top,
                config,
                tl.bfloat16,
                quantised,
                False,
                False,
                False,
                False,
                [128, 128] if quantised else None,
            )
        )
    return lambda: [call() for call in calls]


def moe_prefill() -> Call:
    return _moe(4096)


def moe_decode() -> Call:
    return _moe(64)


def moe_fp8_prefill() -> Call:
    return _moe(4096, quantised=True)


def moe_fp8_decode() -> Call:
    return _moe(64, quantised=True)


def moe_int4() -> Call:
    out = zeros(1024, 8, 768)
    config = {"BLOCK_SIZE_M": 64, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
    return writes(
        out,
        _load("model_executor.layers.fused_moe.fused_moe").invoke_fused_moe_wna16_triton_kernel,
        randn(1024, 2048),
        ints(0, 256, 128, 768, 1024, dtype=torch.uint8),
        out,
        randn(128, 768, 16),
        None,
        uniform(0, 1, 1024, 8),
        *_routed(1024, 128, 8, 64),
        False,
        8,
        config,
        tl.bfloat16,
        False,
        True,
        [0, 128],
    )


def _block_fp8(rows: int) -> Call:
    return infer(
        _load("model_executor.layers.quantization.utils.fp8_utils").w8a8_triton_block_scaled_mm,
        randn(rows, 7168, dtype=fp8),
        randn(4096, 7168, dtype=fp8),
        uniform(0.5, 1, rows, 56),
        uniform(0.5, 1, 32, 56),
        [128, 128],
        bf16,
    )


def block_fp8_prefill() -> Call:
    return _block_fp8(4096)


def block_fp8_decode() -> Call:
    return _block_fp8(32)


def scaled_int8_matmul() -> Call:
    a, b = (ints(-127, 128, rows, 4096, dtype=torch.int8) for rows in (2048, 6144))
    multiply = _load("model_executor.layers.quantization.compressed_tensors.triton_scaled_mm").triton_scaled_mm
    return infer(multiply, a, b.T, uniform(0, 0.01, 2048, 1), uniform(0, 0.01, 6144, 1), bf16)


def awq() -> Call:
    module = _load("model_executor.layers.quantization.awq_triton")
    weights = (
        ints(-(2**31), 2**31, 4096, 1792),
        uniform(0, 0.01, 32, 14336, dtype=fp16),
        ints(-(2**31), 2**31, 32, 1792),
    )
    x = randn(16, 4096, dtype=fp16)
    return lambda: (module.awq_gemm_triton(x, *weights, 8), module.awq_dequantize_triton(*weights))


def invariant_matmul() -> Call:
    return infer(
        _load("model_executor.layers.batch_invariant").matmul_persistent, randn(4000, 4096), randn(6144, 4096).T
    )


def lora() -> Call:
    shrink = _load("lora.ops.triton_ops.lora_shrink_op")
    expand = _load("lora.ops.triton_ops.lora_expand_op")
    x = randn(2048, 4096)
    low = randn(3, 2048, 16, dtype=fp32)
    meta = _load("lora.ops.triton_ops.lora_kernel_metadata").LoRAKernelMeta.make(8, 2048, x.device)
    meta.prepare_tensors(ints(0, 8, 2048))
    down = [randn(8, 1, 16, 4096) for _ in "qkv"]
    up = [randn(8, 1, n, 16) for n in (4096, 1024, 1024)]

    def call() -> Any:
        shrunk = zeros(3, 2048, 16, dtype=fp32)
        out = zeros(2048, 6144)
        shrink._lora_shrink(x, down, shrunk, *meta.meta_args(2048, False), 0.5)
        expand._lora_expand(low, up, out, *meta.meta_args(2048, False), add_inputs=True)
        return shrunk, out

    return call


def top_k_top_p() -> Call:
    logits = randn(128, 128256, dtype=fp32, scale=3)
    k = ints(10, 100, 128)
    p = uniform(0.8, 0.95, 128)
    keep = _load("v1.sample.ops.topk_topp_triton").apply_top_k_top_p_triton
    return lambda: keep(logits.clone(), k, p, mask_value=0.0)


def sampling() -> Call:
    logits = randn(128, 151936, dtype=fp32, scale=3)
    rows = shuffled(128)
    seeds = ints(0, 2**40, 128, dtype=int64)
    heat = uniform(0.5, 1, 128)
    positions = ints(0, 4096, 128, dtype=int64)
    tokens = ints(0, 151936, 128, 6, dtype=int64)
    gumbel = _load("v1.worker.gpu.sample.gumbel")
    logprob = _load("v1.worker.gpu.sample.logprob")
    return lambda: (
        gumbel.gumbel_sample(logits, rows, heat, seeds, positions, True),
        logprob.compute_token_logprobs(logits, tokens),
    )


def mrope() -> Call:
    q = randn(8192, 28 * 128)
    k = randn(8192, 4 * 128)
    cos = randn(3, 8192, 64)
    sin = randn(3, 8192, 64)
    rotate = _load("model_executor.layers.rotary_embedding.mrope").triton_mrope
    return lambda: rotate(q.clone(), k.clone(), cos, sin, [16, 24, 24], 128, 128, False)


def causal_conv() -> Call:
    lengths = ragged(8, 1024)
    module = _load("model_executor.layers.mamba.ops.causal_conv1d")
    x = randn(sum(lengths), 8192).T
    step = randn(128, 8192)
    weight = randn(8192, 4)
    states = randn(128, 3, 8192).transpose(1, 2)
    begins = starts(lengths)
    slots = shuffled(128)
    known = tensor([True] * 8, torch.bool)
    return lambda: (
        module.causal_conv1d_fn(x, weight, None, states.clone(), begins, slots[:8], known),
        module.causal_conv1d_update(step.clone(), states.clone(), weight, None, "silu", slots),
    )
