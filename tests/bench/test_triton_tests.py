"""The runner of Triton's tests gives each failure its cause, and loses only one case to a crash."""

import importlib.machinery
import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
if importlib.machinery.PathFinder.find_spec("triton") is None:
    pytest.skip("the runner needs Triton's wheel", allow_module_level=True)

RUNNER = Path(__file__).parents[2] / "scripts" / "triton_tests.py"
CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--device")
"""
SUITE = """
import os
import time

import pytest
import torch
import triton
import triton.language as tl
from triton._internal_testing import is_cuda


@triton.jit
def fill(out, N: tl.constexpr):
    tl.store(out + tl.arange(0, N), 1.0)


def test_a_loses_the_context():
    def synchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    torch.cuda.is_available = lambda: True
    torch.cuda.synchronize = synchronize


def test_b_is_right():
    out = torch.zeros(4)
    fill[(1,)](out, 4)
    assert is_cuda() and out.sum() == 4


@pytest.mark.parametrize("expected", [4, 5])
def test_c_reads_ir_first(expected):
    out = torch.zeros(4)
    kernel = fill[(1,)](out, 4)
    text = kernel.asm["llir"]
    assert "llvm" in text
    assert out.sum() == expected, kernel.asm["ptx"]


def test_d_hangs():
    time.sleep(600)


def test_e_is_refused():
    fill[(1,)](torch.zeros(4), 0)


def test_f_reads_the_wording():
    with pytest.raises(triton.CompilationError) as caught:
        fill[(1,)](torch.zeros(4), 0)
    assert "in other words" in str(caught.value)


def test_g_reads_an_internal():
    assert fill.mlir_context


def test_h_dies():
    os._exit(9)
"""


@pytest.mark.slow
def test_each_failure_gets_its_cause(tmp_path):
    (tmp_path / "unit").mkdir()
    (tmp_path / "regression").mkdir()
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "unit" / "test_sample.py").write_text(SUITE)
    details = tmp_path / "details.json"
    command = [sys.executable, RUNNER, tmp_path, "--device=cpu", "--jobs=1", "--timeout=8", f"--json={details}"]
    done = subprocess.run(command, capture_output=True, text=True)
    outcomes = {case["test"].partition("::")[2]: case["outcome"] for case in json.loads(details.read_text())["cases"]}
    assert outcomes == {
        "test_a_loses_the_context": "crash or internal error",
        "test_b_is_right": "passed",
        "test_c_reads_ir_first[4]": "Triton's IR or wording",
        "test_c_reads_ir_first[5]": "possibly a wrong result",
        "test_d_hangs": "crash or internal error",
        "test_e_is_refused": "refused",
        "test_f_reads_the_wording": "Triton's IR or wording",
        "test_g_reads_an_internal": "needs Triton's internals",
        "test_h_dies": "crash or internal error",
    }
    assert done.returncode == 1
    assert "test_c_reads_ir_first[5]" in done.stdout
