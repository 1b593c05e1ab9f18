"""The benchmark's own rows, made small, give the answers that it expects of them."""

import pytest

from minitri.driver import backend

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("more-attention-decode", {"heads": 2, "length": 100, "d": 32}),
        ("more-matmul-fp8-scaled", {"m": 100, "n": 128, "k": 256}),
        ("more-matmul-skinny", {"n": 64, "k": 256}),
    ],
)
def test_a_small_workload_is_right(tmp_path, monkeypatch, name, sizes):
    from bench import compilers, workloads

    monkeypatch.setattr(workloads, "DEVICE", "cpu" if backend.uses_simulator() else "cuda")
    work = workloads.WORKLOADS[name](**sizes)
    work.launch(compilers.load_kernels("minitri", tmp_path), **work.configurations[0])
    assert work.error() <= work.tolerance
