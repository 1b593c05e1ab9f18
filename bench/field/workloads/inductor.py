"""torch.compile of models with random weights and few layers, forward and backward."""

import math

import transformers as hf
from transformers import (
    BertForMaskedLM,
    ConvNextForImageClassification,
    Gemma2ForCausalLM,
    LlamaForCausalLM,
    ResNetForImageClassification,
    SwinForImageClassification,
)

from inputs import *

PER_PROCESS = 1
NEEDS_GPU = ["*"]
torch._inductor.config.shape_padding = False  # It is decided by timing, so the two compilers' graphs could differ.


def _train(model_class: type, config: Any, with_exact: bool = False, **batch: torch.Tensor) -> Call:
    with torch.device(zeros(1).device):
        model = model_class(config).train()
    if "pixel_values" in batch:
        model = model.to(memory_format=torch.channels_last)
        # Otherwise the first call sets this, and the second compiles again.
        config.problem_type = "single_label_classification"
    weights = [each for name, each in model.named_parameters() if name.endswith("weight")]

    @torch.compile
    def loss(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast("cuda", bf16):
            return model(**batch).loss

    def with_gradients(value: torch.Tensor) -> Any:
        return value, torch.autograd.grad(value, weights, allow_unused=True)

    def call() -> Any:
        return with_gradients(loss(batch))

    if with_exact:
        call.exact = lambda: with_gradients(model(**batch).loss)
    return call


def _text(words: int, *shape: int) -> dict[str, torch.Tensor]:
    """No token occurs over twice. The embedding's gradient is summed by atomics, whose order would then show."""
    tokens = torch.randperm(2 * words, device=DEVICE)[: math.prod(shape)] % words
    return {"input_ids": tokens.reshape(shape), "labels": ints(0, words, *shape, dtype=int64)}


def _images(count: int) -> dict[str, torch.Tensor]:
    pixels = randn(count, 3, 224, 224, dtype=fp32).to(memory_format=torch.channels_last)
    return {"pixel_values": pixels, "labels": ints(0, 1000, count, dtype=int64)}


def swin() -> Call:
    return _train(
        SwinForImageClassification, hf.SwinConfig(depths=[2, 1], num_heads=[3, 6], num_labels=1000), **_images(32)
    )


def resnet() -> Call:
    """In bf16 its gradients are far from those of fp32, and they move with the order of any sum."""
    config = hf.ResNetConfig(depths=[1, 1], hidden_sizes=[256, 512], num_labels=1000)
    return _train(ResNetForImageClassification, config, with_exact=True, **_images(64))


def convnext() -> Call:
    config = hf.ConvNextConfig(
        num_stages=2, depths=[1, 1], hidden_sizes=[96, 192], layer_scale_init_value=0.5, num_labels=1000
    )
    return _train(ConvNextForImageClassification, config, **_images(64))


def llama() -> Call:
    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=2,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    return _train(LlamaForCausalLM, config, **_text(32000, 2, 2048))


def bert() -> Call:
    return _train(BertForMaskedLM, hf.BertConfig(num_hidden_layers=2), **_text(30522, 16, 512))


def gemma_eager_attention() -> Call:
    config = hf.Gemma2Config(num_hidden_layers=1, vocab_size=32000, use_cache=False, attn_implementation="eager")
    return _train(Gemma2ForCausalLM, config, **_text(32000, 2, 2048))
