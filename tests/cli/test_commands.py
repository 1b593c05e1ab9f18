"""The `minitri` command."""

import re

import numpy as np
import pytest
from support.kernels import afresh, put, run_python

from minitri import settings
from minitri.cli import main
from minitri.driver import backend


def test_the_demo_checks_both_kernels(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert output.count("agrees with NumPy") == 2 and "mma" in output


def test_the_doctor_finds_a_gpu(mock_gpu, capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert "for CUDA 12.2" in output and "Mock H100 (sm_90a)" in output and "pip install -U nvidia" in output


def test_the_doctor_says_what_to_mend(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINITRI_ARHC", "sm_80")
    with settings.override(ptxas=tmp_path / "nothing", cache_dir=tmp_path / "file" / "cache"):
        assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert all(words in output for words in ("MINITRI_PTXAS names", "Set MINITRI_CACHE_DIR", "setting as MINITRI_ARHC"))


def test_the_cache_can_be_shown_and_cleared(fresh_cache, capsys):
    afresh(put).warmup(np.float32, 2.0, grid=(1,))
    for action, words in (("info", "1 compiled kernels"), ("clear", "Removed 1 files"), ("info", "0 compiled kernels")):
        assert main(["cache", action]) == 0 and words in capsys.readouterr().out


SCRIPT = """
import subprocess, sys, triton, neighbour
print(__name__, triton.__name__, sys.argv[1:], flush=True)
subprocess.run([sys.executable, "-c", "import triton; print(triton.__name__)"])
sys.exit(7)
"""


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"]])
def test_run_aliases_triton_in_the_program_and_its_children(tmp_path, program):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    output, _ = run_python("-m", "minitri", "run", *program, "-m", "--help", cwd=tmp_path, status=7)
    assert output.splitlines() == ["__main__ minitri ['-m', '--help']", "minitri"]


def test_with_no_gpu_the_simulator_is_announced_once():
    text = "import minitri; minitri.zeros(1); minitri.zeros(1)"
    _, errors = run_python("-c", text, MINITRI_BACKEND="auto", CUDA_VISIBLE_DEVICES="")
    assert errors.count("kernels run in the simulator") == 1


def test_asking_for_a_gpu_that_is_not_there_is_an_error(monkeypatch, capsys):
    monkeypatch.setattr(backend, "why_no_gpu", lambda: "no NVIDIA driver is installed")
    with settings.override(backend="cuda"):
        assert main(["demo"]) == 1
    assert "MINITRI_BACKEND is cuda, but no NVIDIA driver" in capsys.readouterr().err


MISTAKEN = """
import numpy as np, minitri, minitri.language as tl

@minitri.jit
def fill(x_ptr, N: tl.constexpr):
    tl.store(x_ptr + tl.arange(0, N), 1)

def main():
    {}

main()
"""


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("command", "statement", "lines"),
    [
        ("explain", "fill[(1,)](np.zeros(4), 8)", [11, 9]),
        ("explain", "fill[(1,)](np.zeros(4), 'wide')", [11, 9, 6]),
        ("check", "fill[(1,)](np.zeros(4), 'wide')", [11, 9, 6]),
        ("check", "1 / 0", [11, 9]),
        ("debug", "1 /", [9]),
    ],
)
def test_a_scripts_traceback_has_only_its_own_frames(tmp_path, command, statement, lines):
    (tmp_path / "script.py").write_text(MISTAKEN.format(statement))
    _, errors = run_python("-m", "minitri", command, "script.py", cwd=tmp_path, status=1)
    assert re.findall(r'File ".*?([^/"]*)", line (\d+)', errors) == [("script.py", str(line)) for line in lines]
