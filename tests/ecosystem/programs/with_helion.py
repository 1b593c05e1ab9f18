"""Helion's dots, and its tuner, which compiles in forked processes through Triton's internals."""

import math

import helion
import helion.language as hl
import torch
import triton
from checking import assert_close, half, run
from helion.autotuner import FiniteSearch
from helion.runtime.precompile_shim import already_compiled, make_precompiler

CONFIGS = [
    helion.Config(block_sizes=[32, 32, 32]),
    helion.Config(block_sizes=[64, 16, 16], num_warps=2, num_stages=2),
    helion.Config(block_sizes=[16, 64, 64], l2_groupings=[2], loop_orders=[[1, 0]]),
]


def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty([x.size(0), y.size(1)], dtype=x.dtype, device=x.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(x.size(1)):
            total = torch.addmm(total, x[rows, inner], y[inner, columns])
        out[rows, columns] = total.relu()
    return out


def operands():
    x, y = half(70, 96), half(96, 48)
    return (x, y), (x.float() @ y.float()).relu()


def dots():
    arguments, expected = operands()
    for config in CONFIGS:
        assert_close(helion.kernel(product, config=config, static_shapes=False)(*arguments), expected)


class RecordingSearch(FiniteSearch):
    """Helion passes over a configuration that fails to compile or gives another answer. It then has no finite time."""

    def benchmark_batch(self, *arguments, **keywords):
        results = super().benchmark_batch(*arguments, **keywords)
        self.times = [each.perf for each in results]
        return results


def tuning():
    arguments, expected = operands()
    bound = helion.kernel(product, autotune_precompile="fork", autotune_benchmark_subprocess=False).bind(arguments)
    search = RecordingSearch(bound, arguments, CONFIGS)
    best = search.autotune()
    assert len(search.times) == 3 and all(0 < each < math.inf for each in search.times), search.times
    assert_close(bound.compile_config(best)(*arguments), expected)


def precompiling():
    """What Helion compiles ahead of a launch is the very kernel that the launch takes."""
    arguments, expected = operands()
    bound = helion.kernel(product).bind(arguments)
    config = helion.Config(block_sizes=[16, 16, 32])
    compiled = []

    def launcher(kernel, grid, *args, **kwargs):
        precompiler = make_precompiler(kernel, config, bound)
        assert precompiler(*args, **kwargs)(False) and len(compiled) == 1
        assert precompiler(*args, **kwargs) is already_compiled
        kernel[grid](*args, **kwargs)

    with triton.knobs.runtime.scope():
        triton.knobs.runtime.jit_post_compile_hook = lambda *, key, **_: compiled.append(key)
        assert_close(bound.compile_config(config)(*arguments, _launcher=launcher), expected)
    assert len(compiled) == 1


if __name__ == "__main__":
    run(dots, tuning, precompiling)
