"""What the programs of this folder share. Each runs a real library under `minitri run`, on the simulator."""

import torch


def attention(q, k, v, causal=False):
    """Plain attention for one sequence of (tokens, heads, width). The queries are the last of the tokens."""
    k, v = (each.float().repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k) * q.shape[2] ** -0.5
    if causal:
        later = torch.ones(len(q), len(k), dtype=torch.bool).triu(len(k) - len(q) + 1)
        scores = scores.masked_fill(later, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(2), v)


def half(*shape):
    return torch.randn(shape).half()


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def assert_close(actual, expected):
    """To within the rounding of fp16."""
    torch.testing.assert_close(actual.float(), expected.float(), atol=3e-3, rtol=3e-3)


def assert_refused(launch, words):
    try:
        launch()
    except Exception as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"nothing said {words!r}")


def run(*checks):
    for check in checks:
        torch.manual_seed(0)
        check()
        print("passed:", check.__name__, flush=True)
