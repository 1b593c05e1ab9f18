"""The benchmark's own rows, made small, give the answers that it expects of them."""

from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import minitri
from minitri.driver import backend

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("more-attention-decode", {"heads": 2, "length": 100, "d": 32}),
        ("more-matmul-fp8-scaled", {"m": 100, "n": 128, "k": 256}),
        ("more-attention-ragged", {"lengths": (150, 3, 70), "heads": 2, "d": 32}),
        ("more-attention-backward-atomic", {"heads": 1, "length": 256, "d": 32}),
        ("more-matmul-counted", {"m": 300, "n": 512, "k": 64}),
        ("more-matmul-experts", {"counts": (128, 0, 128, 0), "n": 256, "k": 128}),
        ("more-matmul-persistent", {"m": 300, "n": 512, "k": 64}),
        ("more-matmul-split", {"m": 128, "n": 256, "k": 256, "shares": 2}),
        ("more-matmul-skinny", {"n": 64, "k": 256}),
    ],
)
def test_a_small_workload_is_right(tmp_path, monkeypatch, name, sizes):
    from bench import compilers, workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    work = workloads.WORKLOADS[name](**sizes)
    work.launch(compilers.load_kernels("minitri", tmp_path), **work.configurations[0])
    assert work.error() <= work.tolerance


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((name, {"m": 128, "n": 256, "k": 128}) for name in ("barrier", "atomic", "maxnreg")),
        *((name, {"m": 512, "n": 256, "k": 128}) for name in ("cooperative", "fixed-stride", "flat")),
        ("few-rows", {"n": 64, "k": 256}),
        ("rotary", {"tokens": 2, "heads": 8}),
    ],
)
def test_a_small_awkward_workload_is_right(tmp_path, monkeypatch, name, sizes):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import awkward_workloads
    import compilers

    workloads = awkward_workloads.workloads
    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    work = workloads.WORKLOADS[f"more-awkward-{name}"](**sizes)
    work.reset()
    work.launch(compilers.load_kernels("minitri", tmp_path), **work.configurations[0])
    assert work.error() <= work.tolerance


def test_the_grouped_matmul_is_right():
    """Its table holds addresses, and those of host arrays mean nothing on either device."""
    from bench.more_kernels import matmul_grouped

    rng = np.random.default_rng(0)
    shapes = [((m, 128), (128, 128), (m, 128)) for m in (64, 192)]
    groups = [[minitri.to_device(rng.integers(-2, 3, shape).astype(np.float16)) for shape in each] for each in shapes]
    table = np.array([[*(each.data_ptr() for each in group), group[0].shape[0]] for group in groups], np.int64)
    matmul_grouped[(3,)](table, 2, 128, 128, 64, 64, 64)
    for a, b, c in groups:
        np.testing.assert_array_equal(c.numpy(), a.numpy() @ b.numpy())


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("attention-d80", {"heads": 1, "length": 128}),
        ("attention-d192", {"heads": 1, "length": 128}),
        ("latent-decode-16-heads", {"batch": 1, "length": 128}),
        ("latent-decode-64-heads", {"batch": 1, "length": 128}),
        ("layer-norm-5120", {"rows": 2}),
        ("matmul-192", {"m": 128, "n": 384, "k": 128}),
    ],
)
def test_a_small_workload_of_any_size_is_right(tmp_path, monkeypatch, name, sizes, exact):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import any_size_workloads
    import compilers
    import workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    work = any_size_workloads.WORKLOADS[name](**sizes)
    work.launch(compilers.load_kernels("minitri", tmp_path), exact, **work.configurations[-1])
    assert work.error() <= work.tolerance


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        *((f"more-{name}", {"n": 3000}) for name in ("lgamma", "erfinv", "normcdfinv", "erfcx")),
        *((f"more-bessel-{name}", {"n": 3000}) for name in ("i0", "j0")),
        ("more-pad-backward", {"images": 2, "side": 32}),
        ("more-pad-backward", {"images": 2, "side": 32, "pad": 3}),
        ("more-grid-sample", {"batch": 2, "channels": 2, "side": 32}),
    ],
)
def test_a_small_pointwise_workload_is_right(tmp_path, monkeypatch, name, sizes):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import compilers
    import pointwise_workloads  # noqa: F401  (it registers its rows)
    import workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    work = workloads.WORKLOADS[name](**sizes)
    kernels = compilers.load_kernels("minitri", tmp_path)
    for configuration in work.configurations:
        work.forget()
        work.launch(kernels, **configuration)
        assert work.error() <= work.tolerance


@pytest.mark.parametrize(
    ("name", "sizes", "options", "left_out"),
    [
        ("more-matmul-768", {"m": 64, "n": 64, "k": 64}, {}, 3),
        ("matmul-192", {"m": 128, "n": 192, "k": 64}, {"exact": False}, 0),
    ],
)
def test_triton_is_given_every_configuration_whose_blocks_it_accepts(monkeypatch, name, sizes, options, left_out):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import any_size_workloads
    import compare
    import workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu")
    monkeypatch.setattr(compare, "interleaved", lambda runs, **_: dict.fromkeys(runs, 1))
    work = (workloads.WORKLOADS | any_size_workloads.WORKLOADS)[name](**sizes)
    blocks = []

    def launch(*arguments, BM, BN, **others):
        blocks.append((BM, BN))
        work.outputs[0].copy_(work.expected[0])

    kernels = SimpleNamespace(matmul=defaultdict(lambda: launch), matmul_of_any_tile=defaultdict(lambda: launch))
    compare.best_configuration(work, kernels, options)
    assert len(blocks) == len(work.configurations) - left_out
    assert {side for block in blocks for side in block} <= {64, 128, 256}


@pytest.fixture
def ablation(monkeypatch):
    """Every launch takes the same time."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import ablation
    import compare
    import workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    for module in ablation, compare:
        monkeypatch.setattr(module, "interleaved", lambda runs, **_: dict.fromkeys(runs, 1))
    monkeypatch.setattr(ablation, "SWITCHES", {"coalesce", "wgmma"})
    return ablation


def test_the_ablation_checks_a_kernel_that_works_in_place(ablation, monkeypatch, tmp_path):
    work = ablation.WORKLOADS["more-awkward-rotary"](tokens=2, heads=8)
    monkeypatch.setitem(ablation.WORKLOADS, "small", lambda: work)
    assert ablation.worth("small", ablation.load_kernels("minitri", tmp_path)) == {"coalesce": 1}


def test_the_ablation_sees_a_variant_that_stores_nothing(ablation, monkeypatch, tmp_path):
    work = ablation.WORKLOADS["add"](n=64)
    launch = work.launch
    work.launch = lambda kernels, disable=None, **configuration: (
        SimpleNamespace(program=SimpleNamespace(ptx="")) if disable else launch(kernels, **configuration)
    )
    monkeypatch.setitem(ablation.WORKLOADS, "small", lambda: work)
    with pytest.raises(AssertionError, match="small is wrong without coalesce"):
        ablation.worth("small", ablation.load_kernels("minitri", tmp_path))
