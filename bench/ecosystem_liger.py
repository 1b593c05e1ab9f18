"""Liger's operators, forward and backward, against the same in plain torch in fp32."""

import functools
import sys

import torch
import torch._inductor.config
import torch.nn.functional as F
from ecosystem_part import DEVICE, Stopwatch, pick, require_close, serve
from liger_kernel import ops

ROWS, HIDDEN, WIDE = pick((8192, 4096, 14336), (6, 96, 200))
TOKENS, VOCABULARY = pick((2048, 32000), (6, 500))


def random(*shape, scale=1.0, dtype=torch.bfloat16):
    return (torch.randn(shape, device=DEVICE) * scale).to(dtype)


def log_probabilities():
    return random(TOKENS, VOCABULARY, dtype=torch.float32).log_softmax(-1)


def labels():
    chosen = torch.randint(VOCABULARY, (TOKENS,), device=DEVICE)
    chosen[::5] = -100
    return chosen


# Each gives Liger's function, torch's, and the arguments that have gradients.


def rms_norm():
    return (
        lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, (HIDDEN,), w, 1e-6),
        [random(ROWS, HIDDEN), random(HIDDEN)],
    )


def layer_norm():
    return (
        lambda x, w, b: ops.LigerLayerNormFunction.apply(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, (HIDDEN,), w, b, 1e-6),
        [random(ROWS, HIDDEN), random(HIDDEN), random(HIDDEN)],
    )


def rope():
    batch, length, heads, key_heads, width = pick((4, 2048, 32, 8, 128), (2, 3, 4, 2, 32))
    angles = random(1, length, width // 2).repeat(1, 1, 2)
    cos, sin = angles.cos(), angles.sin()

    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return (
        lambda q, k: ops.LigerRopeFunction.apply(q, k, cos, sin),
        lambda q, k: (rotated(q), rotated(k)),
        [random(batch, length, count, width).transpose(1, 2) for count in (heads, key_heads)],
    )


def swiglu():
    return ops.LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b, [random(ROWS // 2, WIDE) for _ in "ab"]


def geglu():
    arguments = [random(ROWS // 2, WIDE) for _ in "ab"]
    return ops.LigerGELUMulFunction.apply, lambda a, b: F.gelu(a, approximate="tanh") * b, arguments


def cross_entropy():
    target = labels()
    return (
        lambda x: ops.LigerCrossEntropyFunction.apply(x, target, None)[0],
        lambda x: F.cross_entropy(x, target),
        [random(TOKENS, VOCABULARY)],
    )


def fused_linear_cross_entropy():
    target = labels()
    return (
        lambda x, w: ops.LigerFusedLinearCrossEntropyFunction.apply(x, w, target)[0],
        lambda x, w: F.cross_entropy(x @ w.T, target),
        [random(TOKENS, HIDDEN), random(VOCABULARY, HIDDEN, scale=HIDDEN**-0.5)],
    )


def kl_divergence():
    target = log_probabilities().exp()
    return (
        lambda x: ops.LigerKLDivLossFunction.apply(x, target),
        lambda x: F.kl_div(x, target, reduction="batchmean"),
        [log_probabilities()],
    )


def jsd():
    teacher = log_probabilities()

    def reference(student):
        mixture = ((student.exp() + teacher.exp()) / 2).log()
        return sum((each.exp() * (each - mixture)).sum() for each in (student, teacher)) / (2 * TOKENS)

    return lambda x: ops.LigerJSDFunction.apply(x, teacher), reference, [log_probabilities()]


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def check(case):
    liger, plain, arguments = case()
    tolerance = 2e-2 if arguments[0].dtype == torch.bfloat16 else 1e-4
    exact = [x.float().clone().requires_grad_() for x in arguments]
    expected = _listed(plain(*exact))
    seeds = [torch.randn_like(x).to(arguments[0].dtype) if x.ndim else torch.full_like(x, 2) for x in expected]
    gradients = torch.autograd.grad(expected, exact, [seed.float() for seed in seeds])

    def both_ways(run):
        """Liger works in place, so everything is copied first."""
        inputs = [x.clone().requires_grad_() for x in arguments]
        outputs = _listed(run("forward", liger, *inputs))
        copies = [seed.to(output.dtype, copy=True) for seed, output in zip(seeds, outputs)]
        return [x.detach().clone() for x in outputs], run("backward", torch.autograd.grad, outputs, inputs, copies)

    results = both_ways(lambda name, function, *rest: function(*rest))
    errors = [require_close(*pair, tolerance) for pair in zip(results, (expected, gradients))]
    del exact, expected, gradients, results
    yield dict(zip(("forward", "backward"), errors))
    while True:
        stopwatch = Stopwatch()
        for _ in range(9):
            both_ways(stopwatch.time)
        yield stopwatch.medians()


def under_torch_compile():
    """Liger's kernels use `rsqrt` by its bare name, which Inductor has to import into its own copy of them."""
    liger, plain, arguments = rms_norm()
    torch._inductor.config.cpu_backend = "triton"
    actual = torch.compile(lambda x, w: liger(x, w) * 2, fullgraph=True)(*arguments)
    yield f"error {require_close([actual], [plain(*[x.float() for x in arguments]) * 2], 2e-2):.0e}"


CASES = rms_norm, layer_norm, rope, swiglu, geglu, cross_entropy, fused_linear_cross_entropy, kl_divergence, jsd

if __name__ == "__main__":
    checks = {case.__name__: functools.partial(check, case) for case in CASES}
    sys.exit(serve(checks | {"under_torch_compile": under_torch_compile}))
